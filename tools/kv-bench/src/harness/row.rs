use super::Side;
use crate::deployment::BackendKind;
use anyhow::Result;
use futures::future::LocalBoxFuture;
use std::any::Any;
use std::fmt;
use std::rc::Rc;
use std::time::Duration;

/// Which table a row is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Section {
    /// It has a [`Target`] against a peer.
    Targets,
    /// It is reported without one.
    Reports,
    /// It gives our own p99, with the median in the peer's place.
    Latency,
    /// Its peer is the same work at a tenth of the size, or a limit.
    Growth(BackendKind),
}

/// What a row's figures count.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// Operations a second: more is better.
    PerSecond,
    /// A wait: less is better.
    Seconds,
    /// Memory for one entry: less is better.
    Bytes,
}

impl Unit {
    /// The figure or its inverse, so that more is better and every ratio is ours over the peer's.
    pub fn score(self, figure: f64) -> f64 {
        match self {
            Self::PerSecond => figure,
            Self::Seconds | Self::Bytes => figure.recip(),
        }
    }
}

/// The ratios that a row aims for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Target {
    /// The least that is acceptable.
    pub must: f64,
    /// What tuning works toward.
    pub goal: f64,
}

/// The two things that a row compares.
#[derive(Debug)]
pub struct Sides {
    pub(super) ours: Side,
    pub(super) peer: Side,
    pub(super) kept: Vec<Box<dyn Any>>,
}

impl Sides {
    /// Ours, and the peer's.
    pub fn new(ours: Side, peer: Side) -> Self {
        let kept = Vec::new();
        Self { ours, peer, kept }
    }

    /// The p99 and the median of one of this side's operations, for a [`Row::latency`].
    pub fn tail_and_median(side: Side) -> Self {
        let [tail, median] = side.latencies([0.99, 0.5]);
        Self::new(tail, median)
    }

    /// Keeps a server or a folder until both sides are gone.
    #[must_use]
    pub fn keeping(mut self, resource: impl Any) -> Self {
        self.kept.push(Box::new(resource));
        self
    }
}

type SetUp = dyn Fn() -> LocalBoxFuture<'static, Result<Sides>>;

/// One comparison.
#[derive(Clone)]
#[must_use]
pub struct Row {
    pub(crate) id: String,
    pub(crate) work: String,
    pub(crate) peer: String,
    pub(crate) section: Section,
    pub(crate) unit: Unit,
    pub(crate) target: Option<Target>,
    /// The id of the first row that has the same peer under the same load.
    first_with_peer: String,
    pub(super) rounds: usize,
    pub(super) round: Duration,
    pub(super) set_up: Rc<SetUp>,
}

impl Row {
    /// A row of [`Section::Reports`] in [`Unit::PerSecond`]. `work` and `peer` are a few words each.
    ///
    /// `set_up` runs once, only if the row is chosen, on a runtime like that of `#[tokio::main]`, which
    /// then runs both sides. It starts the servers that the row needs.
    pub fn new(
        id: impl Into<String>,
        work: impl Into<String>,
        peer: impl Into<String>,
        set_up: impl AsyncFn() -> Result<Sides> + 'static,
    ) -> Self {
        let (id, set_up) = (id.into(), Rc::new(set_up));
        Self {
            first_with_peer: id.clone(),
            id,
            work: work.into(),
            peer: peer.into(),
            section: Section::Reports,
            unit: Unit::PerSecond,
            target: None,
            rounds: 9,
            round: Duration::from_millis(150),
            set_up: Rc::new(move || {
                let set_up = set_up.clone();
                Box::pin(async move { set_up().await })
            }),
        }
    }

    /// A row of [`Section::Latency`], whose set-up gives [`Sides::tail_and_median`].
    pub fn latency(
        id: impl Into<String>,
        work: impl Into<String>,
        set_up: impl AsyncFn() -> Result<Sides> + 'static,
    ) -> Self {
        let mut row = Self::new(id, work, "", set_up);
        row.section = Section::Latency;
        row.unit(Unit::Seconds).rounds(5)
    }

    /// Gives the row a target, and moves it to [`Section::Targets`].
    pub fn target(mut self, must: f64, goal: f64) -> Self {
        self.target = Some(Target { must, goal });
        self.section = Section::Targets;
        self
    }

    /// Moves the row to [`Section::Growth`].
    pub fn growth(mut self, backend: BackendKind) -> Self {
        self.section = Section::Growth(backend);
        self
    }

    /// Says that the row before this one has the same peer, so that both get one figure for it.
    pub fn with_peer_of(mut self, previous: &Self) -> Self {
        self.first_with_peer.clone_from(&previous.first_with_peer);
        self
    }

    /// Whether the two are to be [measured](super::measure) together.
    pub fn shares_peer_with(&self, other: &Self) -> bool {
        self.first_with_peer == other.first_with_peer
    }

    /// What the sides' [figures](Side::figure) count.
    pub fn unit(mut self, unit: Unit) -> Self {
        self.unit = unit;
        self
    }

    /// How many rounds each side runs, in place of nine.
    pub fn rounds(mut self, rounds: usize) -> Self {
        self.rounds = rounds.max(1);
        self
    }

    /// About how long a side's operations run before it is the other's turn, in place of 150 ms.
    ///
    /// A round must span whatever a side does only now and then, or the median leaves that out.
    pub fn round(mut self, round: Duration) -> Self {
        self.round = round;
        self
    }

    /// Its table.
    pub fn section(&self) -> Section {
        self.section
    }

    /// The row's name.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Whether the row compares the speed of single operations with a peer's, as criterion can.
    pub fn suits_criterion(&self) -> bool {
        self.unit == Unit::PerSecond && !matches!(self.section, Section::Growth(_))
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Row").field(&self.id).finish()
    }
}
