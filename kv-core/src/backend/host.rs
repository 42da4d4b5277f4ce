use crate::{Error, Result};
use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

const LONGEST_NAME: usize = 253;

/// A server's name or address, and perhaps its port: `HOST`, `HOST:PORT` or `[IPV6]:PORT`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Host {
    name: String,
    port: Option<u16>,
}

impl Host {
    /// The name or address in lower case, without brackets.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The port, if one was given.
    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// The same host, with `default` as its port if it has none.
    #[must_use]
    pub fn or_port(&self, default: u16) -> Self {
        Self {
            name: self.name.clone(),
            port: self.port.or(Some(default)),
        }
    }
}

impl FromStr for Host {
    type Err = Error;

    /// Errors leave the text out: what is not a host is often a misplaced password.
    fn from_str(text: &str) -> Result<Self> {
        let (name, port) = match text.rsplit_once(':') {
            Some((name, port)) if !text.ends_with(']') => (name, Some(port)),
            _ => (text, None),
        };
        let port = port.map(str::parse).transpose();
        let port = port.map_err(|_| Error::invalid("a port is not a number up to 65535"))?;
        let is_word = |it: &str| it.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
        let bracketed = name.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let is_valid = bracketed.map_or(is_word(name), |inner| {
            let (address, zone) = inner.split_once('%').unwrap_or((inner, ""));
            address.parse::<Ipv6Addr>().is_ok() && is_word(zone)
        });
        if !is_valid || !(1..=LONGEST_NAME).contains(&name.len()) {
            let message = "a host is not a name, an IPv4 address or an IPv6 address in brackets";
            return Err(Error::invalid(message));
        }
        let name = bracketed.unwrap_or(name).to_ascii_lowercase();
        Ok(Self { name, port })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]", self.name)?,
            false => f.write_str(&self.name)?,
        }
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}
