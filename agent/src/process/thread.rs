//! A target's thread, and what /proc says of it.

use nix::unistd::Pid;
use procfs::FromRead;
use procfs::process::{Stat, Status};
use sha2::{Digest, Sha256};

use super::shortage::noted;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io};

/// From the change of memory to the end of the call, which may have to read a few pages from disk.
const LONGEST_EXEC: Duration = Duration::from_millis(500);
const LOOK_AGAIN: Duration = Duration::from_micros(200);

/// A thread of a target, by its id in the agent's pid namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Thread(pub(crate) Pid);

impl Thread {
    pub(crate) fn path(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.0).into()
    }

    pub(crate) fn read(self, entry: &str) -> io::Result<Vec<u8>> {
        // These files have no size to ask for, and most fit in one read.
        let mut bytes = Vec::with_capacity(4 << 10);
        noted((self.open(entry)?.take(u64::MAX)).read_to_end(&mut bytes))?;
        Ok(bytes)
    }

    pub(super) fn open(self, entry: &str) -> io::Result<fs::File> {
        noted(fs::File::open(self.path(entry)))
    }

    pub(crate) fn stat(self) -> io::Result<Stat> {
        self.parse("stat")
    }

    pub(crate) fn status(self) -> io::Result<Status> {
        self.parse("status")
    }

    pub(crate) fn status_text(self) -> io::Result<StatusText> {
        self.read("status").map(StatusText)
    }

    /// All threads of its process, itself included.
    pub(super) fn siblings(self) -> io::Result<Vec<Self>> {
        Ok(noted(fs::read_dir(self.path("task")))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .map(|tid| Self(Pid::from_raw(tid)))
            .collect())
    }

    pub(super) fn parse<T: FromRead>(self, entry: &str) -> io::Result<T> {
        parse(&self.read(entry)?)
    }

    fn auxiliary_vector(self) -> io::Result<AuxiliaryVector> {
        self.read("auxv").map(AuxiliaryVector)
    }

    pub(crate) fn image_id(self) -> io::Result<u64> {
        Ok(self.auxiliary_vector()?.image_id())
    }

    /// The vector of the image that `look` has looked at. An exec gives the thread its new memory well
    /// before the rest. An id from that time would make one image seem two, and count it twice.
    pub(crate) fn within_one_image<T>(
        self,
        look: impl Fn(&AuxiliaryVector) -> io::Result<T>,
    ) -> io::Result<(AuxiliaryVector, T)> {
        let began = Instant::now();
        loop {
            let vector = self.auxiliary_vector()?;
            let seen = look(&vector)?;
            // The kernel notes the code's end once the auxiliary vector is whole.
            let stat = self.stat()?;
            let is_in_exec = stat.vsize != 0 && stat.endcode == 0;
            if !is_in_exec && self.auxiliary_vector()? == vector {
                return Ok((vector, seen));
            }
            if began.elapsed() > LONGEST_EXEC {
                return Err(io::Error::other("it is in the middle of an exec"));
            }
            std::thread::sleep(LOOK_AGAIN);
        }
    }

    pub(crate) fn auxiliary_value(self, wanted: u64) -> io::Result<u64> {
        let value = self.auxiliary_vector()?.value(wanted);
        Ok(value.ok_or(nix::Error::ESRCH)?)
    }

    /// Its paths in systemd's own hierarchy, where there is one, and in the unified one.
    pub(crate) fn cgroups(self) -> Option<Vec<String>> {
        let groups: procfs::ProcessCGroups = self.parse("cgroup").ok()?;
        let named = groups
            .into_iter()
            .filter(|group| group.hierarchy == 0 || group.controllers == ["name=systemd"]);
        Some(named.map(|group| group.pathname).collect())
    }

    /// The environment that the current image started with.
    pub(crate) fn environment(self) -> Environment {
        Environment(self.read("environ").unwrap_or_default())
    }
}

/// Every process in the agent's pid namespace.
pub(crate) fn all_pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(|entry| {
        Some(Pid::from_raw(
            entry.ok()?.file_name().to_str()?.parse().ok()?,
        ))
    })
}

/// Whether the agent is in the machine's own, whose inode the kernel fixes.
pub(crate) fn is_in_first_pid_namespace() -> bool {
    fs::metadata("/proc/self/ns/pid").is_ok_and(|found| found.ino() == 0xefff_fffc)
}

/// The process chooses its name, which its files in /proc hold and procfs expects to be UTF-8.
pub(super) fn parse<T: FromRead>(bytes: &[u8]) -> io::Result<T> {
    T::from_read(String::from_utf8_lossy(bytes).as_bytes()).map_err(io::Error::other)
}

/// What the kernel has told an image at its start.
#[derive(PartialEq, Eq)]
pub(crate) struct AuxiliaryVector(Vec<u8>);

impl AuxiliaryVector {
    /// Tells this image from the others that the process has had, by the addresses it was given.
    pub(crate) fn image_id(&self) -> u64 {
        bytemuck::pod_read_unaligned(&Sha256::digest(&self.0)[..8])
    }

    pub(crate) fn value(&self, wanted: u64) -> Option<u64> {
        let mut pairs = (self.0.chunks_exact(16)).map(bytemuck::pod_read_unaligned::<[u64; 2]>);
        pairs.find_map(|[key, value]| (key == wanted).then_some(value))
    }
}

/// The text of `status`, for a few fields. Parsing all takes longer than reading them.
pub(crate) struct StatusText(Vec<u8>);

impl StatusText {
    pub(crate) fn numbers(&self, field: &str) -> impl Iterator<Item = u32> {
        let mut lines = self.0.split(|&byte| byte == b'\n');
        let rest = lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"));
        let words = rest
            .and_then(|it| str::from_utf8(it).ok())
            .unwrap_or_default();
        words.split_whitespace().map_while(|word| word.parse().ok())
    }
}

pub(crate) struct Environment(Vec<u8>);

impl Environment {
    pub(crate) fn get(&self, name: &str) -> Option<&[u8]> {
        self.0
            .split(|&byte| byte == 0)
            .find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }
}
