//! Processes that live for a moment, and what holding them means for all others.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::{ptr, slice};

use profdrain_tests::*;

use super::{NO_HOLD, show_to_start_probes, static_steps, stop, work_by_file};

/// Runs `program work 3` this often in each of `lanes` loops at once.
fn run_many(machine: &Machine, program: &Path, profile: &str, lanes: u64, runs: u64) {
    let script = format!(
        r#"for lane in $(seq {lanes}); do for run in $(seq {runs}); do "$0" work 3; done & done; wait"#
    );
    let mut shell = machine.command(["sh", "-c", &script]);
    shell.arg(program).env("LLVM_PROFILE_FILE", profile);
    shell.succeed();
}

#[test]
fn many_short_processes_are_each_counted_once() {
    require!(Need::HoldAtStart);
    // More lanes than cores, so that several threads wait on one.
    let (lanes, runs) = (5, if is_slow() { 8 } else { 200 });
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    run_many(&machine, &steps_program(), "/dev/null", lanes, runs);
    let status = machine.status();
    assert!(status["missed"] == 0 && status["holds_at_start"] == true);
    stop(daemon);
    let out = machine.scratch.out();
    assert_eq!(profiles(&out, "host").len() as u64, lanes * runs);
    assert_eq!(calls(&out, "work"), 3 * lanes * runs);
}

/// A thread that is preempted in a tracing program makes the kernel skip it for the core's others.
#[test]
fn no_start_on_a_crowded_core_is_lost_in_silence() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let pinned = |words: &[&OsStr]| {
        let start = ["taskset", "--cpu-list", &core].map(OsStr::new);
        Vec::from_iter(start.iter().chain(words).map(OsString::from))
    };
    let mapper = Build::new(Compiler::Clang22, "life/maps_for_ever.c").executable();
    let mappers = [(); 4].map(|()| machine.start(pinned(&[mapper.as_ref()])));
    let script = r#"for run in $(seq 20); do "$0" work 3; done"#;
    let mut shell = machine.command(pinned(&["sh", "-c", script].map(OsStr::new)));
    (shell
        .arg(steps_program())
        .env("LLVM_PROFILE_FILE", "/dev/null"))
    .succeed();
    for mapper in mappers {
        mapper.end(Signal::SIGKILL);
    }
    // It looks for skips when it is asked.
    machine.status();
    let finished = daemon.end(Signal::SIGTERM).assert_code(0);
    if finished.stderr.contains("has skipped the watch") {
        assert!(!has_hooks_for_the_watch(), "{finished}");
    } else {
        assert!(!finished.stderr.contains("error:"), "{finished}");
        assert_eq!(work_by_file(&machine), [3; 20], "{finished}");
    }
}

fn has_hooks_for_the_watch() -> bool {
    is_linux_from(7, 2) && has_bpf_module()
}

/// A security hook sees an exec before the kernel maps the program.
#[test]
fn an_exec_that_fails_after_the_old_program_is_gone_is_no_start() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    // There is room for the arguments, but not for the program.
    let script = r#"prlimit --core=0 --as=150000 "$0"; [ $? = 139 ] && "$0" work 3"#;
    let mut shell = machine.command(["sh", "-c", script]);
    shell.arg(steps_program()).succeed();
    assert_eq!(machine.status()["missed"], 0);
    stop(daemon);
    assert_eq!(manifests(machine.scratch.out()).len(), 1);
    assert_eq!(work_by_file(&machine), [3]);
}

/// Its thread comes to its wait within the exec.
#[test]
fn a_short_process_under_another_tracer_is_counted() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let mut traced = machine.command(["strace", "--output=/dev/null"]);
    traced.args(steps("work 3")).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(work_by_file(&machine), [3]);
}

/// Each start needs new probes, while those of the processes before it are being closed.
#[test]
fn without_the_tracer_starts_are_not_stalled_by_earlier_processes() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let daemon = machine.daemon(&["--no-trace"]);
    // The second agent's keeper outlives it, and closes its probes during the next round.
    let script = r#"for run in 1 2 3 4; do
        "$0" work 3
        "$1" run --no-trace --hold-timeout 30s -o own -- env true
    done"#;
    let mut shell = machine.command(["sh", "-ec", script]);
    shell.arg(steps_program());
    let finished = shell.arg(machine.scratch.profdrain_path()).succeed();
    assert!(!finished.stderr.contains("went on"), "{finished}");
    stop(daemon);
    assert_eq!(work_by_file(&machine), [3; 4]);
}

