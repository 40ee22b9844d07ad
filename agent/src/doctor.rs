//! What this machine lets this user collect, and what to do about the rest.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs, io};

use console::style;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};
use serde::Serialize;

use crate::hold::{Choice, ProbesError, check_breakpoints};
use crate::process::{may_trace_anything, ptrace_scope};
use crate::profraw::Format;
use crate::report::llvm::{self, HOW_TO_INSTALL, Llvm};
use crate::text::Text;

const JSON_VERSION: u32 = 1;
const KFD: &str = "/dev/kfd";
const HSA_RUNTIME: &str = "libhsa-runtime64.so.1";
const LIBRARY_FOLDERS: [&str; 4] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/lib",
];

#[derive(Serialize)]
pub(crate) struct Diagnosis {
    version: u32,
    /// What `--mode auto` comes to.
    mode: &'static str,
    #[serde(skip)]
    meaning: &'static str,
    checks: Vec<Check>,
    llvm: Vec<Llvm>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    state: State,
    found: String,
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Ok,
    /// Some uses are ruled out.
    Limited,
    /// Nothing can be collected.
    Blocked,
}

impl Check {
    fn ok(name: &'static str, found: impl ToString) -> Self {
        Self {
            name,
            state: State::Ok,
            found: found.to_string(),
            remedy: None,
        }
    }

    fn limited(name: &'static str, found: impl ToString, remedy: impl ToString) -> Self {
        Self {
            state: State::Limited,
            remedy: Some(remedy.to_string()),
            ..Self::ok(name, found)
        }
    }
}

impl Diagnosis {
    /// Tries the mechanisms as `run` would, on no process.
    pub(crate) fn make(llvm_folders: &[PathBuf]) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let choice = runtime.block_on(async { Choice::make(Duration::from_secs(1)).0 });
        let (mode, meaning, no_probes) = match &choice {
            Choice::Probes => (
                "probes",
                "eBPF probes catch exit, exec and unloading; ptrace catches forks and deaths",
                None,
            ),
            Choice::Breakpoints(cause) => (
                "breakpoints",
                "breakpoints catch exit, exec and unloading; ptrace catches forks and deaths",
                Some(cause),
            ),
            Choice::Tracer(cause, _) => (
                "tracer",
                "ptrace alone reads a process at its end, which misses unloaded and GPU code",
                Some(cause),
            ),
        };
        let llvm = llvm::find(llvm_folders);
        let mut checks = vec![
            kernel(no_probes),
            ebpf(no_probes),
            ptrace(ptrace_scope(), may_trace_anything()),
            perf_events(),
            kfd(),
            rocm(),
        ];
        checks.extend(tools(&llvm));
        Ok(Self {
            version: JSON_VERSION,
            mode,
            meaning,
            checks,
            llvm,
        })
    }

    pub(crate) fn can_collect(&self) -> bool {
        self.checks
            .iter()
            .all(|check| check.state != State::Blocked)
    }
}

fn setting(name: &str) -> String {
    let text = fs::read_to_string(Path::new("/proc/sys/kernel").join(name));
    text.map_or("unknown".into(), |text| text.trim().into())
}

fn kernel(no_probes: Option<&ProbesError>) -> Check {
    let release = format!("Linux {}", setting("osrelease"));
    match no_probes {
        Some(cause @ ProbesError::OldKernel) => Check::limited(
            "kernel",
            format!("{release}: {cause}"),
            "boot a newer kernel",
        ),
        _ => Check::ok("kernel", release),
    }
}

fn ebpf(no_probes: Option<&ProbesError>) -> Check {
    let (found, remedy) = match no_probes {
        None => return Check::ok("eBPF", "the probes load"),
        Some(cause @ ProbesError::NoRights { .. }) => (
            cause.to_string(),
            "use sudo; in a container, `--cap-add BPF --cap-add PERFMON`",
        ),
        Some(ProbesError::OldKernel) => (
            "the kernel is too old for the probes".into(),
            "boot a newer kernel",
        ),
        Some(cause) => (
            cause.to_string(),
            "use a kernel with CONFIG_BPF_SYSCALL and CONFIG_UPROBES, and a security policy that allows bpf()",
        ),
    };
    Check::limited("eBPF", found, remedy)
}

