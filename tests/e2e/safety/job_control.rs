//! Stops, terminals and signals that go to the agent.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;

use nix::sys::signal::kill;
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;
use profdrain_tests::Signal;

use super::*;

/// The signal that a shell would see its child stop for.
#[track_caller]
fn wait_for_stop(child: &Process) -> Signal {
    let mut seen = None;
    eventually("it stops", || {
        let flags = WaitPidFlag::WSTOPPED | WaitPidFlag::WNOHANG;
        if let Ok(WaitStatus::Stopped(_, signal)) =
            waitid(Id::Pid(Pid::from_raw(child.pid())), flags)
        {
            seen = Some(signal);
        }
        seen.is_some()
    });
    seen.unwrap()
}

#[test]
fn a_suspended_agent_lets_go_first_and_goes_on_when_continued() {
    for scratch in both_modes() {
        let mut target = start_puppet(&scratch);
        let agent = attach(&scratch, &["--hold-timeout", "60s"], &target);
        tell(&mut target, "work=2");
        agent.signal(Signal::SIGTSTP);
        assert_eq!(wait_for_stop(&agent), Signal::SIGTSTP);
        assert_eq!(status(target.pid()).tracerpid, 0);
        assert_eq!(calls(scratch.out(), "work"), 2);
        for word in ["handle=12", "raise=12", "fork=nothing", "work=3"] {
            tell(&mut target, word);
        }

        agent.signal(Signal::SIGCONT);
        eventually("it is read again", || calls(scratch.out(), "work") == 5);
        assert_eq!(status(target.pid()).tracerpid, agent.pid());
        tell(&mut target, &plugin());
        target.signal(Signal::SIGKILL);
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 5);
        assert_eq!(calls(scratch.out(), "plugin_work"), 1);
    }
}

#[test]
fn a_target_that_ends_while_the_agent_is_suspended_is_reported() {
    for scratch in both_modes() {
        let mut target = start_puppet(&scratch);
        let agent = attach(&scratch, &[], &target);
        tell(&mut target, "work=2");
        agent.signal(Signal::SIGTSTP);
        wait_for_stop(&agent);
        target.write_line("work=1");
        target.finish().assert_code(0);
        agent.signal(Signal::SIGCONT);
        agent
            .wait()
            .assert_code(1)
            .assert_stderr_has("its file has the reading of");
        assert_eq!(calls(scratch.out(), "work"), 2);
    }
}

#[test]
fn a_followed_target_stops_and_continues_as_its_parent_expects() {
    for scratch in both_modes() {
        let mut target = start_puppet(&scratch);
        tell(&mut target, "churn");
        let agent = attach(&scratch, &[], &target);
        target.signal(Signal::SIGTSTP);
        assert_eq!(wait_for_stop(&target), Signal::SIGTSTP);
        target.signal(Signal::SIGCONT);
        tell(&mut target, "work=2");
        target.finish().assert_code(0);
        agent.wait().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 2);
    }
}

#[test]
fn ctrl_z_and_fg_work_under_run() {
    for scratch in both_modes() {
        let mut run = scratch
            .profdrain_run(words(puppet(), &["handle=18"]))
            .start();
        for round in 1..=2 {
            tell(&mut run, "work=2");
            run.signal_group(Signal::SIGTSTP);
            assert_eq!(wait_for_stop(&run), Signal::SIGTSTP);
            // What the command does the moment it is continued counts too.
            run.write_line(&plugin());
            run.signal_group(Signal::SIGCONT);
            run.wait_for_stdout("did ");
            assert_eq!(ask(&mut run, "received=18"), round);
        }
        run.finish().assert_code(0);
        assert_eq!(calls(scratch.out(), "work"), 4);
        assert_eq!(calls(scratch.out(), "plugin_work"), 2);
    }
}

#[test]
fn run_stops_with_its_command_and_goes_on_whichever_is_continued() {
    for scratch in both_modes() {
        let mut run = scratch.profdrain_run([puppet()]).start();
        let command = ask(&mut run, "pid");
        for continued in [command, run.pid()] {
            run.write_line(&format!("raise={} {}", libc::SIGSTOP, plugin()));
            assert_eq!(wait_for_stop(&run), Signal::SIGSTOP);
            kill(Pid::from_raw(continued), Signal::SIGCONT).unwrap();
            run.wait_for_stdout("did plugin");
        }
        run.signal(Signal::SIGTSTP);
        assert_eq!(wait_for_stop(&run), Signal::SIGTSTP);
        kill(Pid::from_raw(command), Signal::SIGKILL).unwrap();
        run.wait().assert_code(128 + libc::SIGKILL);
        assert_eq!(calls(scratch.out(), "plugin_work"), 2);
    }
}

#[test]
fn run_does_not_stop_if_its_command_handles_ctrl_z() {
    let scratch = Scratch::new();
    let mut run = scratch.profdrain_run([puppet()]).start();
    tell(&mut run, &format!("handle={}", libc::SIGTSTP));
    run.signal_group(Signal::SIGTSTP);
    assert_eq!(received_in_all(&mut run, libc::SIGTSTP), 1);
    run.finish().assert_code(0);
}

/// The agent passes signals on in order, so once a later one has arrived, none is on its way.
fn received_in_all(run: &mut Process, signal: i32) -> i32 {
    tell(run, "handle=10");
    run.signal(Signal::SIGUSR1);
    run.wait_for_stdout("signalled");
    ask(run, &format!("received={signal}"))
}

#[test]
fn a_signal_reaches_the_command_once_however_it_is_sent() {
    for scratch in both_modes() {
        let mut run = scratch.profdrain_run([puppet()]).start();
        tell(&mut run, "handle=15");
        for (send, count) in [Process::signal_group, Process::signal]
            .into_iter()
            .zip(1..)
        {
            send(&run, Signal::SIGTERM);
            run.wait_for_stdout("signalled");
            assert_eq!(received_in_all(&mut run, libc::SIGTERM), count);
        }
        run.finish().assert_code(0);
    }
}

#[test]
fn ctrl_c_at_a_terminal_is_delivered_once() {
    for scratch in both_modes() {
        let terminal = nix::pty::openpty(None, None).unwrap();
        let device = terminal.slave.as_raw_fd();
        let mut command = scratch.profdrain_run([puppet()]);
        let take_terminal = move || {
            nix::unistd::setsid()?;
            // SAFETY: the request takes an integer.
            nix::errno::Errno::result(unsafe { libc::ioctl(device, libc::TIOCSCTTY, 0) })?;
            Ok(())
        };
        // SAFETY: both calls are async-signal-safe.
        let mut run = unsafe { command.pre_exec(take_terminal) }.start();
        tell(&mut run, "handle=2");
        let mut keyboard = File::from(terminal.master);
        keyboard.write_all(b"\x03").unwrap();
        run.wait_for_stdout("signalled");
        assert_eq!(received_in_all(&mut run, libc::SIGINT), 1);
        run.finish().assert_code(0);
    }
}
