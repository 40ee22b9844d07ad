//! `cargo xtask demo`: a kernel's coverage, from a HIP process that is killed with SIGKILL.

use std::ffi::OsString;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use profdrain_toolchains::{Toolchain, cache_dir};
use tempfile::TempDir;

use crate::gpu;
use crate::workspace::{self, Run};

const SOURCE: &str = "xtask/demo/collatz.hip";
const SOFT_GPU_TARGET: &str = "gfx90a";

#[derive(clap::Args)]
pub struct Options {
    /// Use the soft GPU even if this machine has an AMD GPU
    #[arg(long)]
    soft_gpu: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let rocm = Toolchain::newest_rocm()?;
    rocm.prefix()?;
    Toolchain::Llvm22.prefix()?;
    workspace::cargo("build")
        .args(["--package", "profdrain", "--package", "softgpu"])
        .run()?;
    let built = workspace::target_dir()?.join("debug");
    let folder = workspace::target_dir()?.join("demo");
    if folder.exists() {
        fs::remove_dir_all(&folder)
            .with_context(|| format!("cannot clear {}", folder.display()))?;
    }
    fs::create_dir(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let out = folder.join("out");
    // HIP 6.3 finds no kernels in a program whose path has a space, as a checkout's may.
    let cache = cache_dir()?;
    let program_folder = TempDir::with_prefix_in("demo-", &cache)
        .with_context(|| format!("cannot write {}", cache.display()))?;
    let program = program_folder.path().join("collatz");

    let mut profdrain = Command::new(built.join("profdrain"));
    let hardware = match options.soft_gpu {
        true => Err("--soft-gpu was given".into()),
        false => gpu::first(),
    };
    let target = match hardware {
        Ok(target) => {
            eprintln!("\n== Using this machine's AMD GPU ({target})");
            target
        }
        Err(reason) => {
            eprintln!("\n== Using real ROCm on the soft GPU ({SOFT_GPU_TARGET}): {reason}");
            // profdrain needs the driver too, to flush the GPU's cache at the kill.
            profdrain = Command::new(built.join("softgpu"));
            profdrain.arg("--").arg(built.join("profdrain"));
            SOFT_GPU_TARGET.into()
        }
    };

    eprintln!("== Compiling {SOURCE} with clang 22 and coverage");
    compile(&target, rocm, &program)?;
    eprintln!("== Running it under `profdrain run`");
    profdrain.args(["run", "-o"]).arg(&out).arg("--");
    run_and_kill(profdrain.arg(&program).current_dir(&folder))?;
    show_coverage(&out, &folder.join("collatz.profdata"))?;
    eprintln!("== The profiles are in {}", out.display());
    Ok(())
}

fn compile(target: &str, rocm: Toolchain, program: &Path) -> Result<()> {
    let prefix = rocm.prefix()?;
    let joined = |flag: &str, path: &Path| OsString::from_iter([flag.as_ref(), path.as_os_str()]);
    let mut clang = workspace::command(Toolchain::Llvm22.program("clang++")?);
    clang
        .args([SOURCE, "-O2", &format!("--offload-arch={target}")])
        .args(["-fprofile-instr-generate", "-fcoverage-mapping"])
        .arg("-fprofile-update=atomic");
    if rocm == Toolchain::Rocm7 {
        clang.arg(joined("--rocm-path=", &prefix));
    } else {
        eprintln!(
            "== ROCm 7.2 comes from Debian's packages, which this machine lacks: using ROCm 6.3, \
             and a stand-in for HIP's header"
        );
        clang
            .args(["-Itests/programs/stand_in", "-nogpuinc", "-nogpulib"])
            .args(["-fhip-new-launch-api", "--no-offload-new-driver"])
            .arg("-mcode-object-version=5");
    }
    clang
        .args(["-L", "-Wl,-rpath,"].map(|flag| joined(flag, &prefix.join("lib"))))
        // DT_RPATH, unlike DT_RUNPATH, also finds what the library itself needs.
        .args([
            "-lamdhip64",
            "-Wl,--disable-new-dtags,--allow-shlib-undefined",
        ])
        .arg("-o")
        .arg(program)
        .run()
}

/// The example prints its process id once its kernel has run, and then waits for input.
fn run_and_kill(profdrain: &mut Command) -> Result<()> {
    let mut profdrain = profdrain
        .env_remove("LD_LIBRARY_PATH")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .context("cannot start profdrain")?;
    let mut line = String::new();
    BufReader::new(profdrain.stdout.as_mut().expect("stdout is piped")).read_line(&mut line)?;
    let Ok(pid @ 1..) = line.trim().parse() else {
        bail!(
            "the example did not run its kernel ({}); if that was on a GPU that this ROCm does \
             not support, try `cargo xtask demo --soft-gpu`",
            profdrain.wait()?
        );
    };
    eprintln!("== Killing process {pid} with SIGKILL");
    kill(Pid::from_raw(pid), Signal::SIGKILL).context("cannot kill the example")?;
    let status = profdrain.wait()?;
    ensure!(
        status.code() == Some(128 + Signal::SIGKILL as i32),
        "profdrain did not pass on the example's end ({status})"
    );
    Ok(())
}

fn show_coverage(out: &Path, merged: &Path) -> Result<()> {
    Command::new(Toolchain::Llvm22.program("llvm-profdata")?)
        .arg("merge")
        .args(files(out, "profraw")?)
        .arg("-o")
        .arg(merged)
        .run()?;
    eprintln!("== llvm-cov's view of the kernel: line, count, source\n");
    Command::new(Toolchain::Llvm22.program("llvm-cov")?)
        .args(["show", "--name=collatz", "--instr-profile"])
        .arg(merged)
        .args(files(&out.join("objects"), "hsaco")?)
        .run()
}

fn files(folder: &Path, extension: &str) -> Result<Vec<PathBuf>> {
    let mut paths = fs::read_dir(folder)
        .and_then(|entries| {
            entries
                .map(|entry| Ok(entry?.path()))
                .collect::<Result<Vec<_>, _>>()
        })
        .with_context(|| format!("cannot list {}", folder.display()))?;
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    ensure!(
        !paths.is_empty(),
        "profdrain left no .{extension} file in {}",
        folder.display()
    );
    Ok(paths)
}
