//! Writing a file that is replaced again and again into the one that it had before last.
//!
//! Most of a new file's cost is getting pages and giving the old ones back, and half of a profile
//! is records and names that never change. So the replaced file is kept as a draft, gets the next
//! content, and takes the name in its turn. Whoever opened it under that name keeps what they
//! opened: the kernel grants a lease only on a file that nobody else has open or mapped.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Seek, SeekFrom};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};

use nix::errno::Errno;
use nix::unistd::gettid;

use super::folder::write_together;
use super::{Folder, Name, Profile};
use crate::module::Layout;
use crate::process::Thread;
use crate::profraw;
use crate::reading::Frame;

/// A smaller profile is written as quickly anew.
const LEAST_BYTES: u64 = 256 << 10;
/// The disk space that all kept drafts may take.
const MOST_BYTES: u64 = 1 << 30;

/// Changes when anybody writes to a file, links it, or puts another in its place.
#[derive(PartialEq, Eq)]
struct Stamp([u64; 8]);

impl Stamp {
    fn of(found: &Metadata) -> Self {
        Self([
            found.ino(),
            found.len(),
            found.nlink(),
            found.mtime() as u64,
            found.mtime_nsec() as u64,
            found.mode().into(),
            found.uid().into(),
            found.gid().into(),
        ])
    }
}

/// What a file was left with.
struct Written {
    stamp: Stamp,
    fixed: Option<Fixed>,
}

/// Stands for all of a profile but its counts.
struct Fixed(Weak<Layout>, Weak<Frame>);

impl Fixed {
    fn of(profile: &Profile) -> Option<Self> {
        let fixed = Self(
            Arc::downgrade(&profile.layout),
            Arc::downgrade(&profile.frame),
        );
        profile.counts.later_frame.is_none().then_some(fixed)
    }
}

impl PartialEq for Fixed {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) && self.1.ptr_eq(&other.1)
    }
}

struct Pair {
    named: Written,
    draft: Option<(Name, Written)>,
    bytes: u64,
}

#[derive(Default)]
pub(super) struct Recycler {
    pairs: HashMap<Name, Pair>,
    bytes: u64,
    /// A write has failed, perhaps for the room that the drafts took.
    has_given_up: bool,
}

impl Recycler {
    pub(super) fn has(&self, name: &Name) -> bool {
        self.pairs.contains_key(name)
    }

    /// Like [`Folder::write`]. With a `profile`, `pieces` are its encoding.
    pub(super) fn write(
        &mut self,
        folder: &Folder,
        name: &Name,
        profile: Option<&Profile>,
        pieces: &[Cow<'_, [u8]>],
    ) -> io::Result<()> {
        let bytes = pieces.iter().map(|piece| piece.len() as u64).sum();
        let is_welcome = || {
            !self.has_given_up
                && (profile.is_none() || bytes >= LEAST_BYTES)
                && self.bytes + bytes <= MOST_BYTES
                && folder.has_only_local_readers()
        };
        if !self.has(name) && !is_welcome() {
            return folder.write(name, pieces);
        }
        let fixed = profile.and_then(Fixed::of);
        let (replaced, draft) = match self.take(name) {
            Some(pair) => (Some(pair.named), pair.draft),
            None => (None, None),
        };
        let refilled = draft.and_then(|(draft, old)| {
            let changes = match profile.filter(|_| fixed.is_some() && fixed == old.fixed) {
                Some(it) => profraw::encode_counts(&it.layout, &it.frame, &it.counts).into(),
                None => vec![(0, pieces.iter().map(|it| Cow::from(&it[..])).collect())],
            };
            let found = refill(folder, &draft, &old.stamp, &changes, bytes);
            let found = found.filter(|_| folder.exchange(&draft, name).is_ok());
            if found.is_none() {
                let _ = folder.remove(&draft);
            }
            Some((found?, Some(draft)))
        });
        let (found, draft) = match refilled {
            Some(refilled) => refilled,
            None => folder.write_and_keep(name, pieces, replaced.is_some())?,
        };
        let pair = Pair {
            named: Written {
                stamp: Stamp::of(&found),
                fixed,
            },
            draft: draft.zip(replaced),
            bytes,
        };
        self.pairs.insert(name.clone(), pair);
        self.bytes += bytes;
        Ok(())
    }

    fn take(&mut self, name: &Name) -> Option<Pair> {
        let pair = self.pairs.remove(name)?;
        self.bytes -= pair.bytes;
        Some(pair)
    }

    /// Removes the draft that is kept for a file.
    pub(super) fn forget(&mut self, folder: &Folder, name: &Name) {
        if let Some((draft, _)) = self.take(name).and_then(|pair| pair.draft) {
            let _ = folder.remove(&draft);
        }
    }

    /// Removes every draft, and tells whether there was one.
    pub(super) fn clear(&mut self, folder: &Folder) -> bool {
        self.bytes = 0;
        let drafts: Vec<_> = self.pairs.drain().filter_map(|it| it.1.draft).collect();
        for (draft, _) in &drafts {
            let _ = folder.remove(draft);
        }
        !drafts.is_empty()
    }

    /// Like [`Self::clear`], and keeps none again.
    pub(super) fn give_up(&mut self, folder: &Folder) -> bool {
        self.has_given_up = true;
        self.clear(folder)
    }
}

/// Writes pieces at their offsets, and leaves `bytes` in all. `None` if the draft is no longer the
/// agent's alone.
fn refill(
    folder: &Folder,
    draft: &Name,
    stamp: &Stamp,
    changes: &[(u64, Vec<Cow<'_, [u8]>>)],
    bytes: u64,
) -> Option<Metadata> {
    let mut file = folder.open_to_write(draft).ok()?;
    lease(&file).ok()?;
    let found = file.metadata().ok();
    let len = found.filter(|found| Stamp::of(found) == *stamp)?.len();
    for (offset, pieces) in changes {
        file.seek(SeekFrom::Start(*offset)).ok()?;
        write_together(&file, pieces).ok()?;
    }
    if len > bytes {
        file.set_len(bytes).ok()?;
    }
    file.metadata().ok()
}

/// Until the file is closed, whoever opens it waits.
fn lease(file: &File) -> nix::Result<()> {
    // The holder is told of them, by default with a signal that would end the agent.
    Thread(gettid()).take_notices_of(file, libc::SIGURG)?;
    // SAFETY: the call takes only integers.
    Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_WRLCK) })
        .map(drop)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Read;
    use std::path::PathBuf;

