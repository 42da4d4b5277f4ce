use std::fmt;

/// One resource, sampled at even intervals.
#[derive(Clone, Debug)]
pub struct Gauge {
    /// What is measured, and in which unit.
    pub name: &'static str,
    /// How much growth counts as noise.
    pub noise: u64,
    /// The readings.
    pub samples: Vec<u64>,
    /// The third whose peak the last is compared with.
    baseline: usize,
}

impl Gauge {
    /// The names of the columns that a gauge displays as.
    pub const HEADING: &str = "                      first third  middle third  last third";

    /// A gauge with no readings yet.
    pub fn new(name: &'static str, noise: u64) -> Self {
        Self {
            name,
            noise,
            samples: Vec::new(),
            baseline: 1,
        }
    }

    /// Compares with the first third instead, which shows a leak of one for each reconnection.
    pub fn without_warm_up(mut self) -> Self {
        self.baseline = 0;
        self
    }

    /// Whether the median of the last third stays, but for noise, within the peak of the middle
    /// third. So warming up and periodic clean-up pass, and steady growth does not.
    pub fn levels_off(&self) -> bool {
        let peak = (self.part(self.baseline, 3).last().copied()).unwrap_or_default();
        self.median(2, 3) <= peak + self.noise && !self.rises_steadily()
    }

    /// Whether every sixth is above the one before, and the rise has not slowed by the end. Noise
    /// does not do that, so a far smaller rise counts.
    fn rises_steadily(&self) -> bool {
        let medians = [0, 1, 2, 3, 4, 5].map(|sixth| self.median(sixth, 6));
        let [_, second, _, fourth, _, last] = medians;
        medians.is_sorted_by(|earlier, later| earlier < later)
            && (last - fourth) * 4 >= (fourth - second) * 3
            && last - second > self.noise / 8
    }

    fn median(&self, index: usize, parts: usize) -> u64 {
        let sorted = self.part(index, parts);
        sorted.get(sorted.len() / 2).copied().unwrap_or_default()
    }

    fn part(&self, index: usize, parts: usize) -> Vec<u64> {
        let edge = |index| self.samples.len() * index / parts;
        let mut samples = self.samples[edge(index)..edge(index + 1)].to_vec();
        samples.sort_unstable();
        samples
    }
}

/// Shows the median of each third.
impl fmt::Display for Gauge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, middle, last] = [0, 1, 2].map(|third| self.median(third, 3));
        write!(f, "{:22}{first:11}  {middle:12}  {last:10}  ", self.name)?;
        if self.levels_off() {
            f.write_str("level")
        } else {
            write!(f, "GROWS: {:?}", self.samples)
        }
    }
}