#[test]
fn a_short_static_program_is_counted_without_its_pool() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let program = static_steps(&machine);
    let _known = show_to_start_probes(&machine, &program);
    let daemon = machine.daemon(&[]);
    // With a pool, its runtime opens no file before the exit.
    run_many(&machine, &program, "pool/%m.profraw", 1, 10);
    stop(daemon);
    assert_eq!(work_by_file(&machine), [3; 10]);
}

#[test]
fn with_no_hold_each_short_process_is_counted_right_or_reported() {
    require!(Need::Ebpf);
    let runs = if is_slow() { 30 } else { 300 };
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["-v", "--no-hold-at-start"]);
    let lasting = machine.start(steps("say up read"));
    daemon.process.wait_for_stderr("wrote manifest");
    lasting.end(Signal::SIGKILL);

    run_many(&machine, &steps_program(), "pool/%m.profraw", 1, runs);
    let started = std::time::Instant::now();
    let missed = loop {
        let status = machine.status();
        let [finished, missed] = ["finished", "missed"].map(|it| status[it].as_u64().unwrap());
        if finished + missed > runs {
            assert_eq!(finished + missed, runs + 1, "{status}");
            break missed;
        }
        assert!(started.elapsed() < deadline(), "{status}");
    };
    daemon.end(Signal::SIGTERM).assert_code(0);
    let counted = work_by_file(&machine);
    assert!(counted.iter().all(|&calls| calls == 3), "{counted:?}");
    let manifests = manifests(machine.scratch.out());
    let refused = manifests.iter().filter(|it| it["refused"][0].is_object());
    assert_eq!(counted.len() as u64 + refused.count() as u64 + missed, runs);
}

/// Has the daemon meet `program` when a module of it lingers after merging an earlier run's pool.
fn meet_after_a_merge(machine: &Machine, options: &[&str], program: Vec<OsString>) {
    let start = || {
        let mut command = machine.command(&program);
        command.env("LLVM_PROFILE_FILE", "pool/%m.profraw").start()
    };
    start().finish().assert_code(0);
    let mut daemon = machine.daemon(&[&["-v", "--no-hold-at-start"], options].concat());
    daemon.signal(Signal::SIGSTOP);
    let mut target = start();
    target.wait_for_stdout("merged");
    daemon.signal(Signal::SIGCONT);
    daemon.process.wait_for_stderr("wrote manifest");
    target.finish().assert_code(0);
    daemon.process.wait_for_stderr("may have merged a pool");
    daemon.end(Signal::SIGTERM).assert_code(0);
}

#[test]
fn a_program_that_is_met_between_its_merge_and_its_end_is_refused() {
    require!(Need::Ebpf);
    let build = steps_build(Compiler::Clang22).coverage();
    let program = build.source("life/lingers.c").executable();
    let untraced = Need::Probes.is_met().then_some(&["--no-trace"][..]);
    for options in [&[][..]].into_iter().chain(untraced) {
        let machine = Machine::new();
        meet_after_a_merge(&machine, options, steps_of(&program, "work 3"));
        assert!(profiles(machine.scratch.out(), "host").is_empty());
    }
}

#[test]
fn a_library_that_is_met_between_its_merge_and_its_unload_is_refused() {
    require!(Need::Ebpf);
    let plugin = plugin_build(Compiler::Clang22).source("life/lingers.c");
    let plugin = plugin.shared_library();
    let script = format!("work 3 open {} call 5 close", plugin.display());
    let machine = Machine::new();
    meet_after_a_merge(&machine, &[], steps(&script));
    assert_eq!(profiles(machine.scratch.out(), "host").len(), 1);
    assert_eq!(work_by_file(&machine), [3]);
}

