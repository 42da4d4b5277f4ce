use super::Host;
use crate::{Bucket, Error, Result};
use percent_encoding::percent_decode_str;
use std::fmt;
use std::str::FromStr;

const LONGEST_URL: usize = 16 << 10;
/// Of a scheme, or of a parameter's name.
const LONGEST_WORD: usize = 32;
const LONGEST_SHOWN_PATH: usize = 256;

/// Text that `Debug` does not show: a password, token or seed.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    /// Wraps the text.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text, to hand to a driver.
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// A URL of the form `SCHEME://[USER[:PASSWORD]@]HOST[:PORT],…[/PATH][?NAME=VALUE&…]`.
///
/// Each host may repeat the scheme and the credentials, as in `nats://a,nats://b`. `Display`,
/// `Debug` and parse errors leave out the credentials and the parameters.
#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl {
    scheme: String,
    user: Option<Secret>,
    password: Option<Secret>,
    hosts: Vec<Host>,
    path: String,
    parameters: Vec<(String, String)>,
}

impl StoreUrl {
    /// The scheme, in lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The user, decoded. It is a secret because it may be a token.
    pub fn user(&self) -> Option<&Secret> {
        self.user.as_ref()
    }

    /// The password, decoded.
    pub fn password(&self) -> Option<&Secret> {
        self.password.as_ref()
    }

    /// The hosts, in the order given.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The path, decoded, with its leading `/`. It may be empty.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// As much of the path as may be shown: what follows a `&`, `;` or `#` was meant as a parameter.
    pub fn shown_path(&self) -> &str {
        let path = self.path.split(['&', ';', '#', '=']).next().unwrap_or("");
        let end = path.char_indices().nth(LONGEST_SHOWN_PATH);
        end.map_or(path, |(end, _)| &path[..end])
    }

    /// The value of a query parameter, decoded.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let found = self.parameters.iter().find(|(given, _)| given == name);
        found.map(|(_, value)| value.as_str())
    }

    /// The parameter `bucket`, for [`Options::or_bucket`](crate::Options::or_bucket).
    pub fn bucket(&self) -> Result<Option<Bucket>> {
        self.parameter("bucket").map(Bucket::new).transpose()
    }

    /// Refuses any query parameter that is not among `known`.
    pub fn allow_parameters(&self, known: &[&str]) -> Result<()> {
        let mut given = self.parameters.iter();
        let Some((name, value)) = given.find(|(name, _)| !known.contains(&name.as_str())) else {
            return Ok(());
        };
        // Anything but NAME=VALUE may be a password or a token, padded with `=` or not.
        let is_word = name
            .bytes()
            .all(|it| it.is_ascii_lowercase() || b"_-".contains(&it));
        let has_value = !value.trim_start_matches('=').is_empty();
        let unknown = match is_word && has_value && name.len() <= LONGEST_WORD {
            true => format!("{name:?}"),
            false => "(not shown, since it may be a secret)".to_owned(),
        };
        let known = match known {
            [] => "none".to_owned(),
            _ => known.join(", "),
        };
        Err(Error::invalid(format!(
            "unknown parameter {unknown} in the {} URL, which takes: {known}",
            self.scheme
        )))
    }

    fn add_host(&mut self, text: &str) -> Result<()> {
        let (credentials, hosts) = text.rsplit_once('@').unwrap_or(("", text));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        for (slot, text) in [(&mut self.user, user), (&mut self.password, password)] {
            let secret = Secret(decode(text)?);
            if !text.is_empty() && *slot.get_or_insert(secret.clone()) != secret {
                return Err(malformed("its hosts have different credentials"));
            }
        }
        for host in hosts
            .split(',')
            .map(str::trim)
            .filter(|host| !host.is_empty())
        {
            self.hosts.push(host.parse().map_err(malformed)?);
        }
        Ok(())
    }

    fn add_parameter(&mut self, text: &str) -> Result<()> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let name = decode(name)?.to_ascii_lowercase();
        if self.parameter(&name).is_some() {
            return Err(malformed("a parameter is given twice"));
        }
        self.parameters.push((name, decode(value)?));
        Ok(())
    }
}

impl FromStr for StoreUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > LONGEST_URL {
            return Err(malformed("it is longer than 16 KiB"));
        }
        let text = text.trim_start_matches('\u{feff}');
        let in_scheme = |c: char| c.is_ascii_alphanumeric() || c == '+' || c == '-';
        let (scheme, rest) = (text.trim().split_once("://"))
            .filter(|(scheme, _)| (1..=LONGEST_WORD).contains(&scheme.len()))
            .filter(|(scheme, _)| scheme.chars().all(in_scheme))
            .ok_or_else(|| malformed("it does not start with SCHEME://"))?;
        let mut url = Self {
            scheme: scheme.to_ascii_lowercase(),
            user: None,
            password: None,
            hosts: Vec::new(),
            path: String::new(),
            parameters: Vec::new(),
        };

        let repeated = format!("{scheme}://");
        let mut rest = rest;
        while let Some((host, more)) = rest.split_once(&repeated) {
            let Some(host) = host.trim_end().strip_suffix(',') else {
                break;
            };
            url.add_host(host.trim_end_matches('/'))?;
            rest = more;
        }
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        if rest.contains('@') && !authority.is_empty() {
            // Most likely the rest of a password, which must not be taken for a host or a path.
            return Err(malformed(
                "write / and ? in a password as %2F and %3F, and @ after the host as %40",
            ));
        }
        url.add_host(authority)?;
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        url.path = decode(path)?;
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            url.add_parameter(parameter)?;
        }
        Ok(url)
    }
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded
        .map_err(|_| malformed("a %-escape is not UTF-8"))?
        .into())
}

fn malformed(cause: impl fmt::Display) -> Error {
    Error::invalid(format!("the store URL is malformed: {cause}"))
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        let (scheme, path) = (&self.scheme, self.shown_path());
        write!(f, "{scheme}://{}{path}", hosts.join(","))
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoreUrl({:?})", self.to_string())
    }
}
