//! What a sum that `merge` made keeps of its runs, beside their counts. docs/fleet.md describes the
//! format, which is a part of the manifest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Container, Identity};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Merged {
    pub(crate) of: Summands,
    pub(crate) service: String,
    /// What the runs may have differed in, so that they cannot be chosen by it.
    pub(crate) forgot: BTreeSet<Detail>,
    /// The digests and build ids of the modules that each of the processes loaded.
    pub(crate) builds: BTreeSet<String>,
    /// The earliest and the latest of the times by which the runs would be chosen.
    pub(crate) times: Option<[String; 2]>,
    /// For each compilation target. Windows have only the `runs` of each profile.
    pub(crate) processes: BTreeMap<String, u64>,
    /// These three are marks of windows. The first two are by the profile, if it has any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) seams: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) clampings: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) new_flags_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Summands {
    #[default]
    Processes,
    /// The daemon's sums of finished runs.
    Sums,
    /// A call can begin in one window and end in another, so only the sum of all has a meaning.
    Windows,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Detail {
    Node,
    Pod,
    /// The label and the command line.
    Test,
    Job,
}

impl Merged {
    /// Takes in runs whose times lie between these two.
    pub(crate) fn widen(&mut self, [first, last]: [&str; 2]) {
        let times = (self.times).get_or_insert_with(|| [first.into(), last.into()]);
        if first < times[0].as_str() {
            times[0] = first.into();
        }
        if last > times[1].as_str() {
            times[1] = last.into();
        }
    }

    pub(crate) fn count(&mut self, target: &str, processes: u64) {
        let sum = self.processes.entry(target.into()).or_default();
        *sum = sum.saturating_add(processes);
    }
}

impl Identity {
    /// What a report chooses and names a run by, less what is `forgotten`.
    pub(crate) fn without(&self, forgotten: &BTreeSet<Detail>) -> Self {
        let keeps = |detail| !forgotten.contains(&detail);
        let text = |text: &String, detail| match keeps(detail) {
            true => text.clone(),
            false => String::new(),
        };
        let is_named_by_command = keeps(Detail::Test) && self.label.is_none();
        let command_line = self.command_line.iter().filter(|_| is_named_by_command);
        Self {
            name: self.name.clone(),
            executable: self.executable.clone(),
            host: text(&self.host, Detail::Node),
            job: self.job.clone().filter(|_| keeps(Detail::Job)),
            label: self.label.clone().filter(|_| keeps(Detail::Test)),
            command_line: command_line.cloned().collect(),
            kubernetes: self.kubernetes.as_ref().map(|it| Container {
                pod: text(&it.pod, Detail::Pod),
                ..it.clone()
            }),
            ..Self::default()
        }
    }
}
