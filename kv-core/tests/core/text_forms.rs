use kv_core::backend::{Detail, Position, Scan, StoreUrl, parse_count};
use kv_core::{Cursor, ErrorKind, Scope, ScopeKind, StoreId, Timestamp, Ttl, parse_duration};
use proptest::collection::vec;
use proptest::prelude::*;
use std::time::Duration;

/// Few letters, among them the tags and small lengths, make near-collisions likely.
const TRICKY: &str = "[\\x00\\x01\\x02ce:. é😀]{0,5}";

fn scopes() -> impl Strategy<Value = Scope> {
    let id = prop_oneof![TRICKY, "\\PC{1,64}", "x{255,256}"];
    (prop::sample::select(ScopeKind::ALL), id)
        .prop_map(|(kind, id)| Scope::new(kind, id).unwrap_or_else(|_| Scope::cluster()))
}

fn cursors() -> impl Strategy<Value = Cursor> {
    let position = (
        any::<u64>(),
        any::<u64>(),
        prop_oneof![0..16_u64, 256_u64..],
    )
        .prop_map(|(epoch, sequence, step)| Position::new(StoreId::new(epoch), sequence, step));
    vec(position, 1..5).prop_map(Cursor::new)
}

/// Jumbles of the pieces of every text form, with numbers at the ends of their ranges.
fn jumbles() -> impl Strategy<Value = String> {
    let pieces = "18446744073709551615|9223372036854775807|1000000000|0|1|s|ns|µs|ms|y|m|T|Z|é|e9\
        |9999-12-31T23:59:60|1970-01-01T00:00:00|c1.|nats://|workflow:|-|+|:|.| |@|,|/|?|%|[|]|\0";
    let piece = prop::sample::select(pieces.split('|').collect::<Vec<_>>());
    vec(piece, 1..8).prop_map(|pieces| pieces.concat())
}

#[test]
fn a_duration_just_past_the_largest_is_refused() {
    let seconds = u64::MAX;
    for text in [
        format!("{seconds}s 1000ms"),
        "584542046090y 228d 19h 15s 1000ms".into(),
    ] {
        assert!(parse_duration(&text).is_err(), "{text}");
    }
    assert!(Ttl::new(parse_duration("100y").unwrap()).is_ok());
}

proptest! {
    #[test]
    fn any_text_is_parsed_or_refused_as_invalid(texts in vec(jumbles(), 20)) {
        for text in texts {
            let errors = [
                parse_duration(&text).and_then(Ttl::new).err(),
                text.parse::<Timestamp>().err(),
                text.parse::<Cursor>().err(),
                text.parse::<Scope>().err(),
                text.parse::<StoreUrl>().err(),
            ];
            for error in errors.into_iter().flatten() {
                prop_assert_eq!(error.kind(), ErrorKind::InvalidInput);
            }
        }
    }

    #[test]
    fn a_scope_survives_its_text_form(scope in scopes()) {
        prop_assert_eq!(scope.to_string().parse::<Scope>()?, scope);
    }

    #[test]
    fn an_address_splits_into_its_scope_and_key(scope in scopes(), key in TRICKY) {
        let address = [scope.encoded(), key.as_bytes()].concat();
        prop_assert_eq!(Scope::split_address(&address), Some((scope, key.as_str())));
    }

    #[test]
    fn a_scans_range_holds_exactly_its_keys(
        ours in scopes(), theirs in scopes(), prefix in TRICKY, key in TRICKY,
    ) {
        let range = Scan::of_scope(ours.clone(), &prefix, Detail::Keys).addresses();
        for scope in [&ours, &theirs] {
            for key in [key.clone(), format!("{prefix}{key}")] {
                let address = [scope.encoded(), key.as_bytes()].concat();
                prop_assert_eq!(range.contains(&address), *scope == ours && key.starts_with(&prefix));
            }
        }
    }

    #[test]
    fn whatever_splits_as_an_address_joins_back(tag in "[ewicnx]", rest in vec(0..130_u8, 0..8)) {
        let address = [tag.as_bytes(), &rest].concat();
        if let Some((scope, key)) = Scope::split_address(&address) {
            prop_assert_eq!([scope.encoded(), key.as_bytes()].concat(), address);
        }
    }

    #[test]
    fn a_cursor_survives_being_saved_in_a_file(cursor in cursors()) {
        prop_assert_eq!(format!("\u{feff}{cursor}\r\n\r\n").parse::<Cursor>()?, cursor);
    }

    #[test]
    fn a_cursor_that_was_cut_short_is_refused(cursor in cursors()) {
        let text = cursor.to_string();
        for length in 0..text.len() {
            prop_assert!(text[..length].parse::<Cursor>().is_err(), "{}", &text[..length]);
        }
    }

    #[test]
    fn whatever_parses_as_a_cursor_survives_its_text_form(text in "c[12]\\.[0-2](\\.[0-9fé+-]{0,7}){0,2}") {
        if let Ok(cursor) = text.parse::<Cursor>() {
            prop_assert_eq!(cursor.to_string().parse::<Cursor>()?, cursor);
        }
    }

    #[test]
    fn a_count_is_an_integer_exactly_as_rust_prints_it(
        text in prop_oneof!["[-+0 ]?[0-9]{0,20}[\n.]?", any::<i64>().prop_map(|count| count.to_string())],
    ) {
        let expected = text.parse::<i64>().ok().filter(|count| count.to_string() == text);
        prop_assert_eq!(parse_count(text.as_bytes()), expected);
    }

    #[test]
    fn a_timestamp_survives_its_text_form(micros in prop_oneof![any::<u64>(), 0..1_u64 << 53]) {
        let time = Timestamp::from_micros(micros);
        prop_assert_eq!(time.to_string().parse::<Timestamp>()?, time);
    }

    #[test]
    fn a_ttl_rounds_up_to_a_millisecond(nanos in 1..10_000_000_000_u64) {
        prop_assert_eq!(Ttl::new(Duration::from_nanos(nanos))?.as_millis(), nanos.div_ceil(1_000_000));
    }
}

#[test]
fn counts_reach_both_ends_of_the_range() {
    assert_eq!(parse_count(b"-9223372036854775808"), Some(i64::MIN));
    assert_eq!(parse_count(b"9223372036854775807"), Some(i64::MAX));
    assert_eq!(parse_count(b"9223372036854775808"), None);
}

#[test]
fn the_saved_form_of_a_cursor_is_stable() {
    let cursor = Cursor::from(Position::new(StoreId::new(0xabc), 255, 1));
    assert_eq!(cursor.to_string(), "c1.1.abc-ff-1");
}

#[test]
fn durations_are_read_as_people_type_them() {
    let cases = [
        ("500ms", 500),
        (" 30S\r\n", 30_000),
        ("1h 30m", 5_400_000),
        ("1.5", 1500),
    ];
    for (text, millis) in cases {
        assert_eq!(
            parse_duration(text).unwrap(),
            Duration::from_millis(millis),
            "{text:?}"
        );
    }
    for text in [
        "",
        "-1",
        "5M",
        "NaN",
        "inf",
        "1e400",
        "soon",
        "99999999999999999999999h",
    ] {
        let error = parse_duration(text).unwrap_err().to_string();
        assert!(error.contains("is not a duration"), "{error}");
    }
}
