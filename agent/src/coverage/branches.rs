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

/// A position in the file, or one within the macro that is used at another place.
#[derive(Default)]
struct Place {
    inner: BTreeMap<Position, usize>,
    /// The condition that starts here, and then by their positions those of the macro used here.
    branches: BTreeMap<Option<Position>, Vec<Branch>>,
}

/// The first is the file itself.
struct Places(Vec<Place>);

/// In the order of the text. `instances` are those that have any region in `file`.
pub(super) fn branches(file: usize, instances: &[&Instance]) -> Vec<Branch> {
    let mut places = Places(vec![Place::default()]);
    // From LLVM 20 a macro's branches are also listed where the macro is defined.
    for instance in instances {
        let function = instance.function();
        let is_listed = |own: u32| own == 0 || instance.raw_version >= 10;
        for (index, region) in function.regions.iter().enumerate() {
            if region.kind == Kind::Branch
                && instance.files[region.file as usize] == file
                && is_listed(region.file)
            {
                let place = places.at(0, region.span.start);
                places.add((place, None), region.span, instance, index);
            }
        }
    }
    for instance in instances.iter().filter(|it| it.main_file() == file) {
        let function = instance.function();
        let mut pending = vec![(function.main_file, 0, None)];
        while let Some((text, outer, used_at)) = pending.pop() {
            for index in function.regions_in(text) {
                let region = &function.regions[index];
                match (region.kind, used_at) {
                    (Kind::Expansion(expanded), _) => {
                        let place = places.at(outer, region.span.start);
                        pending.push((expanded, place, used_at.or(Some(region.span))));
                    }
                    (Kind::Branch, Some(span)) => {
                        places.add((outer, Some(region.span.start)), span, instance, index);
                    }
                    _ => {}
                }
            }
        }
    }
    let (mut listed, mut pending) = (Vec::new(), vec![0]);
    while let Some(place) = pending.pop().map(|index| &places.0[index]) {
        let first = listed.len();
        listed.extend((place.branches.values().flatten()).filter(|it| it.outcomes != [None; 2]));
        if let Some(Branch { joins_previous, .. }) = listed.get_mut(first) {
            *joins_previous = false;
        }
        pending.extend(place.inner.values().rev());
    }
    listed
}

impl Places {
    fn at(&mut self, outer: usize, position: Position) -> usize {
        let next = self.0.len();
        let index = *self.0[outer].inner.entry(position).or_insert(next);
        if index == next {
            self.0.push(Place::default());
        }
        index
    }

    /// Newer releases of `llvm-cov` add up the instantiations, and older ones list each.
    fn add(
        &mut self,
        (place, within): (usize, Option<Position>),
        span: Span,
        instance: &Instance,
        region: usize,
    ) {
        let branches = self.0[place].branches.entry(within).or_default();
        let (outcomes, is_newer) = (instance.outcomes(region), instance.raw_version >= 10);
        let most = if instance.has_byte_counters {
            1
        } else {
            u64::MAX
        };
        match branches.first_mut() {
            Some(sum) if is_newer => {
                for (sum, more) in sum.outcomes.iter_mut().zip(outcomes) {
                    if let Some(more) = more {
                        let own = sum.unwrap_or(0);
                        *sum = Some(own.saturating_add(more).min(most).max(own));
                    }
                }
            }
            _ => branches.push(Branch {
                span,
                outcomes,
                joins_previous: is_newer,
            }),
        }
    }
}
