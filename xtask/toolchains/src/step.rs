//! The ways in which files get into a prefix.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io};

use crate::cache::{cache_dir, cannot_write};
use crate::{Error, Toolchain, apt, c23_imports, kernel};

#[derive(Debug)]
pub(crate) enum Step {
    /// Creates the prefix from these conda-forge packages.
    Conda(&'static [&'static str]),
    /// Unpacks exactly these packages of the machine's distribution.
    Debian(&'static [&'static str]),
    /// Unpacks packages of Debian 12's backports.
    Backport(&'static [&'static str]),
    /// Unpacks packages of any of these Debian suites, and links their libraries and headers
    /// into `lib` and `include`. They get [a change](c23_imports) to run on glibc 2.34.
    Suites {
        suites: &'static [&'static str],
        packages: &'static [&'static str],
    },
    /// Takes the kernel that a Debian metapackage stands for now, since exact versions leave the
    /// mirrors, and those of the modules that it does not have built in.
    Kernel {
        suite: &'static str,
        metapackage: &'static str,
        modules: &'static [&'static str],
    },
    /// Links to another toolchain's programs, where conda-forge has none of this release.
    Borrow(Toolchain, &'static [&'static str]),
    Link {
        path: &'static str,
        to: &'static str,
    },
    /// Replaces a program by a script that runs another of the prefix with arguments in front.
    Alias {
        name: &'static str,
        command: &'static str,
    },
    /// Builds a program from crates.io against the prefix's LLVM.
    Crate {
        name: &'static str,
        features: &'static str,
    },
    /// Unpacks a crate from crates.io into `vendor/NAME`, for the files that it carries.
    CrateSource {
        name: &'static str,
        version: &'static str,
    },
}

impl Step {
    /// Spares a machine without Debian's packages the downloads of the steps before this one.
    pub(crate) fn check_source(&self) -> Result<(), Error> {
        match self {
            Self::Suites { suites, .. } => apt::mirror(suites[0]).map(drop),
            _ => Ok(()),
        }
    }

    pub(crate) fn run(&self, prefix: &Path) -> Result<(), Error> {
        match *self {
            Self::Conda(packages) => conda(prefix, packages),
            Self::Debian(packages) => debian(prefix, packages),
            Self::Backport(packages) => apt::unpack(prefix, &["bookworm-backports"], packages),
            Self::Suites { suites, packages } => from_suites(prefix, suites, packages),
            Self::Kernel {
                suite,
                metapackage,
                modules,
            } => kernel::install(prefix, suite, metapackage, modules),
            Self::Borrow(lender, programs) => programs
                .iter()
                .try_for_each(|name| link(&prefix.join("bin").join(name), &lender.program(name)?)),
            Self::Link { path, to } => link(&prefix.join(path), Path::new(to)),
            Self::Alias { name, command } => {
                let path = prefix.join("bin").join(name);
                alias(&path, command).map_err(cannot_write(&path))
            }
            // Unoptimised, because it compiles much sooner and LLVM does the heavy work.
            Self::Crate { name, features } => run(Command::new(env!("CARGO"))
                .args([
                    "install",
                    "--locked",
                    "--debug",
                    "--no-default-features",
                    name,
                ])
                .args([
                    "--features",
                    features,
                    "--config",
                    "profile.dev.debug=false",
                    "--root",
                ])
                .arg(prefix)
                .env("LLVM_PREFIX", prefix)),
            Self::CrateSource { name, version } => crate_source(prefix, name, version),
        }
    }
}

fn conda(prefix: &Path, packages: &[&str]) -> Result<(), Error> {
    let mut installer;
    if let Ok(micromamba) = which::which("micromamba") {
        installer = Command::new(micromamba);
        installer.args(["create", "--yes", "--override-channels"]);
        installer.args(["--channel", "conda-forge"]);
    } else {
        installer = conda_installer("run")?;
        installer.arg("--");
    }
    run(installer.arg("--prefix").arg(prefix).args(packages))
}

