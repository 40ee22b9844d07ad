//! A target's signals are its own.

use std::os::unix::process::ExitStatusExt;

use profdrain_tests::{Signal, has_pidfds, require};

use super::*;

#[test]
fn a_target_that_blocks_every_signal_is_collected() {
    for (scratch, options) in each_mechanism() {
        let handle = format!("handle={}", libc::SIGCONT);
        let received = format!("received={}", libc::SIGCONT);
        let plugin = plugin();
        let target = [
            &handle, "block", &plugin, &plugin, "work=2", "unblock", &received,
        ];
        let run = scratch
            .profdrain_run_with(options, words(puppet(), &target))
            .succeed();
        assert_eq!(run.stdout, "received 0\n");
        assert_eq!(calls(scratch.out(), "plugin_work"), 2);
        assert_eq!(calls(scratch.out(), "work"), 2);
    }
}

#[test]
fn a_target_that_waits_for_any_signal_after_a_load_gets_only_its_own() {
    let target = words(puppet(), &["block", &plugin(), "await-alarm"]);
    let in_shell = [words("sh", &["-c", r#""$@"; exit"#, "sh"]), target.clone()].concat();
    for target in [target, in_shell] {
        for scratch in both_modes() {
            let run = scratch.profdrain_run(&target).succeed();
            assert_eq!(run.stdout, format!("await-alarm {}\n", libc::SIGALRM));
            assert_eq!(calls(scratch.out(), "plugin_work"), 1);
        }
    }
}

#[test]
fn handlers_get_the_targets_own_signals_and_no_others() {
    let signals = [
        libc::SIGURG,
        libc::SIGCONT,
        libc::SIGTRAP,
        libc::SIGRTMIN() + 3,
    ];
    for (scratch, options) in each_mechanism() {
        let mut run = scratch.profdrain_run_with(options, [puppet()]).start();
        for signal in signals {
            tell(&mut run, &format!("handle={signal}"));
        }
        for signal in signals.repeat(3) {
            tell(&mut run, &plugin());
            tell(&mut run, &format!("raise={signal}"));
        }
        for signal in signals {
            assert_eq!(ask(&mut run, &format!("received={signal}")), 3);
        }
        run.finish().assert_code(0);
        assert_eq!(calls(scratch.out(), "plugin_work"), 12);
    }
}

#[test]
fn a_pending_sigcont_of_the_targets_own_survives_a_breakpoint() {
    require!(Need::PerfEvents);
    let (scratch, options) = (Scratch::for_user(User::Nobody), &["--mode", "breakpoints"]);
    let [handle, raise, received] =
        ["handle", "raise", "received"].map(|word| format!("{word}={}", libc::SIGCONT));
    let target = [&handle, "block", &raise, &plugin(), "unblock", &received];
    let run = scratch
        .profdrain_run_with(options, words(puppet(), &target))
        .succeed();
    assert_eq!(run.stdout, "received 1\n");
    assert_eq!(calls(scratch.out(), "plugin_work"), 1);
}

/// The interruptions come more often than the timeouts, so one that began again would never end.
#[test]
fn waits_are_not_interrupted_and_keep_their_timeouts() {
    let program = Build::new(Compiler::Clang22, "safety/waits.c")
        .coverage()
        .executable();
    let library = plugin_path();
    for (scratch, options) in each_mechanism() {
        let runs = [&[][..], &[library.to_str().unwrap()]].map(|arguments| {
            scratch
                .profdrain_run_with(options, words(&program, arguments))
                .start()
        });
        for (run, is_signalled) in runs.into_iter().zip([true, false]) {
            // Without pidfds a socket's timeout cannot be learnt, and its restarts run out.
            let recv = match is_signalled && !has_pidfds() {
                true => "EINTR",
                false => "EAGAIN",
            };
            assert_eq!(
                run.finish().assert_code(0).stdout,
                format!(
                    "epoll_wait 0\nsigtimedwait EAGAIN\nsemtimedop EAGAIN\nrecv {recv}\nwith a handler EINTR\n"
                )
            );
        }
    }
}

fn uring_wait() -> PathBuf {
    (Build::new(Compiler::Clang22, "safety/uring_wait.c").coverage()).executable()
}

#[test]
fn io_uring_enter_waits_on_after_it_has_submitted() {
    require!(Need::IoUring);
    for scratch in both_modes() {
        let alone = scratch.command(uring_wait()).succeed();
        assert!(
            alone
                .stdout
                .starts_with("timeout: 1 of 1 submitted, 1 complete\n"),
            "{alone}"
        );
        assert!(
            alone
                .stdout
                .ends_with("handler: 1 of 1 submitted, 0 complete\n"),
            "{alone}"
        );
        let run = scratch.profdrain_run([uring_wait()]).succeed();
        assert_eq!(run.stdout, alone.stdout);
        assert_eq!(
            calls(scratch.out(), "work"),
            run.stdout.lines().count() as u64
        );
    }
}

#[test]
fn a_restarted_io_uring_enter_returns_its_number_after_the_agent_is_killed() {
    require!(Need::IoUring);
    for scratch in both_modes() {
        let mut run = scratch
            .profdrain_run(words(uring_wait(), &["input"]))
            .start();
        let pid = run.wait_for_stdout("pid").replace("pid", "");
        let pid: i32 = pid.trim().parse().unwrap();
        let sleeps_in_call = |is_first_call: bool| {
            let call = fs::read_to_string(format!("/proc/{pid}/syscall")).unwrap();
            call.starts_with("426 ")
                && (call.split(' ').nth(2) == Some("0x1")) == is_first_call
                && status(pid).state.starts_with('S')
        };
        eventually("the call waits", || sleeps_in_call(true));
        // Only one, since an agent that is killed amid a restart leaves the call cut short.
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), Signal::SIGCHLD).unwrap();
        eventually("the call has been restarted with nothing to submit", || {
            sleeps_in_call(false)
        });
        run.signal(Signal::SIGKILL);
        run.write_line("");
        assert_eq!(
            run.wait_for_stdout("input").trim(),
            "input: 1 of 1 submitted, 1 complete"
        );
    }
}

#[test]
fn a_filter_that_forbids_restart_syscall_never_sees_it() {
    let program = Build::new(Compiler::Clang22, "safety/sandboxed_sleep.c").coverage();
    let expected = "nanosleep 0\nclock_nanosleep 0\npoll 0\nfutex ETIMEDOUT\n";
    for scratch in both_modes() {
        let alone = scratch.command(program.executable()).succeed();
        assert_eq!(alone.stdout, expected);
        let run = scratch.profdrain_run([program.executable()]).succeed();
        assert_eq!(run.stdout, expected);
    }
}

#[test]
fn a_crash_leaves_the_same_status_and_core_file() {
    let crash = |scratch: &Scratch, is_followed: bool| {
        let script = r#"ulimit -c "$(ulimit -Hc)"; exec "$0""#;
        let mut target = scratch
            .command("sh")
            .args(["-c", script])
            .arg(puppet())
            .start();
        tell(&mut target, "work=2");
        let agent = is_followed.then(|| attach(scratch, &[], &target));
        target.write_line(&format!("work=1 raise={}", libc::SIGSEGV));
        let status = target.wait_for_exit();
        agent.map(|agent| agent.wait().assert_code(0));
        let mut files = fs::read_dir(scratch.path()).unwrap().map(Result::unwrap);
        let has_core = files.any(|file| file.file_name().as_encoded_bytes().starts_with(b"core"));
        (status, has_core)
    };
    for (alone, followed) in both_modes().into_iter().zip(both_modes()) {
        let expected = crash(&alone, false);
        assert_eq!(expected.0.signal(), Some(libc::SIGSEGV));
        assert_eq!(crash(&followed, true), expected);
        assert_eq!(calls(followed.out(), "work"), 3);
    }
}

#[test]
fn a_traced_parent_sees_its_childrens_statuses() {
    let children = [
        "fork=exit=3",
        "fork=raise=15",
        "fork=raise=9",
        "system=false",
    ];
    for (scratch, options) in each_mechanism() {
        let run = scratch
            .profdrain_run_with(options, words(puppet(), &children))
            .succeed();
        assert_eq!(run.stdout, "status 768\nstatus 15\nstatus 9\nstatus 256\n");
    }
}
