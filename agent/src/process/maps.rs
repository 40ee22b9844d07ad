//! The files that a process has mapped. procfs cannot parse a path that is not UTF-8.

use std::ffi::OsString;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{io, str};

use serde::{Deserialize, Serialize};

use super::{Address, Thread};

/// A file as /proc/PID/maps names it. On overlayfs and btrfs, `stat` gives another device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FileId {
    pub(crate) device: u64,
    pub(crate) inode: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub(crate) start: Address,
    pub(crate) end: Address,
    pub(crate) offset: u64,
    pub(crate) writable: bool,
    pub(crate) executable: bool,
    pub(crate) shared: bool,
    pub(crate) file: FileId,
    /// Where the file is, or was before it was deleted.
    pub(crate) path: PathBuf,
    pub(crate) deleted: bool,
}

impl Thread {
    /// The mappings of files, in order of address.
    pub(crate) fn mappings(self) -> io::Result<Vec<Mapping>> {
        self.each_mapping(parse)
    }

    /// Where each mapping lies, of a file or not, in order of address.
    pub(super) fn extents(self) -> io::Result<Vec<Range<Address>>> {
        self.each_mapping(|line| {
            let range = line.split(|&byte| byte == b' ').next()?;
            extent(str::from_utf8(range).ok()?)
        })
    }

    /// Those of private memory that has no file and is not the kernel's, in order of address.
    pub(super) fn anonymous_extents(self) -> io::Result<Vec<Range<Address>>> {
        self.each_mapping(|line| {
            let mut fields = str::from_utf8(line).ok()?.split_whitespace();
            let (range, name) = (fields.next()?, fields.nth(4));
            let is_own =
                |name: &str| ["[stack]", "[heap]"].contains(&name) || name.starts_with("[anon:");
            name.is_none_or(is_own).then(|| extent(range))?
        })
    }

    fn each_mapping<T>(self, parse: impl Fn(&[u8]) -> Option<T>) -> io::Result<Vec<T>> {
        // The file has no size, and each small read makes the kernel find its place again.
        let mut text = Vec::with_capacity(16 << 10);
        // Through `take`, nothing asks for that size.
        (self.open("maps")?.take(u64::MAX)).read_to_end(&mut text)?;
        if text.is_empty() {
            return Err(nix::Error::ESRCH.into());
        }
        Ok(text
            .split(|&byte| byte == b'\n')
            .filter_map(parse)
            .collect())
    }
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}

fn extent(range: &str) -> Option<Range<Address>> {
    let (start, end) = range.split_once('-')?;
    Some(Address::new(hex(start)?)..Address::new(hex(end)?))
}

fn parse(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let (range, rights, offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
    let inode = inode.parse().ok().filter(|&inode| inode != 0)?;
    let Range { start, end } = extent(range)?;
    let (major, minor) = device.split_once(':')?;
    let path = fields.next()?.trim_ascii_start();
    let undeleted = path.strip_suffix(b" (deleted)");
    Some(Mapping {
        start,
        end,
        offset: hex(offset)?,
        writable: rights.contains('w'),
        executable: rights.contains('x'),
        shared: rights.contains('s'),
        file: FileId {
            device: nix::sys::stat::makedev(hex(major)?, hex(minor)?),
            inode,
        },
        path: unescape(undeleted.unwrap_or(path)),
        deleted: undeleted.is_some(),
    })
}

/// A newline is the only byte that the kernel escapes here.
fn unescape(mut rest: &[u8]) -> PathBuf {
    if !rest.contains(&b'\\') {
        return OsString::from_vec(rest.into()).into();
    }
    let mut path = Vec::with_capacity(rest.len());
    while let Some((&byte, after)) = rest.split_first() {
        let newline = rest.strip_prefix(br"\012");
        path.push(if newline.is_some() { b'\n' } else { byte });
        rest = newline.unwrap_or(after);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::parse;

    #[test]
    fn a_path_keeps_its_spaces_newlines_and_other_bytes() {
        let line = b"1000-3000 r-xp 00002000 fe:01 77     /a b/c\\012\xff.so (deleted)";
        let mapping = parse(line).unwrap();
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/a b/c\n\xff.so");
        assert_eq!(
            (mapping.start.get(), mapping.end.get(), mapping.offset),
            (0x1000, 0x3000, 0x2000)
        );
        assert!(mapping.deleted && mapping.executable && !mapping.writable);
    }

    #[test]
    fn no_path_changes_the_other_fields_of_its_line() {
        let pieces = [
            " ",
            "\\012",
            "\\",
            "(deleted)",
            " (deleted)",
            "0-1",
            "rwxs",
            "é",
            "/",
            "\t",
        ];
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..5000 {
            let path: String = (0..random.usize(..8))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let line = format!("1000-3000 r--p 00002000 fe:01 77     /{path}");
            let mapping = parse(line.as_bytes()).unwrap();
            assert_eq!(
                (mapping.start.get(), mapping.end.get(), mapping.file.inode),
                (0x1000, 0x3000, 77)
            );
            assert!(!mapping.writable && !mapping.executable && !mapping.shared);
            let spelled = mapping.path.to_str().unwrap().replace('\n', "\\012");
            let suffix = if mapping.deleted { " (deleted)" } else { "" };
            assert_eq!(spelled + suffix, format!("/{path}"));
            let cut = parse(&line.as_bytes()[..random.usize(..line.len())]);
            assert!(cut.is_none_or(|cut| cut.file == mapping.file));
        }
    }

    #[test]
    fn anonymous_memory_is_left_out() {
        assert_eq!(parse(b"1000-3000 rw-p 00000000 00:00 0      [heap]"), None);
    }
}
