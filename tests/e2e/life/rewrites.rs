//! Large profiles under `--interval`, which take turns in two files.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use profdrain_tests::*;

use super::snapshots::{request, server};

/// Its profile has about 350 kB.
fn large(instrument: fn(Build) -> Build) -> PathBuf {
    let functions = instrument(Build::new(Compiler::Clang22, "bench/functions.c"));
    let functions = functions.flags(["-c", "-fPIC"]).named("functions.o");
    let copies = vec![functions.executable(); 12];
    let build = instrument(steps_build(Compiler::Clang22));
    copies.into_iter().fold(build, Build::link).executable()
}

/// Follows `target` into a file system of its own, and gives a path to that.
fn follow(scratch: &Scratch, target: &Process, size: &str) -> (Process, PathBuf) {
    let script =
        format!(r#"mkdir out && mount -t tmpfs -o size={size} none out && "$@"; ls -A out"#);
    let mut command = scratch.command("unshare");
    command.args(["--mount", "sh", "-c", &script, "sh"]);
    command.arg(scratch.profdrain_path());
    command.args(["attach", "-v", "--interval", "10ms", "-o", "out"]);
    let mut agent = command.arg(target.pid().to_string()).start();
    agent.wait_for_stderr("wrote manifest");
    let out = format!("/proc/{}/cwd/out", agent.pid());
    (agent, out.into())
}

/// The inode of the file that comes to have what a snapshot of the waiting target has.
fn catch_up(scratch: &Scratch, target: &Process, agent: &mut Process, out: &Path) -> u64 {
    while procfs::process::Process::new(target.pid())
        .unwrap()
        .stat()
        .unwrap()
        .state
        != 'S'
    {}
    scratch.snapshot("anew", target.pid()).succeed();
    let expected = fs::read(&profiles(scratch.join("anew"), "host")[0]).unwrap();
    let file = profiles(out, "host").remove(0);
    while fs::read(&file).unwrap() != expected {
        agent.wait_for_stderr("wrote manifest");
    }
    file.metadata().unwrap().ino()
}

#[test]
fn a_file_that_is_used_again_has_the_bytes_of_a_new_one_and_no_draft_is_left() {
    require!(Need::Root);
    for instrument in [Build::coverage, Build::pgo] {
        let scratch = Scratch::new();
        let mut target = server(&scratch, &large(instrument), "say up serve");
        let (mut agent, out) = follow(&scratch, &target, "16m");
        let mut inodes = HashSet::new();
        for times in 1..=12 {
            request(&mut target, times);
            inodes.insert(catch_up(&scratch, &target, &mut agent, &out));
        }
        assert_eq!(calls(&out, "work"), 78);
        // tmpfs gives each new file a number of its own.
        assert!(inodes.len() < 12, "no file was used twice");
        target.finish().assert_code(0);
        let agent = agent.wait().assert_code(0);
        assert!(
            agent.stdout.contains("host.") && !agent.stdout.contains(".draft"),
            "{agent}"
        );
    }
}

#[test]
fn kept_drafts_make_way_on_a_full_disk() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "say up serve open {} call 5 close say closed read",
        plugin.display()
    );
    let mut target = server(&scratch, &large(Build::coverage), &script);
    let (mut agent, out) = follow(&scratch, &target, "2m");
    for times in 1..=4 {
        request(&mut target, times);
        catch_up(&scratch, &target, &mut agent, &out);
    }
    fs::write(out.join("filler"), vec![1; 2 << 20]).unwrap_err();
    target.write_line("0");
    agent.wait_for_stderr("wrote host.libplugin");
    assert_eq!(calls(&out, "plugin_work"), 5);
}
