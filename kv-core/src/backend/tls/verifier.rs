//! Which servers' certificates are trusted.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use std::sync::OnceLock;

/// The usual checks, but a server may also present one of the trusted certificates themselves.
///
/// `openssl req -x509` marks a self-signed certificate as an authority's and gives it no
/// alternative name. rustls takes neither from a server.
#[derive(Debug)]
pub(super) struct Verifier {
    given: Vec<CertificateDer<'static>>,
    roots: OnceLock<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    pub(super) fn system(provider: &CryptoProvider) -> Self {
        Self {
            given: Vec::new(),
            roots: OnceLock::new(),
            algorithms: provider.signature_verification_algorithms,
        }
    }

    pub(super) fn trusting(
        given: Vec<CertificateDer<'static>>,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        given.iter().try_for_each(|it| roots.add(it.clone()))?;
        Ok(Self {
            given,
            roots: roots.into(),
            ..Self::system(provider)
        })
    }

    fn roots(&self) -> &RootCertStore {
        self.roots.get_or_init(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_given = self.given.contains(presented);
        let parsed = ParsedCertificate::try_from(presented)?;
        let (roots, algorithms) = (self.roots(), self.algorithms.all);
        let chain = verify_server_cert_signed_by_trust_anchor;
        // The dates are checked before the role, so an expired certificate is not let through.
        match chain(&parsed, roots, intermediates, now, algorithms) {
            Err(Error::InvalidCertificate(fault)) if is_given && is_an_authority(&fault) => {}
            verdict => verdict?,
        }
        match verify_server_name(&parsed, name) {
            Err(Error::InvalidCertificate(fault)) if is_given && has_no_name(&fault) => {}
            verdict => verdict?,
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Whether the certificate was not made for a server, whatever its issuer.
pub(super) fn is_unfit(fault: &CertificateError) -> bool {
    is_an_authority(fault) || has_no_name(fault) || is(fault, webpki::Error::UnsupportedCertVersion)
}

fn is_an_authority(fault: &CertificateError) -> bool {
    is(fault, webpki::Error::CaUsedAsEndEntity)
}

fn has_no_name(fault: &CertificateError) -> bool {
    matches!(fault, CertificateError::NotValidForNameContext { presented, .. } if presented.is_empty())
}

fn is(fault: &CertificateError, cause: webpki::Error) -> bool {
    matches!(fault, CertificateError::Other(other) if other.0.downcast_ref() == Some(&cause))
}
