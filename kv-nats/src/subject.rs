//! Which subject holds which key.
//!
//! Subjects here leave out their stream's prefix. A cluster key that stock clients
//! accept is its own subject. Any other key is escaped, and the other scopes sit under a first
//! token that no escaped key has.

use kv_core::limits::MAX_KEY_BYTES;
use kv_core::{Scope, ScopeKind};
use std::fmt::Write;

const RESERVED: &str = "=_kv";
/// Starts an escaped byte. As a whole token, it stands for an empty one.
const ESCAPE: &str = "=_";

/// Holds the stream's [`Ledger`](crate::compaction::Ledger).
pub(crate) const LEDGER: &str = "=_kv.ledger";
/// Holds the [`Inheritance`](crate::conversion::Inheritance).
pub(crate) const CONVERSION: &str = "=_kv.conversion";
/// Says that overdue entries were removed without markers, so that no watch may read past it.
pub(crate) const LAPSE: &str = "=_kv.lapse";
/// Holds the server's latest run. See [`crate::restarts`].
pub(crate) const BOOT: &str = "=_kv.boot";
/// Holds the length of the clock's latest jump. See [`crate::steps`].
pub(crate) const STEP: &str = "=_kv.step";
/// Dates the label on another tool's bucket. See [`crate::conversion::shut_out`].
pub(crate) const LABELLED: &str = "=_kv.labelled";
/// Has the writes that confirm reads. See [`crate::fresh`].
pub(crate) const BARRIER: &str = "=_kv.barrier";
/// Has the messages of a transaction that change no key.
pub(crate) const COMMIT: &str = "=_kv.commit";
/// A filter for the keys of every scope but the cluster's.
pub(crate) const SCOPED: &str = "=_kv.*.>";

/// A filter for our own records.
pub(crate) const BOOKKEEPING: &str = "=_kv.*";

/// Whether [`SCOPED`] matches a subject.
pub(crate) fn is_scoped(subject: &str) -> bool {
    reserved_part(subject).is_some_and(|rest| rest.contains('.'))
}

/// Whether [`BOOKKEEPING`] matches a subject.
pub(crate) fn is_bookkeeping(subject: &str) -> bool {
    reserved_part(subject).is_some_and(|rest| !rest.contains('.'))
}

fn reserved_part(subject: &str) -> Option<&str> {
    subject.strip_prefix(RESERVED)?.strip_prefix('.')
}

/// The subject of a key.
pub(crate) fn of_key(scope: &Scope, key: &str) -> String {
    let mut subject = scope_tokens(scope, key.len());
    if needs_escape(key) {
        subject.push_str(&escape_key(key));
    } else {
        subject.push_str(key);
    }
    subject
}

/// The scope and key that a subject holds, if any.
pub(crate) fn address(subject: &str) -> Option<(Scope, String)> {
    let (scope, stored) = match subject.split_once('.') {
        Some((RESERVED, rest)) => {
            let (tag, rest) = rest.split_once('.')?;
            let (id, stored) = rest.split_once('.')?;
            let mut kinds = ScopeKind::ALL.iter();
            let kind = kinds.find(|kind| tag.as_bytes() == [kind.tag()])?;
            (Scope::new(*kind, unescape(id)?).ok()?, stored)
        }
        _ => (Scope::cluster(), subject),
    };
    // This bounds the recursion in `escaped_key`.
    if stored.len() > MAX_KEY_BYTES * 4 {
        return None;
    }
    let key = escaped_key(stored).unwrap_or_else(|| stored.to_owned());
    let fits = (1..=MAX_KEY_BYTES).contains(&key.len());
    (fits && of_key(&scope, &key) == subject).then_some((scope, key))
}

/// A filter for at least the keys of `scope` that start with `prefix`. Filters match whole tokens,
/// so the caller must check the rest of the prefix.
pub(crate) fn prefix_filter(scope: &Scope, prefix: &str) -> String {
    let mut filter = scope_tokens(scope, prefix.len() + 1);
    let whole_tokens = prefix.rsplit_once('.').map(|(whole, _)| whole.split('.'));
    // How a token with `=_` is stored depends on the rest of the key.
    let certain = whole_tokens.into_iter().flatten();
    for token in certain.take_while(|token| !token.contains(ESCAPE)) {
        escape_token(token, &mut filter);
        filter.push('.');
    }
    filter + ">"
}

/// A filter for at least the keys of every scope of one kind.
pub(crate) fn kind_filter(kind: ScopeKind) -> String {
    match kind {
        ScopeKind::Cluster => ">".to_owned(),
        kind => format!("{RESERVED}.{}.>", char::from(kind.tag())),
    }
}

/// Whether a filter is a [`kind_filter`].
pub(crate) fn is_kind_filter(filter: &str) -> bool {
    (ScopeKind::ALL.iter()).any(|kind| kind_filter(*kind) == filter)
}

