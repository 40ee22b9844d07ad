//! Noticing counters that cannot be told apart by run, because processes in continuous mode share them.

use std::collections::HashMap;

use super::by_test::test_name;
use super::notes::Notes;
use crate::format::Manifest;
use crate::text::Text;

pub(super) struct Sharing {
    is_by_test: bool,
    /// For each profile's name, whether the first process to list it is chosen, and its test.
    first: HashMap<String, (bool, String)>,
}

impl Sharing {
    pub(super) fn new(is_by_test: bool) -> Self {
        let first = HashMap::new();
        Self { is_by_test, first }
    }

    pub(super) fn add(&mut self, manifest: &Manifest, is_chosen: bool, notes: &mut Notes) {
        let test = || test_name(&manifest.process);
        for entry in (manifest.profiles.iter()).filter(|it| it.is_shared()) {
            let first =
                (self.first.entry(entry.file.clone())).or_insert_with(|| (is_chosen, test()));
            let effect = match first {
                (was_chosen, _) if *was_chosen != is_chosen => {
                    "chosen runs and others share, so the counts are those of all"
                }
                (_, other) if self.is_by_test && is_chosen && *other != test() => {
                    "several tests share, so the last of them gets the lines of all"
                }
                _ => continue,
            };
            notes.remark(format!(
                "{} has counters that {effect}; take %c out of LLVM_PROFILE_FILE",
                Text::of(entry.module.path.as_ref().unwrap_or(&entry.module.uri))
            ));
        }
    }
}
