//! Patches, the holds that need only ptrace: what they catch, and that the target cannot tell.

use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;

use procfs::process::MMapPath;
use profdrain_tests::{
    Need, Signal, Toolchain, calls_by_file, child_of, plugin_build, prefix, require, rocm, steps,
    steps_build, steps_of,
};

use super::*;

/// Forced, so that nothing else steps in for a patch that fails.
const PATCHES: [&str; 2] = ["--mode", "patches"];
const POOL: (&str, &str) = ("LLVM_PROFILE_FILE", "pool-%m.profraw");
const KERNEL: (&str, [u64; 3]) = ("_Z8classifyPii", [128, 28, 34]);

/// How many bytes of a process's code differ from its files.
fn changed_bytes(pid: i32) -> usize {
    let process = procfs::process::Process::new(pid).unwrap();
    let memory = process.mem().unwrap();
    let mut changed = 0;
    for map in process.maps().unwrap() {
        if let (MMapPath::Path(path), "r-xp") = (&map.pathname, map.perms.as_str().as_str()) {
            let mut code = vec![0; (map.address.1 - map.address.0) as usize];
            memory.read_exact_at(&mut code, map.address.0).unwrap();
            let file = fs::read(path).unwrap();
            let pairs = code.iter().zip(&file[map.offset as usize..]);
            changed += pairs.filter(|(now, original)| now != original).count();
        }
    }
    changed
}

#[track_caller]
fn run_with_a_pool(words: &[OsString]) -> Scratch {
    let scratch = Scratch::for_user(User::Nobody);
    scratch.command_line(words).envs([POOL]).finish();
    let mut run = scratch.profdrain_run_with(&["--mode", "patches", "--strict"], words);
    let run = run.envs([POOL]).succeed();
    assert!(!run.stderr.contains("warning"), "{run}");
    scratch
}

/// A puppet with the patches that a killed agent has left.
fn orphaned_puppet(scratch: &Scratch) -> Process {
    let mut target = start_puppet(scratch);
    let agent = attach(scratch, &PATCHES, &target);
    agent.signal(Signal::SIGKILL);
    agent.wait();
    tell(&mut target, "nothing");
    assert_ne!(changed_bytes(target.pid()), 0);
    target
}

#[test]
fn unloads_pools_resets_and_execs_are_all_caught_in_one_process() {
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!(
        "work 1 open {0} call 5 close mopen {0} call 60 close fork work 100 reset work 3 end join \
         write work 20 exec work 300",
        plugin.display()
    );
    let scratch = run_with_a_pool(&steps(&script));
    assert_eq!(calls(scratch.out(), "work"), 324);
    assert_eq!(calls(scratch.out(), "plugin_work"), 65);
}

#[test]
fn another_glibc_is_patched_too() {
    let libraries = prefix(Toolchain::Llvm22).join("x86_64-conda-linux-gnu/sysroot/lib64");
    let linker = libraries.join("ld-linux-x86-64.so.2");
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let mut words = vec![linker.into(), "--library-path".into(), libraries.into()];
    words.extend(steps(&format!(
        "work 2 open {} call 5 close",
        plugin.display()
    )));
    let scratch = run_with_a_pool(&words);
    assert_eq!(calls(scratch.out(), "work"), 2);
    assert_eq!(calls(scratch.out(), "plugin_work"), 5);
}

#[test]
fn a_static_program_is_patched_even_if_its_code_fills_its_last_page() {
    let plain = steps_build(Compiler::Clang22).coverage();
    let plain = plain.flags(["-static", "-DNO_PLUGINS"]);
    let full = plain.clone().source("safety/full_page.c");
    for build in [
        plain.clone(),
        plain.stripped(),
        full.clone(),
        full.stripped(),
    ] {
        let script = "work 1 write work 20 exec work 300";
        let scratch = run_with_a_pool(&steps_of(build.executable(), script));
        assert_eq!(calls(scratch.out(), "work"), 321);
    }
}

#[test]
fn device_unloads_and_hsa_shut_down_are_caught() {
    let classify = Build::new(Compiler::Clang22, "classify.hip").coverage();
    let plain_hsa = Build::new(Compiler::Clang22, "plain_hsa.c").hsa(rocm());
    let ways = [
        (classify.executable(), None),
        (plain_hsa.executable(), Some(classify.code_object())),
    ];
    for (program, argument) in ways {
        let scratch = Scratch::for_user(User::Nobody);
        let options = ["--mode", "patches", "--strict"];
        let mut run = scratch.profdrain_run_with(&options, scratch.on_gpu(program));
        run.args(argument).envs([POOL]).succeed();
        assert_eq!(
            counters(&profiles(scratch.out(), "gfx"))[KERNEL.0],
            KERNEL.1
        );
    }
}

