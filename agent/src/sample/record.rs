//! The records that the kernel writes, in the layout that `events` asks for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as perf;

use crate::process::{Address, FileId, Mapping};

pub(super) const SAMPLE_TYPE: u64 = (perf::PERF_SAMPLE_IP
    | perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_ID
    | perf::PERF_SAMPLE_PERIOD) as u64;

pub(super) struct Record {
    pub(super) time: u64,
    pub(super) pid: i32,
    pub(super) tid: i32,
    pub(super) kind: Kind,
}

pub(super) enum Kind {
    Sample(Sample),
    /// Executable memory. Its inode is 0 if no file is behind it.
    Map(Box<Mapping>),
    Exec,
    /// A new thread, or a new process if `parent` is not the record's pid.
    Birth {
        parent: i32,
    },
    Exit,
    Lost(u64),
    Throttled,
}

pub(super) struct Sample {
    pub(super) address: Address,
    /// The cycles or nanoseconds that it stands for.
    pub(super) period: u64,
    pub(super) cpu: usize,
    /// The event that took it, or that its thread inherited.
    pub(super) event: u64,
}

impl Record {
    /// `bytes` follow the record's header. `None` for the kinds that are of no interest.
    pub(super) fn parse(kind: u32, misc: u32, bytes: &[u8], cpu: usize) -> Option<Self> {
        let long = |at: usize| Some(u64::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        let int = |at: usize| Some(i32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
        // All but samples end with the pid and tid of their writer, the time and the event.
        let trailer = bytes.len().checked_sub(24)?;
        let (mut pid, mut tid, mut time) = (int(0)?, int(4)?, long(trailer + 8)?);
        let kind = match kind {
            perf::PERF_RECORD_SAMPLE => {
                (pid, tid, time) = (int(8)?, int(12)?, long(16)?);
                Kind::Sample(Sample {
                    address: Address::new(long(0)?),
                    event: long(24)?,
                    period: long(32)?,
                    cpu,
                })
            }
            perf::PERF_RECORD_MMAP2 => {
                let name = bytes.get(64..trailer)?.split(|byte| *byte == 0).next()?;
                let undeleted = name.strip_suffix(b" (deleted)");
                Kind::Map(Box::new(Mapping {
                    start: Address::new(long(8)?),
                    end: Address::new(long(8)?.checked_add(long(16)?)?),
                    offset: long(24)?,
                    file: FileId {
                        device: libc::makedev(int(32)?.cast_unsigned(), int(36)?.cast_unsigned()),
                        inode: long(40)?,
                    },
                    writable: int(56)? & libc::PROT_WRITE != 0,
                    executable: true,
                    shared: int(60)? & libc::MAP_SHARED != 0,
                    path: OsStr::from_bytes(undeleted.unwrap_or(name)).into(),
                    deleted: undeleted.is_some(),
                }))
            }
            perf::PERF_RECORD_COMM if misc & perf::PERF_RECORD_MISC_COMM_EXEC != 0 => Kind::Exec,
            perf::PERF_RECORD_FORK => {
                tid = int(8)?;
                Kind::Birth { parent: int(4)? }
            }
            perf::PERF_RECORD_EXIT => {
                tid = int(8)?;
                Kind::Exit
            }
            perf::PERF_RECORD_LOST => Kind::Lost(long(8)?),
            perf::PERF_RECORD_THROTTLE => Kind::Throttled,
            _ => return None,
        };
        Some(Self {
            time,
            pid,
            tid,
            kind,
        })
    }
}
