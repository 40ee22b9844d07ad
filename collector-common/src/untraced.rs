//! What the kernel tells of the threads that the tracer has let go, in processes that it still traces.

/// A process that has such threads. It is listed by its pid in the agent's namespace.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Listed {
    /// The agent's name for this listing.
    pub serial: u64,
    /// Not 0 once it has made a process that the tracer does not hear of.
    pub has_unseen_child: u32,
    /// Not 0 once a [`CutShort`] has found no room.
    pub overflowed: u32,
}

/// The registers of such a thread, which a signal or another thread has ended.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CutShort {
    pub serial: u64,
    pub instruction: u64,
    pub stack: u64,
    pub frame_pointer: u64,
    /// The system call that it was in, or a negative number.
    pub call: i64,
    /// Not 0 if its own instruction has faulted, and so ended the process.
    pub has_faulted: u64,
}
