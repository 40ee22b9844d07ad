//! Generated programs that end at random statements, against the logs that they write.

use std::collections::HashMap;
use std::{env, fs};

use profdrain_tests::*;

use super::generator::Program;
use super::{described, lcov, lines_of};

const PROGRAMS: u64 = 36;
/// Rare shapes: dead code before a label, a loop that ends with a `switch`, a case that dead code
/// falls into, and a mapping so large that its symbols' values lie among the code's addresses.
const RARE_SEEDS: [u64; 4] = [292, 373, 498, 734];
const RUNS_OF_EACH: u64 = 4;
const TOOLCHAINS: [Toolchain; 4] = [
    Toolchain::Llvm14,
    Toolchain::Llvm18,
    Toolchain::Llvm22,
    Toolchain::Llvm23,
];

#[test]
fn each_line_and_branch_has_the_count_that_the_program_logged() {
    let number = |name, default| env::var(name).map_or(default, |it| it.parse().unwrap());
    let programs = number("PROFDRAIN_TEST_PROGRAMS", PROGRAMS);
    let first = number("PROFDRAIN_TEST_FIRST_SEED", 0);
    let users = each_user();
    let with_frames = (RARE_SEEDS.into_iter().chain(first..first + programs))
        .filter(|&seed| check(seed, users[seed as usize / 4 % users.len()]));
    assert!(with_frames.count() as u64 > programs / 2);
}

/// Returns whether any of the program's own lines was in flight.
fn check(seed: u64, user: User) -> bool {
    let (program, scratch) = (Program::new(seed), Scratch::for_user(user));
    fs::write(scratch.join("made.c"), program.lines.join("\n") + "\n").unwrap();
    scratch.copy(source_path("flight/logged.h"), "logged.h");
    let toolchain = TOOLCHAINS[seed as usize % TOOLCHAINS.len()];
    (scratch.command(tool(toolchain, "clang")))
        .args([
            "-fprofile-instr-generate",
            "-fcoverage-mapping",
            "-w",
            "made.c",
            "-o",
            "made",
        ])
        .arg(if seed.is_multiple_of(3) {
            "-gline-tables-only"
        } else {
            "-g"
        })
        .succeed();
    let script = format!("for run in $(seq {RUNS_OF_EACH}); do ./made {seed}$run; done; true");
    let log = scratch
        .profdrain_run(["sh", "-c", &script])
        .succeed()
        .stdout;
    let mut logged = HashMap::<&str, u64>::new();
    log.lines()
        .for_each(|it| *logged.entry(it).or_default() += 1);
    let logged = |line, what| logged.get(&*format!("{line} {what}")).copied().unwrap_or(0);

    let lcov = lcov(&scratch);
    let (counts, outcomes) = (lines_of(&lcov, "host", "made.c"), outcomes_of(&lcov));
    let case = |line| format!("seed {seed}, {toolchain:?}, line {line}");
    for &line in &program.counted {
        let count = counts.get(&line).copied().unwrap_or(0);
        // Children can be born in the body of a loop and end in its step.
        let expected = logged(line, "ran").max(logged(line, "stepped"));
        assert_eq!(count, expected, "{}", case(line));
    }
    // Code that nothing leads to lacks some or all of its outcomes.
    let outcomes = |line| outcomes.get(&line).cloned().unwrap_or_default();
    for &line in &program.decided {
        let expected = ["true", "false"].map(|outcome| logged(line, outcome));
        let mut found = outcomes(line);
        found.resize(found.len().max(2), 0);
        assert_eq!(found, expected, "outcomes: {}", case(line));
    }
    for &(switch, line) in &program.cases {
        let choices = ["true", "false"].map(|it| logged(switch, it));
        let made: u64 = outcomes(line).iter().sum();
        assert_eq!(made, choices[0] + choices[1], "choices: {}", case(line));
    }
    let file = described(&scratch, "made.c");
    assert_eq!(file["has_bounds"], false, "seed {seed}");
    !file["in_flight"].as_array().unwrap().is_empty()
}

/// Of the branches on each line of the generated file.
fn outcomes_of(lcov: &str) -> HashMap<usize, Vec<u64>> {
    let record = lcov
        .split("end_of_record")
        .find(|it| it.contains("/made.c\n"));
    let mut outcomes = HashMap::<_, Vec<_>>::new();
    for branch in record
        .unwrap()
        .lines()
        .filter_map(|it| it.strip_prefix("BRDA:"))
    {
        let fields: Vec<_> = branch.split(',').collect();
        let count = if fields[3] == "-" {
            0
        } else {
            fields[3].parse().unwrap()
        };
        outcomes
            .entry(fields[0].parse().unwrap())
            .or_default()
            .push(count);
    }
    outcomes
}
