//! Rust takes a backtrace under a lock, which it also takes to report that memory has run out. An
//! agent that ran out during a backtrace would hang, and its traced targets with it.

use std::backtrace::Backtrace;
use std::io::{self, Write};
use std::{env, panic};

const SWITCH: &str = "RUST_LIB_BACKTRACE";

/// Errors and panics take none from now on, whatever the environment asks for. Call it before any
/// thread is started.
pub(crate) fn turn_off() {
    panic::set_hook(Box::new(|panic| {
        _ = writeln!(io::stderr(), "profdrain {panic}");
    }));
    let inherited = env::var_os(SWITCH);
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        env::set_var(SWITCH, "0");
        // The first capture settles it for good, so a command can get the variable as it was.
        drop(Backtrace::capture());
        match inherited {
            Some(value) => env::set_var(SWITCH, value),
            None => env::remove_var(SWITCH),
        }
    }
}
