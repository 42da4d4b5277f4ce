use super::confirmation::{self, Confirmation};
use super::connection::Connection;
use super::refusal::Refusal;
use super::{Deployment, Effort, Line, Link, Node, Replies, Request};
use redis::{Pipeline, Value};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

/// After this long without a reply, the shard may have a new primary.
const STALL: Duration = Duration::from_millis(500);

/// One try at a request.
pub(super) struct Attempt<'a> {
    pub(super) link: &'a Link,
    pub(super) request: &'a Request,
    /// The shard's server when the attempt began.
    pub(super) home: &'a Arc<Node>,
    /// The same, unless the shard is moving.
    pub(super) node: &'a Arc<Node>,
    pub(super) effort: &'a mut Effort,
}

impl Attempt<'_> {
    pub(super) async fn run(
        &mut self,
        line: Option<&Line>,
        with_source: bool,
    ) -> Result<Replies, Refusal> {
        let (link, request, node) = (self.link, self.request, self.node);
        let mut confirmation = Confirmation::new(node, link.place.key(), request, self.effort);
        let waits = line.is_none() && confirmation.wanted() > 0;
        let waiting_line = waits.then(|| node.waiting_line()).flatten();
        let connecting = (line.or(waiting_line.as_deref()).unwrap_or(&node.line)).connect(node);
        let connected = self.wait(connecting, Duration::ZERO, self.effort.give_up());
        let connected = connected.await;
        let connected =
            connected.unwrap_or_else(|| Err(Refusal::NotNow(link.recent_trouble(node))));
        let connection =
            connected.inspect_err(|it| link.monitor.disconnected(it.clone().into_error()))?;

        let answered = (self.converse(&connection, &mut confirmation, with_source)).await;
        if let Err(Refusal::Replica(_)) = answered {
            // A name may lead to the new primary by now.
            connection.retire();
        }
        answered.map(Replies::new)
    }

    async fn converse(
        &mut self,
        connection: &Connection,
        confirmation: &mut Confirmation<'_>,
        with_source: bool,
    ) -> Result<Vec<Value>, Refusal> {
        let (request, asking) = (self.request, self.is_asking());
        if confirmation.futility().is_some() {
            Box::pin(self.recount(connection)).await?;
            (confirmation.futility()).map_or(Ok(()), |it| Err(Refusal::NotNow(it)))?;
        }
        let rewritten = (asking || with_source || !confirmation.is_trivial()).then(|| {
            let mut commands = request.rewritten(asking, with_source);
            confirmation.ask(&mut commands, asking, self.effort.deadline);
            commands
        });
        let commands = rewritten.as_ref().unwrap_or(&request.commands);
        let sent = self.send(connection, commands, request.blocks_for).await;
        let mut replies = sent.map_err(|it| self.doubt(it))?;
        if asking && request.main < replies.len() {
            replies.remove(request.main);
        }

        let (answer, heard) = replies.split_at(replies.len().min(request.main + 1));
        let mut needed = answer.iter().rev();
        if let Some(Value::ServerError(error)) =
            needed.find(|it| matches!(it, Value::ServerError(_)))
        {
            return Err(match Refusal::of(error, self.node.name()) {
                strange @ Refusal::Strange(_) => self.doubt(strange),
                refusal => refusal,
            });
        }
        if !confirmation.hear(heard).map_err(|it| self.doubt(it))? {
            let confirmed = Box::pin(self.await_replicas(connection, confirmation)).await;
            confirmed.map_err(|it| self.doubt(it))?;
        }
        replies.truncate(request.main + 1);
        Ok(replies)
    }

    /// Goes on waiting, since a replica may catch up or be found to be down.
    async fn await_replicas(
        &self,
        connection: &Connection,
        confirmation: &mut Confirmation<'_>,
    ) -> Result<(), Refusal> {
        let Self { link, effort, .. } = self;
        while Instant::now() < effort.deadline && !link.place.has_left(self.home) {
            link.place.search();
            let mut commands = Pipeline::new();
            confirmation.ask(&mut commands, self.is_asking(), effort.deadline);
            match self.send(connection, &commands, Duration::ZERO).await {
                Ok(heard) if confirmation.hear(&heard)? => return Ok(()),
                Err(refusal) if Instant::now() < effort.deadline => return Err(refusal),
                _ => {}
            }
        }
        Err(Refusal::NotNow(confirmation.shortage()))
    }

    async fn recount(&self, connection: &Connection) -> Result<(), Refusal> {
        let mut commands = Pipeline::new();
        confirmation::count(self.node, &mut commands);
        let asked = Instant::now();
        let replies = self.send(connection, &commands, Duration::ZERO).await?;
        confirmation::take_count(self.node, &replies, asked)
    }

    fn is_asking(&self) -> bool {
        !Arc::ptr_eq(self.node, self.home)
    }

    /// Notes that the request may have run.
    fn doubt(&mut self, refusal: Refusal) -> Refusal {
        self.effort.in_doubt |= self.effort.writes;
        refusal
    }

    async fn send(
        &self,
        connection: &Connection,
        commands: &Pipeline,
        blocks_for: Duration,
    ) -> Result<Vec<Value>, Refusal> {
        let sending = self.wait(connection.send(commands), blocks_for, self.effort.deadline);
        let sent = sending.await;
        let sent = sent.unwrap_or_else(|| Err(self.link.recent_trouble(self.node)));
        match &sent {
            Ok(_) => self.link.monitor.connected(),
            Err(error) => {
                connection.retire();
                self.link.monitor.disconnected(error);
            }
        }
        sent.map_err(Refusal::NotNow)
    }

    /// Waits for `work` until the deadline, or until the shard turns out to have left home.
    async fn wait<T>(
        &self,
        work: impl Future<Output = T>,
        expected: Duration,
        deadline: Instant,
    ) -> Option<T> {
        let (mut work, place) = (pin!(work), &self.link.place);
        if let Deployment::Single(_) = place.deployment() {
            return timeout_at(deadline, work).await.ok();
        }
        let mut check = Instant::now() + expected + STALL;
        loop {
            if let Ok(done) = timeout_at(check.min(deadline), &mut work).await {
                return Some(done);
            }
            if check >= deadline || place.has_left(self.home) {
                return None;
            }
            place.search();
            check = Instant::now() + STALL / 2;
        }
    }
}
