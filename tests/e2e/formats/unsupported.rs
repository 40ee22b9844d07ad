//! A program that no compiler flag would help gets its real cause, and runs as it would.

use std::ffi::OsString;
use std::path::Path;

use profdrain_tests::Compiler::Clang22;
use profdrain_tests::*;

const SCRIPT: &str = "say up read";

#[track_caller]
fn assert_told(finished: &Finished, cause: &str) {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    let has_usual_advice = said.contains("build it with -") || said.contains("Compile and link");
    assert!(said.contains(cause) && !has_usual_advice, "{finished}");
}

/// As the command, as a shell's child, and as the command without the tracer.
fn run_in_each_way(scratch: &Scratch, words: &[OsString]) -> Vec<Finished> {
    let mut in_shell = scratch.profdrain_run(["sh", "-c", r#""$@"; exit"#, "sh"]);
    let mut runs = vec![
        scratch.profdrain_run(words).finish(),
        in_shell.args(words).finish(),
    ];
    if Need::Probes.is_met() && scratch.user() == User::Current {
        runs.push(scratch.profdrain_run_with(&["--no-trace"], words).finish());
    }
    runs
}

fn assert_told_of_process(scratch: &Scratch, pid: i32, commands: &[&str], cause: &str) {
    for &command in commands {
        let finished = scratch
            .profdrain()
            .args([command, &pid.to_string()])
            .finish();
        assert_told(
            &finished.assert_code(i32::from(command != "inspect")),
            cause,
        );
    }
}

fn assert_told_everywhere(scratch: &Scratch, words: &[OsString], file: &Path, cause: &str) {
    let cause = &format!("{} {cause}", file.file_name().unwrap().display());
    for finished in run_in_each_way(scratch, words) {
        assert_eq!(finished.stdout, "up\n");
        assert_told(&finished.assert_code(0), cause);
    }
    assert_told(
        &scratch.profdrain().arg("inspect").arg(file).finish(),
        cause,
    );

    let mut target = scratch.command_line(words).start();
    target.wait_for_stdout("up");
    let commands = ["attach", "snapshot", "inspect", "top"];
    assert_told_of_process(scratch, target.pid(), &commands, cause);
    let forced = scratch.attach(&["--force"], target.pid());
    target.finish().assert_code(0);
    assert_told(&forced.wait().assert_code(0), cause);
}

#[test]
fn a_packed_program() {
    require!(Need::Toolchain(Toolchain::Upx));
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let program = scratch.join("packed");
        let mut upx = scratch.command(tool(Toolchain::Upx, "upx"));
        upx.arg("-o").arg(&program).arg(steps_program()).succeed();
        let words = steps_of(&program, SCRIPT);
        assert_told_everywhere(&scratch, &words, &program, "is packed with UPX");
    }
}

#[test]
fn a_32_bit_program() {
    let build = Build::new(Clang22, "formats/bits32.c").coverage();
    let program = (build.flags(["-m32", "-static", "-nostdlib", "-noprofilelib"])).executable();
    let words = steps_of(&program, "");
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        assert_told_everywhere(&scratch, &words, &program, "is 32-bit");
    }
}

#[test]
fn a_program_or_a_library_that_counts_for_gcov() {
    require!(Need::Program("gcc"));
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let gcc = |flags: &[&str], source, name| {
            let mut gcc = scratch.command("gcc");
            gcc.args(["--coverage", "-s", "-o", name]).args(flags);
            gcc.arg(scratch.copy(source_path(source), source)).succeed();
            scratch.join(name)
        };
        let program = gcc(&["-DNO_RUNTIME", "-pthread"], "life/steps.c", "covered");
        let words = steps_of(&program, SCRIPT);
        assert_told_everywhere(&scratch, &words, &program, "counts for gcov");

        let library = gcc(&["-shared", "-fPIC"], "life/plugin.c", "libcovered.so");
        let plain = steps_build(Clang22).flags(["-DNO_RUNTIME"]).executable();
        let words = steps_of(plain, &format!("open {} {SCRIPT}", library.display()));
        assert_told_everywhere(&scratch, &words, &library, "counts for gcov");
    }
}

#[test]
fn the_agents_own_file_is_only_not_instrumented() {
    let scratch = Scratch::new();
    let mut inspect = scratch.profdrain();
    let shown = inspect
        .arg("inspect")
        .arg(scratch.profdrain_path())
        .succeed();
    assert!(shown.stdout.contains("is not instrumented"), "{shown}");
}

#[test]
fn a_tracer_as_the_command() {
    require!(Need::Program("strace"));
    require!(Need::Program("gdb"));
    for tracer in ["strace -o /dev/null", "gdb -batch -nx -ex run --args"] {
        for scratch in each_user().into_iter().map(Scratch::for_user) {
            let mut words: Vec<_> = tracer.split(' ').map(OsString::from).collect();
            let cause = &format!("{} must itself trace", words[0].display());
            words.extend(steps("work 3 say up read"));
            for finished in run_in_each_way(&scratch, &words) {
                assert_told(&finished, cause);
            }

            let mut tracer = scratch.command_line(&words).start();
            tracer.wait_for_stdout("up");
            assert_told_of_process(&scratch, tracer.pid(), &["snapshot", "inspect"], cause);
            scratch.snapshot("out", child_of(tracer.pid())).succeed();
            assert_eq!(calls(scratch.out(), "work"), 3);
            tracer.finish().assert_code(0);
        }
    }
}

#[test]
fn a_child_that_no_trace_does_not_follow() {
    require!(Need::Probes);
    let scratch = Scratch::new();
    let mut run = scratch.profdrain_run_with(&["--no-trace"], ["sh", "-c", r#""$0"; exit"#]);
    (run.arg(steps_program()).succeed()).assert_stderr_has("follows none of its children");
}
