//! `dlopen` and `dlclose`.

use std::fs;

use profdrain_tests::*;

use super::with_each_user;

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

#[test]
fn three_hundred_libraries_get_a_file_each() {
    const LIBRARIES: u64 = 300;
    const MARK: u32 = 0x7e57_1dea;
    let build =
        plugin_build(Compiler::Clang22).flags([format!("-Wl,--build-id=0x{MARK:08x}{MARK:08x}")]);
    let mut bytes = fs::read(build.shared_library()).unwrap();
    let id = bytes
        .windows(4)
        .position(|window| window == MARK.to_be_bytes())
        .unwrap();
    let libraries = Scratch::new();
    let mut script = String::new();
    for number in 1..=LIBRARIES {
        bytes[id..][..8].copy_from_slice(&number.to_be_bytes());
        let path = libraries.join(format!("lib{number}.so"));
        fs::write(&path, &bytes).unwrap();
        script += &format!("open {} call {number} ", path.display());
    }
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
