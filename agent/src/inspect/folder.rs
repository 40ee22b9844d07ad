//! An output folder.

use std::path::Path;

use super::findings::{Collected, Inspection, Module, Subject};
use crate::format::{Manifest, ModuleEntry};
use crate::store::Listing;

pub(crate) fn of_folder(path: &Path) -> anyhow::Result<Inspection> {
    let listing = Listing::read(path)?;
    let subject = Subject::Folder {
        path: path.to_string_lossy().into_owned(),
        processes: listing.manifests.into_iter().map(collected).collect(),
    };
    Ok(Inspection::new(subject, listing.problems))
}

fn collected(manifest: Manifest) -> Collected {
    let profiles = manifest.profiles.iter().map(|profile| Module {
        raw_version: Some(profile.raw_version),
        mode: profile.mode.clone(),
        functions: Some(profile.functions),
        counters: Some(profile.counters),
        profile: Some(profile.file.clone()),
        incomplete: profile.incomplete.clone(),
        ..named(&profile.module)
    });
    let refused = manifest.refused.iter().map(|refused| Module {
        refused: Some(refused.cause.clone()),
        ..named(&refused.module)
    });
    Collected {
        modules: profiles.chain(refused).collect(),
        process: manifest.process,
        end: manifest.end,
        samples: manifest.samples,
    }
}

fn named(entry: &ModuleEntry) -> Module {
    Module {
        target: entry.target.clone(),
        path: entry.path.clone(),
        digest: Some(entry.digest.clone()),
        build_id: entry.build_id.clone(),
        non_atomic: entry.non_atomic,
        ..Module::default()
    }
}
