use crate::address::Address;
use crate::convert;
use crate::fields::{Field, Fields, Planned};
use crate::json::{Json, json};
use crate::kinds::Kind;
use crate::open_stores::OpenStores;
use kv_core::{Access, Bucket, Error, ErrorKind, Options, Result, Store};
use std::path::PathBuf;
use std::sync::Arc;

pub(crate) const URL: Field<Address> =
    Field::new("url", |url| Address::of_task(&convert::text(url)?));
pub(crate) const BUCKET: Field<Bucket> =
    Field::new("bucket", |name| Bucket::new(convert::text(name)?));
pub(crate) const CREDENTIALS_PATH: Field<PathBuf> = Field::new("credentials_path", |path| {
    convert::not_blank(path).map(PathBuf::from)
});

const DEFAULT_NATS_URL: &str = "localhost:4222";

/// Where tasks run: the run's own store, and what to do about a task that names another.
///
/// A store is opened when a flow first needs it, and clones share the open ones. Of files and
/// servers, the [most recently used](crate::limits::MAX_OPEN_STORES) stay open. A `memory:` store
/// lasts as long as this does.
///
/// A [`Store`] converts into one, which runs every task on that handle.
#[derive(Debug, Clone)]
#[must_use]
pub struct Stores {
    /// `None` if the caller gave a handle, which reaches no other bucket.
    address: Option<Address>,
    precedence: Precedence,
    options: Options,
    credentials_file: Option<PathBuf>,
    open: Arc<OpenStores>,
}

/// How the run's store ranks against the `url` of a task.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precedence {
    /// It replaces every task's `url` and `credentials_path`, which are not even rendered. This is
    /// `kv --store`.
    Replace,
    /// It serves the tasks without a `url`, and a task that names another server is an error. This
    /// is `KV_STORE`.
    Exclusive,
    /// It serves the tasks without a `url`, except that `nats_kv_store` goes to `localhost:4222`.
    Fallback,
}

/// One store, as a task reaches it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    address: Option<Address>,
    bucket: Bucket,
    credentials_file: Option<PathBuf>,
}

impl Place {
    /// Whether closing its store would lose nothing.
    pub(crate) fn can_reopen(&self) -> bool {
        self.address.as_ref().is_some_and(Address::is_durable)
    }
}

impl Stores {
    /// The run's store is at `url`, in one of [kv-connect's forms](kv_connect). It costs no I/O.
    pub fn new(url: impl AsRef<str>, precedence: Precedence) -> Result<Self> {
        Ok(Self::at(Some(Address::new(url.as_ref())?), precedence))
    }

    fn at(address: Option<Address>, precedence: Precedence) -> Self {
        Self {
            address,
            precedence,
            options: Options::new(),
            credentials_file: None,
            open: Arc::default(),
        }
    }

