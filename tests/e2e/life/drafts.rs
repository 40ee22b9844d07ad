//! The drafts of agents that were killed as they wrote, and of those that are still writing.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use profdrain_tests::*;

fn drafts(scratch: &Scratch) -> Vec<String> {
    let mut find = scratch.command("find");
    let found = find.args(["out", "-name", ".draft*"]).succeed().stdout;
    let mut found: Vec<_> = found.lines().map(String::from).collect();
    found.sort();
    found
}

fn make_old(scratch: &Scratch, file: &str) {
    let time = SystemTime::now() - Duration::from_hours(25);
    let file = File::open(scratch.join(file)).unwrap();
    file.set_modified(time).unwrap();
}

/// A snapshot that is stopped once it has filled its first draft. The result is its tracer.
fn stopped_while_writing(scratch: &Scratch, target: &Process) -> Process {
    let snapshot = scratch.snapshot("out", target.pid());
    let mut strace = scratch.command("strace");
    strace.args(["-f", "--trace=writev", "--inject=writev:signal=STOP:when=1"]);
    strace.arg(snapshot.get_program()).args(snapshot.get_args());
    let mut strace = strace.start();
    strace.wait_for_stderr("stopped by SIGSTOP");
    strace
}

#[test]
fn a_killed_agents_draft_is_cleared_and_a_live_agents_is_not() {
    require!(Need::Program("strace"));
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut target = scratch.command_line(steps("work 7 say up read")).start();
        target.wait_for_stdout("up");
        let live = stopped_while_writing(&scratch, &target);
        let kept = drafts(&scratch);
        make_old(&scratch, &kept[0]);

        let killed = stopped_while_writing(&scratch, &target);
        let agent = nix::unistd::Pid::from_raw(child_of(killed.pid()));
        nix::sys::signal::kill(agent, Signal::SIGKILL).unwrap();
        killed.wait();
        assert_eq!(drafts(&scratch).len(), 2);

        scratch.profdrain_run(["true"]).succeed();
        assert_eq!(drafts(&scratch), kept);
        live.signal_group(Signal::SIGCONT);
        live.wait().assert_code(0);
        assert_eq!(calls_by_file(scratch.out(), "work"), [7]);
        assert!(drafts(&scratch).is_empty());
    }
}

#[test]
fn a_draft_of_another_machine_or_release_is_cleared_after_a_day() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.out().join("objects")).unwrap();
    let old = [
        "out/.draftOld001",
        "out/objects/.draft.0123456789abcdef.Old002",
    ];
    let no_drafts = ["out/.draft-of-a-letter", "out/.draftignore"];
    let kept = [
        no_drafts[0],
        "out/.draft.0123456789abcdef.New001",
        "out/.draftNew002",
        no_drafts[1],
    ];
    for file in old.iter().chain(&kept) {
        fs::write(scratch.join(file), b"\x81rforpl\xff").unwrap();
    }
    fs::write(scratch.join(no_drafts[1]), "*.profraw\n").unwrap();
    for file in old.iter().chain(&no_drafts) {
        make_old(&scratch, file);
    }
    scratch.profdrain_run(["true"]).succeed();
    assert_eq!(drafts(&scratch), kept);
}
