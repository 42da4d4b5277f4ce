//! The kv command: state, events, locks and flows from the shell.
