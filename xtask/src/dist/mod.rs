//! `cargo xtask dist`: the packages that users install.

mod binary;
pub mod image;
mod tree;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use clap::ValueEnum;
use tempfile::TempDir;

use self::tree::Tree;
use crate::workspace::{self, Run};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
const UNIT: &str = "packaging/profdrain.service";

#[derive(clap::Args)]
pub struct Options {
    /// The packages to build [default: all]
    formats: Vec<Format>,
    /// Pack this profdrain instead of building one; except for the image, it too must run on glibc 2.28
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// Needs dpkg-deb
    Deb,
    /// Needs rpmbuild
    Rpm,
    Tar,
    /// An OCI image archive
    Image,
    /// The Helm chart
    Chart,
}

pub fn run(options: &Options) -> Result<()> {
    let formats = match options.formats.as_slice() {
        [] => Format::value_variants(),
        formats => formats,
    };
    build(formats, options.agent.as_deref())?;
    for format in formats {
        println!("{}", format.path()?.display());
    }
    Ok(())
}

/// The one that was given, or a new build.
pub fn agent(given: Option<&Path>) -> Result<PathBuf> {
    given.map_or_else(binary::build, |it| Ok(std::path::absolute(it)?))
}

/// Leaves each package at its [`Format::path`].
pub fn build(formats: &[Format], agent: Option<&Path>) -> Result<()> {
    let agent = self::agent(agent)?;
    // The image brings its own glibc, and the chart has no program.
    if (formats.iter()).any(|it| !matches!(it, Format::Image | Format::Chart)) {
        binary::check_runs_on_old_glibc(&agent)?;
    }
    let commit = Commit::latest()?;
    fs::create_dir_all(workspace::target_dir()?.join("dist"))?;
    for format in formats {
        let (work, package) = (TempDir::with_prefix("profdrain-dist-")?, format.path()?);
        let pack = match format {
            Format::Deb => deb,
            Format::Rpm => rpm,
            Format::Tar => tar,
            Format::Image => image::pack,
            Format::Chart => chart,
        };
        pack(&agent, &commit, work.path(), &package)
            .with_context(|| format!("cannot build {}", package.display()))?;
    }
    Ok(())
}

impl Format {
    pub fn path(self) -> Result<PathBuf> {
        let name = match self {
            Self::Deb => format!("profdrain_{VERSION}-1_amd64.deb"),
            Self::Rpm => format!("profdrain-{VERSION}-1.x86_64.rpm"),
            Self::Tar => format!("profdrain-{VERSION}-x86_64-linux.tar.gz"),
            Self::Image => format!("profdrain-{VERSION}-image.tar"),
            Self::Chart => format!("profdrain-{VERSION}.tgz"),
        };
        Ok(workspace::target_dir()?.join("dist").join(name))
    }
}

/// The packages take their maintainer and their dates from it.
pub struct Commit {
    author: String,
    date: String,
    seconds: String,
}

impl Commit {
    pub fn latest() -> Result<Self> {
        let show = |format| {
            workspace::command("git")
                .args(["log", "-1", &format!("--pretty=format:{format}")])
                .read()
                .context("dist needs git and a clone")
        };
        Ok(Self {
            author: show("%an <%ae>")?,
            date: show("%cD")?,
            seconds: show("%ct")?,
        })
    }

    fn fill(&self, template: &str) -> Result<String> {
        Ok(read(template)?
            .replace("@VERSION@", VERSION)
            .replace("@PACKAGER@", &self.author)
            .replace("@DATE@", &self.date))
    }

    fn time(&self) -> Result<String> {
        let time = UNIX_EPOCH + Duration::from_secs(self.seconds.parse()?);
        Ok(humantime::format_rfc3339(time).to_string())
    }

    /// Packs `name` of `folder` to the same bytes on any machine, with gzip if `archive` is named so.
    fn archive(&self, folder: &Path, name: &str, archive: &Path) -> Result<()> {
        Command::new("tar")
            .args(["--sort=name", "--owner=0", "--group=0", "--numeric-owner"])
            .arg(format!("--mtime=@{}", self.seconds))
            .arg("-caf")
            .arg(archive)
            .arg(name)
            .current_dir(folder)
            .run()
    }

    fn packer(&self, program: &str) -> Command {
        let mut packer = Command::new(program);
        packer.env("SOURCE_DATE_EPOCH", &self.seconds);
        packer
    }
}

fn read(path: &str) -> Result<String> {
    fs::read_to_string(workspace::root().join(path)).with_context(|| format!("cannot read {path}"))
}

