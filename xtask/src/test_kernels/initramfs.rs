//! The files that a guest starts with.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use profdrain_toolchains::cache_dir;

use crate::workspace::{self, Run};

const BUSYBOX: &str = "/bin/busybox";

/// Writes an archive into `folder` whose `init` runs the bash script `job`.
pub fn pack(folder: &Path, kernel: &Path, job: &str) -> Result<PathBuf> {
    let tree = folder.join("initramfs");
    fs::create_dir_all(tree.join("bin"))?;
    fs::copy(BUSYBOX, tree.join("bin/busybox"))
        .with_context(|| format!("cannot read {BUSYBOX}; install busybox-static"))?;
    fs::write(tree.join("init"), include_str!("init.sh"))?;
    fs::set_permissions(tree.join("init"), fs::Permissions::from_mode(0o755))?;
    fs::write(tree.join("job"), job)?;

    let needed = [workspace::root(), &workspace::target_dir()?, &cache_dir()?].map(Path::to_owned);
    let closed = needed.iter().filter_map(|folder| closed_ancestor(folder));
    fs::write(tree.join("closed"), lines(closed))?;
    fs::write(tree.join("needed"), lines(needed.iter().map(AsRef::as_ref)))?;

    let script = r#"cp -R "$1/modules" . && find . | "$0" cpio -o -H newc -F ../initramfs.cpio"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, BUSYBOX]).arg(kernel);
    shell.current_dir(tree).run()?;
    Ok(folder.join("initramfs.cpio"))
}

/// The outermost folder above this one that other users cannot enter, unless the guest's own /tmp
/// hides it anyway.
fn closed_ancestor(folder: &Path) -> Option<&Path> {
    let is_closed = |path: &&Path| {
        let mode = path.metadata().map(|found| found.permissions().mode());
        mode.is_ok_and(|mode| mode & 0o001 == 0) && !path.starts_with("/tmp")
    };
    folder.ancestors().skip(1).filter(is_closed).last()
}

/// Sorted, so that a folder comes before those in it.
fn lines<'a>(paths: impl Iterator<Item = &'a Path>) -> String {
    let paths = BTreeSet::from_iter(paths).into_iter();
    paths.map(|path| format!("{}\n", path.display())).collect()
}
