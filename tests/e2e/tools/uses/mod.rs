//! What people do with coverage: choose runs, compare them, set thresholds, and export.

mod changes;
mod choosing;
mod html;
mod readers;
mod thresholds;

use std::fs;
use std::process::Command;

use profdrain_tests::{Scratch, Start, Toolchain, tool};
use serde_json::Value;

/// With no argument it adds, and with one it subtracts. Of its 14 lines of code, either runs 7.
const SUMS: &str = "\
int add(int n) {
  return n + 1;
}
int subtract(int n) {
  return n - 1;
}
int unused(void) {
  return 0;
}
int main(int count, char **words) {
  if (count == 1)
    return add(-1);
  return subtract(1);
}
";
const IN_ADD: u32 = 2;
const IN_SUBTRACT: u32 = 5;

fn write(scratch: &Scratch, name: &str, text: impl AsRef<[u8]>) {
    let path = scratch.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn compile(scratch: &Scratch, program: &str, arguments: &[&str]) {
    let mut clang = scratch.command(tool(Toolchain::Llvm22, "clang"));
    let flags = ["-fprofile-instr-generate", "-fcoverage-mapping", "-o"];
    clang.args(flags).arg(program).args(arguments).succeed();
}

/// `src/sums.c`, built as `sums`.
fn project() -> Scratch {
    let scratch = Scratch::new();
    write(&scratch, "src/sums.c", SUMS);
    compile(&scratch, "sums", &["src/sums.c"]);
    scratch
}

/// The agent, with arguments that spaces separate.
fn profdrain(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.profdrain();
    command.args(words.split(' '));
    command
}

/// `profdrain run -o out -- WORDS`, with `options` and `words` separated by spaces.
fn run(scratch: &Scratch, options: &str, words: &str) {
    let options = Vec::from_iter(options.split_whitespace());
    (scratch.profdrain_run_with(&options, words.split(' '))).succeed();
}

/// The host's part of `report --json out WORDS`.
#[track_caller]
fn host(scratch: &Scratch, words: &str) -> Value {
    let finished = profdrain(scratch, &format!("report --json out {words}")).succeed();
    super::json(&finished)["targets"][0].take()
}
