//! The names section: runs of function names, each run optionally compressed with zlib.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use md5::{Digest, Md5};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::{Layout, MAX_SECTION_BYTES, word_at};

const SEPARATOR: u8 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamedFunction {
    /// Mangled, with `FILE;` or `FILE:` before a local one. Empty if the section lacks it.
    pub(crate) name: Vec<u8>,
    /// Indexes into [`super::Counts::counter_values`], without any timestamp.
    pub(crate) counters: Range<usize>,
}

/// The functions in the order of their records.
pub(crate) fn function_names(layout: &Layout) -> Vec<NamedFunction> {
    let timestamp = match layout.version.is_temporal() {
        true => 8 / layout.version.counter_bytes(),
        false => 0,
    };
    let names = names_by_hash(layout);
    // Any number of records can claim one long name.
    let mut budget = MAX_SECTION_BYTES as usize;
    let functions = layout.records().iter().map(|record| {
        let name = names.get(&record.hashes[0]).filter(|it| it.len() <= budget);
        budget -= name.map_or(0, Vec::len);
        let first = record.first_counter as usize;
        NamedFunction {
            name: name.cloned().unwrap_or_default(),
            counters: first + timestamp..first + record.counters as usize,
        }
    });
    functions.collect()
}

/// Adds those of `candidates` that a record needs. False if one is then still without a name.
pub(crate) fn complete_names<'a>(
    layout: &mut Layout,
    candidates: impl Iterator<Item = &'a [u8]>,
) -> bool {
    let mut missing = names_by_hash(layout);
    missing.retain(|_, name| name.is_empty());
    if !missing.is_empty() {
        let found = candidates.filter(|name| missing.remove(&name_hash(name)).is_some());
        layout.extend_names(&run_of_names(&found.collect::<Vec<_>>()));
    }
    missing.is_empty()
}

/// What a names section has for `names`, uncompressed.
pub(crate) fn run_of_names(names: &[&[u8]]) -> Vec<u8> {
    let (mut run, text) = (Vec::new(), names.join(&SEPARATOR));
    for len in [text.len() as u64, 0] {
        leb128::write::unsigned(&mut run, len).expect("a vector can be written");
    }
    [run, text].concat()
}

/// The names that records refer to.
fn names_by_hash(layout: &Layout) -> HashMap<u64, Vec<u8>> {
    let wanted = layout.records().iter().map(|it| (it.hashes[0], Vec::new()));
    let mut names: HashMap<_, _> = wanted.collect();
    each_name(layout.names(), |name| {
        if let Some(slot) = names.get_mut(&name_hash(name)) {
            name.clone_into(slot);
        }
    });
    names
}

/// Calls `visit` with each name of a names section, up to any damage.
pub(crate) fn each_name(mut section: &[u8], mut visit: impl FnMut(&[u8])) {
    let mut budget = MAX_SECTION_BYTES as usize;
    while let Some(run) = next_run(&mut section, budget) {
        budget = budget.saturating_sub(run.len());
        (run.split(|&it| it == SEPARATOR).filter(|it| !it.is_empty())).for_each(&mut visit);
    }
}

/// How records refer to a function's name, and a coverage mapping to a list of files.
pub(crate) fn name_hash(name: &[u8]) -> u64 {
    word_at(&Md5::digest(name), 0)
}

fn next_run<'a>(rest: &mut &'a [u8], limit: usize) -> Option<Cow<'a, [u8]>> {
    // The linker may pad between the runs of two object files.
    *rest = &rest[rest.iter().position(|&byte| byte != 0)?..];
    let len = leb128::read::unsigned(rest).ok()? as usize;
    Some(match leb128::read::unsigned(rest).ok()? as usize {
        0 => rest.split_off(..len)?.into(),
        stored => decompress_to_vec_zlib_with_limit(rest.split_off(..stored)?, len.min(limit))
            .ok()?
            .into(),
    })
}
