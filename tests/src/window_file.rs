//! The windows of a `file://` bucket, taken apart so that they can pass for another node's or day's.

use std::fs;
use std::path::{Path, PathBuf};

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib;
use serde_json::Value;

const MAGIC: &[u8] = b"PDWINDW\n";

#[derive(Clone)]
pub struct WindowFile {
    pub version: u32,
    pub description: Value,
    /// Those of all parts, as they are stored.
    pub counts: Vec<u8>,
}

/// Sorted. None if there is no such folder.
pub fn files_below(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        match entry.unwrap().path() {
            path if path.is_dir() => files.extend(files_below(path)),
            path => files.push(path),
        }
    }
    files.sort();
    files
}

impl WindowFile {
    pub fn read(path: &Path) -> Self {
        let object = fs::read(path).unwrap();
        let rest = object.strip_prefix(MAGIC).expect("a window");
        let content = decompress_to_vec_zlib(&rest[8..rest.len() - 4]).unwrap();
        let mut content = &content[..];
        let len = leb128::read::unsigned(&mut content).unwrap();
        let (description, counts) = content.split_at(len as usize);
        Self {
            version: u32::from_le_bytes(*rest.first_chunk().unwrap()),
            description: serde_json::from_slice(description).unwrap(),
            counts: counts.into(),
        }
    }

    /// The one window that an upload has put into `bucket`, which then has only the builds.
    #[track_caller]
    pub fn take_from(bucket: &Path) -> Self {
        let windows = bucket.join("v1/windows");
        let [only] = files_below(&windows).try_into().expect("one window");
        let window = Self::read(&only);
        fs::remove_dir_all(windows).unwrap();
        window
    }

    pub fn parts(&mut self) -> &mut Vec<Value> {
        self.description["parts"].as_array_mut().unwrap()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (description, mut content) = (self.description.to_string(), Vec::new());
        leb128::write::unsigned(&mut content, description.len() as u64).unwrap();
        content.extend(description.as_bytes());
        content.extend(&self.counts);
        let mut object = MAGIC.to_vec();
        object.extend(self.version.to_le_bytes());
        object.extend((content.len() as u32).to_le_bytes());
        object.extend(compress_to_vec_zlib(&content, 3));
        object.extend(crc32fast::hash(&object).to_le_bytes());
        object
    }

    /// Puts it into `bucket` as the window number `sequence` of the node `nodeNODE`. `end` is
    /// written as `2026-03-01T14:30:00`, in UTC.
    pub fn put(
        &self,
        bucket: &Path,
        service: &str,
        node: usize,
        sequence: usize,
        end: &str,
    ) -> PathBuf {
        let mut window = self.clone();
        window.description["service"] = service.into();
        for part in window.parts() {
            part["source"]["node"] = format!("node{node}").into();
            part["start"] = format!("{end}.000000Z").into();
            part["end"] = format!("{end}.500000Z").into();
        }
        let (day, time) = end.split_once('T').unwrap();
        let folder = bucket.join("v1/windows").join(service).join(day);
        fs::create_dir_all(&folder).unwrap();
        let time = time.replace(':', "");
        let path = folder.join(format!("{time}.{node:016x}.{sequence}.window"));
        fs::write(&path, window.to_bytes()).unwrap();
        path
    }
}
