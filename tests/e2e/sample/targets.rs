//! Which threads are sampled, and how sampling starts and ends.

use std::fs;
use std::path::Path;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use profdrain_tests::{Build, Compiler, Process, Scratch, Signal, Start, User};

use super::*;

fn waiting(scratch: &Scratch, program: &Path) -> Process {
    let mut target = scratch.command(program).start();
    target.wait_for_stdout("waiting");
    target
}

fn attach(scratch: &Scratch, target: &Process, options: &[&str]) -> Process {
    let mut agent = sample(scratch, options)
        .arg(target.pid().to_string())
        .start();
    agent.wait_for_stderr("ready");
    agent
}

fn work(target: &mut Process) {
    target.write_line("");
    target.wait_for_stdout("done");
}

fn repeat() -> PathBuf {
    split("repeat.c", &FOR_PROFILING).executable()
}

#[test]
fn old_and_new_threads_and_children_are_each_sampled_once() {
    require!(Need::PerfEvents);
    let build = Build::new(Compiler::Clang22, "sample/family.c");
    let program = build.flags(FOR_PROFILING).flags(["-pthread"]).executable();
    for attaches in [true, false] {
        let scratch = Scratch::for_user(User::Nobody);
        if attaches {
            let target = waiting(&scratch, &program);
            let agent = attach(&scratch, &target, &[]);
            target.finish().assert_code(0);
            agent.finish().assert_code(0);
        } else {
            sample_command(&scratch, &program).succeed();
        }
        let functions = functions(&scratch, "family");
        for name in [
            "old_thread",
            "old_child",
            "new_thread",
            "new_child",
            "after_exec",
        ] {
            let found = share(&functions, name);
            assert!((0.12..0.28).contains(&found), "{name} has {found}");
        }
    }
}

#[test]
fn an_interrupt_writes_the_profile_and_leaves_the_process_running() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let mut target = waiting(&scratch, &repeat());
    for runs in 1..=2 {
        let agent = attach(&scratch, &target, &[]);
        work(&mut target);
        agent.signal(Signal::SIGINT);
        agent.finish().assert_code(0);
        assert_eq!(files(&scratch, "host.split.", ".prof").len(), runs);
        assert_eq!(files(&scratch, "manifest.", ".json").len(), runs);
    }

    target.finish().assert_code(0);
}

#[test]
fn after_the_duration_a_command_runs_on_and_gives_its_status() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let mut agent = sample(
        &scratch,
        ["--duration", "10ms", "--", "sh", "-c", "read a; exit $a"],
    )
    .start();
    agent.wait_for_stderr(" samples in ");
    agent.write_line("7");
    agent.finish().assert_code(7);
    assert_eq!(manifest(&scratch)["end"]["code"], 7);
}

#[test]
fn an_idle_process_gives_no_profile_and_says_why() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let target = waiting(&scratch, &repeat());
    (attach(&scratch, &target, &["--duration", "10ms"]).finish())
        .assert_code(1)
        .assert_stderr_has("no profile was written");
}

#[test]
fn a_signal_reaches_the_command_and_its_profile_is_still_written() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let mut agent = sample_command(&scratch, repeat()).start();
    work(&mut agent);
    agent.signal(Signal::SIGTERM);
    agent.wait().assert_code(128 + Signal::SIGTERM as i32);
    assert_split(&scratch, "split");
}

#[test]
fn a_binary_that_is_deleted_or_replaced_is_still_the_one_read() {
    require!(Need::PerfEvents);
    let scratch = Scratch::for_user(User::Nobody);
    let program = scratch.copy(repeat(), "split");
    let mut target = waiting(&scratch, &program);
    fs::remove_file(&program).unwrap();
    scratch.copy("/bin/sh", "split");
    let agent = attach(&scratch, &target, &[]);
    work(&mut target);
    target.finish();
    agent.finish().assert_code(0);
    assert_split(&scratch, "split");
}

#[test]
fn a_container_that_has_ended_still_gives_its_binary_and_debug_file() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let script = "mkdir inside && mount -t tmpfs none inside && cd inside && cp \"$1\" split.debug \
                  && \"$2\" --strip-all --add-gnu-debuglink=split.debug split.debug split \
                  && exec ./split";
    let mut target = (scratch
        .command("unshare")
        .args(["--mount", "sh", "-c", script, "sh"]))
    .args([repeat(), tool(Toolchain::Llvm22, "llvm-objcopy")])
    .start();
    target.wait_for_stdout("waiting");
    let agent = attach(&scratch, &target, &[]);
    work(&mut target);
    target.finish();
    agent.finish().assert_code(0);
    assert_split(&scratch, "split");
}

#[test]
fn a_binary_that_is_overwritten_in_place_gets_no_profile() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let program = scratch.copy(repeat(), "split");
    let mut target = waiting(&scratch, &program);
    let agent = attach(&scratch, &target, &[]);
    work(&mut target);
    agent.signal(Signal::SIGSTOP);
    waitpid(Pid::from_raw(agent.pid()), Some(WaitPidFlag::WUNTRACED)).unwrap();
    target.finish();
    fs::write(program, "another build").unwrap();
    agent.signal(Signal::SIGCONT);
    agent
        .finish()
        .assert_stderr_has("split: it was overwritten while it was sampled");
    assert!(files(&scratch, "host.split.", "").is_empty());
}

#[test]
fn samples_that_a_stopped_agent_loses_are_counted_and_the_target_does_not_wait() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    let mut target = waiting(&scratch, &repeat());
    // On one CPU, all samples go to one ring, which holds 5,461.
    let mut one_cpu = CpuSet::new();
    one_cpu.set(sched_getcpu().unwrap()).unwrap();
    let pid = Pid::from_raw(target.pid());
    sched_setaffinity(pid, &one_cpu).unwrap();
    let agent = attach(&scratch, &target, &["--frequency", "10000"]);
    agent.signal(Signal::SIGSTOP);
    let process = procfs::process::Process::new(target.pid()).unwrap();
    while process.stat().unwrap().utime < procfs::ticks_per_second() {
        work(&mut target);
    }
    target.finish();
    agent.signal(Signal::SIGCONT);
    let finished = agent.finish().assert_code(0);
    let lost = manifest(&scratch)["sampling"]["lost"].as_u64().unwrap();
    assert!(lost > 1000, "{finished}");
    finished.assert_stderr_has(&format!("the kernel dropped {lost} records"));
}

#[test]
fn what_cannot_be_sampled_is_refused_with_the_cause() {
    require!(Need::PerfEvents);
    let scratch = Scratch::new();
    for (words, code, message) in [
        (&["2147483647"][..], 1, "there is no process 2147483647"),
        (&["--", "./absent"], 127, "./absent: command not found"),
        (
            &["--frequency", "4000000000", "--", "true"],
            125,
            "lower --frequency",
        ),
        (&["--frequency", "0", "--", "true"], 2, "--frequency"),
        (&[], 2, "required"),
    ] {
        (sample(&scratch, words).finish())
            .assert_code(code)
            .assert_stderr_has(message);
    }
}

#[test]
fn another_users_process_is_refused_with_the_remedy() {
    require!(Need::Root);
    let owner = Scratch::new();
    let target = waiting(&owner, &repeat());
    let scratch = Scratch::for_user(User::Nobody);
    (sample(&scratch, [target.pid().to_string()]).finish())
        .assert_code(1)
        .assert_stderr_has("belongs to user 0; run profdrain as that user or with sudo");
}