/// Cargo, set up for the package that stands in for micromamba. Its build is kept in the cache,
/// because it takes minutes and is the same for every checkout.
pub fn conda_installer(subcommand: &str) -> Result<Command, Error> {
    let manifest = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("conda/Cargo.toml");
    let mut cargo = Command::new(env!("CARGO"));
    cargo
        .args([subcommand, "--locked", "--manifest-path"])
        .arg(manifest)
        .arg("--target-dir")
        .arg(cache_dir()?.join("conda-installer"));
    Ok(cargo)
}

fn debian(prefix: &Path, packages: &[&str]) -> Result<(), Error> {
    let offered = Command::new("apt-get")
        .args(["download", "--print-uris"])
        .args(packages)
        .output();
    if !offered.is_ok_and(|output| output.status.success()) {
        return Err(Error::Unavailable(format!(
            "apt does not offer all of {}; Debian 12 does, after `apt-get update`",
            packages.join(" ")
        )));
    }
    let downloads = prefix.join("downloads");
    fs::create_dir_all(&downloads).map_err(cannot_write(&downloads))?;
    run(Command::new("apt-get")
        .arg("download")
        .args(packages)
        .current_dir(&downloads))?;
    for package in fs::read_dir(&downloads).map_err(cannot_write(&downloads))? {
        let package = package.map_err(cannot_write(&downloads))?.path();
        run(Command::new("dpkg-deb")
            .arg("--extract")
            .arg(package)
            .arg(prefix))?;
    }
    fs::remove_dir_all(&downloads).map_err(cannot_write(&downloads))?;
    link(&prefix.join("include"), Path::new("usr/include"))?;
    link(&prefix.join("lib"), Path::new("usr/lib/x86_64-linux-gnu"))
}

fn from_suites(prefix: &Path, suites: &[&str], packages: &[&str]) -> Result<(), Error> {
    apt::unpack(prefix, suites, packages)?;
    for (from, to) in [
        ("usr/bin", "bin"),
        ("usr/include", "include"),
        ("usr/lib/x86_64-linux-gnu", "lib"),
    ] {
        let folder = prefix.join(from);
        for entry in fs::read_dir(&folder).map_err(cannot_write(&folder))? {
            let entry = entry.map_err(cannot_write(&folder))?;
            if entry.file_type().is_ok_and(|kind| kind.is_file()) {
                c23_imports::replace(&entry.path()).map_err(cannot_write(&entry.path()))?;
            }
            let name = entry.file_name();
            link(
                &prefix.join(to).join(&name),
                &Path::new("..").join(from).join(&name),
            )?;
        }
    }
    Ok(())
}

fn crate_source(prefix: &Path, name: &str, version: &str) -> Result<(), Error> {
    let manifest = format!(
        "package = {{ name = 'source', edition = '2024' }}\n\
         lib.path = 'none.rs'\n\
         dependencies.{name} = {{ version = '={version}', default-features = false }}\n\
         [workspace]\n"
    );
    fs::create_dir_all(prefix)
        .and_then(|()| fs::write(prefix.join("Cargo.toml"), manifest))
        .map_err(cannot_write(prefix))?;
    run(Command::new(env!("CARGO"))
        .args(["vendor", "--quiet", "--respect-source-config"])
        .current_dir(prefix))
}

/// Makes `path` a symbolic link, unless a package already put something there.
fn link(path: &Path, to: &Path) -> Result<(), Error> {
    if path.exists() {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| symlink(to, path))
        .map_err(cannot_write(path))
}

fn alias(path: &Path, command: &str) -> io::Result<()> {
    fs::remove_file(path)?;
    fs::write(
        path,
        format!("#!/bin/sh\nexec \"${{0%/*}}\"/{command} \"$@\"\n"),
    )?;
    fs::set_permissions(path, fs::Permissions::from_mode(0o755))
}

pub(crate) fn run(command: &mut Command) -> Result<(), Error> {
    let result = command.stdin(Stdio::null()).stdout(io::stderr()).status();
    let command = format!("{command:?}");
    match result {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(Error::Failed { command, status }),
        Err(cause) => Err(Error::Start { command, cause }),
    }
}
