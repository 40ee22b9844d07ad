//! The daemon's flushes of a GPU's cache.

use std::fs;

use super::*;
use crate::devices::flush::{counted, exact, spinner};

/// What the daemon has of a spinning kernel, if that is killed or else when the daemon stops.
fn collect(configuration: &str, flags: &[&str], is_killed: bool) -> Machine {
    let machine = Machine::new();
    let scratch = &machine.scratch;
    fs::write(scratch.join("config.toml"), configuration).unwrap();
    let mut daemon = machine.command(scratch.on_gpu(scratch.profdrain_path()));
    daemon.args(["daemon", "-o", "out", "--config", "config.toml"]);
    daemon.args(uses_start_probes().then_some("--start-probes"));
    let mut daemon = daemon.args(["--hold-timeout", "30s"]).args(flags).start();
    daemon.wait_for_stderr("profdrain: ready");

    let mut target = machine
        .command(scratch.on_gpu(spinner()))
        .arg("wait")
        .start();
    target.wait_for_stdout("spinning");
    let target = Inside::new(target);
    await_following(&machine, &target);
    if is_killed {
        target.end(Signal::SIGKILL);
        stop(Inside::new(daemon));
    } else {
        stop(Inside::new(daemon));
        target.process.finish().assert_code(0);
    }
    machine
}

#[test]
fn the_daemon_flushes_at_a_kill_and_otherwise_as_it_is_told() {
    require!(Need::Ebpf);
    for (configuration, flags, is_killed, is_flushed) in [
        ("", &[][..], true, true),
        ("", &[], false, false),
        ("gpu_flush = true", &[], false, true),
        ("gpu_flush = false", &[], true, false),
        ("gpu_flush = false", &["--gpu-flush"], false, true),
        ("gpu_flush = true", &["--no-gpu-flush"], true, false),
    ] {
        let machine = collect(configuration, flags, is_killed);
        let out = machine.scratch.out();
        let found = (!profiles(&out, "gfx").is_empty()).then(|| counted(&out));
        assert_eq!(
            found,
            is_flushed.then(|| exact(2)),
            "{configuration} {flags:?}"
        );
    }
}
