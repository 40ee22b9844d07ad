//! Staying awake for a moment after a hold, since holds come in runs.
//!
//! Waking a thread takes longer than most holds' work, and a `dlclose` is three holds within
//! microseconds. A thread that lingers gives way to any other that wants its core.

use std::time::{Duration, Instant};

const LINGER: Duration = Duration::from_micros(100);

/// Returns once `is_over`, or after a moment.
pub(super) fn linger_until(is_over: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_over() && began.elapsed() < LINGER {
        std::thread::yield_now();
    }
}
