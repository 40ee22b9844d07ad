//! From the address of a frame to its place in the source, and to how far its statement reaches.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use tracing::debug;

use super::code::{Look, calls, look_of};
use crate::format::{LineAndColumn, SourcePlace};
use crate::process::budget;
use crate::symbolize::{DebugFiles, Frame, Storage, Symbolizer};

const MAX_FILE_BYTES: u64 = 1 << 30;
/// Line tables are unpacked and parsed into a few times their size.
const BYTES_A_FILE_BYTE: u64 = 4;
/// Of one function. A larger one is taken to have no line table.
const MAX_CODE_BYTES: u64 = 1 << 20;
const MAX_INLINED: usize = 64;
const MAX_NAME_BYTES: usize = 4096;
/// How far from a function others of its file are looked for, and the alignment that they have.
const NEIGHBOURHOOD_BYTES: u64 = 2048;
const FUNCTION_ALIGNMENT: usize = 16;

/// None if the file cannot be read now. Only the file itself is used, since the agent may have
/// other rights than the target which names a separate debug file.
pub(super) fn look_up(file: &File, addresses: &[u64]) -> Option<Vec<(u64, Arc<[SourcePlace]>)>> {
    let len = file.metadata().ok()?.len();
    let needed = len.saturating_mul(BYTES_A_FILE_BYTE);
    if len > MAX_FILE_BYTES || !budget::allows(needed) || !budget::can_allocate(needed) {
        debug!("no lines are looked up in a file of {len} bytes, to save memory");
        return None;
    }
    let storage = Storage::copying(needed);
    let debug_files = DebugFiles {
        binary: Path::new("/module"),
        directories: &[],
        open: &|_| Err(io::ErrorKind::NotFound.into()),
    };
    let symbolizer = Symbolizer::open(&storage, file, (0, None), &debug_files)
        .inspect_err(|cause| debug!("no lines can be looked up: {cause}"))
        .ok()?;
    let places_of = |&address| {
        (
            address,
            places(&symbolizer, address).unwrap_or_default().into(),
        )
    };
    Some(addresses.iter().map(places_of).collect())
}

/// The outermost first. None if not even the function is known.
fn places(symbolizer: &Symbolizer, address: u64) -> Option<Vec<SourcePlace>> {
    let symbol = (symbolizer.symbols().at(address)).filter(|it| it.size != 0)?;
    let code = symbol.address..symbol.address.checked_add(symbol.size)?;
    let is_small = symbol.size <= MAX_CODE_BYTES;
    let bytes = symbolizer.image().code(&code).filter(|_| is_small);
    let physical = SourcePlace {
        // LLVM names the parts and the copies of a function with suffixes.
        function: text(symbol.name.split(|&it| it == b'.').next()?),
        unit: file_name(symbol.file),
        optimized: !bytes.is_some_and(|it| is_unoptimized(symbolizer, &code, it)),
        ..SourcePlace::default()
    };
    let chain = chain_at(symbolizer, address).filter(|it| is_small && !it.is_empty());
    let Some(chain) = chain else {
        return Some(vec![physical]);
    };
    let rows = rows_in(symbolizer, code)?;
    let calls = Vec::from_iter(calls(bytes.unwrap_or_default(), symbol.address));
    let unwinding = is_unwinding(symbolizer, address, &calls, &rows);
    let place = |(depth, frame): (usize, &Frame)| {
        let (at, mut place) = ((frame.line, frame.column), physical.clone());
        place.unwinding = unwinding;
        // Line tables alone have no linkage names, and a symbol may be an alias.
        if depth > 0 || frame.function.starts_with(b"_Z") {
            place.function = text(frame.function);
        }
        if frame.line != 0 && frame.column != 0 {
            (place.file, place.at) = (file_name(frame.file), Some(at));
            let is_same_call = |other: &[Frame]| {
                other.get(..depth) == Some(&chain[..depth])
                    && (other.get(depth))
                        .is_some_and(|it| (it.function, it.file) == (frame.function, frame.file))
            };
            let own = rows.iter().filter(|(_, other)| is_same_call(other));
            let own = own.map(|(start, other)| (*start, (other[depth].line, other[depth].column)));
            (place.next, place.passed) = reach(address, at, own);
        }
        place
    };
    Some(chain.iter().enumerate().map(place).collect())
}

