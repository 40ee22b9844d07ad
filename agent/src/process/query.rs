//! Asking for some of a process's mappings, where listing all would take time for each that it
//! has. Kernels before Linux 6.11 refuse.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use nix::errno::Errno;

use super::{FileId, Mapping, Thread};

/// Far more than a library has.
const MOST_IN_A_ROW: usize = 64;

const WRITABLE: u64 = 0x02;
const EXECUTABLE: u64 = 0x04;
const SHARED: u64 = 0x08;
const OR_NEXT: u64 = 0x10;
const OF_FILE: u64 = 0x20;

/// `struct procmap_query` of `<linux/fs.h>`.
#[derive(Default)]
#[repr(C)]
struct Query {
    size: u64,
    wanted: u64,
    address: u64,
    start: u64,
    end: u64,
    flags: u64,
    page_size: u64,
    offset: u64,
    inode: u64,
    major: u32,
    minor: u32,
    name_len: u32,
    build_id_len: u32,
    name: u64,
    build_id: u64,
}

pub(crate) struct MappingQuery(File);

impl MappingQuery {
    pub(crate) fn open(thread: Thread) -> io::Result<Self> {
        File::open(thread.path("maps")).map(Self)
    }

    pub(crate) fn is_offered() -> bool {
        static IS_OFFERED: LazyLock<bool> = LazyLock::new(|| {
            let own = File::open("/proc/thread-self/maps").map(MappingQuery);
            own.is_ok_and(|own| own.next(0, 0).is_ok())
        });
        *IS_OFFERED
    }

    /// The mappings of files from the one at `address` on, in order, while they are wanted. Many
    /// are refused, since a target's list says how far to go.
    pub(crate) fn onwards(
        &self,
        address: u64,
        mut is_wanted: impl FnMut(&Mapping) -> bool,
    ) -> io::Result<Vec<Mapping>> {
        let mut room = 0..=MOST_IN_A_ROW;
        let mappings = self.list(address, 0, |it| is_wanted(it) && room.next().is_some())?;
        match mappings.len() {
            ..=MOST_IN_A_ROW => Ok(mappings),
            _ => Err(Errno::E2BIG.into()),
        }
    }

    pub(crate) fn shared_and_writable(&self) -> io::Result<Vec<Mapping>> {
        self.list(0, SHARED | WRITABLE, |_| true)
    }

    fn list(
        &self,
        mut address: u64,
        flags: u64,
        mut is_wanted: impl FnMut(&Mapping) -> bool,
    ) -> io::Result<Vec<Mapping>> {
        let mut mappings = Vec::new();
        while let Some(mapping) = self.next(address, flags)?.filter(&mut is_wanted) {
            address = mapping.end;
            mappings.push(mapping);
        }
        Ok(mappings)
    }

    fn next(&self, address: u64, flags: u64) -> io::Result<Option<Mapping>> {
        let mut name = [0; libc::PATH_MAX as usize];
        let mut query = Query {
            size: size_of::<Query>() as u64,
            wanted: flags | OR_NEXT | OF_FILE,
            address,
            name_len: name.len() as u32,
            name: name.as_mut_ptr() as u64,
            ..Query::default()
        };
        let request = nix::request_code_readwrite!(b'f', 17, size_of::<Query>());
        // SAFETY: the kernel writes to `query`, and to `name` within the length given.
        match Errno::result(unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut query) }) {
            Err(Errno::ENOENT) => return Ok(None),
            result => result?,
        };
        let name = &name[..query.name_len.saturating_sub(1) as usize];
        let undeleted = name.strip_suffix(b" (deleted)");
        Ok(Some(Mapping {
            start: query.start,
            end: query.end,
            offset: query.offset,
            writable: query.flags & WRITABLE != 0,
            executable: query.flags & EXECUTABLE != 0,
            shared: query.flags & SHARED != 0,
            file: FileId {
                device: nix::sys::stat::makedev(query.major.into(), query.minor.into()),
                inode: query.inode,
            },
            path: OsStr::from_bytes(undeleted.unwrap_or(name)).into(),
            deleted: undeleted.is_some(),
        }))
    }
}
