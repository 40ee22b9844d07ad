//! `report` of a bucket that a whole fleet has filled, beside one of a tenth of the nodes.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use profdrain_tests::{Compiler, Toolchain, WindowFile, files_below, merge, sqlite, tool};

use super::report::measure;
use super::{Bench, Comparison, Unit};
use crate::workspace::Run;

const NODES: [usize; 2] = [10_000, 1_000];
/// A quarter of an hour of each node.
const WINDOW_ENDS: [&str; 3] = ["12:05:00", "12:10:00", "12:15:00"];

/// The calls of each function, by an lcov file.
fn calls(lcov: &str) -> Result<BTreeMap<String, u64>> {
    let mut calls = BTreeMap::new();
    for line in lcov.lines().filter_map(|it| it.strip_prefix("FNDA:")) {
        let (count, name) = line.split_once(',').context("a function has no name")?;
        *calls.entry(name.into()).or_default() += count.parse::<u64>()?;
    }
    Ok(calls)
}

fn url(bucket: &Path) -> String {
    format!("file://{}", bucket.display())
}

pub fn ten_thousand_nodes(bench: &Bench) -> Result<Vec<Comparison>> {
    let (top, program) = (
        bench.folder.path(),
        sqlite(Compiler::Clang22).coverage().executable(),
    );
    let (real, own_profile) = (top.join("real"), top.join("own.profraw"));
    let mut run = bench.profdrain("run");
    run.args(["-q", "--upload", &url(&real), "--"])
        .arg(&program);
    run.env("LLVM_PROFILE_FILE", &own_profile).read()?;
    let bytes = |folder| {
        let sizes = files_below(real.join(folder))
            .into_iter()
            .map(|it| Ok(it.metadata()?.len() as f64));
        sizes.sum::<Result<f64>>()
    };
    let (window_bytes, build_bytes) = (bytes("v1/windows")?, bytes("v1/builds")?);
    let window = WindowFile::take_from(&real);
    for nodes in NODES {
        let bucket = top.join(nodes.to_string());
        bench.command("cp").arg("-a").args([&real, &bucket]).run()?;
        for node in 0..nodes {
            for (sequence, end) in WINDOW_ENDS.iter().enumerate() {
                window.put(
                    &bucket,
                    "sqlite",
                    node,
                    sequence,
                    &format!("2026-03-01T{end}"),
                );
            }
        }
    }

    let report = |nodes: usize| {
        let url = url(&top.join(nodes.to_string()));
        let arguments = ["report", "-q", "--format", "lcov", &url].map(OsStr::new);
        measure(bench, &bench.agent, &arguments, &format!("{nodes}.info"))
    };
    let runs = bench.interleave([&|| report(NODES[0]), &|| report(NODES[1])])?;

    merge(&[own_profile], &[], &top.join("own.profdata"));
    let mut export = bench.command(tool(Toolchain::Llvm22, "llvm-cov"));
    export.args(["export", "--format=lcov", "--instr-profile=own.profdata"]);
    let of_one_run = calls(&export.arg(&program).read()?)?;
    ensure!(of_one_run.get("main") == Some(&1), "SQLite has not run");
    for nodes in NODES {
        let mut expected = of_one_run.clone();
        (expected.values_mut()).for_each(|it| *it *= (nodes * WINDOW_ENDS.len()) as u64);
        let found = calls(&fs::read_to_string(top.join(format!("{nodes}.info")))?)?;
        ensure!(found == expected, "the totals of {nodes} nodes are wrong");
    }

    let [many, few] = runs.map(|runs| runs.into_iter().unzip::<_, _, Vec<_>, Vec<_>>());
    let time = "`report --format lcov` of a bucket of 10,000 nodes";
    Ok(vec![
        Comparison::new((time, &many.0), ("1,000 nodes", &few.0)).at_most(11.0),
        Comparison::of(
            Unit::Bytes,
            ("the peak memory with 10,000 nodes", &many.1),
            ("1,000 nodes", &few.1),
        )
        .at_most(1.1),
        Comparison::amount(
            "the bytes in one window of SQLite",
            window_bytes,
            Unit::Count,
        ),
        Comparison::amount(
            "the bytes in the objects of its build",
            build_bytes,
            Unit::Count,
        ),
    ])
}