/// The outermost first.
fn chain_at<'a>(symbolizer: &'a Symbolizer, address: u64) -> Option<Vec<Frame<'a>>> {
    let mut chain = symbolizer.debug_frames(address).ok()?;
    chain.reverse();
    (chain.len() <= MAX_INLINED).then_some(chain)
}

fn rows_in<'a>(symbolizer: &'a Symbolizer, code: Range<u64>) -> Option<Vec<(u64, Vec<Frame<'a>>)>> {
    let starts = symbolizer.row_starts(code).ok()?.into_iter();
    starts
        .map(|it| Some((it, chain_at(symbolizer, it)?)))
        .collect()
}

/// [`SourcePlace::next`] and [`SourcePlace::passed`], from the rows of one call of a function.
fn reach(
    address: u64,
    at: LineAndColumn,
    rows: impl Iterator<Item = (u64, LineAndColumn)>,
) -> (Option<LineAndColumn>, Option<LineAndColumn>) {
    let (mut before, mut after) = (BTreeSet::new(), BTreeSet::new());
    for (start, position) in rows.filter(|&(_, position)| position > at) {
        match start <= address {
            true => before.insert(position),
            false => after.insert(position),
        };
    }
    // Landing pads have the position of the function's last brace, wherever they are.
    if let Some(last) = after.last().filter(|&last| Some(last) >= before.last()) {
        before.remove(last);
    }
    let next = after.difference(&before).next().copied();
    let passed = next.and_then(|next| before.range(next..).next());
    (next, passed.copied())
}

/// Whether the instruction is a call that only an exception leads to. Those lie behind the code of
/// later statements, and have the position of an earlier one.
fn is_unwinding(
    symbolizer: &Symbolizer,
    address: u64,
    calls: &[(Range<u64>, u64)],
    rows: &[(u64, Vec<Frame>)],
) -> bool {
    let Some(&(_, target)) = calls.iter().find(|it| it.0.contains(&address)) else {
        return false;
    };
    if (symbolizer.symbols().at(target)).is_some_and(|it| it.name == b"__clang_call_terminate") {
        return true;
    }
    // A destructor is called once for the ordinary way, and again past the rest for an exception.
    let rows_up_to = |address| &rows[..rows.partition_point(|it| it.0 <= address)];
    let chain = |address| rows_up_to(address).last().map(|it| &it.1);
    let line = |chain: &Vec<Frame>| chain.first().map(|it| it.line);
    let own = chain(address);
    let mut earlier = rows_up_to(address).iter();
    let Some((later_text, _)) = earlier.rfind(|it| line(&it.1) > own.and_then(line)) else {
        return false;
    };
    (calls.iter()).any(|it| it.1 == target && it.0.start < *later_text && chain(it.0.start) == own)
}

/// Line tables do not say how a function was compiled. If its code does not either, that of the
/// functions around it from the same file does.
fn is_unoptimized(symbolizer: &Symbolizer, code: &Range<u64>, bytes: &[u8]) -> bool {
    let look = look_of(bytes);
    if matches!(look, Look::Unoptimized | Look::Optimized) {
        return look == Look::Unoptimized;
    }
    let file_at = |address| Some(chain_at(symbolizer, address)?.first()?.file);
    let file = file_at(code.start);
    let first = code.start.saturating_sub(NEIGHBOURHOOD_BYTES);
    let near = (first..code.start).chain(code.end..code.end.saturating_add(NEIGHBOURHOOD_BYTES));
    let neighbours: BTreeSet<_> = (near.step_by(FUNCTION_ALIGNMENT))
        .filter_map(|it| symbolizer.symbols().at(it))
        .filter(|it| it.size <= MAX_CODE_BYTES)
        .map(|it| (it.address, it.address.saturating_add(it.size)))
        .collect();
    let looks: Vec<_> = (neighbours.into_iter())
        .filter(|&(start, _)| file_at(start) == file)
        .filter_map(|(start, end)| symbolizer.image().code(&(start..end)).map(look_of))
        .chain([look])
        .collect();
    looks.iter().any(|&it| it != Look::Either) && !looks.contains(&Look::Optimized)
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_NAME_BYTES)]).into()
}

fn file_name(path: &[u8]) -> String {
    text(path.rsplit(|&it| it == b'/').next().unwrap_or(path))
}
