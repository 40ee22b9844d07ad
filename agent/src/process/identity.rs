//! Who a process is, as the manifest records it.

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;
use std::{fs, io};

use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{AccessError, Process, Thread};

const JOB_VARIABLES: &[&str] = &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
/// A launcher's own rank comes before the scheduler's, which under `mpirun` numbers the nodes.
const RANK_VARIABLES: &[&str] = &[
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
];

/// Tells this boot of this machine, and the namespace that gives pids their meaning, from others.
static PID_SPACE: LazyLock<PidSpace> = LazyLock::new(|| PidSpace {
    boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_default()
        .trim()
        .into(),
    pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PidSpace {
    boot_id: String,
    pid_namespace: u64,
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
}

impl Process {
    /// The identity as it is now; an exec changes the name, but not the id.
    pub(crate) fn identity(&self, thread: Thread) -> io::Result<Identity> {
        let stat = self.leader().stat()?;
        let status = self.leader().status()?;
        let serial = self.handle.serial()?;
        let environment = thread.environment();
        let first_of = |names: &[&str]| {
            let value = names.iter().find_map(|name| environment.get(name))?;
            Some(String::from_utf8_lossy(value).into_owned())
        };
        Ok(Identity {
            id: short_hash(&[
                PID_SPACE.boot_id.as_bytes(),
                &PID_SPACE.pid_namespace.to_le_bytes(),
                &stat.pid.to_le_bytes(),
                &stat.starttime.to_le_bytes(),
                &serial.to_le_bytes(),
            ]),
            pid: stat.pid,
            namespace_pid: status
                .nspid
                .and_then(|pids| pids.last().copied())
                .unwrap_or(stat.pid),
            parent_pid: stat.ppid,
            name: stat.comm,
            executable: fs::read_link(thread.path("exe"))
                .ok()
                .map(|path| path.to_string_lossy().into_owned()),
            uid: status.ruid,
            host: nix::unistd::gethostname()?.to_string_lossy().into_owned(),
            space: PID_SPACE.clone(),
            cgroup: thread
                .cgroups()
                .and_then(|paths| paths.into_iter().min_by_key(|path| path == "/")),
            job: first_of(JOB_VARIABLES),
            rank: first_of(RANK_VARIABLES).and_then(|rank| rank.parse().ok()),
        })
    }
}

impl Identity {
    /// For a process of this machine. One that another pid namespace's agent saw cannot be told.
    pub(crate) fn is_known_to_be_gone(&self) -> bool {
        if self.space != *PID_SPACE {
            return self.space.boot_id != PID_SPACE.boot_id;
        }
        match Process::open(Pid::from_raw(self.pid)) {
            Ok(process) => process
                .identity(process.leader())
                .is_ok_and(|now| now.id != self.id),
            Err(cause) => matches!(
                cause,
                AccessError::NoProcess(_) | AccessError::NotAProcess { .. }
            ),
        }
    }
}

impl Thread {
    /// Its paths in systemd's own hierarchy, where there is one, and in the unified one.
    pub(crate) fn cgroups(self) -> Option<Vec<String>> {
        let groups: procfs::ProcessCGroups = self.parse("cgroup").ok()?;
        let named = groups
            .into_iter()
            .filter(|group| group.hierarchy == 0 || group.controllers == ["name=systemd"]);
        Some(named.map(|group| group.pathname).collect())
    }
}

/// Sixteen hexadecimal digits that stand for `parts` in a file name.
pub(crate) fn short_hash(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..8])
}
