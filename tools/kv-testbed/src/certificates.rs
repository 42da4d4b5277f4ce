use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// The kinds of certificate that a test server can present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Certificate {
    /// For `localhost` and `127.0.0.1`, from a private CA.
    #[default]
    Loopback,
    /// For `localhost` alone, from a private CA.
    DnsOnly,
    /// With a common name alone, from a private CA.
    Nameless,
    /// What `openssl req -x509` makes: its own CA, with a common name alone.
    SelfSigned,
    /// The same, for `elsewhere.invalid` alone.
    SelfSignedForAnother,
    /// The same as `SelfSigned`, but long expired.
    SelfSignedExpired,
}

impl Certificate {
    /// Writes a new `ca.pem`, `server.pem` and `server.key`. In the folder of a server that uses
    /// TLS, they take effect at its next restart.
    pub fn write_in(self, folder: &Path) -> Result<()> {
        self.issue()?.write_in(folder).map(drop)
    }

    pub(crate) fn issue(self) -> Result<Issued> {
        let names: &[&str] = match self {
            Self::Loopback => &["localhost", "127.0.0.1"],
            Self::DnsOnly => &["localhost"],
            Self::SelfSignedForAnother => &["elsewhere.invalid"],
            Self::Nameless | Self::SelfSigned | Self::SelfSignedExpired => &[],
        };
        let names: Vec<_> = names.iter().map(ToString::to_string).collect();
        let (mut server, key) = (CertificateParams::new(names)?, KeyPair::generate()?);
        let subject = &mut server.distinguished_name;
        subject.push(DnType::CommonName, "localhost");
        if self == Self::SelfSignedExpired {
            server.not_after = rcgen::date_time_ymd(2001, 1, 1);
        }

        let (ca, certificate) = if matches!(self, Self::Loopback | Self::DnsOnly | Self::Nameless) {
            let mut authority = CertificateParams::default();
            authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let subject = &mut authority.distinguished_name;
            subject.push(DnType::CommonName, "kv-testbed CA");
            let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
            (authority.pem(), server.signed_by(&key, &authority)?.pem())
        } else {
            server.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let own = server.self_signed(&key)?.pem();
            (own.clone(), own)
        };
        Ok(Issued(Arc::new([ca, certificate, key.serialize_pem()])))
    }
}

/// The PEM text of a CA, a server's certificate and its key, which several servers may share.
#[derive(Clone, Debug)]
pub(crate) struct Issued(Arc<[String; 3]>);

impl Issued {
    pub(crate) fn write_in(&self, folder: &Path) -> Result<Certificates> {
        let paths = ["ca.pem", "server.pem", "server.key"].map(|name| folder.join(name));
        for (path, text) in paths.iter().zip(self.0.iter()) {
            fs::write(path, text)?;
        }
        let [ca, certificate, key] = paths;
        Ok(Certificates {
            ca,
            certificate,
            key,
        })
    }
}

/// The PEM files of a CA and of a server's certificate.
#[derive(Debug)]
pub(crate) struct Certificates {
    pub(crate) ca: PathBuf,
    pub(crate) certificate: PathBuf,
    pub(crate) key: PathBuf,
}

impl Certificates {
    pub(crate) fn create_in(folder: &Path) -> Result<Self> {
        Certificate::default().issue()?.write_in(folder)
    }
}
