//! The corrections that a build's profiles call for.

use super::build::Build;
use super::flight_sum::FlightSum;
use super::folders::Profile;
use super::notes::Notes;
use crate::coverage::{Clamping, Corrections, Corrector, Mapping};
use crate::format::Summands;
use crate::format::bucket::Marks;

/// `mapping` is that of `build`.
pub(super) fn corrections(build: &Build, mapping: &Mapping, profiles: &[Profile]) -> Corrections {
    let seam = profiles
        .iter()
        .map(Profile::seam)
        .fold(0, u64::wrapping_add);
    if seam == 0 && profiles.iter().all(|it| it.entry.flight.is_empty()) {
        return Corrections::default();
    }
    let mut corrector = Corrector::new(mapping, build.version, &build.places);
    let (windows, others): (Vec<_>, Vec<_>) =
        (profiles.iter()).partition(|it| it.manifest.summands() == Summands::Windows);
    for profile in others {
        corrector.add(&profile.entry.flight, || counters(build, &[profile]));
    }
    // As one, so that it does not matter how a merge or a question has grouped them.
    let mut ended = FlightSum::default();
    windows.iter().for_each(|it| ended.add(&it.entry.flight));
    let marks = Marks {
        ended: ended.to_flight(),
        seam,
        ..Marks::default()
    };
    corrector.add(&marks.flight(), || counters(build, &windows));
    corrector.finish()
}

/// One for each profile. The sum of profiles that have the same gets the sum of their corrections.
pub(super) fn clampings(build: &Build, profiles: &[Profile]) -> Option<Vec<Clamping>> {
    let mut corrector = Corrector::new(build.mapping.as_ref()?, build.version, &build.places);
    let clamping = |profile: &Profile| match profile.manifest.summands() {
        Summands::Windows => Clamping::default(),
        _ => corrector.add(&profile.entry.flight, || counters(build, &[profile])),
    };
    Some(profiles.iter().map(clamping).collect())
}

/// The sum of all has said why a file cannot be read, and has nothing of it.
fn counters(build: &Build, profiles: &[&Profile]) -> Option<Vec<u64>> {
    let mut sum = build.sum(&[], &mut Notes::default());
    let files = Vec::from_iter(profiles.iter().map(|it| it.file.as_path()));
    sum.add_files(&files).is_empty().then_some(sum.counters)
}
