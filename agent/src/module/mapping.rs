//! Taking a module's coverage mapping out of its file, with what correlation keeps there.

use std::borrow::Cow;

use object::{Object, ObjectSection, ReadRef};

use super::correlation;
use super::section_error::SectionError;
use crate::format::profraw::MAX_SECTION_BYTES;
use crate::format::{CounterPlace, Layout, ModuleMapping};

/// Holds the function records of a build with `-profile-correlate=binary`.
const RECORDS: &str = "__llvm_covdata";

/// `layout` is that of `file`. The sections that are read may have `limit` bytes in all.
pub(crate) fn read_mapping<'a>(
    file: impl ReadRef<'a>,
    layout: &Layout,
    limit: u64,
) -> Result<ModuleMapping, SectionError> {
    let elf = object::File::parse(file)?;
    let (limit, mut used) = (limit.min(MAX_SECTION_BYTES), 0);
    let mut section = |name| read_section(&elf, name, &mut used, limit);
    let mut mapping = ModuleMapping {
        units: section("__llvm_covmap")?.into(),
        functions: section("__llvm_covfun")?.into(),
        names: [layout.names(), &section("__llvm_covnames")?].concat(),
        places: Vec::new(),
    };
    // These records hold addresses, where a profile's hold distances.
    let starts = [layout.counter_region(), layout.sections().bitmap].map(|it| it.address);
    let records = section(RECORDS)?;
    mapping.places = (records.chunks_exact(layout.record_shape().bytes))
        .map(|record| CounterPlace::of_record(record, layout.version, starts))
        .collect();
    // Nothing else shows that a front-end build, or some of its units, is correlated by debug info.
    let claimed: usize = layout.records().iter().map(|it| it.counters as usize).sum();
    if records.is_empty() && claimed < layout.counters() {
        let dwarf = gimli::DwarfSections::load(|id| match correlation::SECTIONS.contains(&id) {
            true => section(id.name()),
            false => Ok(Cow::default()),
        })?;
        correlation::add_from_debug_info(&dwarf, layout, &mut mapping, limit)?;
    }
    // The linker leaves what describes the functions that it has dropped.
    (mapping.places).retain(|place| place.counters.end <= layout.counters());
    Ok(mapping)
}

/// Whether a correlated build keeps its records in a section, and not in its debug information.
pub(crate) fn has_correlation_section<'a>(file: impl ReadRef<'a>) -> bool {
    object::File::parse(file).is_ok_and(|elf| elf.section_by_name(RECORDS).is_some())
}

/// All the sections of this name, each from a multiple of eight bytes.
fn read_section<'a>(
    elf: &object::File<'a, impl ReadRef<'a>>,
    name: &'static str,
    used: &mut u64,
    limit: u64,
) -> Result<Cow<'a, [u8]>, SectionError> {
    let mut all = Cow::Borrowed(&[][..]);
    for section in elf.sections().filter(|it| it.name() == Ok(name)) {
        let len = section.compressed_file_range()?.uncompressed_size;
        *used = used.saturating_add(len.max(section.size()));
        if *used > limit {
            return Err(SectionError::TooLarge(name, limit));
        }
        let bytes = section.uncompressed_data()?;
        match all.len() {
            0 => all = bytes,
            len => {
                all.to_mut().resize(len.next_multiple_of(8), 0);
                all.to_mut().extend_from_slice(&bytes);
            }
        }
    }
    Ok(all)
}
