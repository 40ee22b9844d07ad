//! A process's code, which is all that the agent ever writes to. A write gives the process its own
//! copy of that page, so no file and no other process changes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::hold::tracer::Position;
use crate::module::Edit;
use crate::process::{HostMemory, Thread};
use crate::reading::Memory;

const BREAKPOINT: u8 = 0xcc;
/// How much of each stack is searched for signal frames.
const STACK_BYTES: usize = 128 << 10;

/// It stays tied to the image that it was opened for.
pub(super) struct Code(File);

impl Code {
    pub(super) fn open(thread: Thread) -> io::Result<Self> {
        let mut options = File::options();
        Ok(Self(
            options.read(true).write(true).open(thread.path("mem"))?,
        ))
    }

    /// The bytes that are now where `edit` goes.
    fn at(&self, bias: u64, edit: &Edit) -> Option<Vec<u8>> {
        let mut bytes = vec![0; edit.patched.len()];
        let address = edit.address.wrapping_add(bias);
        self.0.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    pub(super) fn has(&self, bias: u64, edit: &Edit) -> bool {
        self.at(bias, edit).is_some_and(|now| now == edit.patched)
    }

    /// Whether each byte is the file's or the edit's, as after a shorter plan.
    pub(super) fn has_part_of(&self, bias: u64, edit: &Edit) -> bool {
        let allowed = edit.original.iter().zip(&edit.patched);
        let now = self.at(bias, edit);
        now.is_some_and(|now| {
            now.iter()
                .zip(allowed)
                .all(|(it, (old, new))| it == old || it == new)
        })
    }

    /// Whether the bytes of `jump` are the file's or those of one of the `known` jumps. A forked
    /// child also has its parent's uprobes, which no longer serve anything.
    pub(super) fn may_jump<'a>(
        &self,
        bias: u64,
        jump: &Edit,
        known: impl Iterator<Item = &'a Edit>,
    ) -> bool {
        self.at(bias, jump).is_some_and(|now| {
            let mut rivals = known.filter(|it| it.address == jump.address);
            [jump.original[0], jump.patched[0], BREAKPOINT].contains(&now[0])
                && (now[1..] == jump.original[1..] || rivals.any(|it| now[1..] == it.patched[1..]))
        })
    }

    /// Whether `jump` was written, and has lost its first byte.
    pub(super) fn is_silenced(&self, bias: u64, jump: &Edit) -> bool {
        let now = self.at(bias, jump);
        now.is_some_and(|now| now[0] != jump.patched[0] && now[1..] == jump.patched[1..])
    }

    pub(super) fn apply(&self, bias: u64, edit: &Edit) -> io::Result<()> {
        if self.has(bias, edit) {
            return Ok(());
        }
        (self.0).write_all_at(&edit.patched, edit.address.wrapping_add(bias))
    }

    /// Leaves alone what is not the edit's: the library may have gone, and another have come.
    pub(super) fn undo(&self, bias: u64, edit: &Edit) -> io::Result<()> {
        let start = match self.at(bias, edit) {
            Some(now) if now == edit.patched => 0,
            Some(now) if now[0] == BREAKPOINT && now[1..] == edit.patched[1..] => 1,
            _ => return Ok(()),
        };
        let address = edit.address.wrapping_add(bias).wrapping_add(start as u64);
        self.0.write_all_at(&edit.original[start..], address)
    }
}

/// The instructions that paused threads will go on with, now or after a signal handler.
pub(super) struct InUse(Vec<u64>);

impl InUse {
    pub(super) fn by(positions: &[Position]) -> Self {
        let mut addresses: Vec<_> = positions.iter().map(|it| it.instruction).collect();
        let mut words = vec![0_u64; STACK_BYTES / 8];
        for position in positions {
            words.fill(0);
            // The read fails where the stack ends, and has filled in what came before.
            let bytes = bytemuck::cast_slice_mut(&mut words);
            let _ = HostMemory(position.thread).read(position.stack & !7, bytes);
            addresses.extend(interrupted_addresses(&words));
        }
        Self(addresses)
    }

    /// A thread just after a jump's bytes counts too: the kernel steps back to restart a call.
    pub(super) fn is_amid(&self, bias: u64, jump: &Edit) -> bool {
        self.offsets(bias, jump).any(|offset| offset > 0)
    }

    pub(super) fn is_in(&self, bias: u64, edit: &Edit) -> bool {
        self.offsets(bias, edit).next().is_some()
    }

    fn offsets(&self, bias: u64, edit: &Edit) -> impl Iterator<Item = u64> {
        let (start, len) = (edit.address.wrapping_add(bias), edit.patched.len() as u64);
        let offsets = self
            .0
            .iter()
            .map(move |address| address.wrapping_sub(start));
        offsets.filter(move |&offset| offset <= len)
    }
}

/// A signal frame has the interrupted address, then the flags, then the code segment.
fn interrupted_addresses(stack: &[u64]) -> impl Iterator<Item = u64> {
    const CODE_SEGMENT_64: u16 = 0x33;
    let frames = stack
        .array_windows()
        .filter(|[_, _, it]| *it as u16 == CODE_SEGMENT_64);
    frames.map(|&[address, _, _]| address)
}
