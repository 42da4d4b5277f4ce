//! A checkpoint's stored record.

use kv_core::{Cursor, ErrorKind, Scope};
use kv_events::Checkpoint;
use proptest::prelude::*;
use proptest::sample::Index;
use tokio::runtime::Builder;

proptest! {
    #[test]
    fn a_cursor_reads_back_and_damage_never_looks_like_a_missing_checkpoint(
        cursor in "c1\\.1\\.[1-9a-f][0-9a-f]{0,15}-[1-9a-f][0-9a-f]{0,14}-0",
        at: Index,
        byte: u8,
    ) {
        let cursor: Cursor = cursor.parse().unwrap();
        let runtime = Builder::new_current_thread().enable_time().build().unwrap();
        let store = kv_memory::open();
        let checkpoint = Checkpoint::new(&store, "worker").unwrap();
        runtime.block_on(checkpoint.save(&cursor)).unwrap();
        prop_assert_eq!(runtime.block_on(checkpoint.load()).unwrap(), Some(cursor));

        let records = store.scope(Scope::namespace(Checkpoint::NAMESPACE).unwrap());
        let loaded = runtime.block_on(async {
            let mut record = records.get("worker").await?.unwrap().value().to_vec();
            *at.get_mut(&mut record) = byte;
            records.put("worker", record).await?;
            checkpoint.load().await
        });
        match loaded {
            Ok(cursor) => prop_assert!(cursor.is_some()),
            Err(error) => {
                prop_assert!([ErrorKind::Corrupt, ErrorKind::Unsupported].contains(&error.kind()));
            }
        }
    }
}
