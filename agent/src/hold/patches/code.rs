//! A process's code, which is all that the agent ever writes to. A write gives the process its own
//! copy of that page, so no file and no other process changes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::module::Edit;
use crate::process::shortage::noted;
use crate::process::{Address, Thread};

const BREAKPOINT: u8 = 0xcc;

/// It stays tied to the image that it was opened for.
pub(super) struct Code(File);

impl Code {
    pub(super) fn open(thread: Thread) -> io::Result<Self> {
        let mut options = File::options();
        Ok(Self(noted(
            options.read(true).write(true).open(thread.path("mem")),
        )?))
    }

    /// The bytes that are now where `edit` goes.
    fn at(&self, bias: u64, edit: &Edit) -> Option<Vec<u8>> {
        let mut bytes = vec![0; edit.patched.len()];
        let address = Address::loaded(bias, edit.address).get();
        noted(self.0.read_exact_at(&mut bytes, address)).ok()?;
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
        noted((self.0).write_all_at(&edit.patched, Address::loaded(bias, edit.address).get()))
    }

    /// Leaves alone what is not the edit's: the library may have gone, and another have come.
    pub(super) fn undo(&self, bias: u64, edit: &Edit) -> io::Result<()> {
        let start = match self.at(bias, edit) {
            Some(now) if now == edit.patched => 0,
            Some(now) if now[0] == BREAKPOINT && now[1..] == edit.patched[1..] => 1,
            _ => return Ok(()),
        };
        let address = (Address::loaded(bias, edit.address) + start as u64).get();
        self.0.write_all_at(&edit.original[start..], address)
    }
}
