//! The ways in which runtimes and the kernel end a container's processes.

use std::ffi::OsString;
use std::fs;
use std::time::{Duration, Instant};

use nix::sys::signal::kill;
use nix::unistd::Pid;
use profdrain_tests::*;

const REAPED: &str = "the kernel took it away";
const FAMILY: &str = "work 1 fork work 20 fork work 300 say up read end read end read";

/// Three processes in a pid namespace of their own, and the first one's pid.
fn start_family(machine: &Machine, launcher: Vec<String>) -> (Inside, Pid) {
    let words = (launcher.into_iter()).chain(["unshare", "--pid", "--fork"].map(Into::into));
    let family = machine.start(words.map(OsString::from).chain(steps(FAMILY)));
    let first = Pid::from_raw(child_of(family.outer_pid));
    (family, first)
}

#[track_caller]
fn assert_family_is_whole(machine: &Machine, daemon: Inside) {
    await_that("all have ended", || machine.status()["finished"] == 3);
    daemon.end(Signal::SIGTERM).assert_code(0);
    let out = machine.scratch.out();
    assert_eq!(calls_by_file(&out, "work"), [1, 20, 300]);
    for manifest in manifests(&out) {
        assert_eq!(manifest["end"]["signal"], libc::SIGKILL, "{manifest}");
        assert!(
            manifest["profiles"][0]["incomplete"].is_null(),
            "{manifest}"
        );
    }
}

#[track_caller]
fn await_that(what: &str, is_so: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_so() {
        assert!(began.elapsed() < deadline(), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn status_of(pid: i32) -> procfs::process::Status {
    let process = procfs::process::Process::new(pid).unwrap();
    process.status().unwrap()
}

#[test]
fn the_end_of_a_pid_namespace_leaves_every_profile() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let (family, first) = start_family(&machine, Vec::new());
    // A runtime that sees no end at once kills again.
    daemon.signal(Signal::SIGSTOP);
    kill(first, Signal::SIGKILL).unwrap();
    await_that("it is held", || {
        status_of(first.as_raw()).state.starts_with('t')
    });
    kill(first, Signal::SIGKILL).unwrap();
    daemon.signal(Signal::SIGCONT);
    family.process.wait();
    assert_family_is_whole(&machine, daemon);
}

#[test]
fn a_killed_cgroup_leaves_every_profile_even_if_it_is_frozen() {
    require!(Need::HoldAtStart);
    for freeze in ["0", "1"] {
        let Some(group) = Cgroup::unified() else {
            return skip("needs cgroup v2");
        };
        let machine = Machine::new();
        let daemon = machine.daemon(&[]);
        let (family, _) = start_family(&machine, group.launcher(""));
        group.write("cgroup.freeze", freeze);
        await_that("it is frozen", || {
            let events = fs::read_to_string(group.folder.join("cgroup.events")).unwrap();
            events.contains(&format!("frozen {freeze}"))
        });
        group.write("cgroup.kill", "1");
        family.process.wait();
        assert_family_is_whole(&machine, daemon);
    }
}

/// Its processes would neither end nor leave it otherwise.
struct Frozen<'a>(&'a Cgroup, [&'static str; 2]);

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        self.0.write(self.1[0], self.1[1]);
    }
}

fn freeze(group: &Cgroup) -> Frozen<'_> {
    let (file, frozen, thawed, state, done) = match group.folder.join("freezer.state").exists() {
        true => (
            "freezer.state",
            "FROZEN",
            "THAWED",
            "freezer.state",
            "FROZEN",
        ),
        false => ("cgroup.freeze", "1", "0", "cgroup.events", "frozen 1"),
    };
    group.write(file, frozen);
    let frozen = Frozen(group, [file, thawed]);
    await_that("it is frozen", || {
        (fs::read_to_string(group.folder.join(state)).unwrap()).contains(done)
    });
    frozen
}

fn freezer() -> Cgroup {
    (Cgroup::of_version_1("freezer").or_else(Cgroup::unified)).unwrap()
}

/// As runc does with cgroup v1.
#[test]
fn freezing_killing_and_thawing_leaves_every_profile() {
    require!(Need::HoldAtStart);
    let group = freezer();
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let (family, _) = start_family(&machine, group.launcher(""));
    let frozen = freeze(&group);
    let members = fs::read_to_string(group.folder.join("cgroup.procs")).unwrap();
    for pid in members.lines() {
        let _ = kill(Pid::from_raw(pid.parse().unwrap()), Signal::SIGKILL);
    }
    drop(frozen);
    family.process.wait();
    assert_family_is_whole(&machine, daemon);
}

