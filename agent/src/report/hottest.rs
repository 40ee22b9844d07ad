//! The hottest functions, for modules whose lines cannot be shown.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::build::Build;
use super::folders::Profile;
use super::notes::Notes;
use crate::format::COUNT_OF_A_SAMPLE;
use crate::format::profraw::{each_name, name_hash};
use crate::process::open_regular;
use crate::symbolize::profile_name;
use crate::text::Text;

const SHOWN: usize = 10;

#[derive(Serialize)]
pub(super) struct HotFunction {
    pub(super) function: String,
    /// Its largest counter, or its samples.
    pub(super) count: u64,
}

#[derive(Default)]
pub(super) struct Hottest {
    /// By the hashes of a function's name and of its control flow.
    counters: HashMap<(u64, u64), Vec<u64>>,
    /// The section of names of each build.
    names: Vec<Vec<u8>>,
}

impl Hottest {
    pub(super) fn add(&mut self, build: Build, profiles: &[Profile], notes: &mut Notes) {
        let counters = build.sum(profiles, notes).counters;
        let mut places: Vec<_> = build.places.iter().collect();
        // The copies of a weak function may share their counters.
        places.sort_by_key(|place| place.counters.start);
        places.dedup_by(|later, kept| later.counters.start < kept.counters.end);
        for place in places {
            let own = counters.get(place.counters.clone()).unwrap_or_default();
            if own.iter().any(|&count| count != 0) {
                let sum = (self.counters.entry((place.name_hash, place.hash))).or_default();
                sum.resize(sum.len().max(own.len()), 0);
                for (sum, count) in sum.iter_mut().zip(own) {
                    *sum = sum.saturating_add(*count);
                }
            }
        }
        self.names.push(build.names);
    }

    pub(super) fn finish(self) -> Vec<HotFunction> {
        let mut names: HashMap<_, _> = self.counters.keys().map(|it| (it.0, Vec::new())).collect();
        for section in &self.names {
            each_name(section, |name| {
                if let Some(slot) = names.get_mut(&name_hash(name)) {
                    name.clone_into(slot);
                }
            });
        }
        let largest = |counters: &[u64]| counters.iter().copied().max().unwrap_or(0);
        first_of((self.counters.iter()).map(|(id, counters)| (&names[&id.0], largest(counters))))
    }
}

/// The functions with the most samples in these sample profiles.
pub(super) fn most_sampled(files: &[PathBuf], notes: &mut Notes) -> Vec<HotFunction> {
    let mut totals = HashMap::new();
    for file in files {
        if let Err(cause) = add_samples(&mut totals, file) {
            notes.problem(format!("cannot read {}: {cause}", Text::of(file)));
        }
    }
    // A function's count is spread over its instructions, and each share is rounded.
    let samples = |total: u64| total.saturating_add(COUNT_OF_A_SAMPLE / 2) / COUNT_OF_A_SAMPLE;
    first_of(totals.iter().map(|(name, &total)| (name, samples(total))))
}

/// A function starts with the line `NAME:TOTAL:ENTRIES`, and the rest of it is indented.
fn add_samples(totals: &mut HashMap<Vec<u8>, u64>, file: &Path) -> anyhow::Result<()> {
    for (index, line) in BufReader::new(open_regular(file)?).split(b'\n').enumerate() {
        let line = line?;
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        if line.first().is_none_or(|it| b" #\r".contains(it)) {
            continue;
        }
        let mut fields = line.rsplitn(3, |&byte| byte == b':').skip(1);
        let total = (fields.next()).and_then(|it| str::from_utf8(it).ok()?.parse::<u64>().ok());
        let Some((total, name)) = total.zip(fields.next()) else {
            anyhow::bail!("line {} is not that of a sample profile", index + 1);
        };
        let sum: &mut u64 = totals.entry(name.into()).or_default();
        *sum = sum.saturating_add(total);
    }
    Ok(())
}

fn first_of<'a>(counts: impl Iterator<Item = (&'a Vec<u8>, u64)>) -> Vec<HotFunction> {
    let mut all: Vec<_> = counts.filter(|(_, count)| *count != 0).collect();
    all.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(b.0)));
    let shown = all.into_iter().take(SHOWN);
    let hottest = shown.map(|(name, count)| HotFunction {
        function: profile_name(name),
        count,
    });
    hottest.collect()
}
