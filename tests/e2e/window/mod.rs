//! One stretch of time in a whole service: `attach --since-now --duration`, and trees, units and
//! cgroups for `snapshot` and `top`.

mod counting;
mod ends;
mod members;

use std::path::PathBuf;

use profdrain_tests::*;

const SINCE_NOW: &[&str] = &["--since-now"];

fn coverage_server() -> PathBuf {
    prefork_build().coverage().flags(["-g"]).executable()
}

fn start_server(scratch: &Scratch) -> Prefork {
    Prefork::start(&mut scratch.command(coverage_server()))
}

/// `life/steps.c`, once it has said `up`.
fn start_steps(scratch: &Scratch, script: &str) -> Process {
    let mut target = scratch.command_line(steps(script)).start();
    target.wait_for_stdout("up");
    target
}

fn step(target: &mut Process, next: &str) {
    target.write_line("");
    target.wait_for_stdout(next);
}

/// Ends a window as Ctrl-C does.
fn interrupt(agent: Process) -> Finished {
    agent.signal(Signal::SIGINT);
    agent.wait()
}

#[track_caller]
fn assert_clean(finished: Finished) -> Finished {
    assert!(!finished.stderr.contains("warning"), "{finished}");
    finished.assert_code(0)
}
