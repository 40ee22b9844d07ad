//! `cargo xtask probes`: builds `probes/` into the committed object, with the same bytes on every
//! machine.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use profdrain_toolchains::Toolchain;

use crate::workspace::{self, Run};

const OBJECT: &str = "agent/src/hold/probes.bpf.o";
const TARGET: &str = "bpfel-unknown-none";
/// Set when cargo runs this program in front of rustc.
const WRAPPING: &str = "XTASK_WRAPS_RUSTC";

#[derive(clap::Args)]
pub struct Options {
    /// Change nothing, and fail if the committed object is stale
    #[arg(long)]
    check: bool,
    /// Run clippy on the probes instead of building them
    #[arg(long, conflicts_with = "check")]
    clippy: bool,
}

pub fn run(options: &Options) -> Result<()> {
    if options.clippy {
        return clippy();
    }
    update(options.check)
}

pub fn check() -> Result<()> {
    update(true)
}

fn update(only_check: bool) -> Result<()> {
    workspace::update_committed(OBJECT, &build(only_check)?, only_check, "probes")
}

pub fn clippy() -> Result<()> {
    cargo("clippy")?.args(["--", "-D", "warnings"]).run()
}

fn build(locked: bool) -> Result<Vec<u8>> {
    cargo("build")?.args(locked.then_some("--locked")).run()?;
    let linked = workspace::target_dir()?
        .join("probes")
        .join(TARGET)
        .join("release/probes");
    let stripped = linked.with_extension("bpf.o");
    // DWARF is only there for the linker to derive BTF from.
    Command::new(Toolchain::Bpf.program("llvm-objcopy")?)
        .arg("--strip-debug")
        .args([&linked, &stripped])
        .run()?;
    Ok(fs::read(stripped)?)
}

/// The pinned cargo, set up for the probes.
fn cargo(subcommand: &str) -> Result<Command> {
    let bin = Toolchain::Bpf.prefix()?.join("bin");
    let inherited = env::var_os("PATH").unwrap_or_default();
    let path = env::join_paths(
        [bin.clone()]
            .into_iter()
            .chain(env::split_paths(&inherited)),
    )?;
    let flags = [
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        "--cfg=bpf_target_arch=\"x86_64\"",
    ];

    let mut cargo = Command::new(bin.join("cargo"));
    cargo
        .current_dir(workspace::root().join("probes"))
        .args([
            subcommand,
            "--release",
            "-Zbuild-std=core",
            "--target",
            TARGET,
            "--target-dir",
        ])
        .arg(workspace::target_dir()?.join("probes"))
        .env("PATH", path)
        // It points into the calling toolchain, whose libraries have the same names as this one's.
        .env_remove("LD_LIBRARY_PATH")
        .env("RUSTC", bin.join("rustc"))
        .env("RUSTC_BOOTSTRAP", "1")
        .env("CARGO_INCREMENTAL", "0")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_WRAPPER", env::current_exe()?)
        .env(WRAPPING, "1");
    Ok(cargo)
}

pub fn is_rustc_wrapper() -> bool {
    env::var_os(WRAPPING).is_some()
}

/// Becomes rustc, with this machine's paths taken out of what it compiles for eBPF.
///
/// Remapping is not enough: cargo hashes the absolute path of a dependency outside the workspace,
/// as collector-common is, into `-C metadata`, and so into symbol names and their order.
pub fn wrap_rustc() -> Result<()> {
    let mut words = env::args_os().skip(1);
    let rustc = words.next().context("cargo named no compiler")?;
    let mut arguments: Vec<OsString> = words.collect();
    if let Ok(package) = env::var("CARGO_PKG_NAME")
        && arguments.iter().any(|argument| argument == TARGET)
    {
        let version = env::var("CARGO_PKG_VERSION")?;
        for argument in &mut arguments {
            if argument.as_encoded_bytes().starts_with(b"metadata=") {
                *argument = format!("metadata={package}-{version}").into();
            }
        }
        arguments.push(remap(&env::current_dir()?, "."));
        arguments.push(remap(Path::new(&env::var("CARGO_MANIFEST_DIR")?), &package));
    }
    Err(Command::new(&rustc).args(arguments).exec())
        .with_context(|| format!("cannot start {}", rustc.display()))
}

fn remap(folder: &Path, name: &str) -> OsString {
    format!("--remap-path-prefix={}={name}", folder.display()).into()
}