    use tempfile::TempDir;

    use super::*;
    use crate::store::Access;

    struct Place {
        directory: TempDir,
        folder: Folder,
        recycler: Recycler,
    }

    impl Place {
        /// Its file says `second`, and the draft `first`.
        fn new() -> Self {
            let directory = TempDir::new_in("/dev/shm").unwrap();
            let mut place = Self {
                folder: Folder::create(directory.path(), Access::Owner).unwrap(),
                directory,
                recycler: Recycler::default(),
            };
            place.write("first");
            place.write("second");
            place
        }

        fn path(&self) -> PathBuf {
            self.directory.path().join("file")
        }

        /// Returns the inode that now has `text`.
        fn write(&mut self, text: &str) -> u64 {
            let (name, pieces) = (Name::parse("file").unwrap(), [text.as_bytes().into()]);
            (self.recycler.write(&self.folder, &name, None, &pieces)).unwrap();
            assert_eq!(fs::read_to_string(self.path()).unwrap(), text);
            self.path().metadata().unwrap().ino()
        }

        fn write_on(&mut self) {
            for text in ["third", "fourth", "fifth", "sixth"] {
                self.write(text);
            }
            assert_eq!(self.directory.path().read_dir().unwrap().count(), 2);
        }
    }

    #[test]
    fn two_files_take_turns_whatever_the_length() {
        let mut place = Place::new();
        let [a, b, c, d] = ["a longer one", "x", "y", "longer again"].map(|it| place.write(it));
        assert!(a == c && b == d && a != b);
        assert!(place.recycler.clear(&place.folder));
        assert_eq!(place.directory.path().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_reader_keeps_what_it_opened() {
        let mut place = Place::new();
        let (mut opened, mut text) = (File::open(place.path()).unwrap(), String::new());
        place.write_on();
        opened.read_to_string(&mut text).unwrap();
        assert_eq!(text, "second");
    }

    #[test]
    fn a_reader_keeps_what_it_mapped_and_closed() {
        let mut place = Place::new();
        // SAFETY: that nothing changes the file is what this tests.
        let mapped = unsafe { memmap2::Mmap::map(&File::open(place.path()).unwrap()) }.unwrap();
        place.write_on();
        assert_eq!(&mapped[..], b"second");
    }

    #[test]
    fn a_link_keeps_what_it_was_made_to() {
        let mut place = Place::new();
        let elsewhere = TempDir::new_in("/dev/shm").unwrap();
        let link = elsewhere.path().join("link");
        fs::hard_link(place.path(), &link).unwrap();
        place.write_on();
        assert_eq!(fs::read_to_string(link).unwrap(), "second");
    }

    #[test]
    fn a_file_that_was_changed_or_taken_is_not_used_again() {
        let mut place = Place::new();
        let changed = place.path().metadata().unwrap().ino();
        fs::write(place.path(), "spoilt, and longer").unwrap();
        assert!(["a", "b", "c"].iter().all(|it| place.write(it) != changed));
        fs::remove_file(place.path()).unwrap();
        place.write_on();
    }
}
