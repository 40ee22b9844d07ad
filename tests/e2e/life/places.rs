//! Binaries that are not where their paths say.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use profdrain_tests::*;

#[test]
fn a_binary_that_was_deleted_or_replaced_is_still_read() {
    let other = steps_build(Compiler::Clang14).pgo().executable();
    for user in both_users() {
        for is_replaced in [false, true] {
            let scratch = Scratch::for_user(user);
            let program = scratch.copy(steps_program(), "server");
            let mut target = scratch
                .command_line(steps_of(&program, "work 7 say up read"))
                .start();
            target.wait_for_stdout("up");
            fs::remove_file(&program).unwrap();
            if is_replaced {
                scratch.copy(&other, "server");
            }
            scratch.snapshot("out", target.pid()).succeed();
            assert_eq!(calls(scratch.out(), "work"), 7);
        }
    }
}

#[test]
fn a_deleted_library_is_read_by_root_and_named_to_others() {
    require!(Need::Root);
    let (root, nobody) = (Scratch::new(), Scratch::for_user(User::Nobody));
    let plugin = nobody.copy(
        plugin_build(Compiler::Clang22).shared_library(),
        "libgone.so",
    );
    let mut target = nobody
        .command_line(steps("open ./libgone.so call 3 say up read"))
        .start();
    target.wait_for_stdout("up");
    fs::remove_file(plugin).unwrap();
    root.snapshot("out", target.pid()).succeed();
    assert_eq!(calls(root.out(), "plugin_work"), 3);
    nobody
        .snapshot("out", target.pid())
        .finish()
        .assert_stderr_has("libgone.so is instrumented: it was deleted");
}

#[test]
fn any_bytes_in_a_path_are_carried() {
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let program = scratch.copy(steps_program(), OsStr::from_bytes(b"a b\n\xff/c\n\xfe d"));
        let plugin = scratch.copy(
            plugin_build(Compiler::Clang22).shared_library(),
            OsStr::from_bytes(b"a b\n\xff/lib \n\xfd.so"),
        );
        scratch
            .profdrain_run(steps_of(program, "work 7 open"))
            .arg(plugin)
            .args(["call", "3", "close"])
            .succeed();
        assert_eq!(
            (
                calls(scratch.out(), "work"),
                calls(scratch.out(), "plugin_work")
            ),
            (7, 3)
        );
        let uri = profile_entry(scratch.out(), "host.c___d.")["module"]["uri"].take();
        assert!(
            uri.as_str().unwrap().ends_with("/a%20b%0A%FF/c%0A%FE%20d"),
            "{uri}"
        );
    }
}

#[test]
fn a_target_in_another_root_is_read() {
    require!(Need::Root);
    let scratch = Scratch::new();
    let program = steps_build(Compiler::Clang22)
        .coverage()
        .flags(["-static", "-DNO_PLUGINS"])
        .executable();
    scratch.copy(program, "root/server");
    scratch
        .profdrain_run([
            "chroot", "root", "/server", "work", "7", "exec", "work", "10",
        ])
        .succeed();
    assert_eq!(calls(scratch.out(), "work"), 17);
}

#[test]
fn pid_1_of_a_container_that_is_torn_down_leaves_its_files_on_the_host() {
    require!(Need::Root);
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("private")).unwrap();
    let script = r#"mount -t tmpfs none private && cp "$0" "$1" private && cd private &&
        exec ./steps work 7 open ./libplugin.so call 3 close fork work 20 say up read end read"#;
    let words = [
        "unshare",
        "--pid",
        "--mount",
        "--fork",
        "--mount-proc",
        "sh",
        "-c",
        script,
    ];
    let mut run = scratch
        .profdrain_run(words)
        .arg(steps_program())
        .arg(plugin_build(Compiler::Clang22).shared_library())
        .start();
    run.wait_for_stdout("up");
    let init = child_of(child_of(run.pid()));
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(init), Signal::SIGKILL).unwrap();
    run.wait();
    assert_eq!(calls_by_file(scratch.out(), "work"), [7, 20]);
    assert_eq!(calls(scratch.out(), "plugin_work"), 3);
    let of_init = manifests(scratch.out())
        .into_iter()
        .find(|manifest| manifest["process"]["pid"] == init);
    assert_eq!(of_init.unwrap()["process"]["namespace_pid"], 1);
}

#[test]
fn a_program_under_valgrind_is_read_at_its_end_and_never_patched() {
    if std::process::Command::new("valgrind")
        .arg("--version")
        .output()
        .is_err()
    {
        return skip("needs valgrind");
    }
    let [puppet, plugin] = ["safety/puppet.c", "safety/plugin.c"]
        .map(|source| Build::new(Compiler::Clang22, source).coverage());
    // Valgrind 3.19 aborts on a symbol without a size near the end of the code's last page.
    let (puppet, plugin) = (puppet.stripped(), plugin.stripped());
    let script = format!("block plugin={} work=2", plugin.shared_library().display());
    for (user, is_attached) in [
        (User::Current, true),
        (User::Current, false),
        (User::Nobody, true),
        (User::Nobody, false),
    ] {
        let scratch = Scratch::for_user(user);
        let words = ["valgrind".into(), "--tool=none".into(), puppet.executable()];
        let mut target = match is_attached {
            true => scratch.command_line(words).start(),
            false => scratch.profdrain_run(words).start(),
        };
        target.write_line("work=1");
        target.wait_for_stdout("did work");
        let agent = is_attached.then(|| scratch.attach(&[], target.pid()));
        target.write_line(&script);
        let target = target.finish().assert_code(0);
        let agent = agent.map_or(target, Process::wait);
        agent.assert_stderr_has("runs under Valgrind");
        assert_eq!(calls(scratch.out(), "work"), 3);
    }
}