#[test]
fn leaving_puts_every_byte_back_in_the_parent_and_its_child() {
    let scratch = Scratch::for_user(User::Nobody);
    let script = "say up read fork say child read work 2 end join";
    let mut target = scratch.command_line(steps(script)).start();
    target.wait_for_stdout("up");
    let agent = attach(&scratch, &PATCHES, &target);
    target.write_line("");
    target.wait_for_stdout("child");
    let family = [target.pid(), child_of(target.pid())];
    assert!(family.iter().all(|&pid| changed_bytes(pid) > 0));
    agent.signal(Signal::SIGTERM);
    agent.wait().assert_code(0);
    assert_eq!(family.map(changed_bytes), [0, 0]);
    target.finish().assert_code(0);
}

#[test]
fn a_later_agent_uses_and_removes_what_a_killed_one_left() {
    let [first, second] = [User::Nobody; 2].map(Scratch::for_user);
    let mut target = orphaned_puppet(&first);
    let agent = attach(&second, &PATCHES, &target);
    tell(&mut target, &plugin());
    agent.signal(Signal::SIGTERM);
    agent.wait().assert_code(0);
    assert_eq!(calls(second.out(), "plugin_work"), 1);
    assert_eq!(changed_bytes(target.pid()), 0);
    target.finish().assert_code(0);
}

/// Each life ends by asking how often SIGURG, the signal of the patches, has come.
fn lives_with_sigurg() -> [(Vec<String>, i32); 4] {
    let life = |text: &str| {
        let text = text.replace("URG", &libc::SIGURG.to_string());
        let word = |word| {
            if word == "plugin" {
                plugin()
            } else {
                String::from(word)
            }
        };
        text.split(' ').map(word).collect()
    };
    [
        (life("handle=URG plugin raise=URG plugin"), 1),
        (life("block plugin handle=URG unblock"), 0),
        (life("block raise=URG plugin handle=URG unblock"), 1),
        (life("block await-signals plugin plugin end-awaiting"), 0),
    ]
}

#[test]
fn sigurg_stays_the_targets_own_with_an_agent_and_after_its_death() {
    for (life, expected) in lives_with_sigurg() {
        let [first, second] = [User::Nobody; 2].map(Scratch::for_user);
        let mut followed = first.profdrain_run_with(&PATCHES, [puppet()]).start();
        let mut orphaned = orphaned_puppet(&second);
        for target in [&mut followed, &mut orphaned] {
            life.iter().for_each(|word| tell(target, word));
            let received = ask(target, &format!("received={}", libc::SIGURG));
            assert_eq!(received, expected, "{life:?}");
        }
        orphaned.finish().assert_code(0);
        followed.finish().assert_code(0);
        let loads = life.iter().filter(|word| word.starts_with("plugin"));
        assert_eq!(calls(first.out(), "plugin_work"), loads.count() as u64);
    }
}

#[test]
fn threads_may_be_running_the_very_code_that_is_patched() {
    let scratch = Scratch::for_user(User::Nobody);
    let mut target = start_puppet(&scratch);
    // The second is held by way of a new thread.
    for word in ["hammer", "block", "hammer"] {
        tell(&mut target, word);
    }
    for _ in 0..10 {
        let agent = attach(&scratch, &PATCHES, &target);
        tell(&mut target, &plugin());
        agent.signal(Signal::SIGTERM);
        let agent = agent.wait().assert_code(0);
        assert!(!agent.stderr.contains("warning"), "{agent}");
    }
    assert_eq!(calls(scratch.out(), "plugin_work"), 10);
    target.finish().assert_code(0);
}

/// The puppet's filter kills it for the calls that a patch makes.
#[test]
fn a_process_that_sandboxes_itself_is_not_patched() {
    for is_sandboxed_first in [false, true] {
        let scratch = Scratch::for_user(User::Nobody);
        let mut target = start_puppet(&scratch);
        tell(&mut target, "no-new-privileges");
        if is_sandboxed_first {
            tell(&mut target, "sandbox");
        }
        let agent = attach(&scratch, &[], &target);
        tell(&mut target, "sandbox");
        tell(&mut target, &plugin());
        target.finish().assert_code(0);
        let agent = agent.wait();
        if Need::PerfEvents.is_met() {
            assert_eq!(calls(scratch.out(), "plugin_work"), 1);
        } else {
            agent.assert_stderr_has("restricts its own system calls");
        }
    }
}

#[test]
fn a_filter_is_noticed_in_a_child_and_in_a_process_that_hides_its_memory() {
    let plugin = plugin();
    let lives = [
        ["no-new-privileges", "fork=sandbox", &plugin, "exit=7"],
        ["dumpable=0", "no-new-privileges", "sandbox", &plugin],
    ];
    for (life, (output, status)) in lives.iter().zip([("status 0\n", 7), ("", 0)]) {
        let scratch = Scratch::for_user(User::Nobody);
        let run = scratch.profdrain_run(words(puppet(), life)).finish();
        assert_eq!(run.assert_code(status).stdout, output);
    }
}

