use super::{Locks, Taking, described, help};
use crate::exit::{Failure, Outcome, Status};
use crate::signals::{Interrupts, Signal, with_default_action};
use crate::supervisor::{Ending, Job, require_within_reach};
use crate::{output, parse};
use futures::FutureExt;
use kv_core::Access;
use kv_core::parse_duration;
use kv_lock::{Guard, Holder, Lock, MAX_LIMIT, Release};
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};

const LONGEST_DEFAULT_GRACE: Duration = Duration::from_secs(10);
/// How long a release that meets an outage keeps trying, unless the lock expires first.
const RELEASE_PATIENCE: Duration = Duration::from_secs(30);
const RELEASE_AFTER_SIGNAL: Duration = Duration::from_secs(2);
/// How often to look for a successor while a command that has lost its lock winds down.
const SUCCESSOR_CHECK: Duration = Duration::from_millis(50);

/// Wait for a lock, and hold it while a command runs
#[derive(Debug, clap::Args)]
#[command(after_help = help!("\
The command runs without a shell, with KV_LOCK_NAME and KV_LOCK_TOKEN set. Its whole process tree
is gone before the lock is released or can expire. Signals are passed on. If the store is down when
the command ends, the release keeps trying for 30s.

Exit status: the command's own, or 128 + a signal; 69 store unavailable; 75 busy; 76 lock lost;
126 cannot execute; 127 not found.

Examples:
  kv lock run nightly -- ./backup.sh
  kv lock run nightly -n -E 0 --hold-at-least 5m -- ./backup.sh
  kv lock run builds --limit 4 -w 10m -- make"))]
