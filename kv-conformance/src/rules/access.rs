//! A4: handles that may not create or write.

use super::prelude::*;

pub(super) const RULES: &[Rule] = rules![
    a4_a_handle_that_may_not_create_its_bucket_leaves_it_missing,
    a4_a_read_only_handle_reads_and_refuses_every_write,
];

async fn a4_a_handle_that_may_not_create_its_bucket_leaves_it_missing(cx: &Context) -> Verdict {
    let options = cx.options("")?;
    for access in [Access::Existing, Access::ReadOnly, Access::Existing] {
        let opened = cx.try_open(options.clone().access(access)).await?;
        if cx.is_durable() {
            let error = refused(opened, ErrorKind::NotFound, "opening a missing bucket")?;
            let is_named = error.to_string().contains(options.get_bucket().as_str());
            ensure!(is_named, "{error:?} does not name the bucket");
        } else {
            // A store that lives in its handle is never missing.
            ensure_eq!(keys_of(&job(&opened?), "").await?, [""; 0], "the keys");
        }
    }
    job(&cx.open().await?).increment("key").await?;
    let existing = job(&cx.open_with(options.access(Access::Existing)).await?);
    ensure_eq!(existing.increment("key").await?, 2, "the count");
    Ok(())
}

async fn a4_a_read_only_handle_reads_and_refuses_every_write(cx: &Context) -> Verdict {
    let writer = job(&cx.open().await?);
    let opened = cx.open_with(cx.options("")?.access(Access::ReadOnly));
    for store in [opened.await?, writer.store().read_only()] {
        let reader = job(&store);
        let mut watch = reader.watch("key").await?;
        let revision = writer.put("key", "1").await?;
        let event = next_event(cx, &mut watch).await?;
        ensure_eq!(event.revision(), revision, "the event");
        let attempts = [
            reader.put("key", "2").await.map(drop),
            reader.delete("key").await.map(drop),
            reader.transaction().increment("key").await.map(drop),
            reader.update("key", |_| "2").await.map(drop),
            reader.clear("").await.map(drop),
            store.maintain(Maintenance::Routine).await.map(drop),
            store.clone().destroy().await,
        ];
        for result in attempts {
            refused(result, ErrorKind::ReadOnly, "a write")?;
        }
        let entry = entry_of(&reader, "key").await?;
        ensure_eq!(entry.revision(), revision, "the entry after refused writes");
        ensure_eq!(reader.get_many(["key"]).await?, [Some(entry)], "get_many");
    }
    Ok(())
}