    /// The settings for every store that is opened. The bucket is for tasks that name none.
    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// The credentials for the run's store. They go to no other server.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.credentials_file = Some(path.into());
        self
    }

    /// The handle that tasks use for `bucket` in the run's store.
    pub async fn open(&self, bucket: Bucket) -> Result<Store> {
        self.connect(&self.own_place(bucket)).await
    }

    fn own_place(&self, bucket: Bucket) -> Place {
        Place {
            address: self.address.clone(),
            bucket,
            credentials_file: self
                .credentials_file
                .clone()
                .filter(|_| self.address.is_some()),
        }
    }

    pub(crate) fn max_value_bytes(&self) -> usize {
        self.options.get_max_value_bytes()
    }

    /// What templates see as `store`.
    pub(crate) fn variable(&self) -> Json {
        let url = self.address.as_ref().map(Address::without_secrets);
        json!({"url": url, "bucket": self.options.get_bucket().as_str()})
    }

    pub(crate) fn place(&self, kind: Kind, fields: &Fields<'_>) -> Planned<Place> {
        let own = self.address.as_ref();
        let (mut address, mut credentials_file) = (None, None);
        if self.precedence != Precedence::Replace {
            // `{{store.url}}` shows no password, and still stands for the run's store.
            address = (fields.get(&URL)?).map(|named| match own {
                Some(own) if named.url() == own.without_secrets() => own.clone(),
                _ => named,
            });
            let other = address
                .as_ref()
                .zip(own)
                .filter(|(named, own)| !named.is_same_server(own));
            if let (Some((named, own)), Precedence::Exclusive) = (other, self.precedence) {
                return Err(fields.fault(
                    &URL,
                    format!(
                        "ambiguous: the task names {named}, but KV_STORE names {own}; \
                         unset KV_STORE, or pass --store to replace every task's url"
                    ),
                ));
            }
            credentials_file = fields.get(&CREDENTIALS_PATH)?;
        }
        if address.is_none() && (kind, self.precedence) == (Kind::NatsKvStore, Precedence::Fallback)
        {
            address = Some(
                Address::of_task(DEFAULT_NATS_URL).map_err(|error| fields.blame(&URL, error))?,
            );
        }

        let bucket = fields.get(&BUCKET)?;
        let mut place = self.own_place(bucket.unwrap_or_else(|| self.options.get_bucket().clone()));
        if let Some(named) = address {
            if !own.is_some_and(|own| own.is_same_server(&named)) {
                place.credentials_file = None;
            }
            place.address = Some(named);
        }
        place.credentials_file = credentials_file.or(place.credentials_file);
        Ok(place)
    }

    pub(crate) async fn connect(&self, place: &Place) -> Result<Store> {
        self.connect_as(self.options.get_access(), place).await
    }

    /// Unless the bucket is to be created, a missing one is read as an empty one.
    pub(crate) async fn reach(&self, place: &Place, creates_bucket: bool) -> Result<Store> {
        if creates_bucket || !place.can_reopen() || self.options.get_access() != Access::Create {
            return self.connect(place).await;
        }
        match self.connect_as(Access::Existing, place).await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(kv_memory::Builder::new()
                .options(self.options.clone())
                .open()),
            connected => connected,
        }
    }

    async fn connect_as(&self, access: Access, place: &Place) -> Result<Store> {
        if let Some(store) = self.open.get(place) {
            return Ok(store);
        }
        let Some(address) = &place.address else {
            return Err(Error::invalid(format!(
                "the run has only a handle on another bucket than {}: give it a URL instead",
                place.bucket
            )));
        };
        let options = self
            .options
            .clone()
            .bucket(place.bucket.clone())
            .access(access);
        let mut builder = kv_connect::Builder::new(address.url()).options(options);
        if let Some(path) = &place.credentials_file {
            builder = builder.credentials_file(path);
        }
        let store = Box::pin(builder.open()).await?;
        Ok(self.open.insert(place.clone(), store))
    }
}

impl From<Store> for Stores {
    fn from(store: Store) -> Self {
        let stores = Self::at(None, Precedence::Replace).options(store.options().clone());
        let place = stores.own_place(store.bucket().clone());
        stores.open.insert(place, store);
        stores
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Flow;
    use crate::variables::Variables;

    /// Where a `get` with these further fields would go. Nothing is opened.
    fn place(precedence: Precedence, fields: &str) -> (String, Option<PathBuf>) {
        let flow =
            format!("- nats_kv_store: {{name: t, operation: get, bucket: b, key: k, {fields}}}");
        let flow: Flow = flow.parse().unwrap();
        let stores = Stores::new("nats://Own.invalid", precedence).unwrap();
        let stores = stores.credentials_file("own.creds");
        let (task, variables) = (&flow.tasks()[0], Variables::none());
        let place = stores.place(task.kind, &Fields::new(task, &variables));
        let place = place.map_err(Error::from).unwrap();
        (place.address.unwrap().url().into(), place.credentials_file)
    }

    #[test]
    fn a_nats_task_defaults_to_localhost_only_if_the_run_names_no_store() {
        assert_eq!(place(Precedence::Fallback, "").0, "nats://localhost:4222");
        assert_eq!(place(Precedence::Exclusive, "").0, "nats://Own.invalid");
        assert_eq!(place(Precedence::Replace, "").0, "nats://Own.invalid");
    }

    #[test]
    fn the_runs_credentials_go_only_to_its_own_server() {
        let credentials = |precedence, fields| place(precedence, fields).1;
        let own = Some("own.creds".into());
        assert_eq!(credentials(Precedence::Fallback, ""), None);
        assert_eq!(
            credentials(Precedence::Fallback, "url: other.invalid"),
            None
        );
        assert_eq!(
            credentials(Precedence::Exclusive, "url: 'own.invalid:4222'"),
            own
        );
        assert_eq!(
            credentials(Precedence::Replace, "credentials_path: task.creds"),
            own
        );
        assert_eq!(
            credentials(Precedence::Exclusive, "credentials_path: task.creds"),
            Some("task.creds".into())
        );
    }
}
