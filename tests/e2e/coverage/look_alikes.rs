//! Several builds in one folder, of the same source file or of the same code.

use std::collections::BTreeMap;
use std::path::PathBuf;

use profdrain_tests::*;

use super::{compile, lcov, lines_of, report};
use crate::formats::patient_run;

const TWO_WAYS: &str = "volatile int sink;
static inline void rarely(void) {
  sink = 1;

}
int main(void) {
#ifdef FAST
  sink = 2;
#else
  rarely();
#endif
}
";

/// It runs its arguments, if it has any.
const CHAIN: &str = "#include <unistd.h>
int main(int count, char **words) {
  if (count > 1)
    execv(words[1], words + 1);
}
";

const NO_ID: &[&str] = &["-Wl,--build-id=none"];

/// `report` would warn of another build at the same path.
fn run_and_remove(scratch: &Scratch, program: PathBuf) {
    patient_run(scratch, [&program]).succeed();
    std::fs::remove_file(program).unwrap();
}

#[test]
fn both_arms_of_an_ifdef_count_if_each_has_run_in_a_build() {
    for flags in [
        ["-DFAST", "-DFAST", "-DSLOW"],
        ["-DSLOW", "-DFAST", "-DFAST"],
    ] {
        let scratch = Scratch::new();
        for flag in flags {
            run_and_remove(&scratch, compile(&scratch, "ways", TWO_WAYS, &[flag]));
        }
        let mut lines = lines_of(&lcov(&scratch), "host", "ways.c");
        // Whether a directive has code differs between releases of clang.
        lines.retain(|line, _| ![7, 9, 11].contains(line));
        let ran = [(2, 1), (3, 1), (5, 1), (6, 3), (8, 2), (10, 1), (12, 3)];
        assert_eq!(lines, BTreeMap::from(ran), "{flags:?}");
    }
}

#[test]
fn builds_whose_lines_overlap_are_added_line_by_line() {
    let scratch = Scratch::new();
    for text in [CHAIN.into(), format!("\n{CHAIN}")] {
        run_and_remove(&scratch, compile(&scratch, "chain", &text, NO_ID));
    }
    let lines = lines_of(&lcov(&scratch), "host", "chain.c");
    assert_eq!(
        Vec::from_iter(lines),
        [(2, 1), (3, 2), (4, 1), (5, 1), (6, 1)]
    );
}

#[test]
fn a_program_that_execs_its_look_alike_keeps_its_own_lines() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let programs = ["one", "two"].map(|name| compile(&scratch, name, CHAIN, NO_ID));
        patient_run(&scratch, programs).succeed();
        let lcov = lcov(&scratch);
        let counts = ["/one.c", "/two.c"].map(|file| lines_of(&lcov, "host", file));
        assert_eq!(counts.map(|it| [it[&2], it[&4]]), [[1, 1], [1, 0]]);
    }
}

#[test]
fn stripped_look_alikes_are_not_given_to_one_source() {
    let scratch = Scratch::new();
    let mut report = report(&scratch);
    for name in ["one", "two"] {
        let whole = compile(&scratch, name, CHAIN, NO_ID);
        let stripped = scratch.join(format!("{name}.stripped"));
        let mut strip = scratch.command("objcopy");
        strip.args(["-R", "__llvm_covmap", "-R", "__llvm_covfun"]);
        strip.arg(&whole).arg(&stripped).succeed();
        patient_run(&scratch, [stripped]).succeed();
        report.arg("--object").arg(whole);
    }
    (report.finish().assert_code(1)).assert_stderr_has("several files of --object");
}

#[test]
fn a_pattern_that_llvm_cov_would_pass_over_leaves_out_nothing() {
    let scratch = Scratch::new();
    patient_run(&scratch, [compile(&scratch, "chain", CHAIN, &[])]).succeed();
    for pattern in ["", "*/test/*"] {
        let mut report = report(&scratch);
        report.args(["--format", "lcov", "--ignore-filename-regex", pattern]);
        let finished = report.succeed().assert_stderr_has("leaves out nothing");
        assert_eq!(finished.stdout, lcov(&scratch));
    }
}
