//! A folder in which files appear whole, and in which no link is followed.

use std::fs::{DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, IoSlice, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, FcntlArg, RenameFlags, fcntl, renameat2};
use nix::unistd::{AccessFlags, eaccess};
use tempfile::NamedTempFile;

use super::drafts;
use crate::format::Name;
use crate::process::boot_id;
use crate::text::Text;

/// The largest file that is read back.
const MAX_FILE_BYTES: u64 = 8 << 30;
/// The kernel takes pages in runs as long as a write. Short ones cost more calls, and one of 2 MiB
/// is often memory that a virtual machine has handed back, which takes milliseconds to get again.
const BYTES_A_WRITE: usize = 256 << 10;

/// Who may read what is created, within the umask.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Anyone,
    Owner,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum FolderError {
    #[error(
        "cannot write to {}: {cause}; choose another folder with -o",
        Text::of(path)
    )]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read the folder {}: {cause}", Text::of(path))]
    Read { path: PathBuf, cause: io::Error },
}

pub(crate) struct Folder {
    path: PathBuf,
    /// Everything goes through this, so that nobody can swap the folder for a link meanwhile.
    handle: File,
    access: Access,
    can_lock: bool,
}

fn open_folder(path: &Path, flags: i32) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_DIRECTORY | flags)
        .open(path)
}

fn open_file(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)
}

fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}

impl Access {
    fn mode(self, widest: u32) -> u32 {
        match self {
            Self::Anyone => widest,
            Self::Owner => widest & 0o700,
        }
    }

    fn make_folder(self, path: &Path) -> io::Result<()> {
        DirBuilder::new()
            .recursive(true)
            .mode(self.mode(0o777))
            .create(path)
    }
}

impl Folder {
    /// Opens a folder to write to, and creates it if need be.
    pub(crate) fn create(path: &Path, access: Access) -> Result<Self, FolderError> {
        let create = || {
            access.make_folder(path)?;
            let handle = open_folder(path, 0)?;
            eaccess(&path_of(&handle), AccessFlags::W_OK | AccessFlags::X_OK)?;
            Ok(Self {
                path: path.into(),
                can_lock: drafts::can_lock(&handle),
                handle,
                access,
            })
        };
        create().map_err(|cause| FolderError::Write {
            path: path.into(),
            cause,
        })
    }

