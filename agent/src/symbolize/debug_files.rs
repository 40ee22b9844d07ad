//! Debug information that is kept outside its binary, found where gdb and LLVM look for it.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::Object;
use tracing::{debug, warn};

use super::{Image, Storage};
use crate::text::Text;

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

pub(crate) struct DebugFiles<'a> {
    /// The binary's absolute path.
    pub(crate) binary: &'a Path,
    /// Searched before the system's.
    pub(crate) directories: &'a [PathBuf],
    /// Opens a path as the binary's process sees it.
    pub(crate) open: &'a dyn Fn(&Path) -> io::Result<File>,
}

impl DebugFiles<'_> {
    /// The file that holds what was stripped from `image`, by build id or else by debug link.
    pub(super) fn separate<'a>(
        &self,
        storage: &'a Storage,
        image: &Image,
    ) -> Option<(Image<'a>, PathBuf)> {
        let by_build_id = image.build_id().and_then(|id| {
            self.first(storage, self.build_id_paths(id), |found| {
                found.build_id() == Some(id)
            })
        });
        by_build_id.or_else(|| {
            let (name, checksum) = image.elf.gnu_debuglink().ok()??;
            let (name, folder) = (path(name), self.binary.parent()?);
            let mirrored = self
                .roots()
                .map(|root| root.join(folder.strip_prefix("/").unwrap_or(folder)));
            let folders = [folder.into(), folder.join(".debug")]
                .into_iter()
                .chain(mirrored)
                .chain(self.directories.iter().cloned());
            self.first(storage, folders.map(|folder| folder.join(name)), |found| {
                crc32fast::hash(found.bytes) == checksum
            })
        })
    }

    /// The file into which dwz moved what `image`, found at `at`, shares with other binaries.
    pub(super) fn supplementary<'a>(
        &self,
        storage: &'a Storage,
        image: &Image,
        at: &Path,
    ) -> Option<Image<'a>> {
        let (name, id) = image.elf.gnu_debugaltlink().ok()??;
        let paths = [at.parent()?.join(path(name))]
            .into_iter()
            .chain(self.build_id_paths(id));
        let (found, _) = self.first(storage, paths, |found| found.build_id() == Some(id))?;
        Some(found)
    }

    /// The `.dwp` file of a `-gsplit-dwarf` build.
    pub(super) fn package<'a>(&self, storage: &'a Storage) -> Option<Image<'a>> {
        self.read(storage, &self.binary.with_added_extension("dwp"))
    }

    /// The `.dwo` files that may hold a unit: where it was compiled, and beside the binary.
    pub(super) fn split_units<'a>(
        &self,
        storage: &'a Storage,
        compiled_in: &[u8],
        name: &[u8],
    ) -> impl Iterator<Item = Image<'a>> {
        let beside = (self.binary).with_file_name(path(name).file_name().unwrap_or_default());
        [path(compiled_in).join(path(name)), beside]
            .into_iter()
            .filter_map(move |path| self.read(storage, &path))
    }

    fn roots(&self) -> impl Iterator<Item = &Path> {
        (self.directories.iter().map(PathBuf::as_path)).chain([Path::new(SYSTEM_DIRECTORY)])
    }

    fn build_id_paths(&self, id: &[u8]) -> impl Iterator<Item = PathBuf> {
        let (first, rest) = id.split_at(id.len().min(1));
        let name = format!(
            ".build-id/{}/{}.debug",
            hex::encode(first),
            hex::encode(rest)
        );
        self.roots().map(move |root| root.join(&name))
    }

    fn first<'a>(
        &self,
        storage: &'a Storage,
        mut paths: impl Iterator<Item = PathBuf>,
        belongs: impl Fn(&Image) -> bool,
    ) -> Option<(Image<'a>, PathBuf)> {
        paths.find_map(|path| {
            // A debug link may have the binary's own name, meaning a file in another folder.
            let image = (path != self.binary).then(|| self.read(storage, &path))??;
            if belongs(&image) {
                debug!("using the debug file {}", Text::of(&path));
                return Some((image, path));
            }
            warn!("ignoring {}: it is from another build", Text::of(&path));
            None
        })
    }

    fn read<'a>(&self, storage: &'a Storage, path: &Path) -> Option<Image<'a>> {
        let image = match (self.open)(path).and_then(|file| storage.map(&file)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                debug!("there is no debug file {}", Text::of(path));
                return None;
            }
            Err(cause) => Err(cause.into()),
            Ok(bytes) => Image::parse(storage, bytes),
        };
        image
            .inspect_err(|cause| warn!("ignoring {}: {cause}", Text::of(path)))
            .ok()
    }
}

fn path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