#[test]
fn a_stopped_daemon_delays_a_start_only_for_the_hold_timeout() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["--hold-timeout", "2s"]);
    // It is then known to be instrumented, and so holds its processes whatever happens.
    let _earlier = machine.start(steps("say up read"));
    daemon.signal(Signal::SIGSTOP);
    machine.command(steps("work 1")).succeed();
    daemon.signal(Signal::SIGCONT);
    daemon.process.wait_for_stderr("missed pid");
    assert_eq!(machine.status()["missed"], 1);
}

/// A security hook that is detached meanwhile would hang Linux 6.1 for good.
#[test]
fn a_namespace_with_a_daemon_in_it_can_be_killed() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let outer_pid = daemon.outer_pid;
    machine.kill();
    assert!(!Path::new(&format!("/proc/{outer_pid}")).exists());
}

#[test]
fn a_static_program_that_is_overwritten_in_place_runs_its_new_code() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let program = static_steps(&machine);
    let known = show_to_start_probes(&machine, &program);
    let daemon = machine.daemon(&[]);
    machine.command(steps_of(&program, "work 1")).succeed();
    if let Some(known) = known {
        known.process.finish();
    }
    // Its code is at other offsets, so a probe that stayed would be amid an instruction.
    let build = steps_build(Compiler::Clang22).flags(["-O0", "-DNO_RUNTIME"]);
    let other = build.flags(["-static", "-DNO_PLUGINS"]).executable();
    machine.command(["cp"]).arg(&other).arg(&program).succeed();
    assert!(as_mapped(&program) == fs::read(other).unwrap());
    let mut rerun = machine.command(steps_of(&program, "say new"));
    assert_eq!(rerun.succeed().stdout, "new\n");
    stop(daemon);
    assert_eq!(work_by_file(&machine), [1]);
}

/// What valgrind would run, and what git would store.
fn as_mapped(path: &Path) -> Vec<u8> {
    let file = File::open(path).unwrap();
    let length = file.metadata().unwrap().len() as usize;
    let (protection, flags) = (libc::PROT_READ, libc::MAP_PRIVATE);
    // SAFETY: the mapping is new, has the file's length, and is copied before it goes.
    unsafe {
        let start = libc::mmap(
            ptr::null_mut(),
            length,
            protection,
            flags,
            file.as_raw_fd(),
            0,
        );
        assert_ne!(start, libc::MAP_FAILED);
        let bytes = slice::from_raw_parts(start.cast::<u8>(), length).to_vec();
        libc::munmap(start, length);
        bytes
    }
}

#[test]
fn other_processes_see_the_linker_unchanged_unless_start_probes_are_asked_for() {
    require!(Need::Ebpf);
    let linker = Path::new("/lib64/ld-linux-x86-64.so.2");
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let is_changed = as_mapped(linker) != fs::read(linker).unwrap();
    assert_eq!(is_changed, uses_start_probes());
    stop(daemon);
}

#[test]
fn doctor_knows_whether_the_daemon_holds_starts() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let holds = Need::HoldAtStart.is_met() && !uses_start_probes();
    let told = machine.profdrain(&["doctor"]).finish();
    let claim = "holds each new process";
    assert_eq!(told.stdout.contains(claim), holds, "{told}");

    let mut daemon = machine.profdrain(&["daemon", "-o", "out"]).start();
    daemon.wait_for_stderr("profdrain: ready");
    assert_eq!(machine.status()["holds_at_start"], holds);
    let finished = Inside::new(daemon).end(Signal::SIGTERM).assert_code(0);
    assert_eq!(finished.stderr.contains(NO_HOLD), !holds, "{finished}");
}

#[test]
fn a_daemon_that_holds_starts_leaves_other_system_calls_alone() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let finished = machine.daemon(&["-v"]).end(Signal::SIGTERM).assert_code(0);
    // Before Linux 6.9, start probes are all that a daemon in a pid namespace may have.
    let may_be_old = uses_start_probes() && !Need::CheapProbes.is_met();
    // These are the words of a verifier that allows task works only at system calls.
    let is_strict = (finished.stderr).contains("callback in a program that is not sleepable");
    let is_at_mappings = finished.stderr.contains("runs at execs and mappings");
    assert_eq!(is_at_mappings, !may_be_old && !is_strict, "{finished}");
    let is_at_hooks = finished.stderr.contains("in the security module");
    assert!(is_at_hooks || !has_hooks_for_the_watch(), "{finished}");
}
