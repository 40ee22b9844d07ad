//! The daemon's watch over the files that are mapped as code.

use crate::Ticket;

/// Files, programs or cgroups that the watch remembers. When a map is full, it starts afresh.
pub const MAX_REMEMBERED: u32 = 1 << 15;
/// Users in a filter.
pub const MAX_USERS: u32 = 1 << 12;

/// A file has profile counters. A file with none of these bits is of no interest.
pub const INSTRUMENTED: u32 = 1;
/// A file is the HSA runtime.
pub const GPU_RUNTIME: u32 = 2;
/// A file calls OpenACC, whose events are asked for.
pub const EVENT_SOURCE: u32 = 4;
/// In a sighting, for a file that the watch does not know.
pub const UNKNOWN: u32 = 8;

/// The flag that says that a sighting has found no room, in the ring or on its way there.
pub const OVERFLOWED: u32 = 0;
/// The flag that says that a wait has run out since the daemon last answered.
pub const UNANSWERED: u32 = 1;
/// The flag that says that the kernel calls programs at its security hooks.
pub const HOOKS_RUN: u32 = 2;
pub const FLAGS: u32 = 3;

/// A program calls this number, which no helper has, for the kernel's function that schedules a task work.
pub const SCHEDULE_TASK_WORK: i32 = 0x7fff_0001;

/// A program has this number, which the agent replaces in each of two copies. The one that runs first
/// gets [`FIRST_TURN`], and the other the number of their place.
pub const OWN_TURN: u32 = 0x7fff_0002;
pub const FIRST_TURN: u32 = PLACES;
pub const PLACE_OF_EXECS: u32 = 0;
pub const PLACE_OF_MAPPINGS: u32 = 1;
pub const PLACES: u32 = 2;

/// The cookie of a start probe at the first instruction that an exec runs.
pub const AT_ENTRY: u64 = 0;
/// The cookie of a start probe at the dynamic linker's `close`.
pub const AT_CLOSE: u64 = 1;

/// Where the running kernel keeps the fields that the watch reads, in bytes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Offsets {
    pub file_inode: u32,
    pub file_mount: u32,
    pub file_dentry: u32,
    pub dentry_parent: u32,
    pub dentry_name_hash: u32,
    pub inode_number: u32,
    pub inode_super_block: u32,
    pub inode_changed_seconds: u32,
    pub inode_changed_nanoseconds: u32,
    pub super_block_device: u32,
    pub task_flags: u32,
    pub task_tracing: u32,
    pub task_memory: u32,
    pub task_files: u32,
    pub files_table: u32,
    pub table_entries: u32,
    pub task_leader: u32,
    pub task_pid: u32,
    pub memory_program: u32,
    pub pid_level: u32,
    pub pid_numbers: u32,
    pub namespace_inode: u32,
}

/// What the daemon wants to hear of.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Watching {
    pub offsets: Offsets,
    /// The daemon's pid namespace, and its pid there.
    pub namespace: u32,
    pub daemon: u32,
    /// A mask of the kinds of file.
    pub wanted: u32,
    /// Not 0 if only the listed users' processes are wanted.
    pub filters_users: u32,
    /// A mask of the kinds of file that hold nobody while a wait is [`UNANSWERED`].
    pub spared: u32,
}

/// One content of one file: every write changes the time, and nobody can set it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct FileKey {
    pub inode: u64,
    pub changed_seconds: u64,
    pub changed_nanoseconds: u32,
    pub device: u32,
}

/// An executable at one of its paths.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct ProgramKey {
    pub file: FileKey,
    pub path: u64,
}

/// A process has just mapped, as code, a file that is wanted or unknown.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Sighting {
    /// All zeros if the process runs on.
    pub ticket: Ticket,
    pub file: FileKey,
    pub program: ProgramKey,
    pub cgroup: u64,
    /// In the daemon's namespace.
    pub pid: u32,
    pub kind: u32,
    /// The descriptor given to `mmap`. Negative when the kernel maps the file for an exec.
    pub descriptor: i64,
}
