//! What the inputs have given so far, so that nothing counts a second time through another input.

use std::collections::HashMap;

use super::notes::Notes;
use crate::format::{Manifest, MergeRecord, Provenance, Stretch};

#[derive(Default)]
pub(super) struct Counted {
    whole: Provenance,
    /// By the choice of runs that took a part of them.
    partly: HashMap<String, Provenance>,
}

/// What a merge has summed so far, for its record.
#[derive(Default)]
pub(super) struct Held {
    pub(super) whole: Provenance,
    pub(super) partly: Provenance,
    /// Whether more than this merge's choice of runs has decided what it has of `partly`.
    pub(super) has_parts_of_merges: bool,
}

/// How much of a folder, a window or a merge's output the user has chosen.
#[derive(Clone, Copy)]
pub(super) struct Taken {
    pub(super) any: bool,
    pub(super) all: bool,
}

impl Taken {
    pub(super) const OF_NOTHING: Self = Self {
        any: false,
        all: true,
    };

    /// Has `choose` say whether to keep `manifest`, of which it may take out a part.
    pub(super) fn note(
        &mut self,
        manifest: &mut Manifest,
        choose: impl FnOnce(&mut Manifest) -> bool,
    ) -> bool {
        let modules = manifest.modules().count();
        let is_chosen = choose(manifest);
        self.any |= is_chosen;
        self.all &= is_chosen && manifest.modules().count() == modules;
        is_chosen
    }
}

impl Held {
    pub(super) fn add(&mut self, stretch: Stretch, taken: Taken) {
        match taken {
            Taken { any: false, .. } => {}
            Taken { all: true, .. } => self.whole.insert(stretch),
            _ => self.partly.insert(stretch),
        }
    }

    pub(super) fn add_merge(&mut self, record: &MergeRecord, taken: Taken) {
        if taken.any {
            self.has_parts_of_merges |= !taken.all || !record.partly.is_empty();
            self.partly.add(&record.partly);
            match taken.all {
                true => self.whole.add(&record.whole),
                false => self.partly.add(&record.whole),
            }
        }
    }
}

impl Counted {
    pub(super) fn insert(&mut self, more: &Provenance) {
        self.whole.add(more);
    }

    /// Whether a reading or a window of the input `shown` is still to be counted.
    pub(super) fn lacks(&self, stretch: &Stretch, shown: &str, notes: &mut Notes) -> bool {
        if self.whole.has_all_of(stretch) {
            notes.remark(format!(
                "{shown} has counts that another input has too; they count once"
            ));
            return false;
        }
        let mut all = self.partly.values().chain([&self.whole]);
        if all.any(|it| it.has_any_of(stretch)) {
            notes.problem(format!(
                "left out counts of {shown}, since a merge among the inputs has a part of them; \
                 give only one of the two, or merge again"
            ));
            return false;
        }
        true
    }

    /// Whether the output `shown` of a merge is to be counted, which it then is.
    pub(super) fn admit(&mut self, record: &MergeRecord, shown: &str, notes: &mut Notes) -> bool {
        let alike = self.partly.entry(record.choice.clone()).or_default();
        let rest = record.partly.without(&self.whole).without(alike);
        if !record.is_empty() && rest.is_empty() && record.whole.without(&self.whole).is_empty() {
            notes.remark(format!(
                "{shown} has counts that another input has too; they count once"
            ));
            return false;
        }
        if record.partly.overlaps(alike)
            || record.partly.overlaps(&self.whole)
            || (self.partly.values().chain([&self.whole])).any(|it| record.whole.overlaps(it))
        {
            notes.problem(format!(
                "left out {shown}, since another merge among the inputs has a part of its counts; \
                 give only one of the two, or merge what they were made from"
            ));
            return false;
        }
        if self.partly.values().any(|it| record.partly.overlaps(it)) {
            notes.doubt(format!(
                "{shown} and another merge chose their runs from the same inputs, so a run that both \
                 chose counts twice"
            ));
        }
        self.whole.add(&record.whole);
        (self.partly.entry(record.choice.clone()).or_default()).add(&record.partly);
        true
    }
}
