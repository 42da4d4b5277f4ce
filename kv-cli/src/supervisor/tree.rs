//! The processes below this one.

use crate::output;
use crate::signals::Signal;
use rustix::io::Errno;
use rustix::process::{
    Pid, WaitId, WaitIdOptions, WaitOptions, WaitStatus, getpid, test_kill_process,
    test_kill_process_group, wait, waitid,
};
use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

/// How often to look whether a tree that was told to end has done so. Only a child's end is an event.
pub(super) const POLL: Duration = Duration::from_millis(20);

/// Makes every orphan below us our child, so that no process can leave the tree.
pub(super) fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(getpid()));
}

/// The children that have ended or stopped since the last call.
pub(super) fn reap() -> impl Iterator<Item = (Pid, WaitStatus)> {
    std::iter::from_fn(|| wait(WaitOptions::NOHANG | WaitOptions::UNTRACED).ok()?)
}

/// Passes on a signal that was meant for the command. What a terminal would send to a whole job
/// goes to its group, and the rest to it alone.
pub(super) fn pass_on(signal: Signal, command: Pid) {
    if Signal::INTERRUPTS.contains(&signal) {
        signal.send_to_group(command);
        Signal::CONT.send_to_group(command);
    } else if signal == Signal::WINCH {
        signal.send_to_group(command);
    } else {
        signal.send_to(command);
    }
}

/// What descends from this process. Where `/proc` does not tell, it is the command's group.
#[derive(Debug)]
pub(super) struct Tree {
    /// The command, and so its process group, once it is known.
    pub(super) command: Option<Pid>,
    /// Whether to leave out the processes that have called `setsid`.
    pub(super) spares_daemons: bool,
    /// Children that this process had before it became `kv`.
    strangers: Vec<Pid>,
    has_named_survivor: bool,
}

#[derive(Debug)]
struct Process {
    pid: Pid,
    parent: i32,
    group: i32,
    session: i32,
}

impl Tree {
    /// The tree of the children that are started from now on.
    pub(super) fn new() -> Self {
        let mut tree = Self {
            command: None,
            spares_daemons: false,
            strangers: Vec::new(),
            has_named_survivor: false,
        };
        let earlier = tree.members().into_iter().flatten();
        tree.strangers = earlier.map(|process| process.pid).collect();
        tree
    }

    /// Whether every process has ended and has been reaped.
    pub(super) fn is_gone(&self) -> bool {
        match self.members() {
            Some(members) => members.is_empty(),
            None => (self.command).is_none_or(|it| test_kill_process_group(it) == Err(Errno::SRCH)),
        }
    }

    /// Sends KILL to each process. The first that may not be killed is named, since the caller now
    /// waits for as long as that one likes.
    pub(super) fn kill(&mut self) {
        self.signal(Signal::KILL);
        let pids = self.members().into_iter().flatten().map(|it| it.pid);
        if let Some(warning) = self.name_survivor(pids, test_kill_process) {
            output::warn(warning);
        }
    }

    /// The warning about the first process that `probe` may not signal, unless one has been given.
    fn name_survivor(
        &mut self,
        pids: impl IntoIterator<Item = Pid>,
        probe: impl Fn(Pid) -> Result<(), Errno>,
    ) -> Option<String> {
        if self.has_named_survivor {
            return None;
        }
        let pid = (pids.into_iter()).find(|pid| probe(*pid) == Err(Errno::PERM))?;
        self.has_named_survivor = true;
        Some(format!(
            "cannot end process {}, which is another user's and may outlive the lock: end it \
             yourself, and next time run kv as that user",
            pid.as_raw_nonzero()
        ))
    }

    /// Sends `signal` once to each process.
    pub(super) fn signal(&self, signal: Signal) {
        let group = self.command.map(|it| it.as_raw_nonzero().get());
        let members = self.members();
        let is_in_group = |process: &Process| Some(process.group) == group;
        // A group is reached at once, with whatever it is forking just now.
        if let Some(command) = self.command
            && members.as_ref().is_none_or(|it| it.iter().any(is_in_group))
        {
            signal.send_to_group(command);
        }
        for process in members.into_iter().flatten() {
            if !is_in_group(&process) {
                signal.send_to(process.pid);
            }
        }
    }

    fn members(&self) -> Option<Vec<Process>> {
        let own = getpid().as_raw_nonzero().get();
        // The `/proc` of another PID namespace would name other processes.
        if fs::read_link("/proc/self").ok()? != Path::new(&own.to_string()) {
            return None;
        }
        let any = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        if matches!(waitid(WaitId::All, any), Err(Errno::CHILD)) {
            return Some(Vec::new());
        }
        let mut children = HashMap::<i32, Vec<Process>>::new();
        for entry in fs::read_dir("/proc").ok()?.flatten() {
            if let Some(process) = Process::read(&entry.path()) {
                children.entry(process.parent).or_default().push(process);
            }
        }
        let (mut members, mut parents) = (Vec::new(), vec![own]);
        while let Some(parent) = parents.pop() {
            for child in children.remove(&parent).unwrap_or_default() {
                if !self.strangers.contains(&child.pid) {
                    parents.push(child.pid.as_raw_nonzero().get());
                    members.push(child);
                }
            }
        }
        if self.spares_daemons {
            let session = Process::read(Path::new("/proc/self"))?.session;
            members.retain(|process| process.session == session);
        }
        Some(members)
    }
}

impl Process {
    fn read(folder: &Path) -> Option<Self> {
        let stat = fs::read(folder.join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // Between the two is the program's name, which may hold anything.
        let (pid, rest) = (stat.split_once(' ')?.0, stat.rsplit_once(") ")?.1);
        let mut numbers = rest.split(' ').skip(1).map(|field| field.parse().ok());
        Some(Self {
            pid: Pid::from_raw(pid.parse().ok()?)?,
            parent: numbers.next()??,
            group: numbers.next()??,
            session: numbers.next()??,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_process_that_may_not_be_killed_is_named_once() {
        let [ours, gone, first, second] = [11, 12, 13, 14].map(|it| Pid::from_raw(it).unwrap());
        let probe = |pid| match pid {
            _ if pid == ours => Ok(()),
            _ if pid == gone => Err(Errno::SRCH),
            _ => Err(Errno::PERM),
        };
        let mut tree = Tree::new();
        assert_eq!(tree.name_survivor([ours, gone], probe), None);
        let all = [ours, gone, first, second];
        let warning = tree.name_survivor(all, probe).unwrap();
        assert!(warning.starts_with("cannot end process 13,"), "{warning}");
        assert_eq!(tree.name_survivor(all, probe), None);
    }
}
