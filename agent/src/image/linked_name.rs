//! The library that a relative name stands for. HIP names a code object's file as the program did
//! in `dlopen`, and the working directory may have changed since.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::host::HostModules;
use crate::process::{HostMemory, LoaderList};

/// The path of the file that the dynamic linker has loaded under `name`.
pub(super) fn path_of<'a>(
    name: &Path,
    host: &'a HostModules,
    memory: HostMemory,
) -> Option<&'a Path> {
    let lists = (host.iter()).filter_map(|it| Some(it.address_of(it.file.host_list?)));
    let entries = lists.flat_map(|list| LoaderList::read(&memory, list)?.entries(&memory));
    let name = name.as_os_str().as_bytes();
    let entry = (entries.flatten()).find(|it| it.name(&memory).is_ok_and(|it| it == name))?;
    Some(&host.at(entry.dynamic)?.mapping.path)
}
