//! What the soft GPU cannot do. It never guesses: a fault ends the process and says why.

use std::fmt::Display;

use crate::settings::FAILURE_STATUS;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("unknown {family} {opcode:#x}")]
    Unknown { family: &'static str, opcode: u32 },
    #[error("memory fault at {space} address {address:#x}")]
    Memory { space: &'static str, address: u64 },
    #[error("the kernel executed s_trap {0}")]
    Trap(u32),
    #[error("a dispatch has a workgroup size of {0:?}")]
    WorkgroupSize([u32; 3]),
    #[error("{cause}, in the instruction [{bytes}] at {pc:#x}; `llvm-mc -disassemble` names it")]
    Instruction {
        cause: Box<Fault>,
        bytes: String,
        pc: u64,
    },
    /// Unwinds a queue's thread when the runtime destroys the queue.
    #[error("the queue was destroyed")]
    QueueDestroyed,
}

pub type Result<T = ()> = std::result::Result<T, Fault>;

pub fn unknown<T>(family: &'static str, opcode: u32) -> Result<T> {
    Err(Fault::Unknown { family, opcode })
}

/// Ends the process without running exit handlers, which would wait for the GPU.
pub fn fail(reason: impl Display) -> ! {
    let _ = nix::unistd::write(std::io::stderr(), format!("softgpu: {reason}\n").as_bytes());
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(FAILURE_STATUS.into()) }
}
