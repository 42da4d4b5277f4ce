//! The calls on masks and dispositions, for which safe Rust has no form. All are safe to make
//! between `fork` and `exec`, and fail only for a number that is no signal.
#![allow(unsafe_code)]

use super::Signal;
use libc::{SIG_BLOCK, SIG_DFL, SIG_IGN, SIG_SETMASK, SIG_UNBLOCK, c_int, sigaction, sigset_t};
use std::{mem, ptr};

/// No system that we build for has a higher signal.
const HIGHEST: c_int = 128;

pub(super) fn kill(target: libc::pid_t, signal: Signal) {
    // SAFETY: it takes two numbers and touches no memory.
    unsafe { libc::kill(target, signal.0) };
}

pub(super) fn is_ignored(signal: Signal) -> bool {
    swap_action(signal, None).sa_sigaction == SIG_IGN
}

/// Lets the signal reach this thread, and so this process.
pub(super) fn unblock(signal: Signal) {
    swap_mask(SIG_UNBLOCK, &set_of(Some(signal)));
}

/// Runs `act` while this thread holds the signal back.
pub(crate) fn with_signal_blocked(signal: Signal, act: impl FnOnce()) {
    let before = swap_mask(SIG_BLOCK, &set_of(Some(signal)));
    act();
    swap_mask(SIG_SETMASK, &before);
}

/// Runs `act` while the signal has its usual effect, even if it is otherwise caught or ignored.
pub(crate) fn with_default_action(signal: Signal, act: impl FnOnce()) {
    let before = swap_action(signal, Some(&default_action()));
    unblock(signal);
    act();
    swap_action(signal, Some(&before));
}

/// Leaves no signal blocked, and none ignored but for the HUP of `nohup`.
pub(crate) fn reset_for_child() {
    for signal in (1..=HIGHEST).map(Signal) {
        if signal != Signal::HUP || !is_ignored(signal) {
            swap_action(signal, Some(&default_action()));
        }
    }
    swap_mask(SIG_SETMASK, &set_of(None));
}

fn default_action() -> sigaction {
    // SAFETY: the struct is plain data, for which zeros mean no flags and an empty mask.
    let mut action: sigaction = unsafe { mem::zeroed() };
    action.sa_sigaction = SIG_DFL;
    action
}

fn swap_action(signal: Signal, new: Option<&sigaction>) -> sigaction {
    let mut old = default_action();
    // SAFETY: both pointers are valid or null, and `new` is the default or an earlier action.
    unsafe { sigaction(signal.0, new.map_or(ptr::null(), ptr::from_ref), &mut old) };
    old
}

fn set_of(signal: Option<Signal>) -> sigset_t {
    // SAFETY: the set is plain data, and `sigemptyset` initialises it before it is used.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        if let Some(signal) = signal {
            libc::sigaddset(&mut set, signal.0);
        }
        set
    }
}

fn swap_mask(how: c_int, new: &sigset_t) -> sigset_t {
    let mut old = set_of(None);
    // SAFETY: both pointers are to initialised sets.
    unsafe { libc::pthread_sigmask(how, new, &mut old) };
    old
}
