//! `profdrain symbolize`, judged by llvm-symbolizer and nvdisasm.

mod bad_input;
mod cubins;
mod dwarf;

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;

use profdrain_tests::{Build, Compiler, Finished, Scratch, Start, Toolchain, tool};
use serde_json::Value;

fn shapes(compiler: Compiler, flags: &[&str]) -> Build {
    Build::new(compiler, "symbolize/shapes.cpp")
        .source("symbolize/area.cpp")
        .flags(["-O2"])
        .flags(flags)
}

fn llvm(name: &str) -> Command {
    Command::new(tool(Toolchain::Llvm22, name))
}

fn symbolize(file: impl AsRef<OsStr>, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Finished {
    let scratch = Scratch::new();
    let mut command = scratch.profdrain();
    command.arg("symbolize").arg(file).args(words).finish()
}

fn json_lines(finished: Finished) -> Vec<Value> {
    let stdout = finished.assert_code(0).stdout;
    let lines = stdout.lines();
    lines.map(|line| line.parse().unwrap()).collect()
}

/// A copy of `file` in which `change` has been at a section.
fn with_section_changed(file: &Path, section: &str, change: impl FnOnce(&mut [u8])) -> Vec<u8> {
    let headers = llvm("llvm-readelf").arg("-SW").arg(file).succeed().stdout;
    let mut fields = headers
        .split_whitespace()
        .skip_while(|word| *word != section);
    let mut hex = |skipped| usize::from_str_radix(fields.nth(skipped).unwrap(), 16).unwrap();
    let (offset, size) = (hex(3), hex(0));
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes[offset..][..size]);
    bytes
}
