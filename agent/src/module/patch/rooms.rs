//! Finding executable bytes that a file does not use. Mapping new ones would take a system call in
//! the target's name, which no agent that may be killed halfway can make safely.

use iced_x86::FlowControl;

use super::detour::{PAGE, REACH};
use super::pieces::{Decoded, JUMP_BYTES, Room, is_terminator};
use crate::format::Region;
use crate::module::Segment;
use crate::module::code::FunctionStarts;
use crate::module::elf::Elf;

/// A quarter of all functions have a gap of use after them.
const MOST_FUNCTIONS: usize = 1 << 12;
const LONGEST_FUNCTION: u64 = 4096;
const LONGEST_GAP: u64 = 64;

/// The rest of the code's last and first page, and then the gaps between functions.
pub(super) fn rooms<'a>(elf: &'a Elf<'_>, file_len: u64) -> impl Iterator<Item = Room> + 'a {
    let code = elf.segments.iter().filter(|it| it.executable);
    let slack = code.flat_map(move |segment| slack(elf, segment, file_len));
    slack.chain(std::iter::once(elf).filter_map(gaps).flatten())
}

fn slack(elf: &Elf<'_>, segment: &Segment, file_len: u64) -> impl Iterator<Item = Room> {
    let (start, end) = (segment.address, segment.in_memory().end());
    let after = (end, end.wrapping_neg() % PAGE);
    let before = (start - start % PAGE, start % PAGE);
    [after, before]
        .into_iter()
        .filter_map(move |(address, len)| {
            let page = address / PAGE;
            let shares_page = |other: &Segment| {
                let last = other.in_memory().end().saturating_sub(1);
                other != segment && (other.address / PAGE..=last / PAGE).contains(&page)
            };
            if len == 0
                || segment.file_len != segment.memory_len
                || elf.segments.iter().any(shares_page)
            {
                return None;
            }
            let offset = (segment.file_offset.checked_add(address)?).checked_sub(start)?;
            let mut bytes = elf.bytes(offset, len.min(file_len.checked_sub(offset)?))?;
            // A page is zero past the end of its file.
            bytes.resize(len as usize, 0);
            Some(Room { address, bytes })
        })
}

fn gaps<'a>(elf: &'a Elf<'_>) -> Option<impl Iterator<Item = Room> + 'a> {
    let starts = FunctionStarts::of(elf)?;
    let functions: Vec<_> = starts.all().take(MOST_FUNCTIONS).collect();
    Some((functions.into_iter()).filter_map(move |function| gap_after(elf, &starts, function)))
}

/// `function` reaches to the next one.
fn gap_after(elf: &Elf<'_>, starts: &FunctionStarts, function: Region) -> Option<Room> {
    if function.len > LONGEST_FUNCTION || !elf.segment_at(function.address)?.executable {
        return None;
    }
    let body = starts.exactly_around(elf, function.address)?;
    let len = function.len.checked_sub(body.len)?;
    // A detour may itself use the padding after a short function.
    if body.len < 2 * REACH || !(JUMP_BYTES as u64 + 1..=LONGEST_GAP).contains(&len) {
        return None;
    }
    let bytes = elf.bytes_at(function.address, function.len)?;
    let code = Decoded::all(&bytes, function.address);
    let last = (code.iter()).position(|it| it.instruction.next_ip() == body.end())?;
    // Hand-written functions run on through their padding into the next, or jump to it.
    let is_entered = |it: &Decoded<'_>| {
        it.instruction.flow_control() != FlowControl::Next
            && (body.end()..function.end()).contains(&it.instruction.near_branch_target())
    };
    let is_unused = is_terminator(&code[last].instruction)
        && code[last + 1..].iter().all(Decoded::is_padding)
        && code.last()?.instruction.next_ip() == function.end()
        && !code.iter().any(is_entered);
    is_unused.then(|| Room {
        address: body.end(),
        bytes: bytes[body.len as usize..].into(),
    })
}