fn ptrace(scope: u8, is_privileged: bool) -> Check {
    const NAME: &str = "ptrace_scope";
    const LOWER: &str = "use sudo, or `sudo sysctl kernel.yama.ptrace_scope=0`";
    let blocked = |found: &str, remedy: &str| Check {
        state: State::Blocked,
        ..Check::limited(NAME, format!("{scope}: {found}"), remedy)
    };
    match (scope, is_privileged) {
        (3.., _) => blocked(
            "no process may be read",
            "set a lower kernel.yama.ptrace_scope in /etc/sysctl.d, and reboot",
        ),
        (_, true) => Check::ok(NAME, format!("{scope}: any process may be read")),
        (0, false) => Check::ok(NAME, "0: your own processes may be read"),
        (1, false) => Check::limited(
            NAME,
            "1: `run` works, but no process that is already running may be read",
            LOWER,
        ),
        (2, false) => blocked(
            "only a user with the SYS_PTRACE capability may read a process",
            LOWER,
        ),
    }
}

fn perf_events() -> Check {
    const NAME: &str = "perf_event_paranoid";
    let level = setting(NAME);
    match check_breakpoints() {
        Ok(()) => Check::ok(NAME, format!("{level}: breakpoints can be set")),
        Err(cause) => Check::limited(NAME, format!("{level}: no breakpoint can be set"), cause),
    }
}

fn kfd() -> Check {
    match eaccess(KFD, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => Check::ok(KFD, "your programs can use AMD GPUs"),
        Err(Errno::ENOENT) => Check::limited(
            KFD,
            "absent, so only CPU code can run here",
            "load the amdgpu driver, or give the container /dev/kfd and /dev/dri",
        ),
        Err(cause) => Check::limited(
            KFD,
            format!("your programs cannot open it: {}", cause.desc()),
            "join its group, as in `sudo usermod -aG render $USER`, and log in again",
        ),
    }
}

fn rocm() -> Check {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut libraries = (env::split_paths(&search_path))
        .chain(llvm::rocm_roots().into_iter().map(|root| root.join("lib")))
        .chain(LIBRARY_FOLDERS.map(PathBuf::from))
        .map(|folder| folder.join(HSA_RUNTIME));
    let Some(library) = libraries.find(|library| library.is_file()) else {
        return Check::limited(
            "ROCm",
            "not found; only HIP programs need it",
            "install ROCm, or set ROCM_PATH to where it is",
        );
    };
    let release = fs::read_to_string(library.with_file_name("../.info/version"))
        .map_or(String::new(), |release| {
            format!("{}, ", Text::of(release.trim()))
        });
    Check::ok("ROCm", format!("{release}{}", Text::of(&library)))
}

/// One check for each release that was found.
fn tools(installed: &[Llvm]) -> Vec<Check> {
    const NAME: &str = "LLVM tools";
    let mut preferred: Vec<_> = installed.iter().collect();
    preferred.sort_by_key(|llvm| llvm.cov.is_none());
    let mut releases = BTreeSet::new();
    preferred.retain(|llvm| releases.insert(llvm.release));
    let check = |llvm: &Llvm| {
        let found = format!("LLVM {}, {}", llvm.release, Text::of(&llvm.profdata));
        let mut versions = Format::ALL.iter().map(|format| format.raw_version);
        match versions.find(|&version| llvm::releases_of(version).contains(&llvm.release)) {
            None => Check::limited(NAME, format!("{found}, is too old"), HOW_TO_INSTALL),
            Some(_) if llvm.cov.is_none() => Check::limited(
                NAME,
                format!("{found}, has no llvm-cov beside it"),
                HOW_TO_INSTALL,
            ),
            Some(version) => Check::ok(NAME, format!("{found}, reads raw version {version}")),
        }
    };
    match preferred[..] {
        [] => vec![Check::limited(
            NAME,
            "not found; only `report` needs them",
            HOW_TO_INSTALL,
        )],
        _ => preferred.into_iter().map(check).collect(),
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self
            .checks
            .iter()
            .map(|check| check.name.len())
            .max()
            .unwrap_or(0);
        for Check {
            name,
            state,
            found,
            remedy,
        } in &self.checks
        {
            let mark = match state {
                State::Ok => style("ok").green(),
                State::Limited => style("limited").yellow(),
                State::Blocked => style("blocked").red(),
            };
            writeln!(out, "{mark:7}  {name:width$}  {found}")?;
            if let Some(remedy) = remedy {
                writeln!(out, "{:9}{} {remedy}", "", style("remedy:").dim())?;
            }
        }
        match self.can_collect() {
            true => writeln!(
                out,
                "\nMode: {}\n  {}",
                style(self.mode).bold(),
                self.meaning
            ),
            false => writeln!(out, "\nNothing can be collected by this user."),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{State, ptrace};

    #[test]
    fn each_ptrace_scope_has_the_effect_that_yama_documents() {
        let states = |is_privileged| [0, 1, 2, 3].map(|scope| ptrace(scope, is_privileged).state);
        assert!(states(false) == [State::Ok, State::Limited, State::Blocked, State::Blocked]);
        assert!(states(true) == [State::Ok, State::Ok, State::Ok, State::Blocked]);
    }
}