/// With room for so many more bytes.
fn scope_tokens(scope: &Scope, room: usize) -> String {
    let mut tokens = String::with_capacity(RESERVED.len() + 1 + scope.encoded().len() + room);
    if let Some(id) = scope.id() {
        tokens.push_str(RESERVED);
        tokens.extend(['.', char::from(scope.kind().tag()), '.']);
        escape_token(id, &mut tokens);
        tokens.push('.');
    }
    tokens
}

fn is_legal(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'/' | b'_' | b'=')
}

/// A legal key is escaped only if its own text already means something else.
fn needs_escape(key: &str) -> bool {
    let legal = |token: &str| !token.is_empty() && token.bytes().all(is_legal);
    !key.split('.').all(legal)
        || key.split('.').next() == Some(RESERVED)
        || escaped_key(key).is_some()
}

/// The key, if there is one, that is stored escaped as `stored`.
fn escaped_key(stored: &str) -> Option<String> {
    if !stored.contains(ESCAPE) {
        return None;
    }
    let tokens: Option<Vec<_>> = stored.split('.').map(unescape).collect();
    let key = tokens?.join(".");
    ((1..stored.len()).contains(&key.len()) && escape_key(&key) == stored && needs_escape(&key))
        .then_some(key)
}

fn escape_key(key: &str) -> String {
    let mut escaped = String::with_capacity(key.len() * 2);
    for token in key.split('.') {
        escape_token(token, &mut escaped);
        escaped.push('.');
    }
    escaped.pop();
    escaped
}

fn escape_token(token: &str, escaped: &mut String) {
    if token.is_empty() {
        escaped.push_str(ESCAPE);
    }
    for (index, byte) in token.bytes().enumerate() {
        if is_legal(byte) && !token.as_bytes()[index..].starts_with(ESCAPE.as_bytes()) {
            escaped.push(char::from(byte));
        } else {
            let _ = write!(escaped, "{ESCAPE}{byte:02X}");
        }
    }
}

fn unescape(token: &str) -> Option<String> {
    if token == ESCAPE {
        return Some(String::new());
    }
    let mut parts = token.split(ESCAPE);
    let mut bytes = parts.next()?.as_bytes().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at_checked(2)?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
        bytes.extend(rest.as_bytes());
    }
    String::from_utf8(bytes).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const AWKWARD: &str = "(=_|=_kv|=_3D|=_20|=_2E|3D|[.=_ a*>é\\x00]){1,12}";

    fn scopes() -> impl Strategy<Value = Scope> {
        let named = AWKWARD.prop_filter_map("blank", |id| Scope::execution(id).ok());
        prop_oneof![Just(Scope::cluster()), named]
    }

    #[test]
    fn the_stored_forms_are_fixed() {
        let cluster = Scope::cluster();
        assert_eq!(of_key(&cluster, "flows.a/b=c"), "flows.a/b=c");
        assert_eq!(of_key(&cluster, "a b..é"), "a=_20b.=_.=_C3=_A9");
        assert_eq!(of_key(&cluster, "a=_b"), "a=_b");
        assert_eq!(of_key(&cluster, "a=_20b"), "a=_3D_20b");
        assert_eq!(of_key(&cluster, "=_kv.ledger"), "=_3D_kv.ledger");
        let run = Scope::execution("47.11").unwrap();
        assert_eq!(of_key(&run, "a.b"), "=_kv.e.47=_2E11.a.b");
        assert_eq!(address(LEDGER), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(2000))]

        #[test]
        fn every_key_comes_back_from_a_legal_subject(scope in scopes(), key in AWKWARD) {
            let subject = of_key(&scope, &key);
            prop_assert!(subject.split('.').all(|it| !it.is_empty() && it.bytes().all(is_legal)));
            prop_assert_eq!(address(&subject), Some((scope, key)));
        }

        #[test]
        fn every_stock_key_is_some_cluster_key(stock in "a(=_|=_3D|=_20|=_41|\\.=_|\\.a|[=_a]){0,9}") {
            let (scope, key) = address(&stock).unwrap();
            prop_assert_eq!(of_key(&scope, &key), stock);
        }

        #[test]
        fn a_filter_covers_every_key_with_its_prefix(
            scope in scopes(), prefix in AWKWARD, rest in AWKWARD,
        ) {
            let subject = of_key(&scope, &format!("{prefix}{rest}"));
            for filter in [prefix_filter(&scope, &prefix), kind_filter(scope.kind())] {
                prop_assert!(subject.starts_with(filter.strip_suffix('>').unwrap()));
            }
        }

        #[test]
        fn no_subject_is_misread(subject in "(=_kv\\.[ec]\\.)?(=_|[.=_2E+é ]){0,12}") {
            if let Some((scope, key)) = address(&subject) {
                prop_assert_eq!(of_key(&scope, &key), subject);
            }
        }
    }
}