fn deb(agent: &Path, commit: &Commit, work: &Path, package: &Path) -> Result<()> {
    let tree = Tree::lay_out(agent, work.join("tree"), "usr")?;
    // Debian's own zsh does not read the usual folder.
    tree.rename(
        "usr/share/zsh/site-functions",
        "usr/share/zsh/vendor-completions",
    )?;
    tree.copy(UNIT, "lib/systemd/system/profdrain.service")?;
    let licence: Vec<_> = (read("LICENSE-MIT")?.lines())
        .map(|line| format!(" {}", if line.is_empty() { "." } else { line }))
        .collect();
    let copyright = read("packaging/deb/copyright")?.replace("@MIT@", &licence.join("\n"));
    tree.write("usr/share/doc/profdrain/copyright", copyright)?;
    let changelog = "usr/share/doc/profdrain/changelog.Debian";
    tree.write(changelog, commit.fill("packaging/deb/changelog")?)?;
    tree.compress(changelog)?;
    tree.copy(
        "packaging/deb/lintian-overrides",
        "usr/share/lintian/overrides/profdrain",
    )?;

    let sums = (tree.command("find"))
        .args(["lib", "usr", "-type", "f", "-exec", "md5sum", "{}", "+"])
        .read()?;
    let size = tree.command("du").args(["-sk", "--apparent-size"]).read()?;
    let size = size.split_whitespace().next().context("du gave no size")?;
    tree.write("DEBIAN/md5sums", sums)?;
    let control = commit.fill("packaging/deb/control")?;
    tree.write("DEBIAN/control", control.replace("@KIBIBYTES@", size))?;
    for name in ["conffiles", "postinst", "prerm", "postrm"] {
        tree.copy(format!("packaging/deb/{name}"), &format!("DEBIAN/{name}"))?;
    }
    commit
        .packer("dpkg-deb")
        .args(["--root-owner-group", "-Zgzip", "--build"])
        .args([&tree.finish()?, package])
        .read()
        .map(drop)
}

fn rpm(agent: &Path, commit: &Commit, work: &Path, package: &Path) -> Result<()> {
    let tree = Tree::lay_out(agent, work.join("tree"), "usr")?;
    tree.copy_licences("usr/share/licenses/profdrain")?;
    tree.copy(UNIT, "usr/lib/systemd/system/profdrain.service")?;
    let preset = "usr/lib/systemd/system-preset/80-profdrain.preset";
    tree.copy("packaging/rpm/80-profdrain.preset", preset)?;
    let spec = work.join("profdrain.spec");
    fs::write(&spec, commit.fill("packaging/rpm/profdrain.spec")?)?;
    commit
        .packer("rpmbuild")
        .args(["-bb", "--quiet", "--target=x86_64-linux"])
        .arg(format!("--define=tree {}", tree.finish()?.display()))
        .arg(format!("--define=_topdir {}", work.display()))
        .arg(format!("--define=_dbpath {}/database", work.display()))
        .arg("--define=_rpmfilename built.rpm")
        .arg("--define=_buildhost localhost")
        .arg(spec)
        .read()?;
    fs::copy(work.join("RPMS/built.rpm"), package)?;
    Ok(())
}

/// One folder that is laid out like /usr/local.
fn tar(agent: &Path, commit: &Commit, work: &Path, package: &Path) -> Result<()> {
    let name = format!("profdrain-{VERSION}");
    let tree = Tree::lay_out(agent, work.join(&name), ".")?;
    tree.copy_licences("share/doc/profdrain")?;
    // systemd looks for a bare name in /usr/local/bin too.
    let unit = read(UNIT)?.replace("=/usr/bin/profdrain", "=profdrain");
    // Where systemd would find it, its name would be taken for `systemd-run --unit profdrain`.
    tree.write("share/profdrain/profdrain.service", unit)?;
    tree.finish()?;
    commit.archive(work, &name, package)
}

/// What `helm package` makes, but with the commit's dates.
fn chart(_: &Path, commit: &Commit, work: &Path, package: &Path) -> Result<()> {
    let tree = Tree::empty(work.join("profdrain"));
    let folder = workspace::root().join(crate::chart::FOLDER);
    let mut list = Command::new("git");
    for file in list.arg("ls-files").current_dir(&folder).read()?.lines() {
        tree.copy(folder.join(file), file)?;
    }
    tree.finish()?;
    commit.archive(work, "profdrain", package)
}
