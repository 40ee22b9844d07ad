//! `run`, `attach` and `snapshot` without the system calls that Linux 4.18 lacks, or that a
//! container denies. Agent and target are under one filter, as they would be there.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, Instant};

use profdrain_tests::*;
use serde_json::json;

fn under_each_filter(test: impl Fn(Scratch) + Sync) {
    for filter in Filter::BOTH {
        filter.around(|| test(Scratch::for_user(User::Nobody)));
    }
}

fn started(scratch: &Scratch, script: &str) -> Process {
    let mut target = scratch.command_line(steps(script)).start();
    target.wait_for_stdout("up");
    target
}

/// For what only /proc shows.
#[track_caller]
fn wait_for_state(pid: i32, state: char) {
    let (process, start) = (procfs::process::Process::new(pid).unwrap(), Instant::now());
    while process.stat().unwrap().state != state {
        assert!(start.elapsed() < deadline(), "never in state {state}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn the_filters_refuse_the_newer_calls() {
    for (filter, error) in Filter::BOTH.into_iter().zip([libc::ENOSYS, libc::EPERM]) {
        filter.around(|| {
            for call in [
                libc::SYS_pidfd_send_signal,
                libc::SYS_pidfd_open,
                libc::SYS_openat2,
            ] {
                // SAFETY: these arguments name no process, descriptor or memory.
                assert_eq!(unsafe { libc::syscall(call, -1, 0, 0, 0) }, -1);
                assert_eq!(nix::errno::Errno::last_raw(), error);
            }
        });
    }
}

#[test]
fn the_demo_is_counted_exactly() {
    under_each_filter(|scratch| check_collatz(&scratch, |words| scratch.command_line(words)));
}

#[test]
fn snapshot_and_attach_read_a_running_hip_program() {
    under_each_filter(|scratch| {
        let mut target = scratch.command_line(scratch.on_gpu(collatz())).start();
        target.wait_for_stdout(&target.pid().to_string());
        scratch.snapshot("first", target.pid()).succeed();
        assert_collatz_counted(scratch.join("first"));
        let agent = scratch.attach(&[], target.pid());
        target.finish().assert_code(0);
        agent.wait().assert_code(0);
        assert_collatz_counted(scratch.out());
        assert_eq!(profile_entry(scratch.out(), "gfx")["reason"], "unload");
    });
}

#[test]
fn run_keeps_the_counts_of_unloads_children_and_execs() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    under_each_filter(|scratch| {
        let script = format!(
            "work 1 open {} call 3 close fork work 2 end spawn work 4 end join \
             leave-first thread exec work 8 exit 5",
            plugin.display()
        );
        let run = scratch
            .profdrain_run(steps(&script))
            .finish()
            .assert_code(5);
        assert!(!run.stderr.contains("warning"), "{run}");
        assert_eq!(calls(scratch.out(), "work"), 15);
        assert_eq!(calls(scratch.out(), "plugin_work"), 3);
    });
}

#[test]
fn value_profiles_are_those_of_the_runtime() {
    let program = Build::new(Compiler::Clang22, "formats/workload.c")
        .pgo()
        .executable();
    under_each_filter(|scratch| {
        scratch.profdrain_run([&program]).succeed();
        let [ours, runtimes] = [scratch.out(), scratch.runtime_out()]
            .map(|folder| fs::read(&profiles(folder, "")[0]).unwrap());
        assert!(ours == runtimes);
    });
}

#[test]
fn a_signal_to_run_reaches_the_command() {
    under_each_filter(|scratch| {
        let mut run = scratch.profdrain_run(steps("work 3 say up read")).start();
        run.wait_for_stdout("up");
        run.signal(Signal::SIGTERM);
        run.wait().assert_code(128 + libc::SIGTERM);
        assert_eq!(calls(scratch.out(), "work"), 3);
    });
}

#[test]
fn the_agents_companion_keeps_no_inherited_descriptor() {
    under_each_filter(|scratch| {
        let run = scratch.profdrain_run(steps("say up read"));
        let mut shell = scratch.command("sh");
        shell.args(["-c", r#"exec "$0" "$@" 9>inherited"#]);
        let mut run = shell.arg(run.get_program()).args(run.get_args()).start();
        run.wait_for_stdout("up");
        let agent = procfs::process::Process::new(run.pid()).unwrap();
        let mut children = agent.task_main_thread().unwrap().children().unwrap();
        assert_eq!(children.len(), 2);
        children.retain(|child| {
            let file = fs::read_link(format!("/proc/{child}/fd/9"));
            file.is_ok_and(|file| file.ends_with("inherited"))
        });
        assert_eq!(children, [child_of(run.pid()) as u32]);
        run.finish().assert_code(0);
    });
}

#[test]
fn a_thread_and_a_missing_process_are_refused() {
    under_each_filter(|scratch| {
        let target = started(&scratch, "thread say up read");
        let tasks = procfs::process::Process::new(target.pid()).unwrap().tasks();
        let thread = tasks.unwrap().last().unwrap().unwrap().tid;
        for (pid, cause) in [(thread, "is a thread"), (i32::MAX, "there is no process")] {
            let refused = scratch.snapshot("out", pid).finish();
            refused.assert_code(1).assert_stderr_has(cause);
        }
    });
}

#[test]
fn a_process_whose_first_thread_has_ended_has_not_ended() {
    under_each_filter(|scratch| {
        let target = started(&scratch, "work 1 leave-first say up read work 2");
        wait_for_state(target.pid(), 'Z');
        let agent = scratch.attach(&[], target.pid());
        target.finish().assert_code(0);
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 3);
    });
}

/// A suspended agent traces nothing, and the test leaves its child a zombie.
#[test]
fn the_end_and_the_status_of_an_untraced_process_are_found() {
    under_each_filter(|scratch| {
        let mut target = started(&scratch, "work 2 say up read exit 7");
        let agent = scratch.attach(&[], target.pid());
        agent.signal(Signal::SIGTSTP);
        wait_for_state(agent.pid(), 'T');
        target.close_stdin();
        target.wait_for_exit();
        agent.signal(Signal::SIGCONT);
        agent
            .wait()
            .assert_stderr_has("its file has the reading of");
        assert_eq!(calls(scratch.out(), "work"), 2);
        let end = json!({"how": "exited", "code": 7});
        assert_eq!(manifest(scratch.out())["end"], end);
    });
}

#[test]
fn top_ends_with_its_process() {
    under_each_filter(|scratch| {
        let target = started(&scratch, "say up read");
        let mut top = scratch.profdrain();
        let top = (top.args(["top", "--interval", "1h", &target.pid().to_string()])).start();
        wait_for_state(top.pid(), 'S');
        target.finish().assert_code(0);
        top.wait().assert_code(0).assert_stderr_has("has ended");
    });
}

#[test]
fn a_child_that_runs_in_its_parents_memory_gets_no_counts() {
    let program = Build::new(Compiler::Clang22, "vfork_waits.c")
        .coverage()
        .executable();
    for call in ["vfork", "clone"] {
        under_each_filter(|scratch| {
            let mut parent = scratch.command(&program).arg(call).start();
            parent.wait_for_stdout("");
            wait_for_state(parent.pid(), 'D');
            // The parent cannot stop for its patches, which the agent waits this long for.
            let agent = scratch.attach(&["--hold-timeout", "2s"], parent.pid());
            parent.finish().assert_code(0);
            agent.wait();
            assert_eq!(calls_by_file(scratch.out(), "work"), [1]);
        });
    }
}

#[test]
fn an_interrupted_socket_call_is_restarted_and_still_ends() {
    let program = Build::new(Compiler::Clang22, "interrupted_recv.c").executable();
    under_each_filter(|scratch| {
        let run = scratch.profdrain_run([&program]).succeed();
        assert_eq!(run.stdout, "a few signals: data\nendless signals: ended\n");
    });
}

#[test]
fn a_named_file_is_opened_in_the_targets_root_and_with_its_rights() {
    require!(Need::Root);
    let (liar, object) = crate::safety::lies::liar_and_code_object();
    under_each_filter(|theirs| {
        symlink(theirs.copy(&object, "public"), theirs.join("link")).unwrap();
        symlink(theirs.copy(&object, "closed/public"), theirs.join("way")).unwrap();
        fs::set_permissions(theirs.join("closed"), fs::Permissions::from_mode(0o700)).unwrap();
        for (path, copies) in [
            (theirs.join("link").display().to_string(), 1),
            (theirs.join("way").display().to_string(), 0),
            (format!("/proc/self/root{}", object.display()), 0),
        ] {
            let mut target = theirs.command(&liar);
            let mut target = target.arg(&object).arg(format!("file://{path}")).start();
            target.wait_for_stdout("listed");
            let ours = Scratch::new();
            let mut snapshot = ours.snapshot("out", target.pid());
            snapshot.args(["--device-version-word", "10"]).succeed();
            let objects = fs::read_dir(ours.out().join("objects"));
            assert_eq!(objects.map_or(0, Iterator::count), copies, "{path}");
        }
    });
}
