use kv_faults::Gauge;

fn levels_off(reading: impl Fn(u64) -> u64) -> bool {
    let mut gauge = Gauge::new("memory", 20);
    gauge.samples.extend((0..60).map(reading));
    gauge.levels_off()
}

#[test]
fn warming_up_and_periodic_cleaning_count_as_level() {
    assert!(levels_off(|time| 100 * time.min(25)));
    assert!(levels_off(|time| 1000 + 100 * (time % 13)));
}

#[test]
fn a_slow_leak_shows_above_a_large_base_and_through_noise() {
    assert!(!levels_off(|time| 100_000 + 3 * time));
    assert!(!levels_off(|time| 10 * time + 10 * (time % 7)));
}

#[test]
fn a_leak_of_one_task_at_each_cut_shows() {
    let mut gauge = Gauge::new("tasks", 4).without_warm_up();
    gauge.samples.extend((1..=60).map(|time| 10 + time / 5));
    assert!(!gauge.levels_off());
}

#[test]
fn a_straight_line_shows_though_it_stays_within_the_noise() {
    let mut gauge = Gauge::new("memory", 512);
    gauge.samples.extend((0..60).map(|time| 1650 + 6 * time));
    assert!(!gauge.levels_off());
}
