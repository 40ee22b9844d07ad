//! `dlopen` and `dlclose`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use profdrain_tests::*;

use super::with_each_user;
use crate::safety::eventually;

fn plugin(name: &str, flavour: &str) -> String {
    let build = plugin_build(Compiler::Clang22).flags([format!("-DFLAVOUR={flavour}")]);
    build.named(name).shared_library().display().to_string()
}

#[test]
fn three_loads_add_up_in_the_right_one_of_two_look_alike_plugins() {
    let (red, blue) = (plugin("libred.so", "1"), plugin("libblue.so", "2"));
    let script = format!(
        "open {blue} open {red} call 1 close open {red} call 20 close open {red} call 300 close raise 9"
    );
    with_each_user(None, &steps(&script), |scratch| {
        let calls_in = |start| counters(&profiles(scratch.out(), start))["plugin_work"][0];
        assert_eq!(
            (calls_in("host.libred"), calls_in("host.libblue")),
            (321, 0)
        );
        assert_eq!(
            profile_entry(scratch.out(), "host.libred")["reason"],
            "unload"
        );
    });
}

const READS_ALL: &str = "reading each library that could go";

/// Closes libraries at the end of the linker's list, before the end, and in another namespace.
/// `launcher` comes before the agent, and `linker` before the program. Returns the agent's log.
fn close_in_any_order(user: User, launcher: &[PathBuf], linker: &[OsString]) -> String {
    let (red, blue) = (plugin("libred.so", "1"), plugin("libblue.so", "2"));
    let script = format!(
        "open {red} call 1 swap open {blue} call 2 swap close open {red} call 10 swap call 20 close \
         swap close open {blue} call 200 close mopen {red} call 100 close open {red} call 1000 raise 9"
    );
    let scratch = Scratch::for_user(user);
    let mut run = scratch.command_line(launcher.iter().chain([&scratch.profdrain_path()]));
    run.args(["run", "-v", "--hold-timeout", "30s", "-o", "out", "--"]);
    let run = run.args(linker).args(steps(&script)).finish();
    let calls_in = |start| counters(&profiles(scratch.out(), start))["plugin_work"][0];
    assert_eq!(
        ["host.libred", "host.libblue"].map(calls_in),
        [1111, 222],
        "{run}"
    );
    assert!(!run.stderr.contains("warning"), "{run}");
    run.stderr
}

#[test]
fn closing_a_library_reads_no_other() {
    for user in both_users() {
        let log = close_in_any_order(user, &[], &[]);
        assert!(!log.contains(READS_ALL), "{log}");
    }
}

#[test]
fn every_namespace_of_glibc_2_34_is_seen() {
    let libraries = prefix(Toolchain::Llvm22).join("x86_64-conda-linux-gnu/sysroot/lib64");
    let linker = libraries.join("ld-linux-x86-64.so.2");
    let linker = [linker.into(), "--library-path".into(), libraries.into()];
    for user in both_users() {
        let log = close_in_any_order(user, &[], &linker);
        assert!(!log.contains(READS_ALL), "{log}");
    }
}

#[test]
fn libraries_are_followed_on_a_kernel_that_only_lists_all_mappings() {
    let forbid = [Build::new(Compiler::Clang22, "safety/forbid.c").executable()];
    for user in both_users() {
        close_in_any_order(user, &forbid, &[]);
    }
}

#[test]
fn where_the_linkers_munmap_is_not_recognised_each_library_is_read() {
    const MUNMAP: [u8; 7] = [0xb8, 11, 0, 0, 0, 0x0f, 0x05];
    const WITH_PUSH_AND_POP: [u8; 7] = [0x6a, 11, 0x58, 0x90, 0x90, 0x0f, 0x05];
    let place = Scratch::new();
    let mut bytes = fs::read("/lib64/ld-linux-x86-64.so.2").unwrap();
    let at = bytes.windows(7).position(|it| it == MUNMAP).unwrap();
    bytes[at..][..7].copy_from_slice(&WITH_PUSH_AND_POP);
    fs::write(place.join("changed"), bytes).unwrap();
    let linker = place.copy(place.join("changed"), "ld.so");
    for user in both_users() {
        let log = close_in_any_order(user, &[], &[linker.clone().into()]);
        assert!(log.contains(READS_ALL), "{log}");
    }
}

#[test]
fn a_library_that_goes_with_another_is_read_too() {
    let build = plugin_build(Compiler::Clang22).flags(["-Dplugin_work=inner_work"]);
    let inner = build.named("libinner.so").shared_library();
    let outer = plugin_build(Compiler::Clang22)
        .flags(["-DFLAVOUR=({ int inner_work(void); inner_work() + inner_work(); })"])
        .link(inner)
        .shared_library();
    let script = format!(
        "open {0} call 1 close open {0} call 20 close raise 9",
        outer.display()
    );
    with_each_user(None, &steps(&script), |scratch| {
        let calls_of = |function| calls(scratch.out(), function);
        assert_eq!(["plugin_work", "inner_work"].map(calls_of), [21, 42]);
    });
}

