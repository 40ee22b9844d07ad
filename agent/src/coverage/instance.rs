//! One function with its counts, summed over the builds that have the same code for it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::correction::Marks;
use super::decision::TestVector;
use super::function::Function;
use super::lines::line_runs;
use super::mapping::Mapping;
use super::region::{Kind, Position, Term};
use super::segments::{Counted, segments};
use super::summary::Summary;

pub(super) struct Instance {
    pub(super) mapping: Arc<Mapping>,
    /// Among the mapping's functions.
    pub(super) index: usize,
    /// For each of the function's files, its index among the files of all builds.
    pub(super) files: Vec<usize>,
    /// For each region.
    pub(super) counts: Vec<[u64; 2]>,
    /// For each decision.
    pub(super) executed: Vec<BTreeSet<TestVector>>,
    pub(super) marks: Marks,
    /// `llvm-cov` has changed a few rules, and each build gets those of its own release.
    pub(super) raw_version: u32,
    /// Whether its counters only say that something has run.
    pub(super) has_byte_counters: bool,
}

impl Instance {
    pub(super) fn function(&self) -> &Function {
        &self.mapping.functions[self.index]
    }

    pub(super) fn main_file(&self) -> usize {
        self.files[self.function().main_file as usize]
    }

    /// What namesakes have in common: the hash of the function's name, and its main file.
    pub(super) fn name(&self) -> (u64, usize) {
        (self.function().id.name_hash, self.main_file())
    }

    /// The same for all instantiations of one template.
    pub(super) fn start(&self) -> Option<Position> {
        let mut own = self.counted_in(self.function().main_file);
        own.next().map(|region| region.span.start)
    }

    pub(super) fn calls(&self) -> u64 {
        self.counts[self.function().entry()][0]
    }

    /// Whether the counts of the two can be added region by region.
    pub(super) fn has_shape_of(&self, other: &Self) -> bool {
        let (own, others) = (self.function(), other.function());
        let shape = |function: &Function, index: usize| {
            let region = function.regions[index];
            let constants = region
                .terms
                .map(|it| it == Term::Zero && region.kind == Kind::Branch);
            (region.kind, region.file, region.span, constants)
        };
        self.files == other.files
            && own.decisions == others.decisions
            && own.regions.len() == others.regions.len()
            && (0..own.regions.len()).all(|index| shape(own, index) == shape(others, index))
    }

    pub(super) fn add(&mut self, other: Self) {
        self.has_byte_counters &= other.has_byte_counters;
        self.marks.add(&other.marks);
        let most = if self.has_byte_counters { 1 } else { u64::MAX };
        let counts = self.counts.as_flattened_mut().iter_mut();
        for (own, more) in counts.zip(other.counts.as_flattened()) {
            *own = own.saturating_add(*more).min(most);
        }
        for (own, mut more) in self.executed.iter_mut().zip(other.executed) {
            own.append(&mut more);
        }
    }

    /// The regions of one of the function's files, but for the branches.
    pub(super) fn counted_in(&self, file: u32) -> impl Iterator<Item = Counted> {
        let function = self.function();
        let all = function.regions_in(file).map(|index| Counted {
            span: function.regions[index].span,
            kind: function.regions[index].kind,
            count: self.counts[index][0],
        });
        all.filter(|it| it.kind != Kind::Branch)
    }

    /// How often a branch was true and false. None for an outcome that the compiler has ruled out.
    pub(super) fn outcomes(&self, region: usize) -> [Option<u64>; 2] {
        let is_possible = self.function().regions[region]
            .terms
            .map(|it| it != Term::Zero);
        let is_counted = |side: usize| match self.raw_version {
            ..=9 => is_possible.contains(&true),
            _ => is_possible[side],
        };
        [0, 1].map(|side| is_counted(side).then_some(self.counts[region][side]))
    }

    pub(super) fn summary(&self) -> Summary {
        let (function, mut summary) = (self.function(), Summary::default());
        summary.functions.note(1, self.calls() != 0);
        for (region, counts) in function.regions.iter().zip(&self.counts) {
            if region.kind == Kind::Code {
                summary.regions.note(1, counts[0] != 0);
            }
        }
        let own = segments(
            self.marks
                .split(self.counted_in(function.main_file).collect()),
        );
        for run in line_runs(&own, self.raw_version) {
            summary.lines.note(run.lines(), run.count != 0);
        }
        let mut files = vec![function.main_file];
        while let Some(file) = files.pop() {
            for index in function.regions_in(file) {
                match function.regions[index].kind {
                    Kind::Expansion(expanded) => files.push(expanded),
                    Kind::Branch => (self.outcomes(index).into_iter().flatten())
                        .for_each(|count| summary.branches.note(1, count != 0)),
                    _ => {}
                }
            }
        }
        let decisions = function.decisions.iter().zip(&self.executed);
        for (decision, executed) in decisions.filter(|it| it.0.file == function.main_file) {
            let shown = decision.shown_independent(executed);
            for (condition, is_shown) in decision.conditions.iter().zip(shown) {
                if !self.outcomes(condition.region).contains(&None) {
                    summary.mcdc.note(1, is_shown);
                }
            }
        }
        summary
    }
}
