//! From the frames of a build's profiles to the corrections of its functions.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::credit::Credit;
use super::matching::{Functions, Match};
use super::outline::Outline;
use crate::coverage::correction::{Correction, Corrections, Marks, add_counts};
use crate::coverage::function::{Function, FunctionId, RegionCounts};
use crate::coverage::mapping::Mapping;
use crate::format::{CounterPlace, Flight, SourcePlace, StackFrame, VersionWord};

/// Regions of the functions that frames are placed in, in all. Later frames give bounds.
const BUDGET: usize = 1 << 22;

/// Different places of frames. Later ones count as unknown.
const MAX_PLACES: usize = 1 << 15;

pub(crate) struct Corrector<'a> {
    mapping: &'a Mapping,
    functions: Functions<'a>,
    has_byte_counters: bool,
    places: HashMap<FunctionId, BTreeMap<usize, &'a CounterPlace>>,
    known: HashMap<SourcePlace, (Match, Option<Credit>)>,
    budget: usize,
    corrections: Corrections,
}

/// What one profile's frames say, for each function by its index.
#[derive(Default)]
struct Findings {
    functions: BTreeMap<usize, Correction>,
    /// Some calls in flight are of unknown functions.
    has_unknown: bool,
    /// Some of those began before the counts did.
    lacks_starts: bool,
}

/// Where a profile's corrected counts had to be stopped at zero, which is the one step of a
/// correction that depends on the counts.
#[derive(Default, PartialEq, Eq, Serialize)]
pub(crate) struct Clamping {
    lacks_starts: bool,
    /// Each function's index, whether it has bounds, and which of its counts are negative before
    /// and after the correction.
    functions: Vec<(usize, bool, Vec<bool>)>,
}

impl<'a> Corrector<'a> {
    pub(crate) fn new(mapping: &'a Mapping, version: VersionWord, all: &'a [CounterPlace]) -> Self {
        let mut places = HashMap::<_, BTreeMap<_, _>>::new();
        for place in all {
            let id = FunctionId {
                name_hash: place.name_hash,
                hash: place.hash,
            };
            places
                .entry(id)
                .or_default()
                .insert(place.counters.start, place);
        }
        Self {
            mapping,
            functions: Functions::of(mapping),
            has_byte_counters: version.has_byte_counters(),
            places,
            known: HashMap::new(),
            budget: BUDGET,
            corrections: Corrections::default(),
        }
    }

    /// Takes in one profile. `read` gives its counters, if they are needed.
    pub(crate) fn add(
        &mut self,
        flight: &Flight,
        read: impl FnOnce() -> Option<Vec<u64>>,
    ) -> Clamping {
        let mut findings = Findings {
            has_unknown: flight.unseen_start || flight.unseen_end,
            lacks_starts: flight.unseen_start,
            ..Findings::default()
        };
        for frame in &flight.frames {
            if frame.source.is_empty() {
                findings.note_unknown(frame);
            }
            for place in frame.source.iter() {
                self.note(frame, place, &mut findings);
            }
        }
        self.corrections.are_all_bounds |= findings.has_unknown;
        let mut clamping = Clamping {
            lacks_starts: findings.lacks_starts,
            functions: Vec::new(),
        };
        if findings.functions.is_empty() && !findings.lacks_starts {
            return clamping;
        }
        let Some(counters) = read() else {
            return clamping;
        };
        let suspects = if findings.lacks_starts {
            &self.mapping.functions[..]
        } else {
            &[]
        };
        for (index, function) in suspects.iter().enumerate() {
            let counts = self.counts_of(function, &counters).unwrap_or_default();
            if counts.as_flattened().iter().any(|&it| it < 0) {
                findings.of(index, function).marks.has_bounds = true;
            }
        }
        for (index, mut own) in findings.functions {
            let function = &self.mapping.functions[index];
            if let Some(counts) = self.counts_of(function, &counters) {
                let mut corrected = counts.clone();
                add_counts(&mut corrected, &own.regions);
                if corrected.as_flattened().iter().any(|&it| it < 0) {
                    let both = counts.iter().chain(&corrected).flatten();
                    let signs = both.map(|&it| it < 0).collect();
                    (clamping.functions).push((index, own.marks.has_bounds, signs));
                    clamp(&mut own, &counts);
                }
                let all = self.corrections.functions.entry(function.id).or_default();
                all.regions.resize(own.regions.len(), [0; 2]);
                add_counts(&mut all.regions, &own.regions);
                all.marks.add(&own.marks);
            }
        }
        clamping
    }

