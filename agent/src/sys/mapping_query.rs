//! The `PROCMAP_QUERY` request of Linux 6.11.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use nix::errno::Errno;

pub(crate) const WRITABLE: u64 = 0x02;
pub(crate) const EXECUTABLE: u64 = 0x04;
pub(crate) const SHARED: u64 = 0x08;
const OR_NEXT: u64 = 0x10;
const OF_FILE: u64 = 0x20;

/// `struct procmap_query` of `<linux/fs.h>`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Query {
    size: u64,
    wanted: u64,
    address: u64,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) flags: u64,
    page_size: u64,
    pub(crate) offset: u64,
    pub(crate) inode: u64,
    pub(crate) major: u32,
    pub(crate) minor: u32,
    name_len: u32,
    build_id_len: u32,
    name: u64,
    build_id: u64,
}

/// The first mapping of a file, at or after `address`, that has these flags. Its path is put in `name`.
pub(crate) fn next<'a>(
    maps: &File,
    address: u64,
    flags: u64,
    name: &'a mut [u8],
) -> io::Result<Option<(Query, &'a [u8])>> {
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
    match Errno::result(unsafe { libc::ioctl(maps.as_raw_fd(), request, &raw mut query) }) {
        Err(Errno::ENOENT) => return Ok(None),
        result => result?,
    };
    let name = &name[..query.name_len.saturating_sub(1) as usize];
    Ok(Some((query, name)))
}
