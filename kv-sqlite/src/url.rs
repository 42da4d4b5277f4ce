//! `sqlite:PATH[?bucket=…&synchronous=…&machines=one]`.

use crate::Synchronous;
use crate::mounts::Machines;
use kv_core::backend::StoreUrl;
use kv_core::{Bucket, Error, Result};
use std::path::PathBuf;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Parameters {
    pub(crate) bucket: Option<Bucket>,
    pub(crate) synchronous: Synchronous,
    pub(crate) machines: Machines,
}

pub(crate) fn parse(url: &str) -> Result<(PathBuf, Parameters)> {
    let (_, rest) = (url.trim().split_once(':'))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("sqlite"))
        .ok_or_else(|| Error::invalid("a SQLite URL has the form sqlite:PATH"))?;
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let escaped = path.strip_prefix("//");
    let parsed: StoreUrl = format!("sqlite:///{}?{query}", escaped.unwrap_or("")).parse()?;
    parsed.allow_parameters(&["bucket", "synchronous", "machines"])?;
    let path = escaped.and(parsed.path().strip_prefix('/')).unwrap_or(path);
    match path {
        "" => Err(Error::invalid(
            "the URL needs a path, as in sqlite:state.db",
        )),
        ":memory:" => Err(Error::invalid("for a store in memory, use the URL memory:")),
        _ => {
            let synchronous = parsed.parameter("synchronous").map(str::parse);
            let synchronous = synchronous.transpose()?.unwrap_or_default();
            let machines = match parsed.parameter("machines") {
                None => Machines::Any,
                Some(word) if word.eq_ignore_ascii_case("one") => Machines::One,
                Some(_) => return Err(Error::invalid("machines can only be one")),
            };
            Ok((
                path.into(),
                Parameters {
                    bucket: parsed.bucket()?,
                    synchronous,
                    machines,
                },
            ))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use kv_core::ErrorKind;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_path_survives_its_escapes(path in "[ ?#%@:/&+.a-z\u{e9}\u{1f600}]{1,12}") {
            let escaped: String = path.bytes().map(|byte| format!("%{byte:02X}")).collect();
            let parsed = parse(&format!("sqlite://{escaped}?synchronous=normal")).unwrap();
            prop_assert_eq!(parsed.0.to_str(), Some(path.as_str()));
            prop_assert_eq!(parsed.1.synchronous, Synchronous::Normal);
        }

        #[test]
        fn any_text_is_a_path_or_invalid(text in "(sqlite:(//)?)?([?#%@:/&=0F]|synchronous|.){0,9}") {
            match parse(&text) {
                Ok((path, _)) => prop_assert!(!path.as_os_str().is_empty()),
                Err(error) => prop_assert_eq!(error.kind(), ErrorKind::InvalidInput),
            }
        }
    }

    #[test]
    fn a_path_is_literal_unless_it_follows_two_slashes() {
        for (url, path) in [
            ("sqlite:state.db", "state.db"),
            (" SQLite:/var/a b/100%25@x#.db\r\n", "/var/a b/100%25@x#.db"),
            (r"sqlite:C:\data\kv.db", r"C:\data\kv.db"),
            ("sqlite://state.db", "state.db"),
            ("sqlite:///var/why%3F@x.db", "/var/why?@x.db"),
        ] {
            assert_eq!(
                parse(url).unwrap(),
                (path.into(), Parameters::default()),
                "{url}"
            );
        }
        let (_, given) = parse("sqlite:a.db?Synchronous=NORMAL&machines=One").unwrap();
        assert_eq!(
            (given.synchronous, given.machines),
            (Synchronous::Normal, Machines::One)
        );
    }

    #[test]
    fn a_wrong_url_names_its_fault() {
        for (url, fault) in [
            ("state.db", "sqlite:PATH"),
            ("sqlite:", "needs a path"),
            ("sqlite://", "needs a path"),
            ("sqlite::memory:", "memory:"),
            ("sqlite:a.db?shards=2", "\"shards\""),
            ("sqlite:a.db?synchronous=off", "normal or full"),
        ] {
            let message = parse(url).unwrap_err().to_string();
            assert!(message.contains(fault), "{url}: {message}");
        }
    }
}
