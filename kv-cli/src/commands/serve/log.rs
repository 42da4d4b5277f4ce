//! The server's log, on stderr. A reader that stalls loses lines, and holds up no request.

use crate::exit::{Failure, Outcome};
use crate::output;
use kv_server::Server;
use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const WAITING_LINES: usize = 4096;
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub(super) struct Log {
    lines: Lines,
    ended: Receiver<()>,
}

/// `None` ends the log.
#[derive(Clone)]
struct Lines(SyncSender<Option<String>>);

impl Log {
    pub(super) fn install(server: &Server, has_every_request: bool) -> Outcome<Self> {
        let ((lines, waiting), (end, ended)) = (
            mpsc::sync_channel::<Option<String>>(WAITING_LINES),
            mpsc::channel::<()>(),
        );
        let (lines, server) = (Lines(lines), server.clone());
        let print = move || {
            while let Ok(Some(line)) = waiting.recv() {
                output::note(server.conceal(&line));
            }
            drop(end);
        };
        (std::thread::Builder::new().spawn(print)).map_err(|it| Failure::system("start", it))?;
        let own = if has_every_request {
            Level::DEBUG
        } else {
            Level::INFO
        };
        // A driver's lines are not ours to vouch for.
        let wanted = Targets::new()
            .with_target("kv_", Level::INFO)
            .with_target("kv_server", own);
        let writer = lines.clone();
        let layer = tracing_subscriber::fmt::layer().with_writer(move || writer.clone());
        let installed = tracing_subscriber::registry()
            .with(layer)
            .with(wanted)
            .try_init();
        installed.map_err(|cause| Failure::system("log", cause))?;
        Ok(Self { lines, ended })
    }

    pub(super) fn finish(self) {
        let _ = self.lines.0.try_send(None);
        let _ = self.ended.recv_timeout(LAST_CHANCE);
    }
}

/// The subscriber writes each line in one call.
impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(line).trim_end().to_owned();
        let _ = self.0.try_send(Some(text));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
