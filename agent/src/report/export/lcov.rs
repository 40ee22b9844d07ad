//! The trace file of lcov, with the records that `llvm-cov export` writes.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use crate::coverage::{Coverage, FileCoverage, Ratio};

/// Each record has `target` as its test name.
pub(in crate::report) fn write(
    out: &mut impl Write,
    target: &str,
    coverage: &Coverage,
) -> io::Result<()> {
    for file in &coverage.files {
        write!(out, "TN:{}\nSF:", target.replace('-', "_"))?;
        end_line_with(out, file.path.as_os_str().as_bytes())?;
        for function in &file.functions {
            write!(out, "FN:{},", function.span.start.line)?;
            end_line_with(out, &function.name)?;
        }
        for function in &file.functions {
            write!(out, "FNDA:{},", function.calls)?;
            end_line_with(out, &function.name)?;
        }
        write_ratio(out, "FN", file.summary.functions)?;
        for (line, count) in file.lines() {
            writeln!(out, "DA:{line},{count}")?;
        }
        write_branches(out, file)?;
        write_ratio(out, "BR", file.summary.branches)?;
        write_ratio(out, "L", file.summary.lines)?;
        writeln!(out, "end_of_record")?;
    }
    Ok(())
}

/// The conditions of a line are its blocks, and their outcomes are numbered through the line.
fn write_branches(out: &mut impl Write, file: &FileCoverage) -> io::Result<()> {
    for on_line in (file.branches).chunk_by(|one, next| one.span.start.line == next.span.start.line)
    {
        let line = on_line[0].span.start.line;
        for (block, joined) in on_line.chunk_by(|_, next| next.joins_previous).enumerate() {
            let counts = [0, 1].map(|side| {
                let outcomes = joined.iter().filter_map(|it| it.outcomes[side]);
                outcomes.fold(0, u64::saturating_add)
            });
            for (number, count) in (2 * block..).zip(counts) {
                match counts {
                    [0, 0] => writeln!(out, "BRDA:{line},{block},{number},-")?,
                    _ => writeln!(out, "BRDA:{line},{block},{number},{count}")?,
                }
            }
        }
    }
    Ok(())
}

fn write_ratio(out: &mut impl Write, kind: &str, ratio: Ratio) -> io::Result<()> {
    writeln!(out, "{kind}F:{}\n{kind}H:{}", ratio.count, ratio.covered)
}

/// The format cannot quote, so a character that some reader takes for the end of a line is spelled out.
fn end_line_with(out: &mut impl Write, text: &[u8]) -> io::Result<()> {
    let ends_lines = |it: char| it.is_control() && it != '\t' || "\u{2028}\u{2029}".contains(it);
    for chunk in text.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, found)) = rest.char_indices().find(|it| ends_lines(it.1)) {
            write!(out, "{}{}", &rest[..at], found.escape_default())?;
            rest = &rest[at + found.len_utf8()..];
        }
        out.write_all(rest.as_bytes())?;
        out.write_all(chunk.invalid())?;
    }
    writeln!(out)
}
