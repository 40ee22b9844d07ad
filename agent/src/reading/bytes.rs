//! Copying a stretch of a target's memory, and why a reading can fail.

use std::io;

use crate::counts::Refusal;
use crate::format::Region;
use crate::process::{Address, Memory};
use crate::sys::pages;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReadError {
    /// The module or the process is gone, or may not be read.
    #[error("cannot read its memory: {0}")]
    Unreadable(#[from] io::Error),
    #[error("its memory contradicts its file: {0}")]
    Contradiction(&'static str),
    /// No reading of this load can be right.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl ReadError {
    pub(crate) fn gone() -> Self {
        Self::Unreadable(nix::Error::ESRCH.into())
    }
}

pub(super) fn read_region(memory: &dyn Memory, region: Region, bias: u64) -> io::Result<Vec<u8>> {
    read_bytes(memory, Address::loaded(bias, region.address), region.len)
}

pub(super) fn read_bytes(memory: &dyn Memory, address: Address, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = pages::zeroed(len as usize);
    if len != 0 {
        memory.read(address, &mut bytes)?;
    }
    Ok(bytes)
}
