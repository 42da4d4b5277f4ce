//! The TLS settings in a URL.

mod verifier;

use super::{SecretFile, StoreUrl};
use crate::{Error, ErrorKind, Result};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{CertificateError, ClientConfig, ServerConfig};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};
use verifier::Verifier;

/// A client's TLS settings. It needs the feature `tls`.
///
/// It uses the program's default rustls provider, or else ring, and never installs one.
#[derive(Clone)]
pub struct Tls(Arc<ClientConfig>);

impl Tls {
    /// The URL parameters that [`Self::from_url`] reads. Each is the path of a PEM file.
    ///
    /// | Parameter | Holds |
    /// |---|---|
    /// | `ca` | The authorities to trust in place of the system's, or a self-signed certificate |
    /// | `cert`, `key` | A client certificate and its key |
    pub const PARAMETERS: [&str; 3] = ["ca", "cert", "key"];

    /// Trusts the system's authorities, which are read when a server is first verified.
    pub fn system() -> Result<Self> {
        let provider = provider();
        Self::new(Verifier::system(&provider), None, provider)
    }

    /// Reads the files that the URL names.
    pub async fn from_url(url: &StoreUrl) -> Result<Self> {
        let [ca, certificate, key] =
            Self::PARAMETERS.map(|name| Some(SecretFile::new(name, url.parameter(name)?.as_ref())));
        let provider = provider();
        let verifier = match ca {
            Some(file) => Verifier::trusting(certificates(file).await?, &provider)
                .map_err(|cause| file.refuse(cause))?,
            None => Verifier::system(&provider),
        };
        let identity = match (certificate, key) {
            (Some(certificate), Some(key)) => {
                Some((certificates(certificate).await?, private_key(key).await?))
            }
            (None, None) => None,
            _ => return Err(Error::invalid("give both cert and key, or neither")),
        };
        Self::new(verifier, identity, provider)
    }

    fn new(
        verifier: Verifier,
        identity: Option<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)>,
        provider: Arc<CryptoProvider>,
    ) -> Result<Self> {
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::new(ErrorKind::Unsupported, format!("no TLS: {cause}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match identity {
            Some((chain, key)) => builder
                .with_client_auth_cert(chain, key)
                .map_err(|cause| Error::invalid(format!("cannot use cert and key: {cause}")))?,
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config)))
    }

    /// The other side's settings: a server that shows this chain of certificates.
    pub async fn server_config(certificate: &Path, key: &Path) -> Result<ServerConfig> {
        let chain = certificates(SecretFile::new("certificate", certificate)).await?;
        let key = private_key(SecretFile::new("key", key)).await?;
        ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
            .map_err(|cause| Error::invalid(format!("cannot use the certificate and key: {cause}")))
    }

    /// The settings, to hand to a driver.
    pub fn config(&self) -> Arc<ClientConfig> {
        self.0.clone()
    }

    /// Why one side would not have the other, with the fix if one is known. It is `None` if
    /// something else caused `error`, such as a connection that broke meanwhile.
    pub fn explain(error: &(dyn std::error::Error + 'static)) -> Option<String> {
        let mut causes = std::iter::successors(Some(error), |cause| {
            // The source of an `io::Error` skips the error that it wraps.
            let wrapped = cause.downcast_ref().and_then(io::Error::get_ref);
            wrapped.map(|it| it as _).or_else(|| cause.source())
        });
        let verdict = causes.find_map(|cause| cause.downcast_ref::<rustls::Error>())?;
        Some(match verdict {
            rustls::Error::InvalidCertificate(fault) if verifier::is_unfit(fault) => {
                "the server's certificate is an authority's, or has no subjectAltName. Give it as \
                 ca=PATH if it is self-signed, or make one with: openssl req -x509 -newkey rsa:2048 \
                 -nodes -days 365 -keyout server.key -out server.pem -subj /CN=HOST -addext \
                 subjectAltName=DNS:HOST"
                    .to_owned()
            }
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                "the server's certificate has an unknown issuer: give the issuer's certificate, or \
                 the server's own if it is self-signed, as ca=PATH"
                    .to_owned()
            }
            other => other.to_string(),
        })
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

fn provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "ring builds with a C compiler alone")]
    let own = || Arc::new(ring::default_provider());
    CryptoProvider::get_default().cloned().unwrap_or_else(own)
}

async fn certificates(file: SecretFile<'_>) -> Result<Vec<CertificateDer<'static>>> {
    let text = file.read().await?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    let found = parsed.ok().filter(|all| !all.is_empty());
    found.ok_or_else(|| file.refuse("it must hold a certificate in PEM form"))
}

async fn private_key(file: SecretFile<'_>) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(file.read().await?.as_bytes())
        .map_err(|_| file.refuse("it must hold a private key in PEM form, without a passphrase"))
}
