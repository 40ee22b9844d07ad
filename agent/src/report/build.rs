//! One build, with all that is needed to make sense of its profiles.

use std::path::PathBuf;
use std::sync::Arc;

use super::binaries::{self, BinaryError};
use super::folders::Profile;
use super::inputs::Module;
use super::notes::Notes;
use super::sum::Sum;
use crate::coverage::Mapping;
use crate::format::profraw::counter_places;
use crate::format::{CounterPlace, ModuleMapping, VersionWord};
use crate::store::read_profile;

pub(super) struct Build {
    /// As messages call it.
    pub(super) name: String,
    pub(super) version: VersionWord,
    /// None if it has no line coverage.
    pub(super) mapping: Option<Arc<Mapping>>,
    /// In the form of a profile's section of names.
    pub(super) names: Vec<u8>,
    /// Empty if it never ran.
    pub(super) places: Vec<CounterPlace>,
    counters: usize,
    bitmap_bytes: usize,
}

impl Build {
    /// `given` are the files of `--object`. What is missing is noted.
    pub(super) fn open(module: &Module, given: &[PathBuf], notes: &mut Notes) -> Self {
        let mut build = Self {
            name: module.name(),
            version: module.version,
            mapping: None,
            names: Vec::new(),
            places: Vec::new(),
            counters: 0,
            bitmap_bytes: 0,
        };
        // Every profile of a build has the same records.
        let first = module.profiles.iter().find_map(|profile| {
            (read_profile(&profile.file).inspect_err(|cause| notes.problem(format!("{cause:#}"))))
                .ok()
        });
        if let Some((layout, frame, _)) = first {
            build.places = counter_places(&layout, &frame.records);
            build.names = layout.names().into();
            build.counters = layout.counters();
            build.bitmap_bytes = layout.sections().bitmap.len as usize;
        }
        if module.version.is_ir_level() {
            notes.remark(format!(
                "{} was built for PGO, so it has no coverage mapping; --format profdata makes its \
                 input for -fprofile-use",
                build.name
            ));
        }
        if (module.is_correlated || !module.version.is_ir_level())
            && let Some(found) = find_mapping(module, given, notes)
        {
            build.take(module, found, given, notes);
        }
        build
    }

    fn take(
        &mut self,
        module: &Module,
        found: ModuleMapping,
        given: &[PathBuf],
        notes: &mut Notes,
    ) {
        let (name, has_regions) = (&self.name, found.has_regions());
        if module.is_correlated && found.places.is_empty() {
            return notes.problem(format!(
                "left out {name}: it was built for correlation, and its file has no function \
                 records; if it was stripped, give the unstripped file with --object FILE"
            ));
        }
        if self.version.is_ir_level() {
            self.places.extend(found.places);
            self.names = found.names;
            return;
        }
        // A damaged copy of the build may have been the first to be stored.
        let parse = |it: &ModuleMapping| Mapping::parse(&it.units, &it.functions, &it.names);
        let parsed = parse(&found).or_else(|cause| match binaries::find(module, given) {
            Ok(binary) => parse(&binary.mapping),
            Err(_) => Err(cause),
        });
        self.places.extend(found.places);
        self.names = found.names;
        match parsed {
            _ if !has_regions => notes.remark(format!(
                "{name} has no coverage mapping; build it with -fcoverage-mapping or, if it was \
                 stripped, give the unstripped file with --object FILE"
            )),
            Ok(mapping) => self.mapping = Some(Arc::new(mapping)),
            Err(cause) => notes.problem(format!("cannot use the mapping of {name}: {cause}")),
        }
    }

    /// Adds up any of its profiles. One that cannot be read is noted and left out.
    pub(super) fn sum(&self, profiles: &[Profile], notes: &mut Notes) -> Sum {
        let mut sum = Sum::zero(self.version, self.counters, self.bitmap_bytes);
        let files: Vec<_> = profiles.iter().map(|it| it.file.as_path()).collect();
        for cause in sum.add_files(&files) {
            notes.problem(format!("{cause:#}"));
        }
        sum
    }
}

/// The one that the folder has stored, or else the binary's.
fn find_mapping(module: &Module, given: &[PathBuf], notes: &mut Notes) -> Option<ModuleMapping> {
    let stored = module.stored.as_ref().and_then(|packed| {
        let note = |cause: &_| {
            notes.remark(format!(
                "ignored the stored mapping of {}: {cause}",
                module.name()
            ));
        };
        packed.unpack().inspect_err(note).ok()
    });
    if !stored.as_ref().is_some_and(|it| module.is_described_by(it)) {
        match binaries::find(module, given) {
            Ok(binary) => return Some(binary.mapping),
            Err(cause) if stored.is_none() || matches!(cause, BinaryError::Ambiguous(_)) => {
                notes.problem(cause);
            }
            Err(_) => {}
        }
    } else if !module.version.is_ir_level() && binaries::is_rebuilt(module) {
        notes.remark(format!(
            "{} has been rebuilt since it was profiled, so its line numbers may not be those of \
             today's sources; collect into a fresh folder to leave the old build out",
            module.name()
        ));
    }
    stored
}
