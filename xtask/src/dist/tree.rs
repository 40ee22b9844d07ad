//! The files of a package, as they will be installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::workspace::{self, Run};

pub struct Tree(PathBuf);

impl Tree {
    pub fn empty(root: PathBuf) -> Self {
        Self(root)
    }

    /// What every package has: the configuration in `etc`, and the rest below `prefix`.
    pub fn lay_out(agent: &Path, root: PathBuf, prefix: &str) -> Result<Self> {
        let tree = Self(root);
        tree.copy("packaging/config.toml", "etc/profdrain/config.toml")?;
        tree.copy(agent, &format!("{prefix}/bin/profdrain"))?;
        tree.command(agent)
            .args(["generate", &format!("{prefix}/share")])
            .run()?;
        tree.compress(&format!("{prefix}/share/man"))?;
        let pages = workspace::command("git")
            .args(["ls-files", "README.md", "docs"])
            .read()?;
        for page in pages.lines() {
            tree.copy(page, &format!("{prefix}/share/doc/profdrain/{page}"))?;
        }
        Ok(tree)
    }

    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.0);
        command
    }

    /// A relative `source` is in the checkout.
    pub fn copy(&self, source: impl AsRef<Path>, path: &str) -> Result<()> {
        let source = workspace::root().join(source);
        fs::copy(&source, self.place(path)?)
            .with_context(|| format!("cannot copy {}", source.display()))?;
        Ok(())
    }

    pub fn copy_licences(&self, folder: &str) -> Result<()> {
        ["LICENSE-APACHE", "LICENSE-MIT"]
            .into_iter()
            .try_for_each(|name| self.copy(name, &format!("{folder}/{name}")))
    }

    pub fn write(&self, path: &str, text: String) -> Result<()> {
        Ok(fs::write(self.place(path)?, text)?)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        Ok(fs::rename(self.0.join(from), self.place(to)?)?)
    }

    /// A file, or every file of a folder.
    pub fn compress(&self, path: &str) -> Result<()> {
        self.command("gzip").args(["-9nr", path]).run()
    }

    /// Gives the root, with modes that owe nothing to the builder's umask.
    pub fn finish(self) -> Result<PathBuf> {
        self.command("chmod")
            .args(["-R", "u=rwX,go=rX", "."])
            .run()?;
        Ok(self.0)
    }

    pub fn place(&self, path: &str) -> Result<PathBuf> {
        let path = self.0.join(path);
        fs::create_dir_all(path.parent().expect("it is below the root"))?;
        Ok(path)
    }
}
