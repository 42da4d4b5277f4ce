//! A process that holds one handle, and serves it on its standard streams until they close.

use crate::message::Verb;
use crate::wire::{Frame, Wire};
use futures::{Stream, StreamExt};
use kv_core::backend::{Backend, Transaction};
use kv_core::{Result, Scope, StoreId};
use std::collections::HashMap;
use std::io::{stdin, stdout};
use std::path::PathBuf;
use std::sync::Arc;
use tokio::sync::Notify;

pub(crate) const PATH_VARIABLE: &str = "KV_SQLITE_TEST_SERVE";
/// The number of the first request, whose only argument is the options to open the store with.
pub(crate) const OPENING: u64 = 0;

pub(crate) fn serve(path: PathBuf) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
    let mut requests = std::iter::from_fn(|| Frame::receive(&mut stdin()).ok());
    let Some(mut first) = requests.next() else {
        return;
    };
    let opening = kv_sqlite::Builder::from_path(path).options(first.take());
    let backend = match runtime.block_on(opening.open()) {
        Ok(store) => store.backend().clone(),
        Err(error) => return send(OPENING, StoreId::new(0), &Result::<()>::Err(error)),
    };
    send(OPENING, backend.id(), &Result::<()>::Ok(()));

    let mut running = HashMap::new();
    for mut request in requests {
        let (number, verb) = request.take();
        match verb {
            Verb::Next | Verb::Abandon => {
                let (task, wanted): &(tokio::task::JoinHandle<()>, Arc<Notify>) = &running[&number];
                if verb == Verb::Next {
                    wanted.notify_one();
                } else {
                    task.abort();
                    running.remove(&number);
                }
            }
            _ => {
                let wanted = Arc::new(Notify::new());
                let call = Call {
                    number,
                    backend: backend.clone(),
                    wanted: wanted.clone(),
                };
                running.insert(number, (runtime.spawn(call.run(verb, request)), wanted));
            }
        }
    }
}

/// Every answer brings the store's id up to date. If nobody listens, the process is about to end.
fn send(number: u64, id: StoreId, answer: &impl Wire) {
    let frame = Frame::of(&(number, id)).and(answer);
    let _ = frame.send(&mut stdout().lock());
}

struct Call {
    number: u64,
    backend: Arc<dyn Backend>,
    wanted: Arc<Notify>,
}

impl Call {
    async fn run(self, verb: Verb, mut arguments: Frame) {
        let backend = &self.backend;
        match verb {
            Verb::Get => {
                let (scope, key): (Scope, String) = arguments.take();
                self.answer(&backend.get(&scope, &key).await);
            }
            Verb::Commit => {
                let (scope, transaction): (Scope, Transaction<'static>) = arguments.take();
                self.answer(&backend.commit(&scope, transaction).await);
            }
            Verb::Scan => self.answer_each(backend.scan(arguments.take())).await,
            Verb::Watch => match backend.watch(arguments.take(), arguments.take()).await {
                Ok(subscription) => {
                    let (start, updates) = subscription.into_parts();
                    self.answer(&Result::<_>::Ok(start));
                    self.answer_each(updates).await;
                }
                Err(error) => self.answer(&Result::<()>::Err(error)),
            },
            Verb::Info => self.answer(&backend.info().await),
            Verb::Maintain => self.answer(&backend.maintain(arguments.take()).await),
            Verb::Destroy => self.answer(&backend.destroy().await),
            Verb::Next | Verb::Abandon => unreachable!("these start no call"),
        }
    }

    fn answer(&self, answer: &impl Wire) {
        send(self.number, self.backend.id(), answer);
    }

    /// Reads on only when asked to, so that a slow reader is slow here too. An empty batch ends it.
    async fn answer_each(&self, stream: impl Stream<Item: Wire> + Unpin) {
        let mut batches = stream.ready_chunks(32).fuse();
        loop {
            self.wanted.notified().await;
            self.answer(&batches.next().await.unwrap_or_default());
        }
    }
}