    /// Opens a folder to read from.
    pub(crate) fn open(path: &Path) -> Result<Self, FolderError> {
        let handle = open_folder(path, 0).map_err(|cause| FolderError::Read {
            path: path.into(),
            cause,
        })?;
        Ok(Self {
            path: path.into(),
            handle,
            access: Access::Owner,
            can_lock: false,
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        let id = |folder: &Self| {
            folder
                .handle
                .metadata()
                .map(|found| (found.dev(), found.ino()))
                .ok()
        };
        id(self) == id(other)
    }

    /// A new folder at the same path, if this one has been removed.
    pub(super) fn recreated(&self) -> Option<io::Result<Self>> {
        let is_removed = self
            .handle
            .metadata()
            .map_or(true, |found| found.nlink() == 0);
        is_removed.then(|| {
            self.access.make_folder(&self.path)?;
            Ok(Self {
                path: self.path.clone(),
                handle: open_folder(&self.path, libc::O_NOFOLLOW)?,
                access: self.access,
                can_lock: self.can_lock,
            })
        })
    }

    /// Calls `act` with a path to the folder that holds `name`.
    fn in_parent<T>(&self, name: &Name, act: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
        let top = path_of(&self.handle);
        match name.subfolder() {
            Some(subfolder) => act(&path_of(&open_folder(
                &top.join(subfolder),
                libc::O_NOFOLLOW,
            )?)),
            None => act(&top),
        }
    }

    /// Writes `pieces` under a hidden name, then gives the file its own.
    pub(crate) fn write(&self, name: &Name, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.write_and(name, pieces, |draft, path| {
            // ext4 and btrfs send a file to the disk when it is renamed over another, which takes
            // longer than writing it. After an exchange the draft is the old file, and goes.
            let exchange = RenameFlags::RENAME_EXCHANGE;
            if !(path.symlink_metadata().is_ok_and(|old| old.is_file())
                && renameat2(AT_FDCWD, draft.path(), AT_FDCWD, path, exchange).is_ok())
            {
                draft.persist(path)?;
            }
            Ok(())
        })
    }

    fn write_and(
        &self,
        name: &Name,
        pieces: &[impl AsRef<[u8]>],
        put_in_place: impl FnOnce(NamedTempFile, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(subfolder) = name.subfolder() {
            self.access
                .make_folder(&path_of(&self.handle).join(subfolder))?;
        }
        self.in_parent(name, |parent| {
            let mode = Permissions::from_mode(self.access.mode(0o666));
            let draft = drafts::create(parent, mode, self.can_lock)?;
            write_together(draft.as_file(), pieces)?;
            // A network file system reports a failed write when a descriptor is closed.
            nix::unistd::close(draft.as_file().try_clone()?)?;
            put_in_place(draft, &parent.join(name.file()))
        })
    }

    /// Removes the drafts that killed agents have left.
    pub(crate) fn clear_drafts(&self) {
        let top = path_of(&self.handle);
        drafts::clear(&top, self.can_lock);
        for subfolder in Name::SUBFOLDERS {
            if let Ok(handle) = open_folder(&top.join(subfolder), libc::O_NOFOLLOW) {
                drafts::clear(&path_of(&handle), self.can_lock);
            }
        }
    }

    /// The content of a regular file, or `None` if there is no such name.
    pub(crate) fn read(&self, name: &Name) -> io::Result<Option<Vec<u8>>> {
        let read = |mut file: File| {
            let mut content = Vec::new();
            file.read_to_end(&mut content).map(|_| content)
        };
        self.open_file(name)?.map(read).transpose()
    }

    pub(super) fn open_file(&self, name: &Name) -> io::Result<Option<File>> {
        unless_missing(self.in_parent(name, |parent| {
            let file = open_file(&parent.join(name.file()))?;
            let found = file.metadata()?;
            if !found.is_file() || found.len() > MAX_FILE_BYTES {
                return Err(io::Error::other("not a regular file of at most 8 GiB"));
            }
            Ok(file)
        }))
    }

    pub(crate) fn contains(&self, name: &Name) -> bool {
        self.in_parent(name, |parent| parent.join(name.file()).symlink_metadata())
            .is_ok_and(|found| found.is_file())
    }

    /// Unlike `!contains`, not when the folder cannot tell.
    pub(crate) fn lacks(&self, name: &Name) -> bool {
        let found = self.in_parent(name, |parent| parent.join(name.file()).symlink_metadata());
        matches!(unless_missing(found), Ok(None))
    }

    /// The bytes in one file, or 0.
    pub(crate) fn size_of(&self, name: &Name) -> u64 {
        self.in_parent(name, |parent| parent.join(name.file()).symlink_metadata())
            .map_or(0, |found| found.len())
    }

    pub(super) fn modified(&self, name: &Name) -> Option<SystemTime> {
        let found = self.in_parent(name, |parent| parent.join(name.file()).symlink_metadata());
        found.ok()?.modified().ok()
    }

    /// An empty file to lock, which is made if need be. None where a lock may hang.
    pub(super) fn open_lock(&self, name: &Name) -> io::Result<Option<File>> {
        let subfolder = name.subfolder().unwrap_or_default();
        (self.access).make_folder(&path_of(&self.handle).join(subfolder))?;
        let file = self.in_parent(name, |parent| {
            let mut options = OpenOptions::new();
            options
                .write(true)
                .create(true)
                .mode(self.access.mode(0o666));
            options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY);
            options.open(parent.join(name.file()))
        })?;
        Ok(self.can_lock.then_some(file))
    }

    /// Fails while another daemon of this machine has the file that this returns. Each boot locks a
    /// byte of its own, with a lock that no child inherits.
    pub(crate) fn lock_for_daemon(&self) -> io::Result<Option<File>> {
        let Some(file) = self.open_lock(&Name::in_upload("daemon.lock"))? else {
            return Ok(None);
        };
        match fcntl(&file, FcntlArg::F_SETLK(&byte_of_this_boot())) {
            Err(Errno::EAGAIN | Errno::EACCES) => Err(io::Error::other(
                "another daemon uploads from it; stop that one, or choose another folder with -o",
            )),
            locked => Ok(locked.ok().map(|_| file)),
        }
    }

    /// Whether a daemon of this machine has that lock.
    pub(crate) fn has_uploading_daemon(&self) -> bool {
        let (file, mut byte) = (
            self.open_file(&Name::in_upload("daemon.lock")),
            byte_of_this_boot(),
        );
        matches!(file, Ok(Some(file)) if fcntl(&file, FcntlArg::F_GETLK(&mut byte)).is_ok())
            && i32::from(byte.l_type) != libc::F_UNLCK
    }

    /// Makes what was renamed or removed here and in `upload/` outlast a power cut.
    pub(super) fn sync(&self) -> io::Result<()> {
        self.handle.sync_all()?;
        let sync = |parent: &Path| File::open(parent)?.sync_all();
        self.in_parent(&Name::in_upload(""), sync)
    }

    /// The bytes in all files, those of the subfolders included.
    pub(crate) fn size(&self) -> u64 {
        let entries = walkdir::WalkDir::new(path_of(&self.handle))
            .max_depth(2)
            .into_iter()
            .flatten();
        entries
            .filter(|entry| entry.file_type().is_file())
            .filter_map(|file| Some(file.metadata().ok()?.len()))
            .sum()
    }

    /// Moves a whole file, unless it has been moved already.
    pub(super) fn rename(&self, from: &Name, to: &Name) -> io::Result<()> {
        let rename = |old: &Path| {
            self.in_parent(to, |new| {
                std::fs::rename(old.join(from.file()), new.join(to.file()))
            })
        };
        unless_missing(self.in_parent(from, rename)).map(drop)
    }

    /// Like [`Self::write`], and the file outlasts a power cut.
    pub(crate) fn write_durably(&self, name: &Name, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
        self.write_and(name, pieces, |draft, path| {
            draft.as_file().sync_all()?;
            draft.persist(path)?;
            Ok(())
        })?;
        self.in_parent(name, |parent| File::open(parent)?.sync_all())
    }

    pub(crate) fn remove(&self, name: &Name) -> io::Result<()> {
        unless_missing(self.in_parent(name, |parent| {
            std::fs::remove_file(parent.join(name.file()))
        }))?;
        Ok(())
    }

    /// The files directly in the folder, sorted, without drafts.
    pub(crate) fn list(&self) -> io::Result<Vec<Name>> {
        list(&self.handle, "")
    }

    /// The same for one of [`Name::SUBFOLDERS`].
    pub(crate) fn list_in(&self, subfolder: &str) -> io::Result<Vec<Name>> {
        let path = path_of(&self.handle).join(subfolder);
        match unless_missing(open_folder(&path, libc::O_NOFOLLOW))? {
            Some(handle) => list(&handle, &format!("{subfolder}/")),
            None => Ok(Vec::new()),
        }
    }
}

fn byte_of_this_boot() -> libc::flock {
    libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: (crc32fast::hash(boot_id().as_bytes()) / 2).into(),
        l_len: 1,
        l_pid: 0,
    }
}

fn list(folder: &File, prefix: &str) -> io::Result<Vec<Name>> {
    let mut names = Vec::new();
    for entry in std::fs::read_dir(path_of(folder))? {
        let file = entry?.file_name();
        names.extend((file.to_str()).and_then(|file| Name::parse(&format!("{prefix}{file}"))));
    }
    names.sort_by(|a, b| a.file().cmp(b.file()));
    Ok(names)
}

fn write_together(mut file: &File, pieces: &[impl AsRef<[u8]>]) -> io::Result<()> {
    let pieces = (pieces.iter().map(AsRef::as_ref)).filter(|piece| !piece.is_empty());
    let mut pieces: Vec<_> = pieces.map(IoSlice::new).collect();
    let mut rest = &mut pieces[..];
    while !rest.is_empty() {
        let mut room = BYTES_A_WRITE;
        let run = rest.iter().map_while(|piece| {
            let len = piece.len().min(room);
            room -= len;
            (len > 0).then(|| IoSlice::new(&piece[..len]))
        });
        match file.write_vectored(&run.collect::<Vec<_>>()) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(written) => IoSlice::advance_slices(&mut rest, written),
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            Err(cause) => return Err(cause),
        }
    }
    Ok(())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
