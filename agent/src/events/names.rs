//! From what a launch is given to the kernel's name.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;

use serde::Serialize;

use crate::format::Region;
use crate::module::ApiFile;
use crate::symbolize::demangle;

#[derive(Debug, Serialize)]
pub(super) struct KernelName {
    kernel: String,
    kernel_demangled: String,
}

impl KernelName {
    pub(super) fn new(raw: &[u8]) -> Arc<Self> {
        Arc::new(Self {
            kernel: String::from_utf8_lossy(raw).into_owned(),
            kernel_demangled: String::from_utf8_lossy(&demangle(raw)).into_owned(),
        })
    }
}

/// A loaded file with kernels. It is kept open, since its process may be gone before a name is
/// looked up.
pub(super) struct KernelFile {
    pub(super) file: File,
    pub(super) api: Arc<ApiFile>,
    pub(super) bias: u64,
    /// Its link-time addresses.
    pub(super) span: Region,
}

type Known = HashMap<u64, Arc<KernelName>>;

/// By pid, then by the key of each load.
#[derive(Default)]
pub(super) struct KernelNames(HashMap<i32, HashMap<u64, (KernelFile, Known)>>);

impl KernelNames {
    pub(super) fn add(&mut self, pid: i32, key: u64, file: KernelFile) {
        self.0
            .entry(pid)
            .or_default()
            .insert(key, (file, Known::new()));
    }

    pub(super) fn remove(&mut self, pid: i32, key: u64) {
        if let Some(files) = self.0.get_mut(&pid) {
            files.remove(&key);
            if files.is_empty() {
                self.0.remove(&pid);
            }
        }
    }

    pub(super) fn of_handle(&mut self, pid: i32, handle: u64) -> Option<Arc<KernelName>> {
        let (file, known) = (self.0.get_mut(&pid)?.values_mut()).find(|(file, _)| {
            file.span
                .offset_of(handle.wrapping_sub(file.bias), 1)
                .is_some()
        })?;
        if let Some(name) = known.get(&handle) {
            return Some(name.clone());
        }
        let raw = file
            .api
            .kernel_name(&file.file, handle.wrapping_sub(file.bias))?;
        Some(known.entry(handle).or_insert(KernelName::new(&raw)).clone())
    }
}
