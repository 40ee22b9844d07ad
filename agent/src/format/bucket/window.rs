//! A window's object: what one service ran in a span of time. A field may be added, but none changed
//! or taken away.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::envelope::{Envelope, ObjectError};
use super::sparse::{read_number, write_number};
use super::{BuildId, Executions};
use crate::format::{Container, Flight, Identity, ModuleEntry, Name};

const ENVELOPE: Envelope = Envelope {
    magic: *b"PDWINDW\n",
    max_bytes: 128 << 20,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub(crate) service: String,
    pub(crate) parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) losses: Vec<Loss>,
}

/// What the processes of a part have in common. A field is empty if they differ in it.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Source {
    pub(crate) node: String,
    pub(crate) executable: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) job: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kubernetes: Option<Container>,
}

/// What some processes ran in one build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) build: BuildId,
    pub(crate) module: ModuleEntry,
    pub(crate) source: Source,
    /// None if the counts go back to before the agent came.
    #[serde(with = "time::optional")]
    pub(crate) start: Option<SystemTime>,
    #[serde(with = "time")]
    pub(crate) end: SystemTime,
    /// The number of processes that no earlier window has counts of.
    pub(crate) runs: u64,
    pub(crate) marks: Marks,
    #[serde(skip)]
    pub(crate) executions: Executions,
}

/// What a reader must know of a part's counts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    pub(crate) may_lag: bool,
    pub(crate) inherited_counts: bool,
    pub(crate) incomplete: Option<String>,
    /// It lacks the single-byte counters, MC/DC bits and timestamps that an earlier window has of
    /// the same process, whether or not their code ran again.
    pub(crate) new_flags_only: bool,
    /// Of the processes that ended in it, from their start to their end.
    pub(crate) ended: Flight,
    /// Where a process goes on into a later window, a random number is added here and subtracted
    /// there. So this is zero in a sum that has every window of each of its processes.
    pub(crate) seam: u64,
    /// Only `merge` writes this, for whole processes whose corrected counts stop at zero. Such a
    /// part may be added only to those that have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) clamping: Option<String>,
}

/// Executions that no part has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub(crate) source: Source,
    #[serde(with = "time")]
    pub(crate) end: SystemTime,
    /// The one that was refused. None for a loss of device counts.
    pub(crate) module: Option<ModuleEntry>,
    pub(crate) cause: String,
}

impl From<&Identity> for Source {
    fn from(process: &Identity) -> Self {
        Self {
            node: process.host.clone(),
            executable: process.executable.clone(),
            label: process.label.clone(),
            job: process.job.clone(),
            kubernetes: process.kubernetes.clone(),
        }
    }
}

impl Source {
    fn keep_common(&mut self, other: &Self) {
        fn keep<T: PartialEq + Default>(own: &mut T, other: &T) {
            if own != other {
                *own = T::default();
            }
        }
        keep(&mut self.node, &other.node);
        keep(&mut self.executable, &other.executable);
        keep(&mut self.label, &other.label);
        keep(&mut self.job, &other.job);
        match (&mut self.kubernetes, &other.kubernetes) {
            (Some(own), Some(other)) => {
                keep(&mut own.namespace, &other.namespace);
                keep(&mut own.pod, &other.pod);
                keep(&mut own.container, &other.container);
                keep(&mut own.image, &other.image);
            }
            (own, _) => *own = None,
        }
    }
}

impl Marks {
    /// The calls that the counts have only a part of.
    pub(crate) fn flight(&self) -> Flight {
        match self.seam {
            0 => self.ended.clone(),
            _ => Flight::UNSEEN,
        }
    }

    fn add(&mut self, other: &Self) {
        self.may_lag |= other.may_lag;
        self.inherited_counts |= other.inherited_counts;
        self.incomplete = self.incomplete.take().or_else(|| other.incomplete.clone());
        self.new_flags_only |= other.new_flags_only;
        if !other.ended.is_empty() {
            self.ended.add(&other.ended);
        }
        self.seam = self.seam.wrapping_add(other.seam);
    }
}

