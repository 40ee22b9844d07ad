//! The agent looks only at the libraries that come or go, and must miss nothing by that.

use std::os::unix::fs::FileExt;

use profdrain_tests::{Need, Signal, plugin_build, require, steps};

use super::*;

const POOL: (&str, &str) = ("LLVM_PROFILE_FILE", "pool-%m.profraw");

/// One that is not instrumented.
fn plain(name: &str) -> Build {
    let build = Build::new(Compiler::Clang22, "life/plugin.c");
    build.flags(["-Dplugin_work=other_work"]).named(name)
}

#[test]
fn a_library_is_seen_when_a_filter_has_the_list_reordered() {
    let [first, moved] = ["libfirst.so", "libmoved.so"].map(|it| plain(it).shared_library());
    let filter = plain("libfilter.so").flags([format!("-Wl,--auxiliary={}", moved.display())]);
    let plugin = plugin_build(Compiler::Clang22).flags(["-Wl,--no-as-needed"]);
    let plugin = plugin.link(filter.shared_library()).shared_library();
    let [first, moved, plugin] = [first, moved, plugin].map(|it| it.display().to_string());
    let words = steps(&format!(
        "open {first} open {moved} open {plugin} call 5 close"
    ));
    for scratch in both_modes() {
        scratch.command_line(&words).envs([POOL]).succeed();
        scratch.profdrain_run(&words).envs([POOL]).succeed();
        assert_eq!(calls(scratch.out(), "plugin_work"), 5);
    }
}

#[test]
fn a_library_that_came_while_the_agent_was_stopped_is_seen_at_the_next_change() {
    require!(Need::Probes);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let [first, next] = ["libfirst.so", "libnext.so"].map(|it| plain(it).shared_library());
    let [plugin, first, next] = [&plugin, &first, &next].map(|it| it.display());
    let words = steps(&format!(
        "say up read open {first} say ready read mopen {plugin} swap say late open {next} swap \
         call 5 close _exit"
    ));
    let scratch = Scratch::new();
    let start = || scratch.command_line(&words).envs([POOL]).start();
    start().finish().assert_code(0);
    let mut target = start();
    target.wait_for_stdout("up");
    let options = ["--mode", "probes", "--hold-timeout", "2s"];
    let agent = scratch.attach(&options, target.pid());
    target.write_line("");
    target.wait_for_stdout("ready");
    agent.signal(Signal::SIGSTOP);
    eventually("the agent stops", || {
        status(agent.pid()).state.starts_with('T')
    });
    target.write_line("");
    target.wait_for_stdout("late");
    let maps = format!("/proc/{}/maps", target.pid());
    eventually("the next change has begun", || {
        fs::read_to_string(&maps).unwrap().contains("libnext")
    });
    agent.signal(Signal::SIGCONT);
    target.finish().assert_code(0);
    agent.wait();
    assert_eq!(calls(scratch.out(), "plugin_work"), 5);
}

#[test]
fn a_probe_goes_with_its_plugin() {
    require!(Need::Probes);
    const BREAKPOINT: u8 = 0xcc;
    let plugin = Build::new(Compiler::Clang22, "safety/resetting_plugin.c");
    let plugin = plugin.coverage().shared_library();
    let script = format!(
        "open {0} call 1 fork swap open {1} swap call 1 read close open {0} call 1 read end join",
        plugin.display(),
        // A child's first change has all sites chosen again anyway.
        plain("libfirst.so").shared_library().display()
    );
    let scratch = Scratch::new();
    let mut run = (scratch.profdrain_run_with(&["--mode", "probes"], steps(&script))).start();
    let first_byte = |line: &str| {
        let [_, pid, address] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let (memory, mut byte) = (fs::File::open(format!("/proc/{pid}/mem")).unwrap(), [0]);
        (memory.read_exact_at(&mut byte, address.parse().unwrap())).unwrap();
        byte[0]
    };
    run.wait_for_stdout("reset");
    assert_eq!(first_byte(&run.wait_for_stdout("reset")), BREAKPOINT);
    run.write_line("");
    let reopened = run.wait_for_stdout("reset");
    eventually("the probe is gone", || first_byte(&reopened) != BREAKPOINT);
    run.finish().assert_code(0);
}

#[test]
fn a_library_that_comes_back_while_the_agent_is_stopped_is_not_counted_twice() {
    require!(Need::Probes);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let words = steps(&format!(
        "say up read open {0} call 1 close open {0} call 10 close open {0} call 100 say ready \
         read close open {0} call 1000 say late read _exit",
        plugin.display()
    ));
    let scratch = Scratch::new();
    let mut target = scratch.command_line(&words).start();
    target.wait_for_stdout("up");
    let options = ["--mode", "probes", "--hold-timeout", "2s"];
    let mut agent = scratch.attach(&options, target.pid());
    target.write_line("");
    target.wait_for_stdout("ready");
    agent.signal(Signal::SIGSTOP);
    eventually("the agent stops", || {
        status(agent.pid()).state.starts_with('T')
    });
    target.write_line("");
    target.wait_for_stdout("late");
    agent.signal(Signal::SIGCONT);
    agent.wait_for_stderr("went on before the reading at unload");
    target.finish().assert_code(0);
    agent.wait();
    assert_eq!(calls(scratch.out(), "plugin_work"), 1011);
}

/// From Linux 6.13, threads that slept in one probe on one core could share its variables.
#[test]
fn threads_that_wait_on_one_core_each_wait_for_their_own_reading() {
    require!(Need::Probes);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let loads = format!("open {} call 3 close ", plugin.display()).repeat(20);
    let words = steps(&(format!("fork {loads} end ").repeat(4) + "join"));
    let scratch = Scratch::new();
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let pinned = ["taskset", "--cpu-list", &core].map(OsString::from);
    let options = ["--mode", "probes", "--strict"];
    let run = (scratch.profdrain_run_with(&options, pinned.into_iter().chain(words))).succeed();
    assert!(!run.stderr.contains("warning"), "{run}");
    assert_eq!(calls(scratch.out(), "plugin_work"), 4 * 20 * 3);
}
