//! What the probes for `--events` and the agent tell each other.

/// The most bytes of a kernel's name that a probe copies, with the terminator.
pub const MAX_NAME_BYTES: usize = 4096;

/// What an event probe knows of itself: whose it is, in which function, and what to do there.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CallCookie(pub u64);

impl CallCookie {
    /// The probe is where a call ends. All else comes from the probe at its start.
    pub const END: u8 = 1;
    /// The function runs no code of the program's, so calls within it are the library's own.
    pub const HIDES_INNER: u8 = 2;
    /// Only the end is reported.
    pub const QUIET_START: u8 = 4;
    /// The function stores a word where its first argument points.
    pub const HAS_OUTPUT: u8 = 8;
    /// The third argument is a name.
    pub const HAS_NAME: u8 = 16;
    /// The fifth argument is a list of libgomp's map kinds, and the second is its length.
    pub const HAS_KINDS: u8 = 32;

    pub const fn new(process: u64, function: u8, flags: u8) -> Self {
        Self(process << 16 | (function as u64) << 8 | flags as u64)
    }

    pub const fn process(self) -> u64 {
        self.0 >> 16
    }

    pub const fn function(self) -> u8 {
        (self.0 >> 8) as u8
    }

    pub const fn has(self, flag: u8) -> bool {
        self.0 as u8 & flag != 0
    }
}

/// A call has started or ended. The record of an end repeats that of the start, so that it has a
/// meaning when the other was dropped. With [`CallCookie::HAS_NAME`] the name follows it.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Passage {
    pub cookie: CallCookie,
    /// The pid and, in the lower half, the thread's id, in the first pid namespace.
    pub thread: u64,
    /// The thread's id in the process's own namespace.
    pub own_tid: u64,
    /// CLOCK_MONOTONIC, in nanoseconds.
    pub started: u64,
    /// 0 in the record of a start.
    pub ended: u64,
    /// The integer arguments that are passed in registers.
    pub registers: [u64; 6],
    /// The return address, then the next three arguments.
    pub stack: [u64; 4],
    pub result: u64,
    /// See [`CallCookie::HAS_OUTPUT`], or the first four of [`CallCookie::HAS_KINDS`].
    pub output: u64,
}
