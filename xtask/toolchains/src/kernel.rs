//! Debian's kernels and backports, fetched with an apt state of their own so that the machine's
//! stays as it is.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use walkdir::WalkDir;

use crate::Error;
use crate::cache::cannot_write;
use crate::step::run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) fn install(
    prefix: &Path,
    suite: &str,
    metapackage: &str,
    modules: &[&str],
) -> Result<(), Error> {
    let work = prefix.join("work");
    let package = download(&work, suite, metapackage, true)?;
    let tree = work.join("tree");
    run(Command::new("dpkg-deb")
        .arg("--extract")
        .arg(package)
        .arg(&tree))?;

    let image = find(&tree, |name| name.starts_with("vmlinuz-"))
        .ok_or_else(|| Error::Unavailable(format!("{metapackage} of {suite} has no kernel")))?;
    fs::rename(image, prefix.join("vmlinuz")).map_err(cannot_write(prefix))?;
    let kept = prefix.join("modules");
    fs::create_dir(&kept).map_err(cannot_write(&kept))?;
    for module in modules {
        let is_module = |name: &str| name.trim_end_matches(".xz") == format!("{module}.ko");
        if let Some(file) = find(&tree, is_module) {
            let name = file.file_name().unwrap_or_default();
            fs::rename(&file, kept.join(name)).map_err(cannot_write(&kept))?;
        }
    }
    fs::remove_dir_all(&work).map_err(cannot_write(&work))
}

pub(crate) fn unpack_backport(prefix: &Path, name: &str) -> Result<(), Error> {
    let work = prefix.join("work");
    let package = download(&work, "bookworm-backports", name, false)?;
    run(Command::new("dpkg-deb")
        .arg("--extract")
        .arg(package)
        .arg(prefix))?;
    fs::remove_dir_all(&work).map_err(cannot_write(&work))
}

/// Gives the path of the package, or if it `is_meta` of the one that it depends on.
fn download(state: &Path, suite: &str, name: &str, is_meta: bool) -> Result<PathBuf, Error> {
    let source = format!(
        "deb [arch=amd64 signed-by={KEYRING}] {} {suite} main\n",
        mirror(suite)?
    );
    fs::create_dir_all(state.join("lists/partial"))
        .and_then(|()| fs::write(state.join("sources.list"), source))
        .map_err(cannot_write(state))?;
    let apt = |program| {
        let mut apt = Command::new(program);
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "/dev/null"),
            ("Dir::Cache", ""),
        ] {
            apt.arg(format!("-o{option}={}", state.join(path).display()));
        }
        apt.current_dir(state).env("LC_ALL", "C");
        apt
    };
    run(apt("apt-get").args(["update", "--error-on=any"]))?;
    let missing = || Error::Unavailable(format!("Debian's {suite} has no {name}"));
    let package = match is_meta {
        true => after("Depends:", apt("apt-cache").args(["depends", name])),
        false => Some(name.into()),
    };
    run(apt("apt-get")
        .arg("download")
        .arg(package.ok_or_else(missing)?))?;
    find(state, |name| name.ends_with(".deb")).ok_or_else(missing)
}

/// Where this machine gets Debian's packages, or its security updates.
fn mirror(suite: &str) -> Result<String, Error> {
    let label = match suite.ends_with("-security") {
        true => "Label: Debian-Security",
        false => "Label: Debian",
    };
    after(
        "Repo-URI:",
        Command::new("apt-get").args(["indextargets", label]),
    )
    .ok_or_else(|| {
        Error::Unavailable(format!(
            "apt knows no source with \"{label}\"; Debian 12 does, after `apt-get update`"
        ))
    })
}

/// The value of the first field of this name that the command prints.
fn after(field: &str, command: &mut Command) -> Option<String> {
    let text = String::from_utf8(command.output().ok()?.stdout).ok()?;
    let value = text
        .lines()
        .find_map(|line| line.trim().strip_prefix(field))?;
    Some(value.trim().into())
}

fn find(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let mut entries = WalkDir::new(folder).into_iter().flatten();
    let found = entries.find(|entry| is_wanted(&entry.file_name().to_string_lossy()))?;
    Some(found.into_path())
}
