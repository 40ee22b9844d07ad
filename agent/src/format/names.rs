//! What the files of an output folder are called.

use std::fmt;

use sha2::{Digest, Sha256};

use super::Identity;

/// The target of a CPU module, where a code object has its GPU's name.
pub(crate) const HOST: &str = "host";
/// Keeps a name well within the 255 bytes that file systems allow.
const MAX_LABEL: usize = 48;

/// A file of the output folder. Its parts hold nothing that a shell or a path would interpret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    subfolder: Option<&'static str>,
    file: String,
}

impl Name {
    pub(crate) const SUBFOLDERS: [&str; 4] = ["mappings", "objects", "state", Self::UPLOAD];
    /// Starts the name of a folder that one run of `merge` has written.
    pub(crate) const MERGE_FOLDER: &str = "merge.";
    pub(crate) const UPLOAD: &str = "upload";

    /// `owner` is a pid, or a word for counters that several processes share.
    pub(crate) fn profile(target: &str, module: &[u8], owner: impl fmt::Display, id: &str) -> Self {
        let (target, module) = (label(target.as_bytes()), label(module));
        Self::top(format!("{target}.{module}.{owner}.{id}.profraw"))
    }

    pub(crate) fn manifest(process: &Identity) -> Self {
        Self::top(format!("manifest.{}.{}.json", process.pid, process.id))
    }

    pub(crate) fn sample_profile(module: &[u8], pid: i32, id: &str) -> Self {
        Self::top(format!("{HOST}.{}.{pid}.{id}.prof", label(module)))
    }

    pub(crate) fn sample_manifest(pid: i32, run: &str) -> Self {
        Self::top(format!("manifest.{pid}.{run}.json"))
    }

    pub(crate) fn merge_record() -> Self {
        Self::top("merge-record.json".into())
    }

    pub(crate) fn state(process: &Identity) -> Self {
        Self {
            subfolder: Some("state"),
            file: format!("{}.{}", process.pid, process.id),
        }
    }

    /// A file of a sum that is not yet in its place.
    pub(crate) fn staged(file: impl fmt::Display) -> Self {
        Self {
            subfolder: Some("state"),
            file: format!("{file}.staged"),
        }
    }

    pub(crate) fn in_upload(file: impl fmt::Display) -> Self {
        Self {
            subfolder: Some(Self::UPLOAD),
            file: file.to_string(),
        }
    }

    /// A file of `upload/` that goes with a process's manifest.
    pub(crate) fn note(process: &Identity, what: impl fmt::Display) -> Self {
        Self::in_upload(format_args!("run.{}.{}.{what}", process.pid, process.id))
    }

    /// Says how much of a profile has gone into windows. A shared one has one for all its processes.
    pub(crate) fn baseline(process: &Identity, profile: &Self) -> Self {
        match profile.is_shared_profile() {
            true => Self::in_upload(format_args!("{profile}.sent")),
            false => Self::note(process, format_args!("{profile}.sent")),
        }
    }

    pub(crate) fn shared_profile_of_baseline(&self) -> Option<Self> {
        Self::parse(self.stem(".sent")?).filter(Self::is_shared_profile)
    }

    pub(crate) fn code_object(target: &str, digest: impl fmt::Display) -> Self {
        Self {
            subfolder: Some("objects"),
            file: format!("{}.{digest}.hsaco", label(target.as_bytes())),
        }
    }

    /// What a report needs of one host file, and of the code objects in it.
    pub(crate) fn mapping(key: impl fmt::Display) -> Self {
        Self {
            subfolder: Some("mappings"),
            file: format!("{key}.mapping"),
        }
    }

    /// A name that a manifest or a listing gives, unless it leads out of the folder.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (subfolder, file) = match text.split_once('/') {
            Some((start, file)) => (
                Some(Self::SUBFOLDERS.into_iter().find(|&it| it == start)?),
                file,
            ),
            None => (None, text),
        };
        let is_plain = !file.is_empty() && !file.starts_with('.') && !file.contains(['/', '\0']);
        is_plain.then(|| Self {
            subfolder,
            file: file.into(),
        })
    }

    pub(crate) fn subfolder(&self) -> Option<&'static str> {
        self.subfolder
    }

    /// The name within its subfolder.
    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    /// The same without `ending`, if it ends so.
    pub(crate) fn stem(&self, ending: &str) -> Option<&str> {
        self.file.strip_suffix(ending)
    }

    pub(crate) fn is_profile(&self) -> bool {
        self.subfolder.is_none() && self.stem(".profraw").is_some()
    }

    pub(crate) fn is_shared_profile(&self) -> bool {
        let parts: Vec<_> = self.file.split('.').collect();
        self.subfolder.is_none() && matches!(parts[..], [_, _, "shared", _, "profraw"])
    }

    pub(crate) fn is_profile_of(&self, pid: i32) -> bool {
        self.profile_owner() == Some(pid)
    }

    /// The pid in a profile's name. Counters that several processes share have none.
    pub(crate) fn profile_owner(&self) -> Option<i32> {
        match self.file.split('.').collect::<Vec<_>>()[..] {
            [_, _, owner, _, "profraw"] if self.subfolder.is_none() => owner.parse().ok(),
            _ => None,
        }
    }

    /// The pid and the id in a manifest's name.
    pub(crate) fn manifest_owner(&self) -> Option<(i32, &str)> {
        match self.file.split('.').collect::<Vec<_>>()[..] {
            ["manifest", pid, id, "json"] => Some((pid.parse().ok()?, id)),
            _ => None,
        }
    }

    pub(crate) fn is_mapping(&self) -> bool {
        self.subfolder == Some("mappings")
    }

    pub(crate) fn is_manifest(&self) -> bool {
        self.subfolder.is_none()
            && self.file.starts_with("manifest.")
            && self.file.ends_with(".json")
    }

    fn top(file: String) -> Self {
        Self {
            subfolder: None,
            file,
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.subfolder {
            Some(subfolder) => write!(out, "{subfolder}/{}", self.file),
            None => out.write_str(&self.file),
        }
    }
}

/// Dots separate a name's parts, so a part has none.
pub(crate) fn label(text: &[u8]) -> String {
    let plain = |&byte: &u8| match byte {
        b'-' | b'+' => char::from(byte),
        _ if byte.is_ascii_alphanumeric() => char::from(byte),
        _ => '_',
    };
    match text {
        [] => "_".into(),
        _ => text.iter().take(MAX_LABEL).map(plain).collect(),
    }
}

/// Sixteen hexadecimal digits that stand for `parts` in a file name.
pub(crate) fn short_hash(parts: &[&[u8]]) -> String {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.len().to_le_bytes());
        hash.update(part);
    }
    hex::encode(&hash.finalize()[..8])
}

#[cfg(test)]
mod tests {
    use super::Name;

    #[test]
    fn a_hostile_module_name_stays_one_plain_part() {
        let name = Name::profile("host", b"../a b\n\x1b$(x)\xff.so", 7, "ab");
        assert_eq!(name.to_string(), "host.___a_b____x___so.7.ab.profraw");
    }

    #[test]
    fn a_name_from_a_manifest_cannot_leave_the_folder() {
        for text in ["../x", "/etc/passwd", "objects/../x", "..", "objects/", ""] {
            assert_eq!(Name::parse(text), None, "{text}");
        }
        assert_eq!(
            Name::parse("objects/a.hsaco").unwrap().to_string(),
            "objects/a.hsaco"
        );
    }
}
