//! Keys, ids and values that encodings tend to get wrong.

use kv_core::limits::{MAX_ID_BYTES, MAX_KEY_BYTES};

/// Separators, wildcards and escapes of Redis, NATS, SQL and URLs, and what those escape to.
#[rustfmt::skip]
const ODD_NAMES: &[&str] = &[
    "a", "A", "a.b", "a.b.c", "a..b", ".a", "a.", ".", "..", "a:b", ":", "a/b", "/", "../a",
    "*", "a.*", "a*", ">", "a.>", "?", "[a]", "{a}", "{", "}", "%", "a%", "_", "a_", "%2E", "%00",
    "=", "=_", "=_2E", "a=_b", "-", "+", "(a", "$KV", "$JS.API", "_kv", "_kv.a", "kv", "\\", "\\0",
    "'", "\"", "';--", "a b", " a", "a ", "a\tb", "a\r\nb", "\0", "a\0", "a\0b", "\u{1}", "\u{7f}",
    "0", "00", "-1", "1e3", "null", "cluster", "workflow:a", "é", "e\u{301}", "ß", "ÿ", "日本語",
    "\u{feff}a", "\u{fffd}", "\u{ffff}", "🔑", "\u{10ffff}", "\u{10ffff}a",
];

pub(crate) fn odd_keys() -> Vec<String> {
    let mut keys = odd_names(MAX_KEY_BYTES);
    keys.extend([" ", "\n"].map(String::from));
    keys.sort();
    keys
}

pub(crate) fn odd_ids() -> Vec<String> {
    odd_names(MAX_ID_BYTES)
}

fn odd_names(longest: usize) -> Vec<String> {
    let long = ["k", ".", "\0", "🔑"].map(|unit| unit.repeat(longest / unit.len()));
    let differs_at_the_end = "k".repeat(longest - 1) + "l";
    let short = ODD_NAMES.iter().map(|name| name.to_string());
    short.chain(long).chain([differs_at_the_end]).collect()
}

/// Values that look like absence, numbers, markers or protocol.
pub(crate) fn odd_values() -> Vec<Vec<u8>> {
    let text: [&[u8]; 10] = [
        b"",
        b"\0",
        b" padded \n",
        b"null",
        b"false",
        b"007",
        b"9007199254740993",
        b"\xff\xfe not text",
        b"$-1\r\n",
        b"NATS/1.0\r\nKV-Operation: DEL\r\n\r\n",
    ];
    let every_byte = (0..=u8::MAX).collect();
    text.map(Vec::from)
        .into_iter()
        .chain([every_byte])
        .collect()
}

/// `length` bytes that depend on `seed` and do not compress.
pub(crate) fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
