//! The daemon keeps no reading in memory that is in a file, and must lose none by that.

use std::fs;

use profdrain_tests::*;

use super::stop;

/// A daemon that has read the target, which then waits for a line.
fn read_once(machine: &Machine, script: &str) -> (Inside, Inside) {
    let target = machine.start(steps(script));
    let mut daemon = machine.command([machine.scratch.profdrain_path()]);
    let mut daemon = daemon
        .args(["daemon", "-v", "-o", "out", "--hold-timeout", "30s"])
        .args(uses_start_probes().then_some("--start-probes"))
        .start();
    daemon.wait_for_stderr("wrote manifest");
    (Inside::new(daemon), target)
}

#[test]
fn a_second_load_of_a_library_adds_to_the_reading_of_the_first() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let copy = machine.scratch.copy(&plugin, "libcopy.so");
    let (plugin, copy) = (plugin.display(), copy.display());
    let script = format!("open {plugin} call 1 say up read open {copy} call 20 close read");
    let (mut daemon, mut target) = read_once(&machine, &script);
    target.process.write_line("");
    daemon.process.wait_for_stderr("wrote host.libplugin");
    assert_eq!(calls(machine.scratch.out(), "plugin_work"), 21);
    target.end(Signal::SIGKILL);
    stop(daemon);
    assert_eq!(calls(machine.scratch.out(), "plugin_work"), 21);
}

#[test]
fn a_module_that_goes_unread_keeps_its_file_or_is_reported() {
    require!(Need::Ebpf);
    for is_removed in [false, true] {
        let machine = Machine::new();
        let out = machine.scratch.out();
        let (daemon, mut target) = read_once(&machine, "work 3 say up read raw-exec /bin/true");
        if is_removed {
            fs::remove_file(&profiles(&out, "host")[0]).unwrap();
        }
        target.process.write_line("");
        target.process.wait().assert_code(0);
        let daemon = daemon.end(Signal::SIGTERM);
        daemon.assert_stderr_has("before it could be read");
        if is_removed {
            assert!(manifest(&out)["refused"][0]["cause"].is_string());
        } else {
            assert_eq!(calls(&out, "work"), 3);
            assert!(profile_entry(&out, "host")["incomplete"].is_string());
        }
    }
}

#[test]
fn a_file_that_cannot_be_read_back_is_neither_removed_nor_built_on() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let out = machine.scratch.out();
    let (daemon, mut target) = read_once(&machine, "work 3 say up read raw-exec /bin/true");
    let file = profiles(&out, "host").remove(0);
    let half = fs::read(&file).map(|bytes| bytes[..bytes.len() / 2].to_vec());
    let half = half.unwrap();
    fs::write(&file, &half).unwrap();
    target.process.write_line("");
    target.process.wait().assert_code(0);
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(fs::read(&file).unwrap(), half);
    assert!(profile_entry(&out, "host")["incomplete"].is_string());
}

#[test]
fn a_file_that_was_removed_comes_back_at_the_end() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let (daemon, target) = read_once(&machine, "work 3 say up read");
    fs::remove_file(&profiles(machine.scratch.out(), "host")[0]).unwrap();
    target.end(Signal::SIGKILL);
    stop(daemon);
    assert_eq!(calls(machine.scratch.out(), "work"), 3);
}