#[test]
fn a_closed_plugin_that_counted_in_a_mapped_file_is_read_there() {
    let build = plugin_build(Compiler::Clang22).flags(["-mllvm", "-runtime-counter-relocation"]);
    let program = steps_build(Compiler::Clang22).flags(["-DNO_RUNTIME"]);
    for build in [build.clone(), build.stripped()] {
        let script = format!(
            "open {} call 7 close raise 9",
            build.shared_library().display()
        );
        let words = steps_of(program.executable(), &script);
        with_each_user(Some("%cown.profraw"), &words, |scratch| {
            assert_eq!(calls(scratch.out(), "plugin_work"), 7);
        });
    }
}

#[test]
fn a_plugin_is_caught_after_the_first_thread_has_ended() {
    let script = format!("leave-first open {} call 5 close", plugin("libred.so", "1"));
    with_each_user(None, &steps(&script), |scratch| {
        assert_eq!(calls(scratch.out(), "plugin_work"), 5);
    });
}

#[test]
fn a_child_closes_and_reloads_its_parents_plugin() {
    let red = plugin("libred.so", "1");
    let script = format!("open {red} call 100 fork call 1 close open {red} call 20 _exit end join");
    with_each_user(None, &steps(&script), |scratch| {
        assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [21, 100]);
    });
}

#[test]
fn a_library_of_another_llvm_release_keeps_its_own_version() {
    let old = plugin_build(Compiler::Clang14).stripped().shared_library();
    with_each_user(
        None,
        &steps(&format!("work 2 open {} call 3", old.display())),
        |scratch| {
            let version = |start| RawProfile::read(&profiles(scratch.out(), start)[0]).version();
            assert_eq!((version("host.steps"), version("host.libplugin")), (10, 8));
            assert_eq!(calls_by_file(scratch.out(), "work"), [2]);
            assert_eq!(calls_by_file(scratch.out(), "plugin_work"), [3]);
        },
    );
}

/// Steps that open `lib1.so`, `lib2.so` and so on, and call each as often as its number says.
fn open_many(count: u64, libraries: &Scratch) -> String {
    const MARK: u32 = 0x7e57_1dea;
    let build =
        plugin_build(Compiler::Clang22).flags([format!("-Wl,--build-id=0x{MARK:08x}{MARK:08x}")]);
    let mut bytes = fs::read(build.shared_library()).unwrap();
    let id = bytes
        .windows(4)
        .position(|window| window == MARK.to_be_bytes())
        .unwrap();
    let mut script = String::new();
    for number in 1..=count {
        bytes[id..][..8].copy_from_slice(&number.to_be_bytes());
        let path = libraries.join(format!("lib{number}.so"));
        fs::write(&path, &bytes).unwrap();
        script += &format!("open {} call {number} ", path.display());
    }
    script
}

#[test]
fn the_file_of_one_library_among_many_does_not_wait_for_the_end() {
    let scratch = Scratch::new();
    let script = open_many(100, &scratch) + "close read";
    let mut run = scratch.profdrain_run_with(&["-v"], steps(&script)).start();
    run.wait_for_stderr("wrote host.lib100_so");
    assert_eq!(calls(scratch.out(), "plugin_work"), 100);
}

#[test]
fn three_hundred_libraries_get_a_file_each() {
    const LIBRARIES: u64 = 300;
    let libraries = Scratch::new();
    let script = open_many(LIBRARIES, &libraries);
    with_each_user(None, &steps(&(script + "raise 9")), |scratch| {
        for number in 1..=LIBRARIES {
            let file = &profiles(scratch.out(), &format!("host.lib{number}_so."))[0];
            assert_eq!(
                RawProfile::read(file).function("plugin_work").counters,
                [number]
            );
        }
    });
}

/// The thread does not wait at the end of a removal, so the library is back before the agent hears.
#[test]
fn a_library_that_is_opened_again_at_once_is_counted_once_whenever_it_is_read() {
    let (red, blue) = (plugin("libred.so", "1"), plugin("libblue.so", "2"));
    let round = format!(
        "open {red} call 1 close open {red} call 2 swap open {blue} call 7 swap close swap close "
    );
    let rounds = 300;
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let words = steps(&round.repeat(rounds as usize));
        let run = (scratch.profdrain_run_with(&["--interval", "1ms"], words)).succeed();
        assert!(!run.stderr.contains("warning"), "{run}");
        let calls_in = |start| counters(&profiles(scratch.out(), start))["plugin_work"][0];
        assert_eq!(
            ["host.libred", "host.libblue"].map(calls_in),
            [3 * rounds, 7 * rounds]
        );
    }
}

#[test]
fn the_removal_of_a_library_is_written_though_nothing_follows_it() {
    let red = plugin("libred.so", "1");
    let words = steps(&format!(
        "open {red} call 1 close open {red} call 20 close say closed read"
    ));
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let mut run = scratch.profdrain_run(&words).start();
        run.wait_for_stdout("closed");
        // While a load is thought to be there, its calls may be under way.
        eventually("both loads are known to be gone", || {
            !manifests(scratch.out()).is_empty()
                && profile_entry(scratch.out(), "host.libred")["flight"].is_null()
                && calls(scratch.out(), "plugin_work") == 21
        });
        run.finish().assert_code(0);
    }
}