#[test]
fn a_suspended_agent_takes_its_patches_out_and_patches_the_next_image() {
    let scratch = Scratch::for_user(User::Nobody);
    let mut target = start_puppet(&scratch);
    let pid = target.pid();
    let mut command = attach_command(&scratch, &PATCHES, pid);
    let mut agent = command.process_group(0).start();
    agent.wait_for_stderr("ready");
    agent.signal(Signal::SIGTSTP);
    eventually("the agent stops", || {
        status(agent.pid()).state.starts_with('T')
    });
    assert_eq!(changed_bytes(target.pid()), 0);
    let auxv = || fs::read(format!("/proc/{pid}/auxv")).unwrap();
    let old_image = auxv();
    target.write_line(&format!("exec={}", puppet().display()));
    eventually("it has a new image", || auxv() != old_image);
    tell(&mut target, "nothing");
    agent.signal(Signal::SIGCONT);
    eventually("it is patched", || changed_bytes(pid) > 0);
    tell(&mut target, &plugin());
    target.finish().assert_code(0);
    agent.wait();
    assert_eq!(calls(scratch.out(), "plugin_work"), 1);
}

#[test]
fn the_stubs_thread_is_gone_when_the_function_goes_on() {
    let scratch = Scratch::for_user(User::Nobody);
    let words = words(puppet(), &["block", "unshare=300"]);
    let run = scratch.profdrain_run_with(&PATCHES, words).succeed();
    assert_eq!(run.stdout, "unshare 0\n");
}

#[test]
fn a_stub_stays_for_a_signal_handler_that_will_return_to_it() {
    let scratch = Scratch::for_user(User::Nobody);
    let mut target = start_puppet(&scratch);
    tell(&mut target, &format!("linger={}", libc::SIGUSR1));
    let agent = attach(&scratch, &PATCHES, &target);
    agent.signal(Signal::SIGSTOP);
    eventually("the agent stops", || {
        status(agent.pid()).state.starts_with('T')
    });
    target.write_line("unshare=1");
    eventually("the target waits in the stub", || {
        status(target.pid()).state.starts_with('t')
    });
    target.signal(Signal::SIGUSR1);
    agent.signal(Signal::SIGCONT);
    target.wait_for_stdout("lingering");
    agent.signal(Signal::SIGTERM);
    agent.wait().assert_code(0);
    target.finish().assert_code(0);
}

#[test]
fn a_write_that_waits_is_not_cut_short_as_the_agent_comes_and_goes() {
    let scratch = Scratch::for_user(User::Nobody);
    scratch.command("mkfifo").arg("pipe").succeed();
    let mut target = start_puppet(&scratch);
    target.write_line("write=pipe");
    let mut pipe = fs::File::open(scratch.join("pipe")).unwrap();
    let call = format!("/proc/{}/syscall", target.pid());
    eventually("the pipe is full", || {
        fs::read_to_string(&call).unwrap().starts_with("1 ")
    });
    let agent = attach(&scratch, &PATCHES, &target);
    assert_ne!(changed_bytes(target.pid()), 0);
    agent.signal(Signal::SIGTERM);
    agent.wait().assert_code(0);
    assert_eq!(changed_bytes(target.pid()), 0);
    target.close_stdin();
    assert_eq!(
        std::io::copy(&mut pipe, &mut std::io::sink()).unwrap(),
        1 << 20
    );
}

#[test]
fn patches_and_another_agents_probes_serve_one_process() {
    require!(Need::Probes);
    for is_patched_first in [false, true] {
        let mut agents = [
            (Scratch::new(), &PATCHES[..]),
            (Scratch::new(), &["--no-trace"]),
        ];
        if !is_patched_first {
            agents.reverse();
        }
        let mut target = start_puppet(&agents[0].0);
        let started = agents.each_ref().map(|it| attach(&it.0, it.1, &target));
        tell(&mut target, &plugin());
        tell(&mut target, &plugin());
        target.finish().assert_code(0);
        for (agent, (scratch, _)) in started.into_iter().zip(&agents) {
            agent.wait().assert_code(0);
            assert_eq!(calls(scratch.out(), "plugin_work"), 2);
        }
    }
}

#[test]
fn no_patch_leaves_the_code_as_it_is() {
    let scratch = Scratch::for_user(User::Nobody);
    let mut target = start_puppet(&scratch);
    let _agent = attach(&scratch, &["--no-patch"], &target);
    tell(&mut target, &plugin());
    let process = procfs::process::Process::new(target.pid()).unwrap();
    let maps = process.smaps().unwrap();
    let code: Vec<_> = (maps.iter().filter(|map| map.perms.as_str() == "r-xp")).collect();
    assert!(code.len() >= 3);
    // Writing to a private mapping makes the page anonymous.
    assert!(code.iter().all(|map| map.extension.map["Anonymous"] == 0));

    let mut both = scratch.profdrain_run_with(&["--no-patch", "--mode", "patches"], ["true"]);
    both.finish()
        .assert_code(125)
        .assert_stderr_has("rules out");
}

#[test]
fn a_child_whose_exec_follows_its_fork_at_once_is_counted() {
    let script = "work 1 fork work 20 exec work 300 end join vfork work 4000 end join";
    let scratch = Scratch::for_user(User::Nobody);
    scratch
        .profdrain_run_with(&PATCHES, steps(script))
        .succeed();
    assert_eq!(
        calls_by_file(scratch.out(), "work").iter().sum::<u64>(),
        4322
    );
}
