//! Following a target's path inside its root, where `openat2` cannot be had. The kernel is given
//! one name at a time, and never a link or `..` to follow, so nothing leads out of the root.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{OFlag, openat, readlinkat};
use nix::sys::stat::Mode;
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

/// The kernel's own limit.
const MOST_LINKS: usize = 40;
/// Each folder on the way takes a descriptor.
const MOST_FOLDERS: usize = 128;

/// Finds a file without opening it, as if `root` were `/`.
pub(super) fn locate_under(root: &File, path: &Path) -> io::Result<File> {
    let mut ahead = names(path.as_os_str())?;
    let (mut way, mut links) = (Vec::<File>::new(), 0);
    while let Some(name) = ahead.pop() {
        match &name[..] {
            b"" | b"." => continue,
            b".." => {
                way.pop();
                continue;
            }
            _ if way.len() == MOST_FOLDERS => return Err(Errno::ENAMETOOLONG.into()),
            _ => {}
        }
        let found = step(way.last().unwrap_or(root), &name)?;
        let kind = found.metadata()?.file_type();
        if kind.is_symlink() {
            links += 1;
            // Those of /proc stand for open files and for the reader, whatever their text says.
            if links > MOST_LINKS || fstatfs(&found)?.filesystem_type() == PROC_SUPER_MAGIC {
                return Err(Errno::ELOOP.into());
            }
            let text = readlinkat(&found, "")?;
            if text.as_bytes().starts_with(b"/") {
                way.clear();
            }
            ahead.extend(names(&text)?);
        } else if kind.is_dir() || ahead.is_empty() {
            way.push(found);
        } else {
            return Err(Errno::ENOTDIR.into());
        }
    }
    way.pop().map_or_else(|| root.try_clone(), Ok)
}

/// Last first.
fn names(path: &OsStr) -> nix::Result<Vec<Vec<u8>>> {
    const PATH_MAX: usize = libc::PATH_MAX as usize;
    match path.len() {
        0 => Err(Errno::ENOENT),
        PATH_MAX.. => Err(Errno::ENAMETOOLONG),
        _ => Ok((path.as_bytes().rsplit(|&byte| byte == b'/').map(Vec::from)).collect()),
    }
}

fn step(folder: &File, name: &[u8]) -> nix::Result<File> {
    let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    // Only when a folder is asked for does an automounter mount it.
    match openat(folder, name, flags | OFlag::O_DIRECTORY, Mode::empty()) {
        Err(Errno::ENOTDIR) => openat(folder, name, flags, Mode::empty()),
        other => other,
    }
    .map(File::from)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    fn inode(root: impl AsRef<Path>, path: &str) -> Result<u64, Errno> {
        let found = locate_under(&File::open(root).unwrap(), Path::new(path));
        (found.map(|file| file.metadata().unwrap().ino()))
            .map_err(|cause| Errno::from_raw(cause.raw_os_error().unwrap()))
    }

    #[test]
    fn no_path_leads_out_of_the_root() {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("root");
        fs::create_dir_all(root.join("a/b")).unwrap();
        for file in ["file", "outside", "root/file"] {
            fs::write(outer.path().join(file), "").unwrap();
        }
        let outside = outer.path().join("outside");
        for (link, text) in [
            ("a/absolute", "/file"),
            ("a/climbing", "../../../file"),
            ("deep", "a/b"),
            ("out", outside.to_str().unwrap()),
            ("circle", "circle"),
        ] {
            symlink(text, root.join(link)).unwrap();
        }

        let inner = root.join("file").metadata().unwrap().ino();
        for (path, expected) in [
            ("/file", Ok(inner)),
            ("a//./b/../../file", Ok(inner)),
            ("/../file", Ok(inner)),
            ("/a/absolute", Ok(inner)),
            ("/a/climbing", Ok(inner)),
            ("/deep/../absolute", Ok(inner)),
            ("/..", Ok(root.metadata().unwrap().ino())),
            ("/../outside", Err(Errno::ENOENT)),
            ("/out", Err(Errno::ENOENT)),
            ("", Err(Errno::ENOENT)),
            ("/circle", Err(Errno::ELOOP)),
            ("/file/", Err(Errno::ENOTDIR)),
            ("/a/absolute/..", Err(Errno::ENOTDIR)),
        ] {
            assert_eq!(inode(&root, path), expected, "{path}");
        }
    }

    #[test]
    fn no_link_of_proc_is_followed() {
        let own = format!("/proc/{}/exe", std::process::id());
        for path in [&own, "/proc/self/root/etc/passwd"] {
            assert_eq!(inode("/", path), Err(Errno::ELOOP), "{path}");
        }
    }

    #[test]
    fn a_deep_path_cannot_use_up_the_descriptors() {
        let (root, path) = (tempfile::tempdir().unwrap(), "a/".repeat(MOST_FOLDERS + 1));
        fs::create_dir_all(root.path().join(&path)).unwrap();
        assert_eq!(inode(&root, &path), Err(Errno::ENAMETOOLONG));
    }
}
