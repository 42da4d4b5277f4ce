use super::{Cause, Disruption, uptime};
use crate::Timestamp;
use std::time::Duration;

/// A smaller jump is within the margin that a lock's holder leaves. Small ones add up.
const SMALLEST_STEP_MICROS: i128 = 250_000;
/// Two healthy clocks drift apart by less than one part in this many.
const DRIFT: i128 = 1000;

/// Notices that a server's clock has jumped forward, from the times in its replies, and
/// remembers that until the backend has told the other handles.
#[derive(Debug, Default)]
pub struct StepWatch {
    tightest: Option<Lead>,
    /// A request from before the last jump may have met the clock on either side of it.
    last_step: Duration,
    unreported: Option<ClockJump>,
}

/// One or more jumps forward of a server's clock, taken together.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockJump {
    /// Their sum, which is never shorter than it was.
    pub length: Duration,
    /// The same as a disruption, dated when the latest was noticed.
    pub disruption: Disruption,
}

/// The bounds, in microseconds, that one reply puts on the server's time less our uptime.
#[derive(Debug, Clone, Copy)]
struct Lead {
    least: i128,
    most: i128,
    heard: Duration,
}

impl StepWatch {
    /// Takes the server's time from a reply that has just come, to a request that left at the
    /// [`uptime`] `sent`. It is true if this is the first reply to show a jump.
    pub fn hear(&mut self, sent: Duration, time: Timestamp) -> bool {
        let step = self.hear_at(sent, time, uptime());
        step.map(|length| self.add(length)).is_some()
    }

    /// Counts a jump that was noticed in some other way.
    pub fn add(&mut self, length: Duration) {
        let length = (self.unreported).map_or(length, |it| it.length.saturating_add(length));
        let disruption = Disruption::new(Cause::ClockStep(length), Duration::ZERO);
        self.unreported = Some(ClockJump { length, disruption });
    }

    /// The jumps that are not yet [reported](Self::mark_reported).
    pub fn unreported(&self) -> Option<ClockJump> {
        self.unreported
    }

    /// Forgets what [`Self::unreported`] gave, unless a further jump has been added to it since.
    pub fn mark_reported(&mut self, jump: ClockJump) {
        self.unreported.take_if(|it| *it == jump);
    }

    fn hear_at(&mut self, sent: Duration, time: Timestamp, heard: Duration) -> Option<Duration> {
        if sent < self.last_step {
            return None;
        }
        let less = |uptime: Duration| i128::from(time.as_micros()) - uptime.as_micros() as i128;
        let (least, most) = (less(heard), less(sent));
        let new = Lead { least, most, heard };
        let old = *self.tightest.get_or_insert(new);
        let drift = heard.saturating_sub(old.heard).as_micros() as i128 / DRIFT;
        let went_forward = least > old.most + drift + SMALLEST_STEP_MICROS;
        if went_forward || most < old.least - drift - SMALLEST_STEP_MICROS {
            self.last_step = heard;
        }
        if went_forward || most < old.most + drift {
            self.tightest = Some(new);
        }
        let step = u64::try_from(most - old.least).ok();
        step.filter(|_| went_forward).map(Duration::from_micros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reply is when it was asked for, the server's time and when it came, in milliseconds.
    fn steps(replies: &[[u64; 3]]) -> Vec<u128> {
        let mut watch = StepWatch::default();
        let hear = |[sent, time, heard]: &[u64; 3]| {
            let [sent, heard] = [*sent, *heard].map(Duration::from_millis);
            watch.hear_at(sent, Timestamp::from_micros(time * 1000), heard)
        };
        let steps = replies.iter().filter_map(hear);
        steps.map(|step| step.as_millis()).collect()
    }

    #[test]
    fn jumps_add_up_until_the_whole_of_them_is_reported() {
        let (mut watch, second) = (StepWatch::default(), Duration::from_secs(1));
        watch.add(second);
        let first = watch.unreported().unwrap();
        watch.add(second);
        watch.mark_reported(first);
        let both = watch.unreported().unwrap();
        assert_eq!(both.disruption.cause, Cause::ClockStep(second * 2));
        watch.mark_reported(both);
        assert_eq!(watch.unreported(), None);
    }

    #[test]
    fn slow_replies_and_drift_are_no_jump() {
        let a_day_later = [86_400_000, 86_410_000, 86_400_002];
        let slow = [
            [0, 1, 9000],
            [9000, 18_000, 18_001],
            [18_001, 18_002, 18_003],
        ];
        assert_eq!(steps(&slow), []);
        assert_eq!(steps(&[[0, 1, 2], a_day_later]), []);
    }

    #[test]
    fn a_jump_forward_is_told_once_and_never_as_shorter_than_it_was() {
        let (before, after, late) = ([0, 1, 2], [10, 5011, 12], [9, 10, 13]);
        assert_eq!(steps(&[before, after, late, [20, 5021, 22]]), [5002]);
    }

    #[test]
    fn a_jump_back_is_none_even_with_a_late_reply_from_before_it() {
        let (before, after, late) = ([0, 9001, 2], [10, 11, 12], [9, 9010, 13]);
        assert_eq!(steps(&[before, after, late, [20, 21, 22]]), []);
        assert_eq!(steps(&[before, after, [20, 9021, 22]]), [9002]);
    }
}
