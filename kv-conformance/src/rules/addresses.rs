//! A1 to A3: keys, scopes, buckets, values and limits.

use super::prelude::*;
use super::samples::{noise, odd_ids, odd_keys, odd_values};
use futures::stream::{self, BoxStream};
use kv_core::backend::{Committed, Inner, Layer, Reply, Scan, Subscription, Transaction};
use kv_core::limits::{DEFAULT_MAX_VALUE_BYTES, MAX_BUCKET_BYTES, MAX_ID_BYTES, MAX_KEY_BYTES};
use std::collections::{BTreeMap, BTreeSet};

pub(super) const RULES: &[Rule] = rules![
    a1_any_key_comes_back_unchanged,
    a1_any_id_names_a_scope_of_its_own,
    a1_any_address_expires_under_its_own_name,
    a1_no_key_reaches_into_another_scope,
    a1_buckets_never_see_each_other,
    a1_the_instance_scope_is_stored_under_its_id,
    a2_any_bytes_are_a_value,
    a2_the_largest_value_fits_at_the_longest_address,
    a2_json_comes_back_as_it_was_written,
    a3_input_past_a_limit_is_refused_before_any_io_and_names_the_limit,
];

async fn a1_any_key_comes_back_unchanged(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let keys = odd_keys();
    for scoped in [store.cluster(), job(&store)] {
        let mut watch = scoped.watch("").await?;
        fill(&scoped, &keys).await?;
        for key in &keys {
            let entry = entry_of(&scoped, key).await?;
            ensure_eq!(entry.value().to_str()?, key, "the value of {key:?}");
        }
        ensure_eq!(keys_of(&scoped, "").await?, keys, "the listed keys");
        let events = events_so_far(cx, &scoped, &mut watch).await?;
        let mut reported: Vec<_> = events.iter().map(Event::key).collect();
        reported.sort_unstable();
        ensure_eq!(reported, keys, "the keys of the events");
    }
    Ok(())
}

async fn a1_any_id_names_a_scope_of_its_own(cx: &Context) -> Verdict {
    let mut addresses = Vec::new();
    for id in odd_ids() {
        addresses.push((Scope::execution(id)?, "key".to_owned()));
    }
    for scope in scope_of_each_kind("same")? {
        addresses.push((scope, "key".to_owned()));
    }
    ensure_distinct(cx, &addresses).await
}

/// A sweeper gets the address from an index of its own, and not from a request.
async fn a1_any_address_expires_under_its_own_name(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let expiry = Filter::new(everywhere()).kinds([EventKind::Expired]);
    let mut watch = store.watch(expiry).await?;
    let mut wanted = BTreeSet::new();
    for key in odd_keys() {
        wanted.insert((Scope::cluster(), key.clone()));
        wanted.insert((Scope::workflow("job")?, key));
    }
    for id in odd_ids() {
        wanted.insert((Scope::execution(&id)?, id));
    }
    let put = async |(scope, key): &(Scope, String)| {
        store.scope(scope.clone()).put(key, "").ttl(ms(50)).await
    };
    in_bulk(wanted.iter().map(put)).await?;

    let events = next_events(cx, &mut watch, wanted.len()).await?;
    let expired = events
        .iter()
        .map(|it| (it.scope().clone(), it.key().into()));
    ensure_eq!(BTreeSet::from_iter(expired), wanted, "the expired keys");
    Ok(())
}

async fn a1_no_key_reaches_into_another_scope(cx: &Context) -> Verdict {
    let mut addresses = vec![
        (Scope::workflow("a")?, "bc".to_owned()),
        (Scope::workflow("ab")?, "c".to_owned()),
        (Scope::workflow("a")?, "c".to_owned()),
        (Scope::cluster(), "wac".to_owned()),
        (Scope::cluster(), "w\0ac".to_owned()),
    ];
    for glue in [":", ".", "/", "\0", "|", " ", "}"] {
        addresses.push((Scope::workflow("a")?, format!("b{glue}c")));
        addresses.push((Scope::workflow(format!("a{glue}b"))?, "c".to_owned()));
        for kind in ["workflow", "w", "_kv.w", "_kv.workflow"] {
            addresses.push((Scope::cluster(), [kind, "a", "c"].join(glue)));
        }
    }
    ensure_distinct(cx, &addresses).await
}

