//! LLVM's text sample profile.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

use super::discriminator::Encoding;
use crate::symbolize::Frame;

/// Keeps the recursion over inlined calls within any stack.
const DEEPEST_CHAIN: usize = 1024;

/// A line as an offset from its function's, and a discriminator.
type Place = (u16, u32);

#[derive(Default)]
struct Function<'a> {
    total: u64,
    entries: u64,
    lines: BTreeMap<Place, u64>,
    inlined: BTreeMap<(Place, &'a [u8]), Self>,
}

pub(super) struct Profile<'a> {
    encoding: Encoding,
    functions: BTreeMap<&'a [u8], Function<'a>>,
}

/// Whether the format can say where an instruction with these frames is.
pub(super) fn can_place(frames: &[Frame]) -> bool {
    // Other first characters start a count, a comment, a context, metadata or a nested line.
    let is_name = |name: &[u8]| {
        name.first()
            .is_some_and(|first| !b"0123456789#[! ".contains(first))
            && !name.iter().any(u8::is_ascii_control)
    };
    (1..=DEEPEST_CHAIN).contains(&frames.len())
        && (frames.iter()).all(|frame| frame.start_line != 0 && is_name(frame.function))
}

impl<'a> Profile<'a> {
    pub(super) fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            functions: BTreeMap::new(),
        }
    }

    /// Adds an instruction that ran `count` times; [`can_place`] holds for its frames.
    ///
    /// As in llvm-profgen, a line has the count of its most frequent instruction, and a zero tells
    /// the compiler that the line is cold rather than unknown.
    pub(super) fn add(&mut self, frames: &[Frame<'a>], count: u64, is_entry: bool) {
        let encoding = self.encoding;
        let place = |frame: &Frame| {
            let offset = frame.line.wrapping_sub(frame.start_line) as u16;
            (offset, encoding.base(frame.discriminator))
        };
        let mut inward = frames.iter().rev();
        let Some(mut frame) = inward.next() else {
            return;
        };
        let mut function = self.functions.entry(frame.function).or_default();
        function.total += count;
        if is_entry {
            function.entries += count;
        }
        for callee in inward {
            let call = (place(frame), callee.function);
            function = function.inlined.entry(call).or_default();
            function.total += count;
            frame = callee;
        }
        // Line 0 is code that the compiler merged from several places.
        if frame.line != 0 {
            let factor = encoding.duplication_factor(frame.discriminator);
            let line = function.lines.entry(place(frame)).or_default();
            *line = count.saturating_mul(factor.into()).max(*line);
        }
    }

    pub(super) fn functions(&self) -> usize {
        self.functions.len()
    }

    /// The hottest function comes first.
    pub(super) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut functions: Vec<_> = self.functions.iter().collect();
        functions.sort_by_key(|(_, function)| Reverse(function.total));
        for (name, function) in functions {
            out.write_all(name)?;
            writeln!(out, ":{}:{}", function.total, function.entries)?;
            function.write_body(out, 1)?;
        }
        Ok(())
    }
}

impl Function<'_> {
    fn write_body(&self, out: &mut impl Write, depth: usize) -> io::Result<()> {
        let label = |place: &Place| match place {
            (offset, 0) => format!("{:depth$}{offset}: ", ""),
            (offset, discriminator) => format!("{:depth$}{offset}.{discriminator}: ", ""),
        };
        for (place, count) in &self.lines {
            writeln!(out, "{}{count}", label(place))?;
        }
        for ((place, name), callee) in &self.inlined {
            out.write_all(&[label(place).as_bytes(), name].concat())?;
            writeln!(out, ":{}", callee.total)?;
            callee.write_body(out, depth + 1)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(function: &str, start_line: u32, line: u32, discriminator: u32) -> Frame<'_> {
        Frame {
            function: function.as_bytes(),
            start_line,
            line,
            discriminator,
            ..Frame::default()
        }
    }

    #[test]
    fn lines_take_the_largest_count_and_totals_the_sum() {
        let mut profile = Profile::new(Encoding::Packed);
        profile.add(&[frame("cold", 1, 1, 0)], 1, true);
        profile.add(&[frame("f", 10, 10, 0)], 5, true);
        profile.add(&[frame("f", 10, 12, 0)], 30, false);
        profile.add(&[frame("f", 10, 12, 0)], 20, false);
        profile.add(&[frame("f", 10, 0, 0)], 7, false);
        profile.add(&[frame("f", 10, 9, 0)], 0, false);
        let (base_1_times_8, base_2) = (0x0802, 0b100);
        let frames = [frame("g", 3, 4, base_1_times_8), frame("f", 10, 13, base_2)];
        profile.add(&frames, 100, false);
        let mut text = Vec::new();
        profile.write(&mut text).unwrap();
        let expected = "f:162:5\n 0: 5\n 2: 30\n 65535: 0\n 3.2: g:100\n  1.1: 800\n\
                        cold:1:1\n 0: 1\n";
        assert_eq!(String::from_utf8(text).unwrap(), expected);
    }

    #[test]
    fn a_name_that_would_be_read_as_something_else_is_not_placed() {
        assert!(can_place(&[frame("operator new", 1, 1, 0)]));
        for name in ["", "a\n 1: 9", "9lives", "[main]", " f", "#f"] {
            assert!(!can_place(&[frame(name, 1, 1, 0)]), "{name:?}");
        }
    }
}
