//! The hottest functions, for modules whose lines cannot be shown.

use std::collections::HashMap;
use std::process::Command;

use serde::Serialize;

use super::merge::{Input, Purpose, merge};
use super::notes::Notes;
use super::tools::Tools;
use crate::format::function_names;
use crate::llvm;
use crate::store::read_profile;
use crate::symbolize::profile_name;

const SHOWN: usize = 10;

#[derive(Serialize)]
pub(super) struct HotFunction {
    pub(super) function: String,
    /// Its largest counter.
    pub(super) count: u64,
}

pub(super) fn hottest(tools: &Tools, inputs: &[Input<'_>], notes: &mut Notes) -> Vec<HotFunction> {
    tools.step("finding the hottest functions");
    let mut all = Vec::new();
    let mut sums = Sums::new();
    for &(module, binary) in inputs {
        if !module.is_correlated {
            for file in &module.profiles {
                add_profile(&mut sums, file).unwrap_or_else(|it| notes.problem(format!("{it:#}")));
            }
        } else if binary.is_some() {
            match ask_llvm(tools, (module, binary), notes) {
                Ok(functions) => all.extend(functions),
                Err(cause) => notes.problem(format!("{cause:#}")),
            }
        }
    }
    let largest = |counters: Vec<u64>| counters.into_iter().max().unwrap_or(0);
    all.extend((sums.into_iter()).map(|((name, _), counters)| (largest(counters), name)));
    all.retain(|(count, _)| *count != 0);
    all.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
    let hottest = all
        .into_iter()
        .take(SHOWN)
        .map(|(count, name)| HotFunction {
            function: profile_name(&name),
            count,
        });
    hottest.collect()
}

fn ask_llvm(
    tools: &Tools,
    input: Input<'_>,
    notes: &mut Notes,
) -> anyhow::Result<Vec<(u64, Vec<u8>)>> {
    let Some(indexed) = merge(tools, &[input], Purpose::Compiler, notes) else {
        return Ok(Vec::new());
    };
    let mut show = Command::new(&indexed.llvm.profdata);
    let output = llvm::run(
        show.args(["show", &format!("--topn={SHOWN}")])
            .arg(&indexed.path),
    )?;
    let said = String::from_utf8_lossy(&output.stdout);
    let functions = said.lines().filter_map(|line| {
        let (name, count) = line.rsplit_once(", max count = ")?;
        Some((count.parse().ok()?, name.trim().into()))
    });
    Ok(functions.collect())
}

/// Counters by the function's name and the hash of its control flow.
type Sums = HashMap<(Vec<u8>, u64), Vec<u64>>;

fn add_profile(sums: &mut Sums, file: &std::path::Path) -> anyhow::Result<()> {
    let (layout, counts) = read_profile(file)?;
    let values: Vec<_> = counts.counter_values(&layout).collect();
    for (function, record) in function_names(&layout).into_iter().zip(layout.records()) {
        let own = values.get(function.counters).unwrap_or_default();
        let sum = sums.entry((function.name, record.hashes[1])).or_default();
        sum.resize(sum.len().max(own.len()), 0);
        for (sum, value) in sum.iter_mut().zip(own) {
            *sum = sum.saturating_add(*value);
        }
    }
    Ok(())
}