pub(crate) type PartKey = ((BuildId, String, String, Option<String>), Source, bool);

impl Part {
    /// A node keeps parts apart that differ in this.
    pub(crate) fn key(&self) -> PartKey {
        (self.kind(), self.source.clone(), self.start.is_some())
    }

    /// Parts can be added if this is the same. One blank profile can have several mappings.
    pub(crate) fn kind(&self) -> (BuildId, String, String, Option<String>) {
        let module = &self.module;
        let (target, digest) = (module.target.clone(), module.digest.clone());
        (self.build, target, digest, module.mapping.clone())
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.module.object = (self.module.object.take()).or_else(|| other.module.object.clone());
        self.module.non_atomic |= other.module.non_atomic;
        self.source.keep_common(&other.source);
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.runs = self.runs.saturating_add(other.runs);
        self.marks.add(&other.marks);
        self.executions.add(&other.executions);
    }

    /// Its coverage mapping and its code object, which a bucket has unless the node lacked them.
    pub(crate) fn files(&self) -> impl Iterator<Item = Name> {
        self.module.files()
    }
}

impl Window {
    /// Takes half of its parts into another, for one that is too large for an object.
    pub(crate) fn split_off_half(&mut self) -> Self {
        Self {
            service: self.service.clone(),
            parts: self.parts.split_off(self.parts.len() / 2),
            losses: Vec::new(),
        }
    }

    /// The time in its key. None if it is empty.
    pub(crate) fn end(&self) -> Option<SystemTime> {
        let losses = self.losses.iter().map(|it| it.end);
        self.parts.iter().map(|it| it.end).chain(losses).max()
    }

    /// Leaves one part for each [`Part::key`].
    pub(crate) fn add_up_parts(&mut self) {
        self.parts.sort_by_cached_key(Part::key);
        self.parts.dedup_by(|later, kept| {
            let is_same = later.key() == kept.key();
            if is_same {
                kept.add(later);
            }
            is_same
        });
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, ObjectError> {
        let description = serde_json::to_vec(self).expect("a window has only plain fields");
        let mut content = Vec::new();
        write_number(description.len() as u64, &mut content);
        content.extend(description);
        (self.parts.iter()).for_each(|part| part.executions.write(&mut content));
        ENVELOPE.pack(&content)
    }

    pub(crate) fn decode(object: &[u8]) -> Result<Self, ObjectError> {
        Self::parse(&ENVELOPE.unpack(object)?).ok_or(ObjectError::Damaged)
    }

    /// From what the envelope holds.
    pub(crate) fn parse(mut content: &[u8]) -> Option<Self> {
        let len = read_number(&mut content)?;
        let mut window: Self = serde_json::from_slice(content.split_off(..len as usize)?).ok()?;
        for part in &mut window.parts {
            part.executions = Executions::read(&mut content)?;
        }
        content.is_empty().then_some(window)
    }
}

/// Times are stored as a manifest has them.
mod time {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::format::timestamp;

    pub(super) fn serialize<S: Serializer>(time: &SystemTime, out: S) -> Result<S::Ok, S::Error> {
        timestamp(*time).serialize(out)
    }

    pub(super) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<SystemTime, D::Error> {
        humantime::parse_rfc3339(&String::deserialize(from)?).map_err(Error::custom)
    }

    pub(super) mod optional {
        use super::*;

        pub(crate) fn serialize<S: Serializer>(
            time: &Option<SystemTime>,
            out: S,
        ) -> Result<S::Ok, S::Error> {
            time.map(timestamp).serialize(out)
        }

        pub(crate) fn deserialize<'a, D: Deserializer<'a>>(
            from: D,
        ) -> Result<Option<SystemTime>, D::Error> {
            let time = Option::<String>::deserialize(from)?.map(|it| humantime::parse_rfc3339(&it));
            time.transpose().map_err(Error::custom)
        }
    }
}
