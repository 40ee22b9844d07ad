//! What this machine lets this user collect, and what to do about the rest.

mod check;
mod gpu;
mod holds;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::{env, fmt, fs, io};

use console::style;
use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};
use serde::Serialize;

use self::check::{Check, State};
use self::gpu::GpuCheck;
pub(crate) use self::gpu::run_kernel;
use crate::format::Format;
use crate::llvm::{self, HOW_TO_INSTALL, Llvm};
use crate::process::Place;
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
    mode: String,
    #[serde(skip)]
    meaning: String,
    checks: Vec<Check>,
    llvm: Vec<Llvm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    gpu: Option<GpuCheck>,
}

impl Diagnosis {
    /// Tries the mechanisms as the commands would, on no process but its own.
    pub(crate) fn make(llvm_folders: &[PathBuf]) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (mode, mut checks) = runtime.block_on(holds::try_each());
        let llvm = llvm::find(llvm_folders);
        checks.extend([kfd(), rocm()]);
        checks.extend(tools(&llvm));
        Ok(Self {
            version: JSON_VERSION,
            mode: mode.to_string(),
            meaning: holds::meaning_of(mode),
            checks,
            llvm,
            gpu: None,
        })
    }

    pub(crate) fn check_gpu(&mut self) {
        // The dynamic linker may know of a folder that is not among the usual ones.
        let library = hsa_runtime().unwrap_or_else(|| HSA_RUNTIME.into());
        self.gpu = Some(GpuCheck::make(&library));
    }

    pub(crate) fn has_passed(&self) -> bool {
        self.can_collect() && self.gpu.as_ref().is_none_or(GpuCheck::has_passed)
    }

    fn can_collect(&self) -> bool {
        self.checks
            .iter()
            .all(|check| check.state != State::Blocked)
    }
}

fn kfd() -> Check {
    let place = Place::here();
    match eaccess(KFD, AccessFlags::R_OK | AccessFlags::W_OK) {
        Ok(()) => Check::ok(KFD, "your programs can use AMD GPUs"),
        Err(Errno::ENOENT) => Check::limited(
            KFD,
            "absent, so only CPU code can run here",
            match place.is_container() {
                true => "give the container the host's /dev/kfd and /dev/dri",
                false => "load the amdgpu driver",
            },
        ),
        Err(cause) => Check::limited(
            KFD,
            format!("your programs cannot open it: {}", cause.desc()),
            match place.is_container() {
                true => "give the container its group, as with `--group-add render`".into(),
                false => format!(
                    "join its group, as in {}, and log in again",
                    place.as_root("usermod -aG render $USER")
                ),
            },
        ),
    }
}

fn hsa_runtime() -> Option<PathBuf> {
    let search_path = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut libraries = (env::split_paths(&search_path))
        .chain(llvm::rocm_roots().into_iter().map(|root| root.join("lib")))
        .chain(LIBRARY_FOLDERS.map(PathBuf::from))
        .map(|folder| folder.join(HSA_RUNTIME));
    libraries.find(|library| library.is_file())
}

fn rocm() -> Check {
    let Some(library) = hsa_runtime() else {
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
    let mut releases = BTreeSet::new();
    preferred.retain(|llvm| releases.insert(llvm.release));
    let check = |llvm: &Llvm| {
        let found = format!("LLVM {}, {}", llvm.release, Text::of(&llvm.profdata));
        let mut versions = Format::ALL.iter().map(|format| format.raw_version);
        match versions.find(|&version| llvm::releases_of(version).contains(&llvm.release)) {
            None => Check::limited(NAME, format!("{found}, is too old"), HOW_TO_INSTALL),
            Some(version) => Check::ok(NAME, format!("{found}, reads raw version {version}")),
        }
    };
    match preferred[..] {
        [] => vec![Check::limited(
            NAME,
            "not found; only `report --format profdata` needs them",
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
                style(&self.mode).bold(),
                self.meaning
            ),
            false => writeln!(out, "\nNothing can be collected by this user."),
        }?;
        self.gpu.iter().try_for_each(|gpu| write!(out, "\n{gpu}"))
    }
}
