//! The branches of one file. One in a macro is listed on the line that uses the macro.

use std::collections::BTreeMap;

use super::instance::Instance;
use super::region::{Kind, Position, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Branch {
    /// The condition, or the use of the macro that holds it.
    pub(crate) span: Span,
    /// How often it was true, and how often false. None for an outcome that cannot happen.
    pub(crate) outcomes: [Option<u64>; 2],
    /// Whether lcov has it added to the one before. Newer releases of `llvm-cov` do that with the
    /// conditions of one use of a macro.
    pub(crate) joins_previous: bool,
}

/// The place of the file itself.
const FILE: usize = 0;

/// Numbers each position in the file, and each one within the macro that is used at another place.
#[derive(Default)]
struct Places(BTreeMap<(usize, Position), usize>);

/// One instantiation's branch.
struct Found<'a> {
    place: usize,
    /// Where it is in the macro that is used at its place.
    within: Option<Position>,
    span: Span,
    instance: &'a Instance,
    region: usize,
}

/// In the order of the text. `instances` are those that have any region in `file`.
pub(super) fn branches(file: usize, instances: &[&Instance]) -> Vec<Branch> {
    let (mut places, mut found) = (Places::default(), Vec::new());
    for instance in instances {
        find_in_text(file, instance, &mut places, &mut found);
        if instance.main_file() == file {
            find_in_macros(instance, &mut places, &mut found);
        }
    }
    found.retain(|it| it.instance.outcomes(it.region) != [None; 2]);
    let ranks = places.ranks();
    found.sort_by_key(|it| (ranks[it.place], it.within));

    let mut listed: Vec<Branch> = Vec::new();
    let mut previous = None;
    for one in found {
        let outcomes = one.instance.outcomes(one.region);
        // Newer releases of `llvm-cov` add up the instantiations, and older ones list each.
        let before = (previous.replace((one.place, one.within)))
            .filter(|it| it.0 == one.place && one.instance.raw_version >= 10);
        match listed.last_mut() {
            Some(sum) if before.is_some_and(|it| it.1 == one.within) => {
                sum.add(outcomes, one.instance.has_byte_counters);
            }
            _ => listed.push(Branch {
                span: one.span,
                outcomes,
                joins_previous: before.is_some(),
            }),
        }
    }
    listed
}

fn find_in_text<'a>(
    file: usize,
    instance: &'a Instance,
    places: &mut Places,
    found: &mut Vec<Found<'a>>,
) {
    // From LLVM 20 a macro's branches are also listed where the macro is defined.
    let is_listed = |own: u32| own == 0 || instance.raw_version >= 10;
    for (index, region) in instance.function().regions.iter().enumerate() {
        if region.kind == Kind::Branch
            && instance.files[region.file as usize] == file
            && is_listed(region.file)
        {
            found.push(Found {
                place: places.at(FILE, region.span.start),
                within: None,
                span: region.span,
                instance,
                region: index,
            });
        }
    }
}

fn find_in_macros<'a>(instance: &'a Instance, places: &mut Places, found: &mut Vec<Found<'a>>) {
    let function = instance.function();
    let mut pending = vec![(function.main_file, FILE, None)];
    while let Some((text, outer, used_at)) = pending.pop() {
        for index in function.regions_in(text) {
            let region = &function.regions[index];
            match (region.kind, used_at) {
                (Kind::Expansion(expanded), _) => {
                    let place = places.at(outer, region.span.start);
                    pending.push((expanded, place, used_at.or(Some(region.span))));
                }
                (Kind::Branch, Some(span)) => found.push(Found {
                    place: outer,
                    within: Some(region.span.start),
                    span,
                    instance,
                    region: index,
                }),
                _ => {}
            }
        }
    }
}

impl Branch {
    fn add(&mut self, outcomes: [Option<u64>; 2], has_byte_counters: bool) {
        for (sum, more) in self.outcomes.iter_mut().zip(outcomes) {
            *sum = match (*sum, more) {
                (Some(own), Some(more)) if !has_byte_counters => Some(own.saturating_add(more)),
                (own, more) => own.max(more),
            };
        }
    }
}

impl Places {
    fn at(&mut self, outer: usize, position: Position) -> usize {
        let next = self.0.len() + 1;
        *self.0.entry((outer, position)).or_insert(next)
    }

    /// For each place, its rank in the text. It comes before the places within its macro.
    fn ranks(self) -> Vec<usize> {
        let (mut ranks, mut pending, mut rank) = (vec![0; self.0.len() + 1], vec![FILE], 0);
        while let Some(place) = pending.pop() {
            (ranks[place], rank) = (rank, rank + 1);
            let inner = (place, Position::default())..(place + 1, Position::default());
            pending.extend(self.0.range(inner).rev().map(|(_, &inner)| inner));
        }
        ranks
    }
}
