//! `cargo xtask lint`: every formatter and linter, over all the code in the checkout.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use profdrain_toolchains::{Toolchain, conda_installer};

use crate::workspace::{self, Run};
use crate::{chart, doctor_kernel, probes, structure};

/// The toolchains that no test uses.
pub const OWN_TOOLCHAINS: [Toolchain; 7] = [
    Toolchain::Bpf,
    Toolchain::Shellcheck,
    Toolchain::Web,
    Toolchain::Glibc,
    Toolchain::Base,
    Toolchain::Helm,
    Toolchain::Kubernetes,
];

/// The main workspace, and the packages that it leaves out.
const MANIFESTS: [&str; 4] = [
    "Cargo.toml",
    "fuzz/Cargo.toml",
    "probes/Cargo.toml",
    "xtask/conda/Cargo.toml",
];
const DENY_WARNINGS: [&str; 4] = ["--all-targets", "--", "-D", "warnings"];

#[derive(clap::Args)]
pub struct Options {
    /// Reformat the sources instead, and check nothing else
    #[arg(long)]
    format: bool,
}

type Check = (&'static str, fn() -> Result<()>);

const CHECKS: [Check; 12] = [
    ("the agent's structure", structure::check),
    ("rustfmt", || rustfmt(&["--check"])),
    ("clang-format", || clang_format(&["--dry-run", "--Werror"])),
    ("shellcheck", shellcheck),
    ("ruff and mypy", || {
        python_tool("ruff", &["format", "--check", "--no-cache"])?;
        python_tool("ruff", &["check", "--no-cache"])?;
        python_tool("mypy", &["--strict", "--cache-dir=/dev/null"])
    }),
    ("Biome and tsc", || {
        biome(&["ci", "--error-on-warnings"])?;
        tsc()
    }),
    ("the Helm chart", chart::check),
    ("clippy", || {
        workspace::cargo("clippy")
            .args(["--workspace", "--locked"])
            .args(DENY_WARNINGS)
            .run()
    }),
    ("clippy on xtask/conda", || {
        conda_installer("clippy")?.args(DENY_WARNINGS).run()
    }),
    ("clippy on the probes", probes::clippy),
    ("the probes' object", probes::check),
    ("doctor's kernel", || doctor_kernel::update(true)),
];

pub fn run(options: &Options) -> Result<()> {
    if options.format {
        rustfmt(&[])?;
        python_tool("ruff", &["format", "--no-cache"])?;
        biome(&["format", "--write"])?;
        return clang_format(&["-i"]);
    }
    let mut failed = Vec::new();
    for (name, check) in CHECKS {
        eprintln!("Checking: {name}");
        if let Err(error) = check() {
            eprintln!("error: {error:#}");
            failed.push(name);
        }
    }
    ensure!(
        failed.is_empty(),
        "these checks failed: {}; `cargo xtask lint --format` mends formatting",
        failed.join(", ")
    );
    Ok(())
}

fn rustfmt(options: &[&str]) -> Result<()> {
    for manifest in MANIFESTS {
        workspace::cargo("fmt")
            .args(["--all", "--manifest-path", manifest])
            .args(options)
            .run()?;
    }
    workspace::command("rustfmt")
        .arg("--edition=2024")
        .args(options)
        .args(files(&["tests/programs/*.rs"])?)
        .run()
}

fn clang_format(options: &[&str]) -> Result<()> {
    workspace::command(Toolchain::Llvm22.program("clang-format")?)
        .args(options)
        .args(files(&["*.c", "*.cpp", "*.cu", "*.h", "*.hip"])?)
        .run()
}

fn python_tool(name: &str, options: &[&str]) -> Result<()> {
    workspace::command(Toolchain::Python.program(name)?)
        .args(options)
        .args(files(&["*.py"])?)
        .run()
}

fn biome(options: &[&str]) -> Result<()> {
    workspace::command(Toolchain::Web.program("biome")?)
        .args(options)
        .args(["--indent-style=space", "--line-width=100"])
        .args(files(&["*.css", "*.js"])?)
        .run()
}

/// The types are in JSDoc comments, so that the script needs no build.
fn tsc() -> Result<()> {
    workspace::command(Toolchain::Web.program("node")?)
        // The package's `bin/tsc` works only in an activated environment.
        .arg((Toolchain::Web.prefix()?).join("lib/node_modules/typescript/bin/tsc"))
        .args(["--noEmit", "--allowJs", "--checkJs", "--strict"])
        .args(["--noUncheckedIndexedAccess", "--target", "es2022"])
        .args(files(&["*.js"])?)
        .run()
}

fn shellcheck() -> Result<()> {
    let maintainer_scripts = ["*/preinst", "*/postinst", "*/prerm", "*/postrm"];
    workspace::command(Toolchain::Shellcheck.program("shellcheck")?)
        .args(files(&[".ci/run", "*.sh"])?)
        .args(files(&maintainer_scripts)?)
        .run()
}

/// The files that match and that git does not ignore. In its patterns `*` also matches `/`.
fn files(patterns: &[&str]) -> Result<Vec<PathBuf>> {
    let listed = workspace::command("git")
        .args(["ls-files", "-z", "--cached", "--others"])
        .args(["--exclude-standard", "--"])
        .args(patterns)
        .read()
        .context("cannot list the sources; lint needs git and a clone")?;
    Ok(listed
        .split_terminator('\0')
        .map(PathBuf::from)
        .filter(|path| workspace::root().join(path).exists())
        .collect())
}
