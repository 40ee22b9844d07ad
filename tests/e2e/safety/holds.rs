//! No target waits for an agent that is gone, stuck or outranked.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;
use profdrain_tests::{Need, Signal, ptrace_scope, require};

use super::*;

#[test]
fn a_target_that_is_held_when_the_agent_is_killed_runs_on() {
    for (scratch, options) in each_mechanism() {
        let mut target = start_puppet(&scratch);
        tell(&mut target, "handle=12");
        let agent = attach(
            &scratch,
            &[options, &["--hold-timeout", "60s"]].concat(),
            &target,
        );
        // A stopped agent makes the next hold, and the next signal's stop, last.
        agent.signal(Signal::SIGSTOP);
        eventually("the agent stops", || {
            status(agent.pid()).state.starts_with('T')
        });
        target.write_line(&plugin());
        eventually("the target waits", || {
            !status(target.pid()).state.starts_with('S')
        });
        target.signal(Signal::SIGUSR2);
        agent.signal(Signal::SIGKILL);
        target.wait_for_stdout("did plugin");
        assert_eq!(ask(&mut target, "received=12"), 1);
        tell(&mut target, &plugin());
        target.finish().assert_code(0);
    }
}

#[test]
fn a_probe_gives_up_on_a_stopped_agent_and_the_late_reading_is_thrown_away() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let mut target = start_puppet(&scratch);
    tell(&mut target, "work=1");
    let agent = attach(&scratch, &["--no-trace", "--hold-timeout", "50ms"], &target);
    agent.signal(Signal::SIGSTOP);
    eventually("the agent stops", || {
        status(agent.pid()).state.starts_with('T')
    });
    tell(&mut target, "work=1");
    tell(&mut target, "exec=/no/such/program");
    target.finish().assert_code(0);
    agent.signal(Signal::SIGCONT);
    agent.wait().assert_code(1).assert_stderr_has("thrown away");
    assert_eq!(calls(scratch.out(), "work"), 1);
}

#[test]
fn threads_may_come_and_go_while_the_agent_attaches_and_leaves() {
    for (scratch, options) in each_mechanism() {
        let mut target = start_puppet(&scratch);
        for _ in 0..3 {
            tell(&mut target, "churn");
        }
        for round in 1..=5 {
            let agent = attach(&scratch, options, &target);
            let process = procfs::process::Process::new(target.pid()).unwrap();
            let threads = process.tasks().unwrap().flatten();
            let statuses = threads.filter_map(|thread| thread.status().ok());
            for status in statuses.filter(|status| status.vmsize.is_some()) {
                assert_eq!(status.tracerpid, agent.pid());
            }
            tell(&mut target, "work=1");
            agent.signal(Signal::SIGTERM);
            agent.wait().assert_code(0);
            assert_eq!(calls(scratch.out(), "work"), round);
        }
        target.finish().assert_code(0);
    }
}

#[test]
fn a_thread_may_call_exec_while_the_agent_takes_the_others() {
    let program = Build::new(Compiler::Clang22, "safety/exec_when_traced.c").coverage();
    let program = program.link("-lpthread").executable();
    let mut users = each_user();
    // Yama's exception for the target ends with its first thread, which the exec replaces.
    if ptrace_scope() > 0 {
        require!(Need::Root);
        users = vec![User::Current];
    }
    for user in users.repeat(5) {
        let scratch = Scratch::for_user(user);
        let mut target = scratch.command(&program).arg(puppet()).start();
        target.wait_for_stdout("started");
        let agent = attach(&scratch, &[], &target);
        tell(&mut target, "work=3");
        assert_eq!(status(target.pid()).tracerpid, agent.pid());
        target.signal(Signal::SIGKILL);
        agent.wait();
        assert_eq!(calls(scratch.out(), "work"), 3);
    }
}

#[test]
fn a_real_time_target_on_the_agents_core_is_collected() {
    require!(Need::Probes);
    let (scratch, plugin) = (Scratch::new(), plugin());
    let target = words(
        puppet(),
        &["policy", "real-time=50", &plugin, &plugin, &plugin],
    );
    // Children inherit this thread's one core.
    let own = Pid::from_raw(0);
    let allowed = sched_getaffinity(own).unwrap();
    let mut one = CpuSet::new();
    one.set((0..).find(|&core| allowed.is_set(core).unwrap()).unwrap())
        .unwrap();
    sched_setaffinity(own, &one).unwrap();
    let run = scratch.profdrain_run(target).succeed();
    sched_setaffinity(own, &allowed).unwrap();
    assert_eq!(run.stdout, format!("policy {}\n", libc::SCHED_OTHER));
    assert!(!run.stderr.contains("warning"), "{run}");
    assert_eq!(calls(scratch.out(), "plugin_work"), 3);
}

/// In a pid namespace of its own, the next pid can be chosen.
#[test]
fn a_reused_pid_is_another_process() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let script = r#"
        mkfifo first second log
        "$1" work=2 pid <first >log & pid=$!
        exec 3>first; read -r _ <log
        set -m # The agent needs a process group in which it may stop.
        "$0" attach -v -o out $pid 2>log 3>&- & agent=$!
        set +m
        exec 4<log
        until read -r line <&4; [[ $line == *ready* ]]; do :; done
        kill -TSTP $agent
        until [[ $(</proc/$agent/stat) == *') T '* ]]; do :; done
        exec 3>&-; wait $pid
        echo $((pid - 1)) >/proc/sys/kernel/ns_last_pid
        "$1" work=70 pid <second >first & [[ $! == "$pid" ]] || exit 9
        exec 3>second; read -r _ <first
        kill -CONT $agent; cat <&4 >&2
        grep TracerPid /proc/$pid/status"#;
    let mut command = scratch.command("unshare");
    command.args([
        "--pid",
        "--fork",
        "--kill-child",
        "--mount-proc",
        "bash",
        "-c",
        script,
    ]);
    let run = command
        .arg(scratch.profdrain_path())
        .arg(puppet())
        .succeed();
    assert_eq!(run.stdout, "TracerPid:\t0\n");
    assert_eq!(calls(scratch.out(), "work"), 2);
}

#[test]
fn only_the_agent_gets_ahead_of_other_threads_and_only_if_nobody_chose_its_priority() {
    require!(Need::Root);
    let own = procfs::process::Process::myself()
        .unwrap()
        .stat()
        .unwrap()
        .nice;
    for (nice, expected) in [(0, "0\n-10\n"), (3, "3\n3\n")] {
        let scratch = Scratch::new();
        let mut run = scratch.command_line(["nice", "-n", &(nice - own).to_string()]);
        run.arg(scratch.profdrain_path());
        run.args(["run", "-o", "out", "--", "sh", "-c"]);
        let run = run.arg("nice; cut -d ' ' -f 19 /proc/$PPID/stat").succeed();
        assert_eq!(run.stdout, expected);
    }
}
