//! Frames from DWARF. addr2line finds them; this adds the discriminators that it leaves out.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, IncompleteLineProgram, SectionId, Unit};
use tracing::warn;

use super::declarations::Declarations;
use super::{DebugFiles, Error, Frame, Image, Reader, Storage};
use crate::text::Text;

/// A row of a line table. addr2line drops the column of line 0, which llvm-symbolizer shows.
#[derive(Clone, Default)]
struct Row {
    addresses: Range<u64>,
    column: u32,
    discriminator: u32,
}

pub(super) struct DebugInfo<'a> {
    storage: &'a Storage,
    debug_files: &'a DebugFiles<'a>,
    sections: Arc<Dwarf<Reader<'a>>>,
    context: Context<Reader<'a>>,
    package: OnceCell<Option<DwarfPackage<Reader<'a>>>>,
    /// The line programs of split units, which stay in the binary with their skeletons.
    skeleton_programs: OnceCell<HashMap<gimli::DwoId, IncompleteLineProgram<Reader<'a>>>>,
    /// Each unit's rows, in order of address.
    unit_rows: RefCell<HashMap<*const Unit<Reader<'a>>, Vec<Row>>>,
    declarations: Declarations<'a>,
}

impl<'a> DebugInfo<'a> {
    pub(super) fn new(
        storage: &'a Storage,
        mut sections: Dwarf<Reader<'a>>,
        debug_files: &'a DebugFiles<'a>,
    ) -> Result<Self, Error> {
        sections.populate_abbreviations_cache(gimli::AbbreviationsCacheStrategy::Duplicates);
        let sections = Arc::new(sections);
        Ok(Self {
            storage,
            debug_files,
            context: Context::from_arc_dwarf(Arc::clone(&sections))?,
            sections,
            package: OnceCell::new(),
            skeleton_programs: OnceCell::new(),
            unit_rows: RefCell::default(),
            declarations: Declarations::default(),
        })
    }

    pub(super) fn frames(&self, address: u64) -> Result<Vec<Frame<'_>>, Error> {
        let mut found = self.complete(self.context.find_frames(address))?;
        let Some(unit) = self.complete(self.context.find_dwarf_and_unit(address)) else {
            return Ok(Vec::new());
        };
        let mut frames = Vec::new();
        let row = self.row(unit.unit, address)?;
        let mut discriminator = row.discriminator;
        while let Some(frame) = found.next()? {
            let declared = match frame.dw_die_offset {
                Some(offset) => self.declarations.of(unit, offset)?,
                None => Default::default(),
            };
            let location = frame.location.as_ref();
            frames.push(Frame {
                function: frame.function.map_or(b"", |name| name.name.slice()),
                file: location.and_then(|at| at.file).unwrap_or("").as_bytes(),
                line: location.and_then(|at| at.line).unwrap_or(0),
                column: if frames.is_empty() {
                    row.column
                } else {
                    location.and_then(|at| at.column).unwrap_or(0)
                },
                discriminator,
                start_line: declared.line,
            });
            discriminator = declared.call_discriminator;
        }
        Ok(frames)
    }

    pub(super) fn rows(&self, image: &Image) -> Result<Vec<Range<u64>>, Error> {
        let mut rows = Vec::new();
        let mut headers = self.sections.units();
        while let Some(header) = headers.next()? {
            if let Some(program) = self.sections.unit(header)?.line_program {
                rows.extend(read_rows(program)?.into_iter().map(|row| row.addresses));
            }
        }
        rows.retain(|row| image.code_section(row.start).is_some());
        Ok(rows)
    }

    pub(super) fn row_starts(&self, code: Range<u64>) -> Result<Vec<u64>, Error> {
        let rows = self.context.find_location_range(code.start, code.end)?;
        let most = code.end.saturating_sub(code.start) as usize;
        Ok(rows.map(|(start, ..)| start).take(most).collect())
    }

    fn row(&self, unit: &Unit<Reader<'a>>, address: u64) -> Result<Row, Error> {
        let mut unit_rows = self.unit_rows.borrow_mut();
        let rows = match unit_rows.entry(ptr::from_ref(unit)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let program = match unit.dwo_id {
                    Some(id) => self.skeleton_programs().get(&id),
                    None => unit.line_program.as_ref(),
                };
                let mut rows = program.cloned().map_or(Ok(Vec::new()), read_rows)?;

                rows.sort_by_key(|row| row.addresses.start);
                place.insert(rows)
            }
        };
        let after = rows.partition_point(|row| row.addresses.start <= address);
        let row = rows[..after].last();
        Ok(row
            .filter(|row| row.addresses.contains(&address))
            .cloned()
            .unwrap_or_default())
    }

    fn skeleton_programs(&self) -> &HashMap<gimli::DwoId, IncompleteLineProgram<Reader<'a>>> {
        self.skeleton_programs.get_or_init(|| {
            (self.sections.units().map_while(Result::ok))
                .filter_map(|header| self.sections.unit(header).ok())
                .filter_map(|unit| unit.dwo_id.zip(unit.line_program))
                .collect()
        })
    }

    /// Finishes a lookup, loading the split units that it asks for.
    fn complete<L: LookupContinuation<Buf = Reader<'a>>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    lookup = continuation.resume(self.split_unit(&load).map(Arc::new));
                }
            }
        }
    }

    fn split_unit(&self, load: &SplitDwarfLoad<Reader<'a>>) -> Option<Dwarf<Reader<'a>>> {
        let section = |image: &Image<'a>, id: SectionId| {
            image.debug_section(id.dwo_name().unwrap_or(id.name()))
        };
        let package = self.package.get_or_init(|| {
            let image = self.debug_files.package(self.storage)?;
            let empty = Reader::new(&[], gimli::RunTimeEndian::Little);
            DwarfPackage::load(|id| section(&image, id), empty).ok()
        });
        if let Some(package) = package
            && let Ok(Some(unit)) = package.find_cu(load.dwo_id, &load.parent)
        {
            return Some(unit);
        }
        let name = load.path?.slice();
        let compiled_in = load.comp_dir.map_or(&[][..], |folder| folder.slice());
        let found = (self
            .debug_files
            .split_units(self.storage, compiled_in, name))
        .find_map(|image| {
            let mut sections = Dwarf::load(|id| section(&image, id)).ok()?;
            sections.make_dwo(&load.parent);
            let unit = sections.unit(sections.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(load.dwo_id)).then_some(sections)
        });
        if found.is_none() {
            warn!(
                "cannot find this build's {}, which describes inlined calls; put it or the .dwp \
                 file beside the binary",
                Text(name)
            );
        }
        found
    }
}

pub(super) fn column(row: &gimli::LineRow) -> u32 {
    match row.column() {
        gimli::ColumnType::Column(column) => column.get() as u32,
        gimli::ColumnType::LeftEdge => 0,
    }
}

/// The rows that cover at least one byte.
fn read_rows(program: IncompleteLineProgram<Reader>) -> gimli::Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut open: Option<Row> = None;
    let mut machine = program.rows();
    while let Some((_, row)) = machine.next_row()? {
        if let Some(mut last) = open
            && last.addresses.start < row.address()
        {
            last.addresses.end = row.address();
            rows.push(last);
        }
        open = (!row.end_sequence()).then(|| Row {
            addresses: row.address()..row.address(),
            column: column(row),
            discriminator: row.discriminator() as u32,
        });
    }
    Ok(rows)
}
