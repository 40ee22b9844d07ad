//! Finding and running `llvm-profdata`.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::{env, fs};

use anyhow::{Context, bail};
use serde::{Serialize, Serializer};
use tracing::debug;

use crate::text::Text;

const PROFDATA: &str = "llvm-profdata";

/// One installation of the tools.
#[derive(Debug, Serialize)]
pub(crate) struct Llvm {
    pub(crate) release: u32,
    #[serde(serialize_with = "lossy")]
    pub(crate) profdata: PathBuf,
}

fn lossy<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&path.to_string_lossy())
}

/// The releases that write, and so read, a raw version.
pub(crate) fn releases_of(raw_version: u32) -> RangeInclusive<u32> {
    match raw_version {
        ..=8 => 14..=17,
        9 => 18..=18,
        10 => 19..=22,
        _ => 23..=u32::MAX,
    }
}

/// As in "LLVM 19 to 22".
pub(super) fn name_releases(raw_version: u32) -> String {
    match releases_of(raw_version).into_inner() {
        (first, u32::MAX) => format!("LLVM {first}"),
        (first, last) if first == last => format!("LLVM {first}"),
        (first, last) => format!("LLVM {first} to {last}"),
    }
}

pub(crate) const HOW_TO_INSTALL: &str = "install your compiler's LLVM tools (`apt install llvm-N`, \
    ROCm's rocm-llvm, or `rustup component add llvm-tools`), or name their folder with --llvm";

/// The installations in `given` or, if that is empty, in the usual places; the preferred first.
pub(crate) fn find(given: &[PathBuf]) -> Vec<Llvm> {
    let folders = match given {
        [] => usual_folders(),
        _ => (given.iter().flat_map(|it| [it.clone(), it.join("bin")])).collect(),
    };
    let mut seen = HashSet::new();
    let programs: Vec<_> = (folders.iter())
        .flat_map(|folder| entries(folder, PROFDATA))
        .filter(|path| suffix(path).is_some())
        .filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)))
        .collect();
    std::thread::scope(|scope| {
        let asked: Vec<_> = (programs.into_iter())
            .map(|profdata| scope.spawn(|| Llvm::at(profdata)))
            .collect();
        (asked.into_iter().filter_map(|it| it.join().ok()?)).collect()
    })
}

/// Where ROCm may be installed.
pub(crate) fn rocm_roots() -> Vec<PathBuf> {
    let named = env::var_os("ROCM_PATH").map(PathBuf::from);
    (named.into_iter().chain(entries(Path::new("/opt"), "rocm"))).collect()
}

fn usual_folders() -> Vec<PathBuf> {
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    for root in rocm_roots() {
        folders.extend(["llvm/bin", "lib/llvm/bin"].map(|bin| root.join(bin)));
    }
    let rustup = (env::var_os("RUSTUP_HOME").map(PathBuf::from))
        .or_else(|| Some(env::home_dir()?.join(".rustup")));
    for toolchain in rustup
        .iter()
        .flat_map(|it| entries(&it.join("toolchains"), ""))
    {
        let targets = entries(&toolchain.join("lib/rustlib"), "x86_64-");
        folders.extend(targets.iter().map(|target| target.join("bin")));
    }
    folders
}

/// The entries of a folder whose names start with `start`, sorted.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut found: Vec<_> = all
        .filter(|entry| entry.file_name().as_bytes().starts_with(start.as_bytes()))
        .map(|entry| entry.path())
        .collect();
    found.sort();
    found
}

/// The `-18` of `llvm-profdata-18`.
fn suffix(profdata: &Path) -> Option<&str> {
    let suffix = profdata.file_name()?.to_str()?.strip_prefix(PROFDATA)?;
    (suffix
        .chars()
        .all(|it| it.is_ascii_digit() || "-.".contains(it)))
    .then_some(suffix)
}

impl Llvm {
    fn at(profdata: PathBuf) -> Option<Self> {
        // Before LLVM 17 only a subcommand takes this option.
        let said = run(Command::new(&profdata).args(["merge", "--version"])).ok()?;
        let said = String::from_utf8_lossy(&said.stdout);
        let (_, version) = said.split_once("LLVM version ")?;
        Some(Self {
            release: version.split('.').next()?.parse().ok()?,
            profdata,
        })
    }
}

/// Runs a tool to its end. The error is what the tool said.
pub(super) fn run(command: &mut Command) -> anyhow::Result<Output> {
    debug!("running {command:?}");
    let program = Text::of(command.get_program()).to_string();
    let output =
        (command.stdin(Stdio::null()).output()).with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said: Vec<_> = complaints(&output).take(3).collect();
        bail!("{program} failed ({}): {}", output.status, said.join("; "));
    }
    Ok(output)
}

/// The lines of a tool's stderr.
pub(super) fn complaints(output: &Output) -> impl Iterator<Item = String> {
    let said = String::from_utf8_lossy(&output.stderr);
    let lines = said.lines().filter(|line| !line.is_empty());
    let bare = lines.map(|line| {
        line.trim_start_matches("warning: ")
            .trim_start_matches("error: ")
    });
    bare.map(|line| Text::of(line).to_string())
        .collect::<Vec<_>>()
        .into_iter()
}
