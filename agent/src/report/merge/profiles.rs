//! Adding up the profiles of folders, one sum at a time.

use anyhow::{Context, ensure};
use indexmap::IndexMap;

use super::groups::Groups;
use super::outcome::Read;
use crate::format::{Counts, Frame, Layout, ProfileEntry, Provenance, Summands};
use crate::report::build::Build;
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
    pub(super) seam: u64,
}

/// The sets of a module's profiles that each make one sum, with the index of their group.
pub(super) fn batches<'a>(
    module: &'a Module,
    groups: &mut Groups,
) -> Vec<(usize, Vec<&'a Profile>)> {
    let may_be_clamped = |it: &Profile| {
        it.manifest.summands() != Summands::Windows
            && (it.entry.flight.unseen_start || !it.entry.flight.frames.is_empty())
    };
    // What keeps the mapping from being read will keep the report from it too, which then says so.
    let clampings = (module.profiles.iter().any(may_be_clamped))
        .then(|| Build::open(module, &[], &mut Notes::default()))
        .and_then(|build| clampings(&build, &module.profiles));
    let mut batches = IndexMap::<_, Vec<_>>::new();
    for (index, profile) in module.profiles.iter().enumerate() {
        let clamping = clampings.as_ref().map(|it| &it[index]);
        let key = (
            groups.of(&profile.manifest),
            clamping,
            &profile.entry.version_word,
        );
        batches.entry(key).or_default().push(profile);
    }
    batches.into_iter().map(|it| (it.0.0, it.1)).collect()
}

impl Total {
    /// A profile that cannot be read is noted and left out. The others are put in `provenance`.
    pub(super) fn of(
        profiles: &[&Profile],
        provenance: &mut Provenance,
        read: &mut Read,
        notes: &mut Notes,
    ) -> Option<Self> {
        let mut flight = FlightSum::default();
        let mut total = None;
        for profile in profiles {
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
                seam: profile.seam(),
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
        total.seam = total.seam.wrapping_add(profile.seam());
        Ok(())
    }
}
