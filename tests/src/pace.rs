//! How long things may take, on a real processor and on an emulated one.

use std::env;
use std::time::Duration;

/// Set where the processor is emulated, and so ten or more times slower.
pub const SLOW_VARIABLE: &str = "PROFDRAIN_TEST_SLOW";

pub fn is_slow() -> bool {
    env::var_os(SLOW_VARIABLE).is_some()
}

/// Only there so that a hang fails with its output; a loaded machine must never reach it.
pub fn deadline() -> Duration {
    Duration::from_secs(if is_slow() { 300 } else { 120 })
}

/// What to give `run` or `attach` besides `options`, so that no hold runs out on a slow machine.
pub fn patience(options: &[&str]) -> &'static [&'static str] {
    match is_slow() && !options.contains(&"--hold-timeout") {
        true => &["--hold-timeout", "60s"],
        false => &[],
    }
}
