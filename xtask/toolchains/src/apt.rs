//! Packages of other Debian suites, fetched with an apt state of their own so that the machine's
//! stays as it is.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::Error;
use crate::cache::cannot_write;
use crate::step::run;

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub(crate) fn unpack(prefix: &Path, suites: &[&str], packages: &[&str]) -> Result<(), Error> {
    let work = prefix.join("work");
    Apt::update(&work, suites)?.unpack(packages, prefix)?;
    fs::remove_dir_all(&work).map_err(cannot_write(&work))
}

pub(crate) struct Apt<'a> {
    state: &'a Path,
    suites: String,
}

impl<'a> Apt<'a> {
    /// Fetches the suites' lists of packages into the folder `state`.
    pub(crate) fn update(state: &'a Path, suites: &[&str]) -> Result<Self, Error> {
        let source = |suite| {
            let mirror = mirror(suite)?;
            Ok(format!(
                "deb [arch=amd64 signed-by={KEYRING} target=Packages] {mirror} {suite} main\n"
            ))
        };
        let sources: String = suites
            .iter()
            .copied()
            .map(source)
            .collect::<Result<_, _>>()?;
        fs::create_dir_all(state.join("lists/partial"))
            .and_then(|()| fs::write(state.join("sources.list"), sources))
            .map_err(cannot_write(state))?;
        let apt = Self {
            state,
            suites: suites.join(" or "),
        };
        run(apt.command("apt-get").args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    /// The first that `package` depends on whose name has this `start`.
    pub(crate) fn dependency(&self, package: &str, start: &str) -> Result<String, Error> {
        let mut depends = self.command("apt-cache");
        after(
            &format!("Depends: {start}"),
            depends.args(["depends", package]),
        )
        .map(|rest| format!("{start}{rest}"))
        .ok_or_else(|| self.lacks(package))
    }

    pub(crate) fn unpack(&self, packages: &[&str], tree: &Path) -> Result<(), Error> {
        for package in packages {
            let mut ask = self.command("apt-get");
            let offer = ask.args(["download", "--print-uris", package]).output();
            if !offer.is_ok_and(|offer| offer.status.success()) {
                return Err(self.lacks(package));
            }
        }
        run(self.command("apt-get").arg("download").args(packages))?;
        for entry in fs::read_dir(self.state).map_err(cannot_write(self.state))? {
            let file = entry.map_err(cannot_write(self.state))?.path();
            if file.extension().is_some_and(|extension| extension == "deb") {
                run(Command::new("dpkg-deb")
                    .arg("--extract")
                    .arg(file)
                    .arg(tree))?;
            }
        }
        Ok(())
    }

    fn lacks(&self, package: &str) -> Error {
        Error::Unavailable(format!("Debian's {} has no {package}", self.suites))
    }

    fn command(&self, program: &str) -> Command {
        let mut apt = Command::new(program);
        for (option, path) in [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "none"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "/dev/null"),
            ("Dir::Cache", ""),
        ] {
            apt.arg(format!("-o{option}={}", self.state.join(path).display()));
        }
        apt.current_dir(self.state).env("LC_ALL", "C");
        apt
    }
}

/// Where this machine gets Debian's packages, or its security updates.
pub(crate) fn mirror(suite: &str) -> Result<String, Error> {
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
