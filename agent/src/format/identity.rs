//! Who a process is, as the manifest records it.

use serde::{Deserialize, Serialize};

/// Tells one boot of a machine, and the namespace that gives pids their meaning, from others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PidSpace {
    pub(crate) boot_id: String,
    pub(crate) pid_namespace: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The same for every agent that meets this process, and different for every other process.
    pub(crate) id: String,
    pub(crate) pid: i32,
    /// The pid that the process itself sees.
    pub(crate) namespace_pid: i32,
    pub(crate) parent_pid: i32,
    pub(crate) name: String,
    pub(crate) executable: Option<String>,
    pub(crate) uid: u32,
    pub(crate) host: String,
    #[serde(flatten)]
    pub(crate) space: PidSpace,
    pub(crate) cgroup: Option<String>,
    pub(crate) job: Option<String>,
    pub(crate) rank: Option<u32>,
    /// The user's name for the run, such as that of a test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) label: Option<String>,
    /// Empty if it was not recorded, since it can hold secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) command_line: Vec<String>,
    /// Absent outside Kubernetes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) kubernetes: Option<Container>,
}

/// A container of a Kubernetes pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Container {
    pub(crate) namespace: String,
    pub(crate) pod: String,
    pub(crate) container: String,
    pub(crate) image: String,
}

impl Container {
    /// As `NAMESPACE/POD/CONTAINER`.
    pub(crate) fn full_name(&self) -> String {
        format!("{}/{}/{}", self.namespace, self.pod, self.container)
    }
}
