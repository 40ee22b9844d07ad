//! Debian's kernels, with the modules that a guest loads.

use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::Error;
use crate::apt::Apt;
use crate::cache::cannot_write;

pub(crate) fn install(
    prefix: &Path,
    suite: &str,
    metapackage: &str,
    modules: &[&str],
) -> Result<(), Error> {
    let work = prefix.join("work");
    let tree = work.join("tree");
    let apt = Apt::update(&work, &[suite])?;
    let package = apt.dependency(metapackage, "linux-image-")?;
    // Newer ones only depend on their parts.
    let parts = ["linux-binary-", "linux-modules-"].map(|it| apt.dependency(&package, it).ok());
    let packages = parts.iter().flatten().chain([&package]);
    apt.unpack(&Vec::from_iter(packages.map(String::as_str)), &tree)?;

    let image = find(&tree, |name| name.starts_with("vmlinuz"))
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

fn find(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Option<PathBuf> {
    let mut entries = WalkDir::new(folder).into_iter().flatten();
    let found = entries.find(|entry| is_wanted(&entry.file_name().to_string_lossy()))?;
    Some(found.into_path())
}
