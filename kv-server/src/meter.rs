//! What `/metrics` shows. No label holds anything that a client wrote.

use crate::server::Shared;
use axum::http::StatusCode;
use kv_core::{Error, ErrorKind, Result};
use metrics::{Label, gauge, histogram};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use std::time::Duration;

const SECONDS: [f64; 10] = [0.0005, 0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 300.0];
/// Samples pile up until they are counted.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(2);

/// The process's metrics, as Prometheus reads them.
#[derive(Debug, Clone)]
pub struct Metrics(PrometheusHandle);

impl Metrics {
    /// Installs the process-wide recorder, which fails if there is one. It needs a Tokio runtime.
    pub fn install() -> Result<Self> {
        let builder = PrometheusBuilder::new().set_buckets(&SECONDS);
        let handle = builder.and_then(PrometheusBuilder::install_recorder);
        let handle = handle.map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?;
        let metrics = Self(handle.clone());
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(UPKEEP_INTERVAL).await;
                handle.run_upkeep();
            }
        });
        Ok(metrics)
    }

    pub(crate) fn render(&self, shared: &Shared) -> String {
        gauge!("kv_server_connections").set(shared.connections.taken() as f64);
        gauge!("kv_server_streams").set(shared.streams.taken() as f64);
        gauge!("kv_server_lock_waits").set(shared.waits.taken() as f64);
        gauge!("kv_server_open_buckets").set(shared.buckets.count() as f64);
        self.0.render()
    }
}

pub(crate) fn request(route: &Label, status: StatusCode, time: Duration) {
    let status = match status {
        StatusCode::OK => Label::from_static_parts("status", "200"),
        other => Label::new("status", other.as_str().to_owned()),
    };
    histogram!(
        "kv_server_request_duration_seconds",
        vec![route.clone(), status]
    )
    .record(time);
}
