//! Whole real programs under `run`. None is instrumented itself, so each loads or starts a small module
//! that is, and that counts one pass.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use profdrain_tests::{Toolchain, source_path};

use super::programs::{Size, bare_tracer};
use super::{Bench, Comparison, time};

/// No test uses them, so only these rows install them.
pub const OWN_TOOLCHAINS: [Toolchain; 3] = [Toolchain::Make, Toolchain::Go, Toolchain::Java];

const SOURCES: [&str; 8] = [
    "life/steps.c",
    "life/prefork.c",
    "life/huge_pages.c",
    "pressure/workers.c",
    "safety/waits.c",
    "sample/family.c",
    "bench/server.c",
    "bench/target.c",
];

fn compare(bench: &Bench, name: &str, words: &[OsString]) -> Result<Vec<Comparison>> {
    let followed = || {
        let time = time(&mut bench.run(words)?)?;
        Size::Small.check(&bench.out(), "host", 1, 1).map(|()| time)
    };
    let alone = || time(bench.command(&words[0]).args(&words[1..]));
    let traced = || time(bench.command(bare_tracer()).args(words));
    let [followed, alone, traced] = bench.interleave([&followed, &alone, &traced])?;
    let compare =
        |name: String, times: &[_]| Comparison::new((&name, times), ("the program alone", &alone));
    Ok(vec![
        compare(format!("`run` of {name}"), &followed).at_most(1.1),
        compare(format!("a bare tracer of {name}"), &traced),
    ])
}

fn words(program: PathBuf, arguments: &str) -> Vec<OsString> {
    let arguments = arguments.split_whitespace().map(OsString::from);
    [program.into()].into_iter().chain(arguments).collect()
}

/// The user nobody may have no way into the checkout.
fn copy_in(bench: &Bench, file: &Path) -> Result<()> {
    let name = file.file_name().context("no file")?;
    fs::copy(file, bench.folder.path().join(name))?;
    Ok(())
}

fn with_library(bench: &Bench, words: Vec<OsString>) -> Result<Vec<OsString>> {
    Size::Small.library_that_passes(bench.folder.path())?;
    Ok([vec!["env".into(), "LD_PRELOAD=./0.so".into()], words].concat())
}

pub fn make(bench: &Bench) -> Result<Vec<Comparison>> {
    for source in SOURCES.into_iter().chain(["bench/orders.h"]) {
        copy_in(bench, &source_path(source))?;
    }
    std::os::unix::fs::symlink(Size::Small.program(), bench.folder.path().join("test"))?;
    // make's built-in rule compiles each with `cc`.
    let rules = "check: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rcs all.a $^\n\t./test pass 1\n";
    fs::write(bench.folder.path().join("Makefile"), rules)?;
    let words = words(Toolchain::Make.program("make")?, "-B -j2 CFLAGS=-O1");
    compare(bench, "a `make -j2` build of 8 C files", &words)
}

pub fn python(bench: &Bench) -> Result<Vec<Comparison>> {
    Size::Small.library_that_passes(bench.folder.path())?;
    copy_in(bench, &source_path("bench/suite.py"))?;
    let words = words(Toolchain::Python.program("python")?, "suite.py");
    compare(bench, "a Python test run", &words)
}

/// A Go program is static, and loads nothing.
pub fn go(bench: &Bench) -> Result<Vec<Comparison>> {
    let root = Toolchain::Go.prefix()?.join("go");
    let script = r#""$0/bin/gofmt" -l "$0/src/net" && "$1" pass 1"#;
    let mut words = Vec::from(["sh", "-c", script].map(OsString::from));
    words.extend([root.into(), Size::Small.program().into()]);
    compare(bench, "Go's `gofmt` over its package `net`", &words)
}

pub fn java(bench: &Bench) -> Result<Vec<Comparison>> {
    let jdeps = Toolchain::Java.prefix()?.join("lib/jvm/bin/jdeps");
    let words = with_library(bench, words(jdeps, "-summary --module java.sql"))?;
    compare(bench, "Java's `jdeps` over the module `java.sql`", &words)
}

pub fn node(bench: &Bench) -> Result<Vec<Comparison>> {
    let typescript = Toolchain::Web.prefix()?.join("lib/node_modules/typescript");
    let mut words = words(Toolchain::Web.program("node")?, "");
    words.extend(["bin/tsc", "lib/lib.es5.d.ts"].map(|it| typescript.join(it).into()));
    words.extend(["--noEmit", "--lib", "es5"].map(OsString::from));
    let name = "Node.js, as `tsc` checks the declarations of ES5";
    compare(bench, name, &with_library(bench, words)?)
}
