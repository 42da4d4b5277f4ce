use super::keys::{hash_tag, slot_of};
use super::*;
use kv_core::backend::{LogPage, Position};
use kv_core::{Bucket, Scope, StoreId};
use proptest::collection::vec;
use proptest::prelude::*;

fn doubles(numbers: &[u64]) -> Vec<u8> {
    let doubles = numbers.iter().map(|number| *number as f64);
    doubles.flat_map(f64::to_le_bytes).collect()
}

fn pack(items: &[Vec<u8>]) -> Vec<u8> {
    let mut packed = [&[0xDC][..], &(items.len() as u16).to_be_bytes()].concat();
    for item in items {
        match item.len() {
            length @ ..32 => packed.push(0xA0 | length as u8),
            length @ 32..256 => packed.extend([0xD9, length as u8]),
            length => packed.extend([0xDA, (length >> 8) as u8, length as u8]),
        }
        packed.extend(item);
    }
    packed
}

/// After revision 10 with check byte 7: a put at revision 20 and its expiry at 21, at time 1,000.
fn log_entry() -> Vec<u8> {
    let record = [doubles(&[20, 1000, 999]), b"value".into()].concat();
    let (address, none) = (b"ckey".to_vec(), Vec::new());
    let header = [doubles(&[10]), vec![7], doubles(&[20, 1000])].concat();
    pack(&[&header, &address, &none, &record, &address, &record, &none].map(Vec::clone))
}

fn end_after(stored: &[u8], sequence: u64, check: u8) -> kv_core::Result<u64> {
    let entry = LogEntry::read(strings(stored).unwrap_or_default())?;
    let mut page = LogPage::new(Position::new(StoreId::new(1), sequence, check.into()));
    entry.add_to(&mut page)?;
    Ok(page.end().sequence())
}

#[test]
fn an_entry_follows_only_a_position_of_its_own_history() {
    let (entry, check) = (log_entry(), (1000 % 256) as u8);
    assert_eq!(end_after(&entry, 10, 7).unwrap(), 21);
    assert_eq!(end_after(&entry, 20, check).unwrap(), 21);
    for (sequence, check) in [(9, 7), (10, 8), (15, check), (20, 7)] {
        let error = end_after(&entry, sequence, check).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Lagged);
    }
}

#[test]
fn slots_are_those_of_the_cluster_specification() {
    assert_eq!(slot_of("123456789"), 0x31C3);
}

#[test]
fn scopes_spread_over_the_shards() {
    let mut counts = [0; 8];
    for id in 0..8000 {
        counts[shard_of(&Scope::execution(id.to_string()).unwrap(), 8)] += 1;
    }
    assert!(
        counts.iter().all(|it| (800..1200).contains(it)),
        "{counts:?}"
    );
}

proptest! {
    #[test]
    fn a_record_gives_back_its_parts(
        numbers in [0..=1_u64 << 53, 0..=1_u64 << 53, 1..=1_u64 << 53],
        value in vec(any::<u8>(), 0..64),
    ) {
        let stored = [doubles(&numbers), value.clone()].concat();
        let entry = Record::read(&stored).unwrap();
        let deadline = entry.expires_at().unwrap().as_micros();
        prop_assert_eq!([entry.revision().get(), entry.written_at().as_micros(), deadline], numbers);
        prop_assert_eq!(entry.value().as_bytes(), value);
        prop_assert_eq!(Record::take(stored).unwrap(), entry);
    }

    #[test]
    fn packed_strings_come_back_and_are_refused_if_cut_short(
        items in vec(vec(any::<u8>(), 0..300), 0..8),
        cut in any::<prop::sample::Index>(),
    ) {
        let packed = pack(&items);
        prop_assert_eq!(strings(&packed).unwrap(), items);
        prop_assert!(strings(&packed[..cut.index(packed.len())]).is_none());
    }

    #[test]
    fn random_bytes_are_not_taken_for_stored_data(bytes in vec(any::<u8>(), 0..100)) {
        prop_assert!(Record::read(&bytes).is_err());
        prop_assert!(State::read(&[&[VERSION], &bytes[..]].concat()).is_err());
        prop_assert!(LogEntry::read(strings(&bytes).unwrap_or_default()).is_err());
    }

    #[test]
    fn a_changed_byte_in_the_log_gives_an_error_or_events_after_the_position(
        place in any::<prop::sample::Index>(),
        byte: u8,
    ) {
        let mut entry = log_entry();
        *place.get_mut(&mut entry) = byte;
        match end_after(&entry, 10, 7) {
            Ok(end) => prop_assert!(end > 11),
            Err(error) => prop_assert!(matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Lagged)),
        }
    }

    #[test]
    fn shards_lie_evenly_round_the_slots(name in "[A-Za-z0-9_-]{1,64}", shards in 2..6_usize) {
        let bucket = Bucket::new(name).unwrap();
        let slot = |shard| slot_of(&hash_tag(&bucket, shard % shards, shards));
        for shard in 0..shards {
            let gap = (slot(shard + 1) + 16_384 - slot(shard)) % 16_384;
            prop_assert!(gap.abs_diff(16_384 / shards) <= 65);
        }
    }
}
