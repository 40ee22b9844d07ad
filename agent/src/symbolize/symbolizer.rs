//! One binary, with its symbols and its debug information.

use std::fs::File;
use std::ops::Range;

use super::cubin::LineMap;
use super::dwarf::DebugInfo;
use super::{DebugFiles, Error, Frame, Image, Storage, Symbols};

enum Source<'a> {
    Dwarf(Box<DebugInfo<'a>>),
    Cubin(LineMap<'a>),
}

/// One binary, whose debug information is parsed as addresses call for it.
pub(crate) struct Symbolizer<'a> {
    image: Image<'a>,
    symbols: Symbols<'a>,
    /// The symbol table of a stripped binary's debug file.
    stripped_symbols: Option<Symbols<'a>>,
    source: Source<'a>,
    has_line_tables: bool,
}

impl<'a> Symbolizer<'a> {
    /// Reads `size` bytes (or the rest) of `file` from `offset`.
    pub(crate) fn open(
        storage: &'a Storage,
        file: &File,
        (offset, size): (u64, Option<u64>),
        debug_files: &'a DebugFiles<'a>,
    ) -> Result<Self, Error> {
        let whole = storage.map(file)?;
        let bytes = whole
            .get(offset as usize..)
            .and_then(|rest| rest.get(..size.map_or(rest.len(), |size| size as usize)))
            .ok_or(Error::PastEnd(whole.len()))?;
        let image = Image::parse(storage, bytes)?;
        let separate = (!image.has_line_tables())
            .then(|| debug_files.separate(storage, &image))
            .flatten();
        let described = separate.as_ref().map_or(&image, |(image, _)| image);
        let symbols = Symbols::read(&image);
        let stripped_symbols = (!image.has_symbol_table() && described.has_symbol_table())
            .then(|| Symbols::read(described));
        let mut sections = gimli::Dwarf::load(|id| described.debug_section(id.name()))?;
        let source = if image.is_cubin() {
            Source::Cubin(LineMap::parse(&sections)?)
        } else {
            let path = separate
                .as_ref()
                .map_or(debug_files.binary, |(_, path)| path);
            if let Some(shared) = debug_files.supplementary(storage, described, path) {
                sections.load_sup(|id| shared.debug_section(id.name()))?;
            }
            Source::Dwarf(Box::new(DebugInfo::new(storage, sections, debug_files)?))
        };
        Ok(Self {
            has_line_tables: described.has_line_tables(),
            image,
            symbols,
            stripped_symbols,
            source,
        })
    }

    pub(crate) fn image(&self) -> &Image<'a> {
        &self.image
    }

    pub(crate) fn symbols(&self) -> &Symbols<'a> {
        self.stripped_symbols.as_ref().unwrap_or(&self.symbols)
    }

    pub(crate) fn has_line_tables(&self) -> bool {
        self.has_line_tables
    }

    /// The frames that the debug information gives, innermost first; none outside the code.
    pub(crate) fn debug_frames(&self, address: u64) -> Result<Vec<Frame<'_>>, Error> {
        match &self.source {
            _ if self.image.code_section(address).is_none() => Ok(Vec::new()),
            Source::Dwarf(debug_info) => debug_info.frames(address),
            Source::Cubin(line_map) => line_map.frames(address),
        }
    }

    /// At least one frame. As in llvm-symbolizer, the binary's own symbols name the outermost,
    /// because line tables alone have no linkage names.
    pub(crate) fn frames(&self, address: u64) -> Result<Vec<Frame<'_>>, Error> {
        let mut frames = self.debug_frames(address)?;
        let mut outermost = frames.pop().unwrap_or_default();
        let unnamed = || {
            self.symbols()
                .at(address)
                .filter(|_| outermost.function.is_empty())
        };
        if self.image.code_section(address).is_some()
            && let Some(symbol) = self.symbols.at(address).or_else(unnamed)
        {
            outermost.function = symbol.name;
            if outermost.file.is_empty() {
                outermost.file = symbol.file;
            }
        }
        frames.push(outermost);
        Ok(frames)
    }

    /// Where the rows of DWARF's line table start that cover any of `code`.
    pub(crate) fn row_starts(&self, code: Range<u64>) -> Result<Vec<u64>, Error> {
        match &self.source {
            Source::Dwarf(debug_info) => debug_info.row_starts(code),
            Source::Cubin(_) => Ok(Vec::new()),
        }
    }

    /// The addresses that each row of the line table covers, in order.
    pub(crate) fn rows(&self) -> Result<Vec<Range<u64>>, Error> {
        let mut rows = match &self.source {
            Source::Dwarf(debug_info) => debug_info.rows(&self.image)?,
            Source::Cubin(line_map) => line_map.rows().collect(),
        };
        rows.sort_by_key(|row| row.start);
        rows.dedup_by_key(|row| row.start);
        Ok(rows)
    }
}
