//! A backend that passes every call on to a handle in a process of its own.

use crate::message::Verb;
use crate::server::{OPENING, PATH_VARIABLE};
use crate::wire::{Frame, Wire};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kv_core::backend::{Backend, Committed, Reply, Scan, Subscription, Transaction};
use kv_core::{
    Cursor, Entry, Filter, Info, Item, Maintenance, Options, Reclaimed, Result, Scope, Store,
    StoreId,
};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::io::BufReader;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::{fmt, thread};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub(crate) async fn open(path: PathBuf, options: Options) -> Result<Store> {
    let process = Process::start(path);
    let mut answers = process.expect(OPENING);
    process.send(Frame::of(&options));
    next::<Result<()>>(&mut answers).await?;
    Ok(Store::new(Arc::new(Proxy(Arc::new(process))), options))
}

async fn next<T: Wire>(answers: &mut UnboundedReceiver<Frame>) -> T {
    let answer = answers.recv().await;
    answer.expect("the handle's process has ended").take()
}

#[derive(Default)]
struct Inbox {
    calls: Mutex<HashMap<u64, UnboundedSender<Frame>>>,
    id: AtomicU64,
}

struct Process {
    child: Child,
    requests: Option<mpsc::Sender<Frame>>,
    inbox: Arc<Inbox>,
    next_number: AtomicU64,
}

impl Process {
    /// Threads serve the pipes, since a rule may stop one runtime and use the handle in another.
    fn start(path: PathBuf) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .env(PATH_VARIABLE, path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (requests, queue) = mpsc::channel::<Frame>();
        let mut input = child.stdin.take().unwrap();
        thread::spawn(move || queue.iter().try_for_each(|frame| frame.send(&mut input)));

        let inbox = Arc::new(Inbox::default());
        let (mut output, shared) = (BufReader::new(child.stdout.take().unwrap()), inbox.clone());
        thread::spawn(move || {
            while let Ok(mut answer) = Frame::receive(&mut output) {
                let (number, id) = answer.take();
                shared.id.store(id, Ordering::Relaxed);
                if let Some(call) = shared.calls.lock().get::<u64>(&number) {
                    let _ = call.send(answer);
                }
            }
            shared.calls.lock().clear();
        });
        Self {
            child,
            requests: Some(requests),
            inbox,
            next_number: AtomicU64::new(OPENING + 1),
        }
    }

    fn expect(&self, number: u64) -> UnboundedReceiver<Frame> {
        let (call, answers) = unbounded_channel();
        self.inbox.calls.lock().insert(number, call);
        answers
    }

    fn send(&self, request: Frame) {
        let _ = self.requests.as_ref().map(|queue| queue.send(request));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.requests = None;
        let _ = self.child.wait();
    }
}

/// A request that is running in the process. Dropping it drops it there.
struct Call {
    process: Arc<Process>,
    number: u64,
    answers: UnboundedReceiver<Frame>,
}

impl Call {
    fn into_stream<T: Wire + Send + 'static>(self) -> BoxStream<'static, T> {
        let batches = stream::unfold(self, |mut call| async move {
            call.process.send(Frame::of(&(call.number, Verb::Next)));
            let batch: Vec<T> = next(&mut call.answers).await;
            (!batch.is_empty()).then(|| (stream::iter(batch), call))
        });
        batches.flatten().boxed()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.process.inbox.calls.lock().remove(&self.number);
        self.process.send(Frame::of(&(self.number, Verb::Abandon)));
    }
}

struct Proxy(Arc<Process>);

impl Proxy {
    fn call(&self, verb: Verb, arguments: &impl Wire) -> Call {
        let process = self.0.clone();
        let number = process.next_number.fetch_add(1, Ordering::Relaxed);
        let answers = process.expect(number);
        process.send(Frame::of(&(number, verb)).and(arguments));
        Call {
            process,
            number,
            answers,
        }
    }

    fn ask<T: Wire>(&self, verb: Verb, arguments: &impl Wire) -> Reply<'static, T> {
        let call = self.call(verb, arguments);
        Reply::later(async move {
            let mut call = call;
            next(&mut call.answers).await
        })
    }
}

impl Backend for Proxy {
    fn get<'a>(&'a self, scope: &'a Scope, key: &'a str) -> Reply<'a, Option<Entry>> {
        self.ask(Verb::Get, &(scope.clone(), key.to_owned()))
    }

    fn commit<'a>(
        &'a self,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        self.ask(Verb::Commit, &(scope.clone(), transaction.into_owned()))
    }

    fn scan(&self, scan: Scan) -> BoxStream<'static, Result<Item>> {
        self.call(Verb::Scan, &scan).into_stream()
    }

    fn watch(&self, filter: Filter, after: Option<Cursor>) -> Reply<'_, Subscription> {
        Reply::later(async move {
            let mut call = self.call(Verb::Watch, &(filter, after));
            let start = next::<Result<Cursor>>(&mut call.answers).await?;
            Ok(Subscription::new(start, call.into_stream()))
        })
    }

    fn id(&self) -> StoreId {
        StoreId::new(self.0.inbox.id.load(Ordering::Relaxed))
    }

    fn info(&self) -> Reply<'_, Info> {
        self.ask(Verb::Info, &())
    }

    fn maintain(&self, maintenance: Maintenance) -> Reply<'_, Reclaimed> {
        self.ask(Verb::Maintain, &maintenance)
    }

    fn destroy(&self) -> Reply<'_, ()> {
        self.ask(Verb::Destroy, &())
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Process").field(&self.0.child.id()).finish()
    }
}