    pub(crate) fn finish(self) -> Corrections {
        self.corrections
    }

    fn note(&mut self, frame: &StackFrame, place: &SourcePlace, findings: &mut Findings) {
        if !self.known.contains_key(place) {
            if self.known.len() == MAX_PLACES {
                return findings.note_unknown(frame);
            }
            let found = self.functions.find(place);
            let credit = match found {
                Match::Placed(index) => self.credit(index, place),
                _ => None,
            };
            self.known.insert(place.clone(), (found, credit));
        }
        // A call that was under way from the birth to the reading is missing as often as it is extra.
        let change = i64::from(frame.born) - i64::from(frame.stopped);
        let all = &self.mapping.functions;
        match &self.known[place] {
            (Match::Unknown, _) => findings.note_unknown(frame),
            (Match::Among(indexes), _) => {
                for &index in indexes.iter().filter(|_| change != 0) {
                    findings.of(index, &all[index]).marks.has_bounds = true;
                }
            }
            &(Match::Placed(index), ref credit) => {
                let Correction { regions, marks } = findings.of(index, &all[index]);
                let at = place.at.filter(|_| frame.stopped != 0 && !place.unwinding);
                marks.lines.extend(at.map(|it| it.0));
                let is_exact = credit.as_ref().is_some_and(|it| !it.is_rough)
                    && !place.optimized
                    && !frame.interrupted;
                marks.has_bounds |= change != 0 && !is_exact;
                for &(region, side) in credit.iter().flat_map(|it| &it.regions) {
                    regions[region][side] = regions[region][side].saturating_add(change);
                }
                for &rest in credit.iter().flat_map(|it| &it.rests) {
                    marks.add_step(rest, change);
                }
            }
        }
    }

    fn credit(&mut self, index: usize, place: &SourcePlace) -> Option<Credit> {
        let function = &self.mapping.functions[index];
        self.budget = self.budget.checked_sub(function.regions.len())?;
        // A single byte does not tell whether some other call has run what this one has not.
        let has_counters = self.counter_places(function).next().is_some();
        (self.functions.is_from_clang(index) && !self.has_byte_counters && has_counters)
            .then_some(())?;
        Credit::of(&Outline::of(function)?, place)
    }

    fn counter_places(&self, function: &Function) -> impl Iterator<Item = &'a CounterPlace> {
        let places = self
            .places
            .get(&function.id)
            .into_iter()
            .flat_map(BTreeMap::values);
        places
            .copied()
            .filter(|it| it.counters.len() >= function.counters)
    }

    /// None if the function has no counters that fit it.
    fn counts_of(&self, function: &Function, all: &[u64]) -> Option<Vec<RegionCounts>> {
        let mut copies =
            (self.counter_places(function)).filter_map(|it| all.get(it.counters.clone()));
        let mut sums = copies.next()?.to_vec();
        for copy in copies {
            (sums.iter_mut().zip(copy)).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
        }
        Some(function.evaluate(&sums))
    }
}

impl Findings {
    fn of(&mut self, index: usize, function: &Function) -> &mut Correction {
        self.functions.entry(index).or_insert_with(|| Correction {
            regions: vec![[0; 2]; function.regions.len()],
            marks: Marks::default(),
        })
    }

    fn note_unknown(&mut self, frame: &StackFrame) {
        self.has_unknown |= frame.born != frame.stopped;
        self.lacks_starts |= frame.born > frame.stopped;
    }
}

/// For a correction that would leave some of the `counts` of its one profile negative, so that they
/// would take away from what other processes have run.
fn clamp(correction: &mut Correction, counts: &[RegionCounts]) {
    // Something has happened that the mapping does not allow for, such as a `longjmp`.
    if !correction.marks.has_bounds {
        correction.regions.fill([0; 2]);
        correction.marks.steps.clear();
        correction.marks.has_bounds = true;
    }
    let changes = correction.regions.as_flattened_mut().iter_mut();
    for (change, count) in changes.zip(counts.as_flattened()) {
        *change = count.saturating_neg().max(*change);
    }
}
