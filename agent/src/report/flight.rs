//! The corrections that a build's profiles call for.

use super::build::Build;
use super::flight_sum::FlightSum;
use super::folders::Profile;
use super::inputs::Module;
use super::notes::Notes;
use crate::coverage::{Clamping, Corrections, Corrector, Mapping};
use crate::format::bucket::Marks;
use crate::format::{Summands, short_hash};

/// `mapping` is that of `build`.
pub(super) fn corrections(build: &Build, mapping: &Mapping, profiles: &[Profile]) -> Corrections {
    let seam = profiles
        .iter()
        .map(|it| it.marks().seam)
        .fold(0, u64::wrapping_add);
    if seam == 0 && profiles.iter().all(|it| it.entry.flight.is_empty()) {
        return Corrections::default();
    }
    let mut corrector = Corrector::new(mapping, build.version, &build.places);
    let (windows, others): (Vec<_>, Vec<_>) = (profiles.iter()).partition(|it| it.is_of_windows());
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

/// An id for each profile, or None if nothing stops at zero. The sum of profiles that have the same
/// gets the sum of their corrections.
pub(super) fn clampings(module: &Module) -> Vec<Option<String>> {
    let may_be_clamped = |it: &Profile| {
        it.manifest.summands() != Summands::Windows
            && (it.entry.flight.unseen_start || !it.entry.flight.frames.is_empty())
    };
    // What keeps the mapping from being read will keep a report from it too, which then says so.
    let build = (module.profiles.iter().any(may_be_clamped))
        .then(|| Build::open(module, &[], &mut Notes::default()));
    let mut corrector = build.as_ref().and_then(|build| {
        Some((
            build,
            Corrector::new(build.mapping.as_ref()?, build.version, &build.places),
        ))
    });
    let id = |profile: &Profile| match &mut corrector {
        Some((build, corrector)) if may_be_clamped(profile) => {
            let found = corrector.add(&profile.entry.flight, || counters(build, &[profile]));
            let id =
                || short_hash(&[&postcard::to_stdvec(&found).expect("it has only plain fields")]);
            (found != Clamping::default()).then(id)
        }
        _ => profile.marks().clamping,
    };
    module.profiles.iter().map(id).collect()
}

/// The sum of all has said why a file cannot be read, and has nothing of it.
fn counters(build: &Build, profiles: &[&Profile]) -> Option<Vec<u64>> {
    let mut sum = build.sum(&[], &mut Notes::default());
    let files = Vec::from_iter(profiles.iter().map(|it| it.file.as_path()));
    sum.add_files(&files).is_empty().then_some(sum.counters)
}
