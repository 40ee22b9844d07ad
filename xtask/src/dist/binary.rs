//! A profdrain that runs on the glibc of RHEL 8, whatever the builder has.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use profdrain_toolchains::Toolchain;

use crate::workspace::{self, Run};

fn sysroot() -> Result<PathBuf> {
    Ok(Toolchain::Glibc.prefix()?.join("sysroot"))
}

/// The only C code, that of ring, calls nothing new in glibc. So the last link alone decides which
/// glibc is needed, and everything before it is shared with an ordinary release build.
pub fn build() -> Result<PathBuf> {
    let sysroot = sysroot()?.display().to_string();
    let link_arguments = [
        format!("--sysroot={sysroot}"),
        // gcc would still look in its own system's folders first, for start files and libraries.
        format!("-B{sysroot}/usr/lib64"),
        format!("-L{sysroot}/usr/lib64"),
        // The builder's libgcc_s wants the builder's glibc, but is not the one that users load.
        "-Wl,--allow-shlib-undefined".into(),
    ];
    workspace::cargo("rustc")
        .args(["--release", "--locked", "--package=profdrain"])
        .args(["--bin=profdrain", "--", "-Cstrip=symbols"])
        .args(link_arguments.map(|argument| format!("-Clink-arg={argument}")))
        .run()?;
    Ok(workspace::target_dir()?.join("release/profdrain"))
}

/// The old loader binds every symbol at the start, and refuses a version that it lacks.
pub fn check_runs_on_old_glibc(agent: &Path) -> Result<()> {
    let libraries = sysroot()?.join("lib64");
    let libgcc = Toolchain::Glibc.prefix()?.join("lib");
    Command::new(libraries.join("ld-linux-x86-64.so.2"))
        .env("LD_BIND_NOW", "1")
        .args(["--inhibit-cache", "--library-path"])
        .arg(std::env::join_paths([libraries, libgcc])?)
        .arg(agent)
        .arg("--version")
        .read()
        .with_context(|| format!("{} does not run on glibc 2.28", agent.display()))?;
    Ok(())
}
