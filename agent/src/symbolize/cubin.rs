//! NVIDIA's extended line map, which describes inlined calls in the line program alone.
//!
//! A row may name a *context*: the row that it was inlined at, numbered from 1. ptxas starts that
//! numbering again in each sequence, of which a kernel has one.

use std::ffi::OsStr;
use std::mem;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{
    DebugLineOffset, DebugStr, DebugStrOffset, DwLne, Dwarf, IncompleteLineProgram,
    LineInstruction, LineProgramHeader, LineRow, Reader as _, Section,
};

use super::dwarf::column;
use super::{Error, Frame, Reader};

const INLINED_CALL: DwLne = DwLne(144);
const SET_FUNCTION_NAME: DwLne = DwLne(145);
const DEEPEST_CHAIN: usize = 1024;

struct Row {
    address: u64,
    /// An index into [`LineMap::files`].
    file: Option<usize>,
    line: u32,
    column: u32,
    /// Zero for a row that is not inlined.
    context: u64,
    /// The inlined function's name, as an offset into `.debug_str`.
    name: u64,
}

struct Sequence {
    addresses: Range<u64>,
    rows: Vec<Row>,
}

pub(super) struct LineMap<'a> {
    names: DebugStr<Reader<'a>>,
    files: Vec<PathBuf>,
    /// In order of address.
    sequences: Vec<Sequence>,
}

impl<'a> LineMap<'a> {
    /// No unit points to these programs, since `-lineinfo` emits no `.debug_info`.
    pub(super) fn parse(sections: &Dwarf<Reader<'a>>) -> Result<Self, Error> {
        let mut map = Self {
            names: sections.debug_str,
            files: Vec::new(),
            sequences: Vec::new(),
        };
        let mut offset = 0;
        while offset < sections.debug_line.reader().len() {
            let program = (sections.debug_line).program(DebugLineOffset(offset), 8, None, None)?;
            let header = program.header();
            offset += usize::from(header.format().initial_length_size()) + header.unit_length();
            map.run(program, sections)?;
        }
        map.sequences.sort_by_key(|rows| rows.addresses.start);
        Ok(map)
    }

    fn run(
        &mut self,
        mut program: IncompleteLineProgram<Reader<'a>>,
        sections: &Dwarf<Reader<'a>>,
    ) -> gimli::Result<()> {
        let header = program.header().clone();
        let files = self.add_files(&header, sections);
        let first_file = u64::from(header.version() < 5);
        let names_start = names_start(&header, sections);
        let mut state = LineRow::new(&header);
        let (mut context, mut name, mut rows) = (0, 0, Vec::<Row>::new());
        let mut instructions = header.instructions();
        while let Some(instruction) = instructions.next_instruction(&header)? {
            match instruction {
                LineInstruction::UnknownExtended(INLINED_CALL, mut operands) => {
                    context = operands.read_uleb128()?;
                    name = operands.read_uleb128()?;
                }
                LineInstruction::UnknownExtended(SET_FUNCTION_NAME, mut operands) => {
                    name = operands.read_uleb128()?;
                }
                _ if !state.execute(instruction, &mut program)? => {}
                _ if state.end_sequence() => {
                    self.sequences.push(Sequence {
                        addresses: rows.first().map_or(0, |row| row.address)..state.address(),
                        rows: mem::take(&mut rows),
                    });
                    (context, name) = (0, 0);
                    state.reset(&header);
                }
                _ => {
                    let file = state.file_index().checked_sub(first_file);
                    rows.push(Row {
                        address: state.address(),
                        file: file.and_then(|index| files.clone().nth(index as usize)),
                        line: state.line().map_or(0, |line| line.get() as u32),
                        column: column(&state),
                        context,
                        name: names_start.saturating_add(name),
                    });
                    state.reset(&header);
                }
            }
        }
        Ok(())
    }

    fn add_files(
        &mut self,
        header: &LineProgramHeader<Reader>,
        sections: &Dwarf<Reader>,
    ) -> Range<usize> {
        let text = |value| {
            let bytes = sections.attr_line_string(value).map(|text| text.slice());
            OsStr::from_bytes(bytes.unwrap_or_default())
        };
        let first = self.files.len();
        self.files.extend(header.file_names().iter().map(|file| {
            let folder = file.directory(header).map(text).unwrap_or_default();
            Path::new(folder).join(text(file.path_name()))
        }));
        first..self.files.len()
    }

    pub(super) fn frames(&self, address: u64) -> Result<Vec<Frame<'_>>, Error> {
        let after = (self.sequences).partition_point(|rows| rows.addresses.start <= address);
        let Some(Sequence { rows, .. }) = self.sequences[..after]
            .last()
            .filter(|rows| rows.addresses.contains(&address))
        else {
            return Ok(Vec::new());
        };
        // Of rows at one address, the earlier ones are only there to be contexts.
        let mut number = rows.partition_point(|row| row.address <= address);
        let mut frames = Vec::new();
        while number != 0 {
            let row = (rows.get(number - 1))
                .filter(|_| frames.len() < DEEPEST_CHAIN)
                .ok_or(Error::InlineChain)?;
            let name = self.names.get_str(DebugStrOffset(row.name as usize));
            frames.push(Frame {
                function: match name {
                    Ok(name) if row.context != 0 => name.slice(),
                    _ => b"",
                },
                file: (row.file).map_or(b"", |file| self.files[file].as_os_str().as_bytes()),
                line: row.line,
                column: row.column,
                ..Frame::default()
            });
            number = row.context as usize;
        }
        Ok(frames)
    }

    pub(super) fn rows(&self) -> impl Iterator<Item = Range<u64>> {
        self.sequences
            .iter()
            .flat_map(|Sequence { addresses, rows }| {
                let starts = rows.iter().map(|row| row.address);
                let ends = starts.clone().skip(1).chain([addresses.end]);
                (starts.zip(ends).map(|(start, end)| start..end)).filter(|row| !row.is_empty())
            })
    }
}

/// Where a program's names start in `.debug_str`. It is in four bytes that follow the file table,
/// and nvlink sets it when it joins cubins. gimli skips them, so the table is measured here.
fn names_start(header: &LineProgramHeader<Reader>, sections: &Dwarf<Reader>) -> u64 {
    let read = || -> gimli::Result<u32> {
        let mut rest = *sections.debug_line.reader();
        let end = header.raw_program_buf().offset_from(rest);
        rest.truncate(end)?;
        let opcodes = header.standard_opcode_lengths();
        rest.skip(opcodes.offset_from(rest) + opcodes.len())?;
        while !rest.read_null_terminated_slice()?.is_empty() {}
        while !rest.read_null_terminated_slice()?.is_empty() {
            for _folder_time_and_size in 0..3 {
                rest.skip_leb128()?;
            }
        }
        if rest.len() == 4 {
            rest.read_u32()
        } else {
            Ok(0)
        }
    };
    if header.version() < 5 {
        read().map_or(0, u64::from)
    } else {
        0
    }
}
