//! How a window ends, and when it cannot be had.

use std::time::{Duration, Instant};

use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use profdrain_tests::*;

use super::*;

#[test]
fn a_duration_alone_has_the_whole_life_and_leaves_the_process_running() {
    let scratch = Scratch::new();
    let mut target = start_steps(&scratch, "work 1000 say up read say alive");
    let began = Instant::now();
    assert_clean(
        scratch
            .attach(&["--duration", "700ms"], target.pid())
            .wait(),
    );
    assert!(began.elapsed() >= Duration::from_millis(700));
    assert_eq!(calls(scratch.out(), "work"), 1000);
    assert!(profile_entry(scratch.out(), "host")["since"].is_null());
    step(&mut target, "alive");
}

#[test]
fn a_server_that_ran_nothing_has_profiles_of_zeros() {
    let scratch = Scratch::new();
    let mut server = start_server(&scratch);
    server.order("57");
    let agent = scratch.attach(&["--since-now", "--duration", "10ms"], server.pid());
    assert_clean(agent.wait());
    assert_eq!(calls_by_file(scratch.out(), "handle"), [0; 4]);
    server.order("1");
}

#[test]
fn a_tree_that_ends_early_ends_the_window() {
    let scratch = Scratch::new();
    let mut server = start_server(&scratch);
    let agent = scratch.attach(&["--since-now", "--duration", "1h"], server.pid());
    server.order("12");
    server.0.signal_group(Signal::SIGKILL);
    assert_clean(agent.wait()).assert_stderr_has("the processes ended with");
    assert_eq!(calls(scratch.out(), "handle"), 12);
}

#[test]
fn a_window_neither_replaces_nor_is_replaced() {
    let scratch = Scratch::new();
    let mut server = start_server(&scratch);
    let pid = server.pid().to_string();
    let agent = scratch.attach(SINCE_NOW, server.pid());
    server.order("12");
    assert_clean(interrupt(agent));
    server.order("300");
    (scratch.snapshot("worker", server.workers()[0])).succeed();
    scratch.snapshot("warm", server.pid()).succeed();
    for (command, why) in [
        ("attach --since-now -o out", "already has counts of"),
        ("attach --since-now -o worker", "already has counts of"),
        ("attach -o out", "has a window of"),
        ("snapshot --tree -o out", "has a window of"),
        ("snapshot --since warm -o out", "has a window of"),
        ("snapshot --since out -o later", "has a window of"),
    ] {
        let finished = scratch
            .profdrain()
            .args(command.split(' '))
            .arg(&pid)
            .finish();
        finished.assert_code(1).assert_stderr_has(why);
        assert_eq!(calls(scratch.out(), "handle"), 12, "{command}");
    }
}

#[test]
fn windows_in_folders_side_by_side_add_up() {
    let scratch = Scratch::new();
    let mut server = start_server(&scratch);
    for (folder, orders) in [("days/one", "100"), ("days/two", "30 reload 100")] {
        let mut agent = scratch.profdrain();
        agent.args([
            "attach",
            "--since-now",
            "--hold-timeout",
            "60s",
            "-o",
            folder,
        ]);
        let mut agent = agent.arg(server.pid().to_string()).start();
        agent.wait_for_stderr("ready");
        server.order(orders);
        assert_clean(interrupt(agent));
        server.order("7");
    }
    let mut report = scratch.profdrain();
    let lcov = report
        .args(["report", "--format", "lcov", "days"])
        .succeed();
    assert!(lcov.stdout.contains("FNDA:230,handle\n"), "{lcov}");
}

#[test]
fn a_suspended_agent_counts_nothing_from_before_and_says_what_it_may_lack() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = start_server(&scratch);
        let agent = scratch.attach(SINCE_NOW, server.pid());
        server.order("100");
        agent.signal(Signal::SIGTSTP);
        waitid(Id::Pid(Pid::from_raw(agent.pid())), WaitPidFlag::WSTOPPED).unwrap();
        server.order("reload");
        agent.signal(Signal::SIGCONT);
        let began = Instant::now();
        while manifests(scratch.out()).len() < 7 {
            assert!(began.elapsed() < deadline(), "the new workers are not read");
            std::thread::yield_now();
        }
        server.order("130");
        (interrupt(agent).assert_code(1)).assert_stderr_has("while profdrain was suspended");
        assert_eq!(calls(scratch.out(), "handle"), 230);
    }
}

#[test]
fn beside_the_daemon_it_takes_no_trace_which_reports_new_workers() {
    require!(Need::Probes);
    let machine = Machine::new();
    let mut server = machine.start([coverage_server()]);
    let daemon = machine.daemon(&[]);
    let pid = server.pid().to_string();
    let attach = |options: &[&str]| {
        let mut command = machine.profdrain(&["attach", "--since-now", "--hold-timeout", "60s"]);
        command.args(options).arg(&pid).start()
    };
    (attach(&["-o", "refused"]).wait().assert_code(1)).assert_stderr_has("--no-trace");
    for (folder, orders, status) in [("steady", &["20"][..], 0), ("new", &["20", "reload"], 1)] {
        let mut agent = attach(&["--no-trace", "-o", folder]);
        agent.wait_for_stderr("ready");
        for order in orders {
            server.process.write_line(order);
            server.process.wait_for_stdout("done");
        }
        let finished = Inside::new(agent).end(Signal::SIGINT).assert_code(status);
        assert_eq!(finished.stderr.contains("may lack whole"), status == 1);
        assert_eq!(calls(machine.scratch.join(folder), "handle"), 20);
    }
    daemon.end(Signal::SIGTERM).assert_code(0);
}
