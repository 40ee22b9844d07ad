//! `report`, `inspect`, `top`, `doctor` and `flags`.

mod bad_folders;
mod doctor;
mod doctor_gpu;
mod flags;
mod inspect;
mod report;
mod top;
mod uses;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use profdrain_tests::{Build, Compiler, Finished, Scratch, Start, Toolchain, prefix};
use serde_json::Value;

fn thirds(compiler: Compiler) -> Build {
    Build::new(compiler, "harness/thirds.c")
}

fn classify(compiler: Compiler) -> Build {
    Build::new(compiler, "classify.hip")
}

/// A folder with the profiles of one run of each program.
fn collected<P: AsRef<OsStr>>(programs: &[P]) -> Scratch {
    let scratch = Scratch::new();
    for program in programs {
        scratch.profdrain_run([program]).succeed();
    }
    scratch
}

fn collected_on_gpu(program: &Path) -> Scratch {
    let scratch = Scratch::new();
    scratch.profdrain_run(scratch.on_gpu(program)).succeed();
    scratch
}

/// `profdrain report OUT`, with these tools and no others.
fn report_with(scratch: &Scratch, tools: &[Toolchain]) -> Command {
    let mut command = scratch.profdrain();
    command.arg("report").arg(scratch.out());
    for &toolchain in tools {
        command.arg("--llvm").arg(prefix(toolchain));
    }
    command
}

fn report(scratch: &Scratch) -> Command {
    report_with(scratch, &[Toolchain::Llvm22])
}

/// What a command printed under `--json`.
#[track_caller]
fn json(finished: &Finished) -> Value {
    let value: Value =
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished}"));
    assert_eq!(value["version"], 1);
    value
}

/// The words of the first line that contains `text`.
#[track_caller]
fn words<'a>(output: &'a str, text: &str) -> Vec<&'a str> {
    let line = output.lines().find(|line| line.contains(text));
    let line = line.unwrap_or_else(|| panic!("no line has {text:?}:\n{output}"));
    line.split_whitespace().collect()
}

#[test]
fn the_help_of_every_command_has_an_example_of_it() {
    let scratch = Scratch::new();
    let help = scratch.profdrain().arg("--help").succeed().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands: Vec<_> = (listed.take_while(|line| !line.is_empty()))
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
        .filter(|name| !["", "help"].contains(name))
        .collect();
    assert!(commands.contains(&"report"), "{help}");
    for command in commands {
        let help = scratch
            .profdrain()
            .args([command, "--help"])
            .succeed()
            .stdout;
        let (_, examples) = help.split_once("Example").unwrap_or_default();
        assert!(examples.contains(&format!("profdrain {command}")), "{help}");
    }
}
