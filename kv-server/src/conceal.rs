//! Backends name their file or their server in a message, which clients and logs must not learn.

use kv_core::Info;
use kv_core::backend::StoreUrl;
use std::net::SocketAddr;
use std::path::Path;

const HIDDEN: &str = "…";

pub(crate) struct Concealer {
    /// Longest first. They may hold spaces, and so cannot be found word by word.
    paths: Vec<String>,
    hosts: Vec<String>,
}

impl Concealer {
    pub(crate) fn new(url: &str, credentials_file: Option<&Path>, info: &Info) -> Self {
        let url = url.parse::<StoreUrl>().ok();
        let tls_files = (kv_core::backend::Tls::PARAMETERS.iter())
            .filter_map(|name| url.as_ref()?.parameter(name));
        let files = (info.details.get("path").map(String::as_str).into_iter()).chain(tls_files);
        let files = files.map(Path::new).chain(credentials_file);
        let folder = |file: &Path| Some(file.parent()?.to_owned()).filter(|it| it.has_root());
        let mut paths: Vec<_> = (files.flat_map(|file| [Some(file.to_owned()), folder(file)]))
            .flatten()
            .filter(|path| path.file_name().is_some())
            .flat_map(|path| {
                // A relative one may be an ordinary word, and messages quote it.
                let bare = path.has_root().then(|| path.display().to_string());
                [bare, Some(format!("{path:?}"))]
            })
            .flatten()
            .collect();
        paths.sort_by_key(|path| std::cmp::Reverse(path.len()));
        let hosts = url.iter().flat_map(StoreUrl::hosts);
        let hosts = hosts.map(|host| host.name().to_owned()).collect();
        Self { paths, hosts }
    }

    pub(crate) fn conceal(&self, text: &str) -> String {
        let hide_path = |text: String, path: &String| text.replace(path, HIDDEN);
        let text = self.paths.iter().fold(text.to_owned(), hide_path);
        let words = text.split_inclusive([' ', '\n', '(', ')', ',', ';', '=']);
        let words = words.map(|piece| {
            let word = piece.trim_end_matches([' ', '\n', '(', ')', ',', ';', '=', ':', '.']);
            match self.is_place(word) {
                true => piece.replacen(word, HIDDEN, 1),
                false => piece.to_owned(),
            }
        });
        words.collect()
    }

    /// What a client wrote stands in quotes, and so is none of these.
    fn is_place(&self, word: &str) -> bool {
        let is_url = word.split_once("://").is_some_and(|(scheme, rest)| {
            !rest.is_empty() && !rest.contains("HOST") && !scheme.contains('"')
        });
        let is_address = word.rsplit_once(':').is_some_and(|(host, port)| {
            let is_known = self.hosts.iter().any(|it| it == host);
            port.parse::<u16>().is_ok()
                && (is_known || host.contains('.') && !host.contains([':', '"']))
        });
        let is_host = word.contains('.') && self.hosts.iter().any(|it| it == word);
        let is_path = word.len() > 1 && word.starts_with('/') && !word.ends_with('"');
        is_url || is_address || is_host || is_path || word.parse::<SocketAddr>().is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_go_and_the_rest_stays() {
        let mut info = Info::new("sqlite", kv_core::Timestamp::from_micros(0));
        (info.details).insert("path".into(), "/srv/my data/kv.db".into());
        let concealer = Concealer::new("redis://:secret@cache:6379", None, &info);
        for (text, concealed) in [
            (
                r#"SQLite store "/srv/my data/kv.db": full"#,
                "SQLite store …: full",
            ),
            (
                "Redis at cache:6379 is out of memory",
                "Redis at … is out of memory",
            ),
            (
                "moved (to 10.0.0.7:7001), or [::1]:7002.",
                "moved (to …), or ….",
            ),
            (
                "NATS at nats://a.example:4222: refused",
                "NATS at …: refused",
            ),
            (
                "cannot reach /run/redis.sock: refused",
                "cannot reach …: refused",
            ),
        ] {
            assert_eq!(concealer.conceal(text), concealed);
        }
        let own = r#"key "/a.b:80" in execution:4711 must end in . or /: use redis://"#;
        assert_eq!(concealer.conceal(own), own);
    }
}