/// Gives each address a value of its own, and finds just that in reads, listings and events.
async fn ensure_distinct(cx: &Context, addresses: &[(Scope, String)]) -> Verdict {
    let store = cx.open().await?;
    let mut watch = store.watch(everywhere()).await?;
    let mut wanted = BTreeMap::new();
    for (number, (scope, key)) in addresses.iter().enumerate() {
        let value = Value::from(number.to_string());
        let scoped = store.scope(scope.clone());
        let created = scoped.put(key, &value).if_absent().await?;
        ensure!(created.is_applied(), "{key:?} in {scope:?} was taken");
        wanted.insert((scope.clone(), key.clone()), value);
    }

    for ((scope, key), value) in &wanted {
        let scoped = store.scope(scope.clone());
        let entry = entry_of(&scoped, key).await?;
        ensure_eq!(entry.value(), value, "{key:?} in {scope:?}");
        let own = wanted.keys().filter(|(other, _)| other == scope);
        let own: Vec<_> = own.map(|(_, key)| key.clone()).collect();
        if own.first() == Some(key) {
            ensure_eq!(keys_of(&scoped, "").await?, own, "the keys of {scope:?}");
        }
    }

    let listed = store.list(everywhere(), "").to_vec().await?;
    let listed = listed.into_iter().map(Item::into_parts);
    let listed = listed.map(|(scope, key, entry)| ((scope, key), entry.into_value()));
    ensure_eq!(BTreeMap::from_iter(listed), wanted, "all entries");

    for event in next_events(cx, &mut watch, wanted.len()).await? {
        let value = wanted.remove(&(event.scope().clone(), event.key().to_owned()));
        ensure_eq!(event.value(), value.as_ref(), "the value in {event:?}");
    }
    Ok(())
}

async fn a1_buckets_never_see_each_other(cx: &Context) -> Verdict {
    let stem = cx.options("")?.get_bucket().as_str().len();
    let longest = "x".repeat(MAX_BUCKET_BYTES - stem);
    let mut buckets = Vec::new();
    for suffix in ["", "-a", "-A", "_a", &longest] {
        let store = cx.open_with(cx.options(suffix)?).await?;
        let watch = store.cluster().watch("").await?;
        buckets.push((store, watch));
    }
    for (store, _) in &buckets {
        let name = store.bucket().as_str();
        let created = store.cluster().put("key", name).if_absent().await?;
        ensure!(created.is_applied(), "the key was taken in bucket {name}");
    }

    // Its name starts all the others.
    let (shortest, _) = buckets.remove(0);
    let mut ids = vec![shortest.id()];
    cx.destroy(shortest).await?;

    for (store, mut watch) in buckets {
        let name = store.bucket().as_str();
        let listed = store.list(everywhere(), "").to_vec().await?;
        let values: Vec<_> = listed.iter().map(Item::value).collect();
        ensure_eq!(values, [name], "the values in bucket {name}");
        let events = events_so_far(cx, &store.cluster(), &mut watch).await?;
        let values: Vec<_> = events.iter().filter_map(Event::value).collect();
        ensure_eq!(values, [name], "the events in bucket {name}");
        ensure!(!ids.contains(&store.id()), "two buckets have one id");
        ids.push(store.id());
    }
    Ok(())
}

async fn a1_the_instance_scope_is_stored_under_its_id(cx: &Context) -> Verdict {
    let north = cx.open_with(cx.options("")?.instance("north")?).await?;
    let south = cx.open_with(cx.options("")?.instance("south")?).await?;
    ensure_eq!(north.id(), south.id(), "the ids of two handles on a bucket");
    let mut watch = north.watch(Scope::instance()).await?;
    south.scope(Scope::instance()).put("theirs", "").await?;
    north.scope(Scope::instance()).put("key", "mine").await?;

    let own = south.scope(Scope::instance()).get("key").await?;
    ensure_eq!(own, None, "the key in another node's instance scope");
    let named = south.scope(Scope::instance_named("north")?);
    let entry = entry_of(&named, "key").await?;
    ensure_eq!(entry.value(), "mine", "the key under the node's id");

    let listed = north.keys(Scope::instance(), "").to_vec().await?;
    let listed: Vec<_> = listed.iter().map(|it| (it.scope(), it.key())).collect();
    ensure_eq!(listed, [(named.scope(), "key")], "the node's own keys");
    let event = next_event(cx, &mut watch).await?;
    ensure_eq!((event.scope(), event.key()), listed[0], "its own event");
    Ok(())
}

async fn a2_any_bytes_are_a_value(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    for scoped in [store.cluster(), job(&store)] {
        ensure_carried(cx, &scoped, "key", &odd_values()).await?;
    }
    Ok(())
}

async fn a2_the_largest_value_fits_at_the_longest_address(cx: &Context) -> Verdict {
    let store = cx.open().await?;
    let scoped = store.scope(Scope::execution("*".repeat(MAX_ID_BYTES))?);
    let values = [1, 2].map(|seed| noise(seed, DEFAULT_MAX_VALUE_BYTES));
    ensure_carried(cx, &scoped, &">".repeat(MAX_KEY_BYTES), &values).await
}

