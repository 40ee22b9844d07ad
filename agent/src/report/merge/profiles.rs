//! Adding up the profiles of folders, one sum at a time.

use anyhow::{Context, ensure};
use indexmap::IndexMap;

use super::groups::Groups;
use super::outcome::Read;
use crate::format::bucket::Marks;
use crate::format::{Counts, Frame, Layout, ProfileEntry, Provenance};
use crate::report::flight::clampings;
use crate::report::flight_sum::FlightSum;
use crate::report::folders::{Profile, stretch_of};
use crate::report::inputs::Module;
use crate::report::notes::Notes;
use crate::store::read_profile;
use crate::text::Text;

/// The sum of some profiles of one build.
pub(super) struct Total {
    pub(super) layout: Layout,
    pub(super) frame: Frame,
    pub(super) counts: Counts,
    pub(super) entry: ProfileEntry,
    /// Those that the entry has no place for.
    pub(super) marks: Marks,
}

/// Profiles of one build that make one sum.
pub(super) struct Batch<'a> {
    pub(super) group: usize,
    pub(super) profiles: Vec<&'a Profile>,
    clamping: Option<String>,
}

pub(super) fn batches<'a>(module: &'a Module, groups: &mut Groups) -> Vec<Batch<'a>> {
    let mut batches = IndexMap::<_, Vec<_>>::new();
    for (profile, clamping) in module.profiles.iter().zip(clampings(module)) {
        let key = (
            groups.of(&profile.manifest),
            clamping,
            &profile.entry.version_word,
        );
        batches.entry(key).or_default().push(profile);
    }
    let batch = |((group, clamping, _), profiles)| Batch {
        group,
        profiles,
        clamping,
    };
    batches.into_iter().map(batch).collect()
}

impl Total {
    /// A profile that cannot be read is noted and left out. The others are put in `provenance`.
    pub(super) fn of(
        batch: Batch<'_>,
        provenance: &mut Provenance,
        read: &mut Read,
        notes: &mut Notes,
    ) -> Option<Self> {
        let mut flight = FlightSum::default();
        let mut total = None;
        for profile in batch.profiles {
            match Self::add(&mut total, profile) {
                Ok(()) => flight.add(&profile.entry.flight),
                Err(cause) => {
                    notes.problem(format!("{cause:#}"));
                    continue;
                }
            }
            read.profiles += 1;
            read.bytes += profile.file.metadata().map_or(0, |it| it.len());
            // The record of an earlier merge speaks for its sums.
            if profile.manifest.merged.is_none() {
                provenance.insert(stretch_of(&profile.entry));
            }
        }
        let mut total = total?;
        total.marks.clamping = batch.clamping;
        total.entry.flight = flight.to_flight();
        Some(total)
    }

    fn add(total: &mut Option<Self>, profile: &Profile) -> anyhow::Result<()> {
        let (layout, frame, mut counts) = read_profile(&profile.file)?;
        let entry = ProfileEntry {
            runs: profile.entry.runs.or(Some(profile.processes.len() as u64)),
            flight: Default::default(),
            ..ProfileEntry::clone(&profile.entry)
        };
        let Some(total) = total else {
            *total = Some(Self {
                layout,
                frame,
                counts,
                entry,
                marks: profile.marks(),
            });
            return Ok(());
        };
        let fits = || {
            ensure!(
                layout.version == total.layout.version
                    && layout.records() == total.layout.records()
                    && layout.value_functions() == total.layout.value_functions()
                    && counts.fits(&total.layout),
                "it does not fit the other profiles of its build"
            );
            Ok(())
        };
        fits().with_context(|| format!("cannot read {}", Text::of(&profile.file)))?;
        counts.rebase(&frame, &total.frame, &total.layout);
        total.counts.add(&counts, &total.layout);
        total.entry.absorb(&entry);
        total.marks.seam = total.marks.seam.wrapping_add(profile.marks().seam);
        Ok(())
    }
}
