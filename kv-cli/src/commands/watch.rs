use crate::exit::{Failure, Outcome, Status};
use crate::output::{self, Output, Shutdown, print_current, print_event};
use crate::parse;
use crate::settings::Settings;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use kv_core::{Access, Cursor, EventKind, Filter, Result, Store};
use kv_events::{Follow, Followed, Trigger};

/// Print changes as they happen
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A line has the kind, the scope, the key and any new value, between tabs. A line that starts with
`watching` appears on stderr once no later write can be missed. With --json each event has a
cursor, from which a later watch resumes; exits 74 if the events after it are gone. With
--checkpoint the store keeps that place, and holds the events after it.

Examples:
  kv watch config. --snapshot
  kv watch --all-scopes --kind deleted,expired --json
  kv watch jobs/ --from \"$cursor\" --count 1
  kv watch jobs/ --checkpoint mailer --json")]
pub(crate) struct Watch {
    /// Only keys that start with this
    prefix: Option<String>,
    /// Watch every scope but the namespaces
    #[arg(long)]
    all_scopes: bool,
    /// Only these kinds of event: added, updated, deleted, expired
    #[arg(long, value_name = "KIND,…", value_delimiter = ',')]
    kind: Vec<EventKind>,
    /// Resume after the event that had this cursor
    #[arg(long, value_name = "CURSOR")]
    from: Option<Cursor>,
    /// Resume from the checkpoint of this name, and move it past each line that is printed
    #[arg(long, value_name = "NAME", value_parser = parse::key)]
    #[arg(conflicts_with_all = ["from", "snapshot"])]
    checkpoint: Option<String>,
    /// First print the existing entries, with the kind `current`
    #[arg(long)]
    snapshot: bool,
    /// Exit after this many lines
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

impl Watch {
    pub(super) async fn run(self, settings: &Settings, output: &mut Output) -> Outcome {
        let mut filter = Filter::new(settings.scopes(self.all_scopes)?);
        let store = self.open(settings).await?;
        filter = filter.prefix(self.prefix.as_deref().unwrap_or_default());
        if !self.kind.is_empty() {
            filter = filter.kinds(self.kind.iter().copied());
        }
        if let Some(name) = &self.checkpoint {
            let trigger = Trigger::new(&store, filter).checkpoint(name);
            let printed = self.print_and_commit(&trigger, output).await;
            return printed.map_err(|failure| super::checkpoint::explain(failure, name));
        }
        let (cursor, items) = self.subscribe(&store, filter).await.map_err(explain)?;
        output::note(format_args!("watching from cursor {cursor}"));
        tokio::select! {
            outcome = self.print_all(items, output) => outcome,
            () = output::reader_left() => Ok(Status::DONE),
        }
    }

    /// A new watch needs a place in the bucket's history, so it creates a missing bucket. One that
    /// resumes does not: its events went with the bucket.
    async fn open(&self, settings: &Settings) -> Outcome<Store> {
        if self.from.is_none() {
            return settings.open().await;
        }
        let bucket = settings.bucket()?;
        settings.connect(Access::Existing).await?.map_err(|_| {
            let message = format!("there is no bucket {:?}", bucket.as_str());
            explain(kv_core::Error::lagged(message))
        })
    }

    async fn subscribe(&self, store: &Store, filter: Filter) -> Result<(Cursor, Items)> {
        if self.snapshot && self.from.is_none() {
            let follow = Follow::start(store, filter).await?;
            return Ok((follow.cursor().clone(), follow.boxed()));
        }
        let (scopes, prefix) = (filter.scopes().clone(), filter.key_prefix());
        let snapshot = self.snapshot.then(|| store.list(scopes, prefix));
        let current = stream::iter(snapshot).flatten().map_ok(Followed::Current);
        let watch = match &self.from {
            Some(cursor) => store.watch_from(filter, cursor).await?,
            None => store.watch(filter).await?,
        };
        let cursor = watch.cursor().clone();
        Ok((cursor, current.chain(watch.map_ok(Followed::Event)).boxed()))
    }

    async fn print_all(&self, mut items: Items, output: &mut Output) -> Outcome {
        let mut printed = 0;
        while Some(printed) != self.count {
            match items.try_next().await.map_err(explain)? {
                Some(Followed::Current(item)) => print_current(&item, output)?,
                Some(Followed::Event(event)) => print_event(&event, output)?,
                // A reader of stdout could not tell that it must forget the keys it has seen.
                Some(Followed::Restarted) | None => {
                    return Err(explain(kv_core::Error::lagged("some changes were missed")));
                }
                Some(_) => continue,
            }
            output.flush()?;
            printed += 1;
        }
        Ok(Status::DONE)
    }

    async fn print_and_commit(&self, trigger: &Trigger, output: &mut Output) -> Outcome {
        let mut events = trigger.subscribe().await?;
        let shutdown = Shutdown::catch()?;
        output.hold_until_flushed();
        (shutdown.note(format!("watching from cursor {}", events.cursor()))).await?;
        let mut printed = 0;
        while self.count.is_none_or(|count| printed < count) {
            let mut event = tokio::select! {
                biased;
                _ = shutdown.requested() => break,
                () = output::reader_left() => break,
                event = events.recv() => event?,
            };
            // The checkpoint can only pass a transaction whole.
            loop {
                print_event(&event, output)?;
                shutdown.flush(output).await?;
                printed += 1;
                if event.ends_commit() {
                    break;
                }
                event = events.recv().await?;
            }
            events.commit_until(shutdown.requested()).await?;
        }
        events.close().await;
        Ok(shutdown.status().unwrap_or(Status::DONE))
    }
}

type Items = BoxStream<'static, Result<Followed>>;

fn explain(error: kv_core::Error) -> Failure {
    let failure = Failure::from(error);
    match failure.status() {
        Status::LAGGED => {
            failure.and("start over from the current entries: --snapshot, without --from")
        }
        _ => failure,
    }
}
