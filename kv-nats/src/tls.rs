//! The TLS settings in a URL.

use crate::small_file::SmallFile;
use async_nats::ConnectOptions;
use async_nats::rustls::crypto::ring;
use async_nats::rustls::pki_types::pem::PemObject;
use async_nats::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use kv_core::backend::StoreUrl;
use kv_core::{Error, Result};
use std::path::PathBuf;

pub(crate) async fn configure(
    mut options: ConnectOptions,
    url: &StoreUrl,
) -> Result<ConnectOptions> {
    let ca = pem_file::<CertificateDer>(url, "ca").await?;
    let certificate = pem_file::<CertificateDer>(url, "cert").await?;
    let key = pem_file::<PrivateKeyDer>(url, "key").await?;
    if url.scheme() == "tls" || ca.is_some() || certificate.is_some() {
        // Without a default, rustls panics in a program that links two providers.
        #[allow(deprecated, reason = "ring builds with a C compiler alone")]
        let _ = ring::default_provider().install_default();
        options = options.require_tls(true);
    }
    if let Some(ca) = ca {
        options = options.add_root_certificates(ca);
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => Ok(options.add_client_certificate(certificate, key)),
        (None, None) => Ok(options),
        _ => Err(Error::invalid("give both cert and key, or neither")),
    }
}

/// The path in a parameter, once it is known to hold a `T`. The driver's own errors name no file.
async fn pem_file<T: PemObject>(url: &StoreUrl, parameter: &str) -> Result<Option<PathBuf>> {
    let Some(path) = url.parameter(parameter) else {
        return Ok(None);
    };
    let file = SmallFile {
        role: parameter,
        path: path.as_ref(),
    };
    T::from_pem_slice(&file.read().await?)
        .map_err(|_| file.refuse("it must be PEM of that kind, without a byte order mark"))?;
    Ok(Some(path.into()))
}
