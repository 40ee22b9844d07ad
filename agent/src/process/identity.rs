//! Finding out who a process is.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, OnceLock};
use std::{fs, io};

use nix::unistd::Pid;

use super::{AccessError, Process, Thread, container_of};
use crate::format::{Identity, PidSpace, short_hash};

const JOB_VARIABLES: &[&str] = &["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"];
/// A launcher's own rank comes before the scheduler's, which under `mpirun` numbers the nodes.
const RANK_VARIABLES: &[&str] = &[
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "SLURM_PROCID",
];
const LABEL_VARIABLE: &str = "PROFDRAIN_LABEL";
/// Of a label, and of a command line. Each change of a manifest writes them again.
pub(crate) const MAX_DESCRIPTION_BYTES: usize = 4096;

/// What the user wants said of each process, besides who it is.
#[derive(Default)]
pub(crate) struct Description {
    /// In place of the one in the process's environment.
    pub(crate) label: Option<String>,
    pub(crate) has_command_line: bool,
}

static PID_SPACE: LazyLock<PidSpace> = LazyLock::new(|| PidSpace {
    boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .unwrap_or_default()
        .trim()
        .into(),
    pid_namespace: fs::metadata("/proc/self/ns/pid").map_or(0, |namespace| namespace.ino()),
});

/// The same in every container of a machine, until it is started again.
pub(crate) fn boot_id() -> &'static str {
    &PID_SPACE.boot_id
}

static CHOSEN_HOST_NAME: OnceLock<String> = OnceLock::new();

/// For an agent in a pod, whose own host name is the pod's.
pub(crate) fn set_host_name(name: String) {
    CHOSEN_HOST_NAME.get_or_init(|| name);
}

/// What stored files call this machine.
pub(crate) fn host_name() -> io::Result<String> {
    match CHOSEN_HOST_NAME.get() {
        Some(name) => Ok(name.clone()),
        None => Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned()),
    }
}

/// The identity as it is now; an exec changes the name, but not the id.
pub(crate) fn identity_of(process: &Process, thread: Thread) -> io::Result<Identity> {
    let stat = process.leader().stat()?;
    let status = process.leader().status_text()?;
    let serial = process.serial()?;
    let environment = thread.environment();
    let cgroups = thread.cgroups().unwrap_or_default();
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
        namespace_pid: (status.numbers("NSpid").last()).map_or(stat.pid, u32::cast_signed),
        parent_pid: stat.ppid,
        name: stat.comm,
        executable: fs::read_link(thread.path("exe"))
            .ok()
            .map(|path| path.to_string_lossy().into_owned()),
        uid: status.numbers("Uid").next().ok_or(nix::Error::ESRCH)?,
        host: host_name()?,
        space: PID_SPACE.clone(),
        cgroup: cgroups.iter().min_by_key(|&path| path == "/").cloned(),
        job: first_of(JOB_VARIABLES),
        rank: first_of(RANK_VARIABLES).and_then(|rank| rank.parse().ok()),
        label: (environment.get(LABEL_VARIABLE).filter(|it| !it.is_empty())).map(|label| {
            String::from_utf8_lossy(&label[..label.len().min(MAX_DESCRIPTION_BYTES)]).into()
        }),
        command_line: Vec::new(),
        kubernetes: container_of(&cgroups)?,
    })
}

impl Description {
    /// Like [`identity_of`], for a manifest.
    pub(crate) fn identify(&self, process: &Process, thread: Thread) -> io::Result<Identity> {
        let mut identity = identity_of(process, thread)?;
        identity.label = self.label.clone().or(identity.label);
        if self.has_command_line {
            identity.command_line = command_line(thread).unwrap_or_default();
        }
        Ok(identity)
    }
}

fn command_line(thread: Thread) -> io::Result<Vec<String>> {
    let mut bytes = Vec::new();
    (thread.open("cmdline")?.take(MAX_DESCRIPTION_BYTES as u64)).read_to_end(&mut bytes)?;
    // A process that has set its title pads it with zeros.
    let words = String::from_utf8_lossy(&bytes);
    let words = words.trim_end_matches('\0').split_terminator('\0');
    Ok(words.map(Into::into).collect())
}

/// For a process of this machine. One that another pid namespace's agent saw cannot be told.
pub(crate) fn is_known_to_be_gone(identity: &Identity) -> bool {
    if identity.space != *PID_SPACE {
        return identity.space.boot_id != PID_SPACE.boot_id;
    }
    match Process::open(Pid::from_raw(identity.pid)) {
        Ok(process) => {
            identity_of(&process, process.leader()).is_ok_and(|now| now.id != identity.id)
        }
        Err(cause) => matches!(
            cause,
            AccessError::NoProcess(_) | AccessError::NotAProcess { .. }
        ),
    }
}
