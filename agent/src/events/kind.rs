//! The kinds of events, and the choice among them that `--event-filter` makes.

use std::str::FromStr;

use serde::Serialize;

/// Whose event it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Source {
    Agent,
    Hip,
    OpenAcc,
}

/// An event's name, without `_start` or `_end` where it comes as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Process,
    Module,
    Profile,
    RuntimeShutdown,
    DeviceInit,
    DeviceShutdown,
    Alloc,
    Free,
    Upload,
    Download,
    Copy,
    Launch,
    Wait,
    EnterData,
    ExitData,
    Update,
    Compute,
}

use Kind::*;
use Source::*;

const SOURCES: [(&str, Source); 3] = [("agent", Agent), ("hip", Hip), ("openacc", OpenAcc)];
/// In the order of the variants.
const KINDS: [(Kind, &str, &[&str]); 17] = [
    (Process, "process", &["_start", "_exec", "_end"]),
    (Module, "module", &["_load", "_unload"]),
    (Profile, "profile_written", &[""]),
    (RuntimeShutdown, "runtime_shutdown", &[""]),
    (DeviceInit, "device_init", PAIR),
    (DeviceShutdown, "device_shutdown", PAIR),
    (Alloc, "alloc", &[""]),
    (Free, "free", &[""]),
    (Upload, "enqueue_upload", PAIR),
    (Download, "enqueue_download", PAIR),
    (Copy, "enqueue_copy", PAIR),
    (Launch, "enqueue_launch", PAIR),
    (Wait, "wait", PAIR),
    (EnterData, "enter_data", PAIR),
    (ExitData, "exit_data", PAIR),
    (Update, "update", PAIR),
    (Compute, "compute_construct", PAIR),
];
const PAIR: &[&str] = &["_start", "_end"];

impl Kind {
    pub(super) fn stem(self) -> &'static str {
        KINDS[self as usize].1
    }

    pub(super) fn is_pair(self) -> bool {
        KINDS[self as usize].2 == PAIR
    }
}

/// One word of `--event-filter`. What it leaves open, it does not narrow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Choice {
    Source(Source),
    Kind(Kind),
    Event(Kind, &'static str),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        let word = word.trim().to_ascii_lowercase().replace('-', "_");
        let word = word.strip_prefix("acc_ev_").unwrap_or(&word);
        let of_source = SOURCES.iter().find(|(name, _)| *name == word);
        let of_kind = KINDS.iter().find_map(|&(kind, stem, endings)| {
            let short = stem.strip_prefix("enqueue_").unwrap_or(stem);
            match word.strip_prefix(stem).or(word.strip_prefix(short))? {
                "" => Some(Self::Kind(kind)),
                rest => Some(Self::Event(kind, endings.iter().find(|it| **it == rest)?)),
            }
        });
        (of_source.map(|it| Self::Source(it.1)).or(of_kind)).ok_or_else(|| {
            let words = SOURCES
                .iter()
                .map(|it| it.0)
                .chain(KINDS.iter().map(|it| it.1));
            format!("choose from {}", words.collect::<Vec<_>>().join(", "))
        })
    }
}

/// No choice at all lets everything through.
#[derive(Clone, Debug)]
pub(super) struct Filter(pub(super) Vec<Choice>);

impl Filter {
    /// With no `ending`, whether any event of the kind passes.
    pub(super) fn passes(&self, source: Source, kind: Kind, ending: Option<&str>) -> bool {
        self.0.is_empty()
            || self.0.iter().any(|&choice| match choice {
                Choice::Source(chosen) => chosen == source,
                Choice::Kind(chosen) => chosen == kind,
                Choice::Event(chosen, its) => chosen == kind && ending.is_none_or(|it| it == its),
            })
    }
}

#[cfg(test)]
mod tests {
    use super::{Choice, KINDS, Kind};

    #[test]
    fn every_name_chooses_its_own_kind() {
        for (kind, stem, _) in KINDS {
            assert_eq!((stem.parse(), kind.stem()), (Ok(Choice::Kind(kind)), stem));
        }
    }

    #[test]
    fn a_word_may_be_typed_as_openacc_spells_it_or_shortened() {
        assert_eq!(
            " ACC_EV_wait_end".parse(),
            Ok(Choice::Event(Kind::Wait, "_end"))
        );
        assert_eq!("launch".parse(), Ok(Choice::Kind(Kind::Launch)));
        assert!("alloc_end".parse::<Choice>().is_err());
    }
}
