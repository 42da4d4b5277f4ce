use super::Row;

/// The value that this fraction of `values` does not exceed, by nearest rank. Of none, it is NaN.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    let rank = (fraction * sorted.len() as f64).ceil() as usize;
    sorted
        .get(rank.saturating_sub(1))
        .map_or(f64::NAN, |it| *it)
}

/// What one side did.
#[derive(Debug, Clone, Default)]
pub struct Sample {
    /// One for each round, in the row's unit.
    pub figures: Vec<f64>,
    /// The 99th percentile of one operation's latency, in seconds.
    pub p99: Option<f64>,
}

impl Sample {
    /// The middle figure.
    pub fn median(&self) -> f64 {
        quantile(&self.figures, 0.5)
    }
}

/// What came of a row.
#[derive(Debug, Clone)]
pub struct Measurement {
    /// The row.
    pub row: Row,
    /// Our side.
    pub ours: Sample,
    /// The peer's.
    pub peer: Sample,
}

impl Measurement {
    /// How many times better our median is than the peer's.
    pub fn ratio(&self) -> f64 {
        self.compare(self.ours.median(), self.peer.median())
    }

    /// The lowest and the highest ratio within one round.
    pub fn spread(&self) -> (f64, f64) {
        let rounds = self.ours.figures.iter().zip(&self.peer.figures);
        let ratios: Vec<_> = rounds.map(|(a, b)| self.compare(*a, *b)).collect();
        (quantile(&ratios, 0.0), quantile(&ratios, 1.0))
    }

    fn compare(&self, ours: f64, peer: f64) -> f64 {
        self.row.unit.score(ours) / self.row.unit.score(peer)
    }
}
