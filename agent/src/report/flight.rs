//! The corrections that a build's profiles call for.

use super::build::Build;
use super::inputs::Profile;
use super::notes::Notes;
use crate::coverage::{Corrections, Corrector, Mapping};

/// `mapping` is that of `build`.
pub(super) fn corrections(build: &Build, mapping: &Mapping, profiles: &[Profile]) -> Corrections {
    let mut corrector = None;
    for profile in profiles.iter().filter(|it| !it.entry.flight.is_empty()) {
        // The sum of all has said why a file cannot be read, and has nothing of it.
        let read = || {
            let mut sum = build.sum(&[], &mut Notes::default());
            let failures = sum.add_files(&[&profile.file]);
            failures.is_empty().then_some(sum.counters)
        };
        (corrector.get_or_insert_with(|| Corrector::new(mapping, build.version, &build.places)))
            .add(&profile.entry.flight, read);
    }
    corrector.map(Corrector::finish).unwrap_or_default()
}