/// Writes each value over the last, and finds it wherever a value can show.
async fn ensure_carried(
    cx: &Context,
    scoped: &ScopedStore,
    key: &str,
    values: &[Vec<u8>],
) -> Verdict {
    let mut watch = scoped.watch("").await?;
    let mut old = OldValue::Absent;
    for value in values {
        let value = Value::from(value.clone());
        scoped.put(key, &value).ttl(HOUR).await?;
        let entry = entry_of(scoped, key).await?;
        ensure_eq!(entry.value(), &value, "the value that get gives");

        let listed = scoped.list("").to_vec().await?;
        let listed: Vec<_> = listed.iter().map(Item::value).collect();
        ensure_eq!(listed, [&value], "the listed values");

        let rejection = scoped.put(key, "other").if_absent().await?;
        let wanted = Conditional::Rejected(Some(entry));
        ensure_eq!(rejection, wanted, "a put if absent");

        let event = next_event(cx, &mut watch).await?;
        ensure_eq!(event.value(), Some(&value), "the event's value");
        ensure_eq!(event.old_value(), &old, "the event's old value");
        old = OldValue::Known(value);
    }
    Ok(())
}

async fn a2_json_comes_back_as_it_was_written(cx: &Context) -> Verdict {
    let scoped = job(&cx.open().await?);
    let document = serde_json::json!({
        "exact": [u64::MAX, i64::MIN, 0.1],
        "empty": [[], {}, "", null],
        "text": "a/b \"🔑\"\n",
    });
    scoped.put_json("key", &document).await?;
    let read = scoped.get_json::<serde_json::Value>("key").await?;
    ensure_eq!(read, Some(document), "the document");
    let mistyped = scoped.get_json::<u8>("key").await;
    refused(mistyped, ErrorKind::Decode, "reading it as a number")?;
    Ok(())
}

/// Fails every request that gets as far as the backend.
#[derive(Debug)]
struct Tripwire;

fn tripped<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Other, "it reached the backend"))
}

impl Layer for Tripwire {
    fn get<'a>(&'a self, _: &'a Inner, _: &'a Scope, _: &'a str) -> Reply<'a, Option<Entry>> {
        Reply::ready(tripped())
    }

    fn commit<'a>(
        &'a self,
        _: &'a Inner,
        _: &'a Scope,
        _: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::ready(tripped())
    }

    fn scan(&self, _: &Inner, _: Scan) -> BoxStream<'static, Result<Item>> {
        Box::pin(stream::iter([tripped()]))
    }

    fn watch<'a>(&'a self, _: &'a Inner, _: Filter, _: Option<Cursor>) -> Reply<'a, Subscription> {
        Reply::ready(tripped())
    }
}

async fn a3_input_past_a_limit_is_refused_before_any_io_and_names_the_limit(
    cx: &Context,
) -> Verdict {
    let scoped = job(&Tripwire.over(&cx.open().await?));
    let strict = cx.open_with(cx.options("")?.max_value_bytes(77)).await?;
    let strict = job(&Tripwire.over(&strict));
    let key = "k".repeat(MAX_KEY_BYTES + 1);
    let value = vec![0; DEFAULT_MAX_VALUE_BYTES + 1];

    let attempts = [
        (scoped.put(&key, "").await.map(drop), MAX_KEY_BYTES),
        (scoped.get(&key).await.map(drop), MAX_KEY_BYTES),
        (scoped.delete(&key).await.map(drop), MAX_KEY_BYTES),
        (scoped.increment(&key).await.map(drop), MAX_KEY_BYTES),
        (scoped.list(&key).to_vec().await.map(drop), MAX_KEY_BYTES),
        (scoped.watch(&key).await.map(drop), MAX_KEY_BYTES),
        (scoped.clear(&key).await.map(drop), MAX_KEY_BYTES),
        (
            Scope::workflow(&key[..=MAX_ID_BYTES]).map(drop),
            MAX_ID_BYTES,
        ),
        (
            Bucket::new(&key[..=MAX_BUCKET_BYTES]).map(drop),
            MAX_BUCKET_BYTES,
        ),
        (scoped.put("k", &value).await.map(drop), value.len() - 1),
        (strict.put("k", &value[..78]).await.map(drop), 77),
    ];
    for (result, limit) in attempts {
        let error = refused(result, ErrorKind::InvalidInput, "input past a limit")?;
        let named = error.to_string().contains(&limit.to_string());
        ensure!(named, "{error:?} does not name the limit of {limit}");
    }
    let unnamed = scoped.put("", "value").await;
    refused(unnamed, ErrorKind::InvalidInput, "an empty key")?;
    refused(Scope::workflow(" "), ErrorKind::InvalidInput, "a blank id")?;
    refused(
        Bucket::new("a.b"),
        ErrorKind::InvalidInput,
        "a dot in a bucket",
    )?;
    Ok(())
}
