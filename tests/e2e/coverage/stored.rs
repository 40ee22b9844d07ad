//! A folder has all that a report needs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::*;

use super::{compile, lcov, line_with, lines_of, report, stored_mappings};
use crate::formats::patient_run;

/// Line 3 runs three times.
const THRICE: &str = "int main(void) {
  for (volatile int i = 0; i < 3;)
    i = i + 1;
}
";

fn steps_copy(scratch: &Scratch) -> PathBuf {
    scratch.copy(steps_build(Clang22).coverage().executable(), "steps")
}

#[track_caller]
fn calls_of_work(scratch: &Scratch) -> u64 {
    let line = line_with("life/steps.c", "void work(");
    lines_of(&lcov(scratch), "host", "steps.c")[&line]
}

#[test]
fn a_copy_of_the_folder_gives_the_same_lcov_without_binaries_or_llvm() {
    let correlated = ["-g", "-mllvm", "-profile-correlate=debug-info"];
    let hip = Build::new(Clang22, "classify.hip").coverage();
    let host = Build::new(Clang22, "harness/thirds.c").coverage();
    for user in each_user() {
        let (scratch, elsewhere) = (Scratch::for_user(user), Scratch::new());
        let hip = scratch.copy(hip.executable(), "bin/hip");
        let host = scratch.copy(host.clone().flags(correlated).executable(), "bin/host");
        patient_run(&scratch, scratch.on_gpu(hip)).succeed();
        patient_run(&scratch, [host]).succeed();
        let with_binaries = lcov(&scratch);
        assert_eq!(lines_of(&with_binaries, "host", "thirds.c")[&6], 4);
        assert_eq!(lines_of(&with_binaries, "host", "classify.hip")[&14], 1);
        assert_eq!(
            lines_of(&with_binaries, &gpu_arch(), "classify.hip")[&8],
            100
        );

        fs::rename(scratch.out(), elsewhere.out()).unwrap();
        drop(scratch);
        assert_eq!(lcov(&elsewhere), with_binaries);
    }
}

#[test]
fn snapshot_and_attach_store_the_mapping_of_a_deleted_executable() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let program = steps_copy(&scratch);
        let words = steps_of(&program, "work 3 say up read work 4");
        let mut target = scratch.command_line(words).start_under_yama();
        target.wait_for_stdout("up");
        fs::remove_file(program).unwrap();
        scratch.snapshot("out", target.pid()).succeed();
        assert_eq!(stored_mappings(&scratch.out()).len(), 1);

        fs::remove_dir_all(scratch.out()).unwrap();
        let agent = scratch.attach(&[], target.pid());
        target.finish().assert_code(0);
        agent.wait().assert_code(0);
        assert_eq!(calls_of_work(&scratch), 7);
    }
}

#[test]
fn a_library_that_is_closed_and_deleted_keeps_its_lines() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let plugin = plugin_build(Clang22).coverage().shared_library();
        let plugin = scratch.copy(plugin, "plugin.so");
        let script = r#""$0" open "$1" call 5 close && rm -f "$1""#;
        let mut run = patient_run(&scratch, ["sh", "-c", script]);
        run.arg(steps_copy(&scratch)).arg(plugin).succeed();
        let lines = lines_of(&lcov(&scratch), "host", "plugin.c");
        assert_eq!(lines[&line_with("life/plugin.c", "plugin_work(")], 5);
    }
}

#[test]
fn a_mapping_is_stored_once_a_build_and_not_for_pgo() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "thrice", THRICE, &[]);
    let pgo = Build::new(Clang22, "harness/thirds.c").pgo().executable();
    let inodes = [&program, &program, &pgo].map(|program| {
        patient_run(&scratch, [program]).succeed();
        let files = stored_mappings(&scratch.out());
        assert_eq!(files.len(), 1);
        files[0].metadata().unwrap().ino()
    });
    assert_eq!(inodes, [inodes[0]; 3]);
}

#[test]
fn a_build_whose_lines_alone_have_moved_gets_a_mapping_of_its_own() {
    let scratch = Scratch::new();
    let build = |text: &str| compile(&scratch, "thrice", text, &["-Wl,--build-id=none"]);
    patient_run(&scratch, [build(THRICE)]).succeed();
    patient_run(&scratch, [build(&("\n".repeat(10) + THRICE))]).succeed();
    let finished = report(&scratch).args(["--format", "lcov"]).succeed();
    let finished = finished.assert_stderr_has("has been rebuilt since it was profiled");
    let lines = lines_of(&finished.stdout, "host", "thrice.c");
    assert_eq!([lines[&3], lines[&13]], [3, 3]);
}

#[test]
fn the_daemon_keeps_mappings_through_its_sums_and_stores_none_that_it_turns_down() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let scratch = &machine.scratch;
    let [one, other, unwanted] = ["one", "other", "unwanted"]
        .map(|name| compile(scratch, name, THRICE, &["-Wl,--build-id=none"]));
    let config = "size_limit = '12kB'\n[filter]\nexecutables = ['one', 'other']";
    fs::write(scratch.join("profdrain.toml"), config).unwrap();
    let daemon = machine.daemon(&["--config", "profdrain.toml"]);
    let script = r#"for run in $(seq 20); do "$0"; "$1"; "$1"; "$2"; done"#;
    let programs = [one, other, unwanted];
    (machine.command(["sh", "-c", script]).args(&programs)).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    programs.iter().for_each(|it| fs::remove_file(it).unwrap());
    assert!(profiles(scratch.out(), "").len() < 20);
    assert_eq!(stored_mappings(&scratch.out()).len(), 2);
    let lcov = lcov(scratch);
    let counts = ["/one.c", "/other.c"].map(|file| lines_of(&lcov, "host", file)[&3]);
    assert_eq!(counts, [60, 120]);
}