#[test]
fn a_paused_container_delays_neither_the_start_nor_the_stop_of_the_daemon() {
    require!(Need::HoldAtStart);
    let group = freezer();
    let machine = Machine::new();
    let launcher = group.launcher("").into_iter().map(OsString::from);
    let mut target = machine.start(launcher.chain(steps("work 1 say up serve")));
    let frozen = freeze(&group);
    let start = || machine.daemon(&["--hold-timeout", "2s"]);
    start().end(Signal::SIGTERM).assert_code(0);
    assert_eq!(calls(machine.scratch.out(), "work"), 1);
    let daemon = start();
    drop(frozen);
    target.request(20);
    target.end(Signal::SIGKILL);
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(calls(machine.scratch.out(), "work"), 21);
}

fn with_little_memory() -> Option<Cgroup> {
    let files = [
        ("memory.limit_in_bytes", "memory.swappiness"),
        ("memory.max", "memory.swap.max"),
    ];
    Cgroup::in_each_hierarchy().into_iter().find(|group| {
        let limit = files.iter().find(|it| group.folder.join(it.0).exists());
        limit.is_some_and(|(limit, swap)| {
            group.write(limit, "32M");
            let _ = fs::write(group.folder.join(swap), "0");
            true
        })
    })
}

/// Two seconds after its kill, the kernel takes a victim's pages away, and the counters with them.
#[test]
fn a_process_killed_for_memory_is_exact_or_if_its_pages_are_gone_marked() {
    require!(Need::HoldAtStart);
    for is_daemon_late in [false, true] {
        let Some(group) = with_little_memory() else {
            return skip("needs a memory control group");
        };
        let machine = Machine::new();
        let launcher = group.launcher("").into_iter().map(OsString::from);
        let script = "work 1 say up read work 20 eat-memory";
        let mut target = machine.start(launcher.chain(steps(script)));
        let daemon = machine.daemon(&[]);
        if is_daemon_late {
            daemon.signal(Signal::SIGSTOP);
        }
        target.process.write_line("");
        if is_daemon_late {
            await_that("its pages are gone", || {
                let status = status_of(target.outer_pid);
                status.state.starts_with('t') && status.rssanon == Some(0)
            });
            daemon.signal(Signal::SIGCONT);
        }
        target.process.wait();
        let stopped = daemon.end(Signal::SIGTERM);
        let out = machine.scratch.out();
        let incomplete = &profile_entry(&out, "host")["incomplete"];
        assert_eq!(
            (calls(&out, "work"), incomplete.is_string()),
            if is_daemon_late {
                (1, true)
            } else {
                (21, false)
            },
            "{stopped}"
        );
        if let Some(cause) = incomplete.as_str() {
            assert!(cause.contains(REAPED), "{cause}");
        }
        assert_eq!(manifest(&out)["end"]["signal"], libc::SIGKILL);
    }
}

/// A killer such as earlyoom does not wait for the reaper.
#[test]
fn a_snapshot_of_a_process_whose_pages_were_released_has_no_counts() {
    // SAFETY: neither call takes a pointer, and the descriptor is this function's alone.
    let release = |pid: i32| unsafe {
        let process = libc::syscall(libc::SYS_pidfd_open, pid, 0);
        let released = libc::syscall(libc::SYS_process_mrelease, process, 0);
        libc::close(process as i32);
        released
    };
    // Every kernel that has probes has that call.
    require!(Need::Probes);
    let scratch = Scratch::new();
    let mut target = scratch.command_line(steps("work 1 say up read")).start();
    target.wait_for_stdout("up");
    // While it is stopped, this agent keeps the target at its exit stop.
    let agent = scratch.attach(&[], target.pid());
    agent.signal(Signal::SIGSTOP);
    await_that("the agent is stopped", || {
        status_of(agent.pid()).state.starts_with('T')
    });
    target.signal(Signal::SIGKILL);
    await_that("it is held", || {
        status_of(target.pid()).state.starts_with('t')
    });
    scratch.snapshot("before", target.pid()).succeed();
    assert_eq!(calls(scratch.join("before"), "work"), 1);
    assert_eq!(release(target.pid()), 0);
    let snapshot = scratch.snapshot("after", target.pid()).finish();
    snapshot.assert_stderr_has(REAPED);
    assert!(profiles(scratch.join("after"), "host").is_empty());
    agent.signal(Signal::SIGCONT);
    agent.wait().assert_stderr_has(REAPED);
    assert_eq!(calls(scratch.out(), "work"), 1);
}

/// It has no page left by which to tell that it was not reaped.
#[test]
fn a_killed_process_with_all_its_pages_locked_keeps_its_counts() {
    require!(Need::Root);
    let scratch = Scratch::new();
    (scratch.profdrain_run(steps("lock-memory work 3 raise 9"))).finish();
    assert_eq!(calls(scratch.out(), "work"), 3);
    assert!(profile_entry(scratch.out(), "host")["incomplete"].is_null());
}
