//! Planning a file's patches: a jump in each function of interest, which leads to [`stub`].
//!
//! A plan follows from the file alone, and its addresses are those of link time. So a forked child,
//! and a process that a killed agent has left patched, already have the bytes that it would write.

mod detour;
mod edit;
mod pieces;
mod rooms;
mod stub;
#[cfg(test)]
mod tests;

use collector_common::SiteKind;

use self::detour::{Detour, SEARCHED_BYTES};
pub(crate) use self::edit::{Edit, NoPatch};
use self::pieces::{Assembler, Piece, Room, Target};
pub(crate) use self::stub::StubFrame;
use super::Function;
use super::elf::Elf;

/// In more code than this, callers are not searched for. A dynamic linker has a fiftieth of it.
const MAX_SEARCHED_SEGMENT: u64 = 8 << 20;
/// Real files have a dozen at most.
const MOST_FUNCTIONS: usize = 64;

#[derive(Debug)]
pub(crate) struct PatchPlan {
    /// The stub and the ways to it, which nothing runs until a jump leads there.
    pub(crate) stubs: Vec<Edit>,
    /// If these bytes are not the file's, a longer plan has been carried out and uses the stub too.
    pub(crate) beyond: Option<Edit>,
    pub(crate) jumps: Vec<(Function, Result<Vec<Edit>, NoPatch>)>,
}

impl PatchPlan {
    /// A jump within a function ends this close to its start.
    pub(crate) const REACH: u64 = detour::REACH;

    /// A plan for more functions starts with the one for fewer.
    pub(super) fn of_file(elf: &Elf<'_>, file_len: u64, functions: &[Function]) -> Self {
        Self::new(rooms::rooms(elf, file_len), functions, |function| {
            let bytes = elf.bytes_from(function.address, SEARCHED_BYTES)?;
            if function.kind == SiteKind::RawExec {
                return Detour::in_place_of_first(&bytes, function.address);
            }
            let at_callers = || {
                // Nothing but its own file calls a loader's notifier.
                let is_notifier =
                    matches!(function.kind, SiteKind::HostLoader | SiteKind::DeviceLoader);
                let code = elf.segment_at(function.address)?.in_file();
                let is_empty = matches!(bytes[..], [0xc3, ..] | [0xf3, 0xc3, ..]);
                (is_notifier && is_empty && code.len <= MAX_SEARCHED_SEGMENT).then_some(())?;
                let segment = elf.bytes_at(code.address, code.len)?;
                Detour::at_callers(&segment, code.address, function.address)
            };
            at_callers().or_else(|| Detour::within(&bytes, function.address))
        })
    }

    /// For one function at the start of `code`, whose second half is unused.
    pub(crate) fn of_code(code: &[u8], function: Function) -> Self {
        let (used, unused) = code.split_at(code.len() / 2);
        let room = Room {
            address: function.address + used.len() as u64,
            bytes: unused.into(),
        };
        Self::new([room].into_iter(), &[function], |function| {
            Detour::within(used, function.address)
        })
    }

    pub(crate) fn jumps_of(&self, function: Function) -> Result<&[Edit], NoPatch> {
        let (_, jumps) = (self.jumps.iter().find(|it| it.0 == function)).ok_or(NoPatch::NoRoom)?;
        jumps.as_deref().map_err(|&cause| cause)
    }

    fn new(
        rooms: impl Iterator<Item = Room>,
        functions: &[Function],
        detour_of: impl Fn(Function) -> Option<Detour>,
    ) -> Self {
        let mut assembler = Assembler::new(rooms);
        let stub = assembler.add(stub::stub());
        let mut jumps_of = |function: Function| {
            let detour = detour_of(function).ok_or(NoPatch::NoDetour)?;
            let mut pieces = stub::call_of(stub?, function.kind, function.address, detour.depth);
            pieces.extend(detour.sequel);
            let start = Target::Address(assembler.add(&pieces)?);
            let edits = detour.replaced.into_iter().map(|replaced| {
                Ok(Edit {
                    address: replaced.address,
                    patched: Piece::linked(&[replaced.opcode], start)
                        .encode(replaced.address, &[])?,
                    original: replaced.original,
                })
            });
            edits.collect()
        };
        let functions = functions.iter().take(MOST_FUNCTIONS);
        let jumps = functions.map(|&it| (it, jumps_of(it))).collect();
        let (stubs, beyond) = assembler.finish();
        Self {
            stubs,
            beyond,
            jumps,
        }
    }
}
