//! Finding a module that has moved the page with its ELF header to anonymous memory, usually for
//! huge pages. No mapping then says where it starts, and there may be none of its file at all.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::module::HostFile;
use crate::process::{Address, FileId, HostMemory, LoaderList, Mapping, Memory, Thread};

/// A process has a few. Its list could name any number.
const MOST_MOVED: usize = 256;

/// Whether the file is in memory with this bias, whatever is mapped there. None if that cannot be
/// told, as when the thread has just ended.
pub(super) fn is_in_memory(file: &HostFile, bias: u64, thread: Thread) -> Option<bool> {
    for (linked, expected) in file.landmarks.iter().flatten() {
        let mut found = vec![0; expected.len()];
        match HostMemory(thread).read(Address::loaded(bias, *linked), &mut found) {
            Ok(()) if found == *expected => {}
            Ok(()) => return Some(false),
            Err(cause) => {
                let is_unmapped = matches!(cause.raw_os_error(), Some(libc::EFAULT | libc::EIO));
                return is_unmapped.then_some(false);
            }
        }
    }
    Some(file.landmarks.is_some())
}

/// The kernel lists anonymous memory of hugetlbfs as a file.
pub(super) fn is_anonymous(mapping: &Mapping) -> bool {
    mapping.deleted && mapping.path == Path::new("/anon_hugepage")
}

/// The files on the dynamic linker's lists that are at no known address, each with its bias.
pub(super) fn unknown_libraries(
    lists: impl Iterator<Item = Address>,
    is_known: impl Fn(Address) -> bool,
    thread: Thread,
) -> Vec<(File, u64)> {
    let memory = HostMemory(thread);
    let entries = lists.filter_map(|it| LoaderList::read(&memory, it).ok()?.entries(&memory).ok());
    let unknown = entries.flatten().filter(|it| !is_known(it.dynamic));
    let opened = unknown.take(MOST_MOVED).filter_map(|entry| {
        // The vDSO and the executable have no path here.
        let name = entry.name(&memory).ok().filter(|it| it.contains(&b'/'))?;
        let file = thread.open_program(Path::new(OsStr::from_bytes(&name)));
        Some((file.ok()?, entry.bias))
    });
    opened.collect()
}

/// What stands for the header's mapping: another of the module's, or else an empty one.
pub(super) fn mapping_of(opened: &File, start: Address, own: &[Mapping]) -> Option<Mapping> {
    let found = opened.metadata().ok()?;
    if let Some(mapping) = own.iter().find(|it| it.file.inode == found.ino()) {
        return Some(mapping.clone());
    }
    let path = fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd())).ok()?;
    let undeleted = path.as_os_str().as_bytes().strip_suffix(b" (deleted)");
    Some(Mapping {
        start,
        end: start,
        offset: 0,
        writable: false,
        executable: false,
        shared: false,
        file: FileId {
            device: found.dev(),
            inode: found.ino(),
        },
        deleted: undeleted.is_some(),
        path: undeleted.map_or(path.clone(), |it| OsStr::from_bytes(it).into()),
    })
}
