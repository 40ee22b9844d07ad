//! Many children, under the limits that a shell or a scheduler sets.

use profdrain_tests::{
    Build, Compiler, Finished, LOST, Scratch, Start, calls_so_far, each_user, judge, patience,
};

const WORKERS: u64 = 175;
const TRUTH: [u64; 1] = [10 + 6 * WORKERS];

fn run_workers(scratch: &Scratch, descriptors: u32) -> Finished {
    let program = Build::new(Compiler::Clang22, "pressure/workers.c").coverage();
    let mut command = scratch.command("prlimit");
    command
        .arg(format!("--nofile={descriptors}"))
        .arg(scratch.profdrain_path());
    command
        .args(["run", "--strict", "-o", "out"])
        .args(patience(&[]));
    let run = command
        .arg(program.executable())
        .arg(WORKERS.to_string())
        .finish();
    assert_eq!(run.stdout, format!("{WORKERS} ended well\n"), "{run}");
    run
}

#[test]
fn waiting_workers_are_counted_exactly_with_the_usual_limit_on_descriptors() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        run_workers(&scratch, 1024).assert_code(0);
        assert_eq!(calls_so_far(&scratch.out(), ["work"]), TRUTH);
    }
}

#[test]
fn with_too_few_descriptors_the_workers_end_and_the_loss_is_named() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let run = run_workers(&scratch, 64);
        assert_eq!(
            judge(&run, 0, calls_so_far(&scratch.out(), ["work"]), TRUTH),
            Ok(()),
            "{run}"
        );
        // Each worker lives until all are there.
        for wrong_cause in ["there is no process", "uncategorized"] {
            assert!(!run.stderr.contains(wrong_cause), "{run}");
        }
        run.assert_code(LOST)
            .assert_stderr_has("oo many open files");
    }
}