#[test]
fn the_daemon_stores_a_mapping_again_after_the_folder_was_emptied() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let program = compile(&machine.scratch, "thrice", THRICE, &[]);
    let mut daemon = machine.daemon(&["-v"]);
    machine.command([&program]).succeed();
    daemon.process.wait_for_stderr("wrote mappings/");
    fs::remove_dir_all(machine.scratch.out().join("mappings")).unwrap();
    machine.command([&program]).succeed();
    daemon.end(Signal::SIGTERM).assert_code(0);
    fs::remove_file(program).unwrap();
    assert_eq!(lines_of(&lcov(&machine.scratch), "host", "thrice.c")[&3], 6);
}

#[test]
fn a_damaged_later_or_missing_mapping_falls_back_on_the_binary() {
    let scratch = Scratch::new();
    let program = Build::new(Clang22, "life/no_launch.hip").coverage();
    patient_run(&scratch, [program.executable()]).succeed();
    let (whole, file) = (lcov(&scratch), &stored_mappings(&scratch.out())[0]);
    assert!(whole.contains("TN:gfx"), "{whole}");
    let bytes = fs::read(file).unwrap();
    for (content, message) in [
        (&bytes[..bytes.len() / 2], "damaged or cut short"),
        (&[], "damaged or cut short"),
        (&[99], "upgrade profdrain"),
    ] {
        fs::write(file, content).unwrap();
        let finished = report(&scratch).args(["--format", "lcov"]).finish();
        let finished = finished.assert_code(1).assert_stderr_has(message);
        assert_eq!(finished.stdout, whole);
    }
    fs::remove_file(file).unwrap();
    assert_eq!(lcov(&scratch), whole);
}

#[test]
fn a_file_too_large_for_the_agents_memory_is_named_and_left_to_report() {
    let scratch = Scratch::new();
    let bundles = r#"asm(".section .hip_fatbin, \"a\"; .zero 9 << 20; .text");"#;
    let program = compile(&scratch, "thrice", &format!("{THRICE}{bundles}\n"), &[]);
    (scratch
        .profdrain_run_with(&["--memory-limit", "32MiB"], [program])
        .succeed())
    .assert_stderr_has("cannot store the coverage mapping of")
    .assert_stderr_has("the limit of 8.0 MiB");
    assert!(stored_mappings(&scratch.out()).is_empty());
    assert_eq!(lines_of(&lcov(&scratch), "host", "thrice.c")[&3], 3);
}

#[test]
fn a_folder_without_mappings_is_reported_from_its_binaries() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "thrice", THRICE, &["-Wl,--build-id=none"]);
    patient_run(&scratch, [&program]).succeed();
    let with_mappings = lcov(&scratch);
    forget_mappings(&scratch.out());
    assert_eq!(lcov(&scratch), with_mappings);
    fs::remove_file(program).unwrap();
    (report(&scratch).finish().assert_code(1)).assert_stderr_has("--object FILE");
}

/// Its binaries are long gone.
#[test]
fn the_folder_of_version_1_shows_its_hottest_functions() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/folder-v1");
    let finished = Scratch::new()
        .profdrain()
        .arg("report")
        .arg(folder)
        .finish();
    let finished = finished.assert_code(1).assert_stderr_has("--object FILE");
    assert!(finished.stdout.contains("plugin_work"), "{finished}");
}

#[test]
fn subfolders_are_read() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "thrice", THRICE, &[]);
    for folder in ["out", "out/node 1", "out/rack/node 2"] {
        let mut run = scratch.profdrain();
        run.args(["run", "-o", folder, "--"])
            .arg(&program)
            .succeed();
    }
    std::os::unix::fs::symlink("..", scratch.out().join("rack/loop")).unwrap();
    assert_eq!(lines_of(&lcov(&scratch), "host", "thrice.c")[&3], 9);
}

#[test]
fn profiles_without_a_manifest_are_named_beside_a_whole_subfolder() {
    let scratch = Scratch::new();
    let program = compile(&scratch, "thrice", THRICE, &[]);
    patient_run(&scratch, [&program]).succeed();
    let mut remove = scratch.command("sh");
    remove.args(["-c", "rm out/manifest.*"]).succeed();
    let mut run = scratch.profdrain();
    (run.args(["run", "-o", "out/node", "--"]).arg(&program)).succeed();
    (report(&scratch).finish().assert_code(1)).assert_stderr_has("manifest");
}

#[test]
fn a_missing_mapping_is_not_taken_from_a_build_with_other_lines() {
    let scratch = Scratch::new();
    let build = |text: &str| compile(&scratch, "thrice", text, &["-Wl,--build-id=none"]);
    patient_run(&scratch, [build(THRICE)]).succeed();
    fs::remove_dir_all(scratch.out().join("mappings")).unwrap();
    build(&("\n".repeat(10) + THRICE));
    (report(&scratch).finish().assert_code(1)).assert_stderr_has("has changed since");
}
