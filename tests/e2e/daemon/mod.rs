//! The service, each time in a pid namespace of its own.

mod collecting;
mod control;
mod filters;
mod memory;
mod size_limit;

use profdrain_tests::{Inside, Signal};

/// Stops the daemon, which must have nothing to complain of.
#[track_caller]
fn stop(daemon: Inside) {
    let finished = daemon.end(Signal::SIGTERM).assert_code(0);
    assert!(
        !finished.stderr.contains("warning:") && !finished.stderr.contains("error:"),
        "{finished}"
    );
}
