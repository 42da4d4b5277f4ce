//! Has Linux itself end the command's process group when the guardian dies, for the case that the
//! wrapper is killed with it.
//!
//! Only the guardian has the two ends of a pipe. Whichever closes first, the kernel signals the owner
//! of the other. Unlike a parent-death signal, that reaches the command's children too.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::AsRawFd;

/// The libc crate lacks it.
const F_SETSIG: c_int = 10;

/// Dropping it kills the group that is tied to it.
pub(super) struct Tether(PipeReader, PipeWriter);

impl Tether {
    pub(super) fn new() -> io::Result<Self> {
        io::pipe().map(|(reader, writer)| Self(reader, writer))
    }

    /// What the leader of a group calls, between `fork` and `exec`, to tie that group.
    pub(super) fn knot(&self) -> impl Fn() + Send + Sync + use<> {
        let ends = [self.0.as_raw_fd(), self.1.as_raw_fd()];
        move || {
            for end in ends.into_iter().filter(|_| cfg!(target_os = "linux")) {
                // SAFETY: these calls take only numbers, and touch no memory.
                unsafe {
                    if libc::fcntl(end, libc::F_SETOWN, -libc::getpid()) == 0
                        && libc::fcntl(end, F_SETSIG, libc::SIGKILL) == 0
                    {
                        libc::fcntl(end, libc::F_SETFL, libc::O_ASYNC);
                    }
                }
            }
        }
    }
}
