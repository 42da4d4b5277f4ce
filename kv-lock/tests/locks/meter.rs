//! The feature `metrics`.

use crate::link::Fate;
use crate::steps::*;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::timeout;

#[tokio::test(start_paused = true)]
async fn waits_are_timed_by_outcome_and_each_loss_is_counted_once() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _recording = metrics::set_default_local_recorder(&recorder);
    let (link, lock) = remote_job(&kv_memory::open());

    let guard = lock.acquire().await.unwrap();
    assert!(lock.acquire_within(secs(2)).await.unwrap().is_none());
    timeout(secs(3), lock.acquire()).await.unwrap_err();
    lock.force_release().await.unwrap();
    guard.lost().await;
    guard.release().await.unwrap();
    lock.run(async |_| ()).await.unwrap();
    link.set(Fate::Refused);
    lock.acquire().await.unwrap_err();

    let text = recorder.handle().render();
    for line in [
        r#"kv_lock_wait_seconds_count{outcome="granted"} 2"#,
        r#"kv_lock_wait_seconds_count{outcome="gave_up"} 2"#,
        r#"kv_lock_wait_seconds_sum{outcome="gave_up"} 5"#,
        r#"kv_lock_wait_seconds_count{outcome="failed"} 1"#,
        r#"kv_lock_losses_total{cause="removed"} 1"#,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} in:\n{text}");
    }
    assert_eq!(text.matches("kv_lock_losses_total{").count(), 1, "{text}");
}
