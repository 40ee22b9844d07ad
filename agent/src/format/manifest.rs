//! The manifest: one JSON file a process, which says where each of its profiles came from.
//! docs/output.md describes the format. A field may be added, but none changed or taken away.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::{Flight, Identity, Merged, Name, SampleProfile, Sampling, Summands};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u32,
    pub(crate) process: Identity,
    /// `None` while the process runs, and when it was left running.
    pub(crate) end: Option<End>,
    pub(crate) profiles: Vec<Arc<ProfileEntry>>,
    pub(crate) refused: Vec<RefusedModule>,
    /// Why counts of GPU code may be missing, whether or not their code object was ever seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) device_loss: Option<String>,
    /// Only `sample` writes these two. The busiest binary comes first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) samples: Vec<SampleProfile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sampling: Option<Sampling>,
    /// Only `merge` writes this. `process` then has what the runs of its sums have in common.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) merged: Option<Box<Merged>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "how", rename_all = "snake_case")]
pub(crate) enum End {
    Exited {
        code: i32,
    },
    Signaled {
        signal: i32,
        core_dumped: bool,
    },
    /// Only a tracer or a parent learns how a process ended.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ModuleEntry {
    /// `host`, or a GPU's name.
    pub(crate) target: String,
    /// For people: bytes that are not UTF-8 are replaced. `uri` is exact.
    pub(crate) path: Option<String>,
    pub(crate) uri: String,
    pub(crate) build_id: Option<String>,
    pub(crate) digest: String,
    /// The saved copy of a code object, in this folder.
    pub(crate) object: Option<String>,
    /// The file of this folder that has its coverage mapping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) mapping: Option<String>,
    /// A code object of which [`NON_ATOMIC`] holds.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) non_atomic: bool,
}

impl ModuleEntry {
    /// Its coverage mapping and its code object.
    pub(crate) fn files(&self) -> impl Iterator<Item = Name> {
        let names = [(&self.mapping, "mappings"), (&self.object, "objects")];
        names.into_iter().filter_map(|(name, subfolder)| {
            Name::parse(name.as_ref()?).filter(|it| it.subfolder() == Some(subfolder))
        })
    }
}

pub(crate) const NON_ATOMIC: &str = "its lanes overwrite each other's counts, so only \
    covered-or-not can be trusted, and a report may miss an `else`; rebuild it with \
    -fprofile-update=atomic";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ProfileEntry {
    pub(crate) file: String,
    pub(crate) module: ModuleEntry,
    pub(crate) raw_version: u32,
    pub(crate) version_word: String,
    pub(crate) mode: Vec<String>,
    pub(crate) functions: usize,
    pub(crate) counters: usize,
    pub(crate) read_at: String,
    pub(crate) reason: Reason,
    /// Each kind of reading so far, in the order in which it first came.
    pub(crate) reasons: Vec<Reason>,
    /// A kernel may have been running, with counts still in the GPU's cache.
    pub(crate) may_lag: bool,
    /// The process was forked before the agent came, so its parent's earlier counts are included.
    pub(crate) inherited_counts: bool,
    /// Why executions after the last good reading are missing, if they are.
    pub(crate) incomplete: Option<String>,
    /// The time of the reading whose counts were taken off.
    pub(crate) since: Option<String>,
    /// The number of processes whose counts the file holds, if it is a sum of finished runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) runs: Option<u64>,
    /// The calls that the counts have only a part of.
    #[serde(default, skip_serializing_if = "Flight::is_empty")]
    pub(crate) flight: Flight,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RefusedModule {
    pub(crate) module: ModuleEntry,
    pub(crate) cause: String,
}

/// Why counters were read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Reason {
    Snapshot,
    Attach,
    Interval,
    Exit,
    Unload,
    HsaShutDown,
    Exec,
    Merge,
    End,
    Detach,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ManifestError {
    #[error("it has version {0}, and this profdrain reads up to {VERSION}; upgrade profdrain")]
    TooNew(u32),
    #[error("it is not a profdrain manifest: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Manifest {
    pub(crate) fn new(process: Identity) -> Self {
        Self {
            version: VERSION,
            process,
            end: None,
            profiles: Vec::new(),
            refused: Vec::new(),
            device_loss: None,
            samples: Vec::new(),
            sampling: None,
            merged: None,
        }
    }

    /// Those with a profile, and those that were refused one.
    pub(crate) fn modules(&self) -> impl Iterator<Item = &ModuleEntry> {
        let read = self.profiles.iter().map(|it| &it.module);
        read.chain(self.refused.iter().map(|it| &it.module))
    }

    pub(crate) fn summands(&self) -> Summands {
        match &self.merged {
            Some(merged) => merged.of,
            None if self.profiles.iter().any(|it| it.runs.is_some()) => Summands::Sums,
            None => Summands::Processes,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.profiles.is_empty() && self.refused.is_empty() && self.device_loss.is_none()
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        match serde_json::from_slice::<Versioned>(bytes)?.version {
            ..=VERSION => Ok(serde_json::from_slice(bytes)?),
            newer => Err(ManifestError::TooNew(newer)),
        }
    }

    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec_pretty(self).expect("a manifest has only plain fields");
        bytes.push(b'\n');
        bytes
    }
}

impl ProfileEntry {
    /// Whether other processes may count in the same counters.
    pub(crate) fn is_shared(&self) -> bool {
        Name::parse(&self.file).is_some_and(|it| it.is_shared_profile())
    }

    /// For a file that the counts of `run` have been added to.
    pub(crate) fn absorb(&mut self, run: &Self) {
        self.runs = Some(self.runs.unwrap_or(1).saturating_add(run.runs.unwrap_or(1)));
        self.flight.add(&run.flight);
        self.may_lag |= run.may_lag;
        self.inherited_counts |= run.inherited_counts;
        self.incomplete = self.incomplete.take().or_else(|| run.incomplete.clone());
        self.module.object = self
            .module
            .object
            .take()
            .or_else(|| run.module.object.clone());
        if run.read_at > self.read_at {
            (self.read_at, self.reason) = (run.read_at.clone(), run.reason);
        }
        let new_reasons: Vec<_> = run
            .reasons
            .iter()
            .filter(|reason| !self.reasons.contains(reason))
            .collect();
        self.reasons.extend(new_reasons);
    }
}

impl End {
    /// From a status as `wait` gives it.
    pub(crate) fn of_status(status: i32) -> Self {
        if libc::WIFSIGNALED(status) {
            Self::Signaled {
                signal: libc::WTERMSIG(status),
                core_dumped: libc::WCOREDUMP(status),
            }
        } else {
            Self::Exited {
                code: libc::WEXITSTATUS(status),
            }
        }
    }

    /// The status that a shell shows.
    pub(crate) fn shell_status(self) -> Option<u8> {
        match self {
            Self::Exited { code } => Some(code as u8),
            Self::Signaled { signal, .. } => Some(128 | signal as u8),
            Self::Unknown => None,
        }
    }
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited { code } => write!(out, "exited with status {code}"),
            Self::Signaled { signal, .. } => match Signal::try_from(signal) {
                Ok(signal) => write!(out, "was killed by {signal}"),
                Err(_) => write!(out, "was killed by signal {signal}"),
            },
            Self::Unknown => out.write_str("ended"),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// RFC 3339 in UTC, as every time in a stored format is.
pub(crate) fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_micros(time).to_string()
}