pub(super) struct Run {
    /// The lock's name
    name: String,
    /// How long the lock outlasts a holder that has died; it is renewed while the command runs
    #[arg(long, value_name = "DURATION", value_parser = parse::ttl, default_value = "120s")]
    ttl: Duration,
    #[command(flatten)]
    taking: Taking,
    /// Do not wait if the lock is busy
    #[arg(short = 'n', long, conflicts_with = "wait")]
    no_wait: bool,
    /// Wait at most this long [default: for ever]
    #[arg(short = 'w', long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// The exit status if the lock stays busy [default: 75]
    #[arg(short = 'E', long, value_name = "CODE")]
    busy_exit_code: Option<u8>,
    /// Keep the lock taken until this long after its grant, though kv exits when the command does
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    hold_at_least: Option<Duration>,
    /// Admit this many holders at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LIMIT)))]
    limit: u32,
    /// The time between TERM and KILL, at most TTL/3 [default: 10s or TTL/6, if that is less]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Run a set-user-id program, such as sudo, though kv cannot end it if the lock is lost
    #[arg(long)]
    allow_setuid: bool,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Run {
    pub(super) async fn run(self, locks: Locks<'_>) -> Outcome {
        let grace = self.grace()?;
        if let Some(program) = self.command.first().filter(|_| !self.allow_setuid) {
            require_within_reach(program)?;
        }
        let mut interrupts = Interrupts::catch_all()?;
        let (_, lock) = tokio::select! {
            opened = self.taking.open(locks, &self.name, Access::Create) => opened?,
            signal = interrupts.next() => return Err(interrupted(signal)),
        };
        let lock = lock.ttl(self.ttl)?.limit(self.limit)?;
        let lock = lock.hold_at_least(self.hold_at_least.unwrap_or_default())?;
        let guard = self.acquire(&lock, &mut interrupts).await?;
        let environment = [
            ("KV_LOCK_NAME", self.name.clone()),
            ("KV_LOCK_TOKEN", guard.token().to_string()),
        ];
        let started = match interrupts.next().now_or_never() {
            Some(signal) => Err(interrupted(signal)),
            None => Job::start(&self.command, environment, guard.monitor(), grace),
        };
        let ending = match started {
            Ok(job) => job.run(&mut interrupts, self.successor(&lock)).await,
            Err(failure) => Ending::NeverStarted(failure.report()),
        };
        let guard = match ending {
            Ending::NeverStarted(_) => guard.unused(),
            _ => guard,
        };
        let was_ctrl_c = matches!(ending, Ending::Interrupted);
        let status = self.release(guard, ending, grace, &mut interrupts).await?;
        if was_ctrl_c {
            // A script that called us stops only if it gets the signal, and sees us die of it.
            with_default_action(Signal::INT, || Signal::INT.send_to_own_group());
        }
        Ok(status)
    }

    /// Resolves once a lock that we have lost has no room left for us.
    async fn successor(&self, lock: &Lock) {
        let is_full = |status: kv_lock::Status| status.holders().len() >= self.limit as usize;
        while !lock.status().await.is_ok_and(is_full) {
            sleep(SUCCESSOR_CHECK).await;
        }
    }

    fn grace(&self) -> Outcome<Duration> {
        let (default, longest) = (LONGEST_DEFAULT_GRACE.min(self.ttl / 6), self.ttl / 3);
        match self.grace {
            Some(grace) if grace > longest => Err(Failure::bad_input(format_args!(
                "--grace may be at most a third of --ttl, which is {longest:?}: shorten it, or \
                 lengthen --ttl"
            ))),
            grace => Ok(grace.unwrap_or(default)),
        }
    }

    async fn acquire(&self, lock: &Lock, interrupts: &mut Interrupts) -> Outcome<Guard> {
        let started = Instant::now();
        let try_once = async || {
            lock.acquire_or_holder(Duration::ZERO)
                .await
                .map_err(never_started)
        };
        // A free lock is taken however short the wait is.
        let holder = match try_once().await? {
            Ok(guard) => return Ok(guard),
            Err(holder) => holder,
        };
        if self.no_wait || self.wait == Some(Duration::ZERO) {
            return Err(self.busy(&holder));
        }
        // A wait with no holder in sight needs its reason, in a log too.
        if holder.disruption().is_some() || io::stderr().is_terminal() {
            output::warn(format_args!(
                "waiting for the lock {:?}: it is {}",
                self.name,
                described(&holder)
            ));
        }
        let patience = self.wait.unwrap_or(Duration::MAX);
        let mut interrupt = None;
        let acquired = lock.acquire_until(async {
            tokio::select! {
                signal = interrupts.next() => interrupt = Some(signal),
                () = sleep(patience.saturating_sub(started.elapsed())) => {}
            }
        });
        let acquired = acquired.await;
        if let Some(signal) = interrupt {
            return Err(interrupted(signal));
        }
        match acquired.map_err(never_started)? {
            Some(guard) => Ok(guard),
            // The holder may have changed during the wait.
            None => try_once().await?.map_err(|holder| self.busy(&holder)),
        }
    }

    fn busy(&self, holder: &Holder) -> Failure {
        let message = format!(
            "the lock {:?} is busy: it is {}",
            self.name,
            described(holder)
        );
        match self.busy_exit_code.map_or(Status::BUSY, Status::new) {
            // After a disruption nobody may be running the job, which a log must show.
            Status::DONE if holder.disruption().is_none() => Failure::quiet(Status::DONE),
            status => Failure::new(status, message),
        }
    }

    async fn release(
        &self,
        guard: Guard,
        ending: Ending,
        grace: Duration,
        interrupts: &mut Interrupts,
    ) -> Outcome {
        let lost = |how: &str| {
            let message = format!("the lock {:?} was lost: {how}", self.name);
            Err(Failure::new(Status::LOCK_LOST, message))
        };
        let status = match ending {
            Ending::Finished(status) | Ending::NeverStarted(status) => status,
            Ending::Interrupted => Status::of_signal(Signal::INT.as_raw()),
            Ending::GuardianLost => {
                output::warn("the command was killed, because its guardian process was");
                Status::of_signal(Signal::KILL.as_raw())
            }
            Ending::LockLost => {
                // The store may well be unreachable, and the lock is about to expire anyway.
                let _ = timeout(grace, guard.release()).await;
                return lost("it was broken or could not be renewed, so the command was stopped");
            }
        };
        let stays = "the lock stays until its TTL ends";
        let mut release = pin!(guard.release_within(RELEASE_PATIENCE));
        let release = tokio::select! {
            release = &mut release => Ok(release),
            // Signals that were meant for the command may still be coming.
            _ = interrupts.next() => timeout(RELEASE_AFTER_SIGNAL, release).await,
        };
        match release {
            Ok(Ok(Release::Released)) => {}
            Ok(Ok(_)) => return lost("it was broken while the command ran"),
            Ok(Err(error)) => output::warn(error.context(stays)),
            Err(_) => output::warn(format_args!("{stays}: its release was interrupted")),
        }
        Ok(status)
    }
}

fn interrupted(signal: Signal) -> Failure {
    Failure::quiet(Status::of_signal(signal.as_raw()))
}

/// Whether or not the lock was taken, the command did not run, and it is safe to try again.
fn never_started(error: kv_core::Error) -> Failure {
    if error.is_transient() {
        return Failure::new(Status::UNAVAILABLE, error);
    }
    error.into()
}
