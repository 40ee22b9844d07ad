//! An output folder's manifests, read as a user's script would.

use std::fs;
use std::path::Path;

use serde_json::Value;

/// In order of file name.
pub fn manifests(folder: impl AsRef<Path>) -> Vec<Value> {
    let mut paths: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| {
            path.file_name()
                .unwrap()
                .to_string_lossy()
                .starts_with("manifest.")
        })
        .collect();
    paths.sort();
    paths
        .iter()
        .map(|path| serde_json::from_slice(&fs::read(path).unwrap()).unwrap())
        .collect()
}

/// The manifest of a folder that has one.
#[track_caller]
pub fn manifest(folder: impl AsRef<Path>) -> Value {
    let [only] = manifests(folder).try_into().expect("one manifest");
    only
}

/// What the manifests say of the one file whose name starts with `start`.
#[track_caller]
pub fn profile_entry(folder: impl AsRef<Path>, start: &str) -> Value {
    let entries: Vec<_> = manifests(folder)
        .iter()
        .flat_map(|manifest| manifest["profiles"].as_array().unwrap().clone())
        .filter(|entry| entry["file"].as_str().unwrap().starts_with(start))
        .collect();
    let [only] = entries.try_into().expect("one such profile");
    only
}

/// Makes a folder one of the releases that stored no coverage mappings.
pub fn forget_mappings(folder: &Path) {
    fs::remove_dir_all(folder.join("mappings")).unwrap();
    for mut manifest in manifests(folder) {
        for profile in manifest["profiles"].as_array_mut().unwrap() {
            profile["module"].as_object_mut().unwrap().remove("mapping");
        }
        let (pid, id) = (&manifest["process"]["pid"], &manifest["process"]["id"]);
        let name = format!("manifest.{pid}.{}.json", id.as_str().unwrap());
        fs::write(folder.join(name), manifest.to_string()).unwrap();
    }
}
