//! Asking for some of a process's mappings, where listing all would take time for each that it
//! has. Kernels before Linux 6.11 refuse.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::LazyLock;

use nix::errno::Errno;

use super::{Address, FileId, Mapping, Thread};
use crate::sys::mapping_query::{self, EXECUTABLE, SHARED, WRITABLE};

/// Far more than a library has.
const MOST_IN_A_ROW: usize = 64;

pub(crate) struct MappingQuery(File);

impl MappingQuery {
    pub(crate) fn open(thread: Thread) -> io::Result<Self> {
        thread.open("maps").map(Self)
    }

    pub(crate) fn is_offered() -> bool {
        static IS_OFFERED: LazyLock<bool> = LazyLock::new(|| {
            let own = File::open("/proc/thread-self/maps").map(MappingQuery);
            own.is_ok_and(|own| own.next(Address::NULL, 0).is_ok())
        });
        *IS_OFFERED
    }

    /// The mappings of files from the one at `address` on, in order, while they are wanted. Many
    /// are refused, since a target's list says how far to go.
    pub(crate) fn onwards(
        &self,
        address: Address,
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
        self.list(Address::NULL, SHARED | WRITABLE, |_| true)
    }

    fn list(
        &self,
        mut address: Address,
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

    fn next(&self, address: Address, flags: u64) -> io::Result<Option<Mapping>> {
        let mut name = [0; libc::PATH_MAX as usize];
        let Some((query, name)) = mapping_query::next(&self.0, address.get(), flags, &mut name)?
        else {
            return Ok(None);
        };
        let undeleted = name.strip_suffix(b" (deleted)");
        Ok(Some(Mapping {
            start: Address::new(query.start),
            end: Address::new(query.end),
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
