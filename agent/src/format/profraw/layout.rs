//! What stays the same in every load of one instrumented module.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{
    LayoutError, MAX_SECTION_BYTES, RecordShape, VALUE_KINDS, VTABLE_BYTES, ValueKind, VersionWord,
};
use crate::sys::pages;

/// Each site costs the target eight bytes, so this is the number that fills a section.
const MAX_VALUE_SITES: u32 = (MAX_SECTION_BYTES / 8) as u32;
/// On average. Only the copies of a weak function share counters.
const MAX_RECORDS_A_COUNTER: u64 = 64;

/// Link-time addresses. A section that the module lacks is at address zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) address: u64,
    pub(crate) len: u64,
}

impl Region {
    /// The value of the section's `__start_` symbol, which is null when there is no such section.
    pub(crate) fn start(self, bias: u64) -> u64 {
        match self.address {
            0 => 0,
            address => address.wrapping_add(bias),
        }
    }

    pub(crate) fn end(self) -> u64 {
        self.address.saturating_add(self.len)
    }

    /// The offset of `len` bytes at `address`, if all of them are inside.
    pub(crate) fn offset_of(self, address: u64, len: u64) -> Option<u64> {
        let offset = address.wrapping_sub(self.address);
        (offset <= self.len && len <= self.len - offset).then_some(offset)
    }

    /// The smallest region that holds all of `regions`.
    pub(crate) fn around(regions: impl IntoIterator<Item = Self>) -> Self {
        let hull = regions.into_iter().reduce(|one, other| {
            let address = one.address.min(other.address);
            let len = one.end().max(other.end()) - address;
            Self { address, len }
        });
        hull.unwrap_or_default()
    }
}

/// The `__llvm_prf_*` sections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sections {
    pub(crate) records: Region,
    pub(crate) counters: Region,
    pub(crate) bitmap: Region,
    pub(crate) uniform: Region,
    pub(crate) names: Region,
    pub(crate) vtables: Region,
    pub(crate) vtable_names: Region,
    pub(crate) value_heads: Region,
    pub(crate) value_nodes: Region,
}

impl Sections {
    pub(crate) fn all(&self) -> [Region; 9] {
        [
            self.records,
            self.counters,
            self.bitmap,
            self.uniform,
            self.names,
            self.vtables,
            self.vtable_names,
            self.value_heads,
            self.value_nodes,
        ]
    }
}

/// The bytes of the sections that say what is counted.
pub(crate) struct Contents<'a> {
    pub(crate) records: Cow<'a, [u8]>,
    pub(crate) names: Vec<u8>,
    pub(crate) vtable_names: Vec<u8>,
    pub(crate) build_id: Option<Vec<u8>>,
}

/// The part of a function's data record that no load changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    /// Of the name, and of the control flow.
    pub(crate) hashes: [u64; 2],
    pub(crate) first_counter: u32,
    pub(crate) counters: u32,
}

/// A function that has value sites. Sites are numbered through the whole module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ValueFunction {
    pub(crate) record: usize,
    first_site: u32,
    sites: [u16; 3],
}

impl ValueFunction {
    pub(crate) fn sites(&self) -> Range<u32> {
        self.first_site..self.first_site + self.sites.map(u32::from).iter().sum::<u32>()
    }

    /// The sites of each kind of which there are any.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = (ValueKind, Range<u32>)> {
        let mut next = self.first_site;
        let kinds = VALUE_KINDS.into_iter().zip(self.sites);
        kinds.filter(|kind| kind.1 != 0).map(move |(kind, count)| {
            let first = next;
            next += u32::from(count);
            (kind, first..next)
        })
    }
}

/// A module's profile sections, checked against each other and against its version word.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) version: VersionWord,
    /// All that the module occupies. Empty for a layout taken from a profile.
    pub(crate) span: Region,
    pub(crate) may_have_counter_bias: bool,
    sections: Sections,
    records: Vec<Record>,
    unrelocated_records: Option<Arc<Vec<u8>>>,
    value_functions: Vec<ValueFunction>,
    names: Vec<u8>,
    vtable_names: Vec<u8>,
    build_id: Option<Vec<u8>>,
}

impl Layout {
    pub(crate) fn new(
        version: VersionWord,
        span: Region,
        sections: Sections,
        contents: Contents<'_>,
    ) -> Result<Self, LayoutError> {
        check_sizes(version, &sections)?;
        let mut layout = Self {
            version,
            span,
            may_have_counter_bias: false,
            sections,
            records: Vec::new(),
            unrelocated_records: None,
            value_functions: Vec::new(),
            names: contents.names,
            vtable_names: contents.vtable_names,
            build_id: contents.build_id,
        };
        let shape = layout.record_shape();
        layout.records = pages::with_capacity(contents.records.len() / shape.bytes);
        let mut first_site = 0;
        for (index, bytes) in contents.records.chunks_exact(shape.bytes).enumerate() {
            let record = layout.parse_record(index, bytes);
            layout.records.push(record.ok_or(LayoutError::StrayRecord {
                index,
                raw_version: version.raw_version(),
            })?);
            let sites = shape.value_sites(bytes);
            if sites != [0; 3] {
                let function = ValueFunction {
                    record: index,
                    first_site,
                    sites,
                };
                first_site = function.sites().end;
                if first_site > MAX_VALUE_SITES {
                    return Err(LayoutError::TooLarge("table of value sites"));
                }
                layout.value_functions.push(function);
            }
        }
        let claimed: u64 = layout.records.iter().map(|it| u64::from(it.counters)).sum();
        if claimed > MAX_RECORDS_A_COUNTER * layout.counters() as u64 {
            return Err(LayoutError::Contradiction(
                "its records claim the same counters",
            ));
        }
        if !version.is_ir_level() && layout.value_functions.is_empty() && !layout.frame_changes() {
            layout.unrelocated_records = Some(Arc::new(contents.records.into_owned()));
        }
        Ok(layout)
    }

    /// None if the record points outside the sections.
    pub(crate) fn parse_record(&self, index: usize, bytes: &[u8]) -> Option<Record> {
        let (shape, sections) = (self.record_shape(), &self.sections);
        let address = (sections.records.address).wrapping_add((index * shape.bytes) as u64);
        let within = |section: Region, distance: u64, len: u64| {
            section.offset_of(address.wrapping_add(distance), len)
        };
        let unit = self.version.counter_bytes() as u64;
        let (distance, counters) = shape.counters(bytes);
        let len = u64::from(counters) * unit;
        let offset = within(sections.counters, distance, len)?;
        let (distance, bitmap_bytes) = shape.bitmap(bytes);
        if bitmap_bytes != 0 {
            within(sections.bitmap, distance, bitmap_bytes.into())?;
        }
        if let Some(distance) = shape.uniform(bytes).filter(|_| sections.uniform.len != 0) {
            within(sections.uniform, distance, 8)?;
        }
        let least = if self.version.is_temporal() { 8 } else { 1 };
        (len >= least && offset.is_multiple_of(unit)).then(|| Record {
            hashes: shape.hashes(bytes),
            first_counter: (offset / unit) as u32,
            counters,
        })
    }

    /// Whether a load's records have the value sites that the file gives them.
    pub(crate) fn has_value_sites_of(&self, records: &[u8]) -> bool {
        let shape = self.record_shape();
        let sites = (records.chunks_exact(shape.bytes)).map(|it| shape.value_sites(it));
        let found = sites.enumerate().filter(|(_, sites)| *sites != [0; 3]);
        found.eq(self.value_functions.iter().map(|it| (it.record, it.sites)))
    }

    /// Zero under correlation, which keeps the records out of memory.
    pub(crate) fn functions(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn counters(&self) -> usize {
        self.sections.counters.len as usize / self.version.counter_bytes()
    }

    pub(crate) fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    pub(crate) fn counter_region(&self) -> Region {
        self.sections.counters
    }

    /// Whether `%c` can move the counters. True also for a stripped file, which does not tell.
    pub(crate) fn has_counter_bias(&self) -> bool {
        self.may_have_counter_bias
    }

    /// Whether running changes the records: from version 11 a device stores its wave size there.
    pub(crate) fn frame_changes(&self) -> bool {
        self.sections.uniform.len != 0
    }

    /// What this module records that has no difference between two readings.
    pub(crate) fn unsubtractable(&self) -> Option<&'static str> {
        if self.version.has_byte_counters() {
            Some("single-byte counters")
        } else if self.sections.bitmap.len != 0 {
            Some("MC/DC bitmaps")
        } else if self.version.is_temporal() {
            Some("timestamps")
        } else {
            None
        }
    }

    /// Whether the runtime adds an existing `%m` pool into the counters, or gives up.
    pub(crate) fn merges_pools(&self) -> bool {
        let version = self.version;
        !(version.is_temporal()
            || version.has_debug_info_correlation() && version.raw_version() == 8)
    }

    /// Whether records and names stay in the binary, for `llvm-profdata` to correlate.
    pub(crate) fn is_correlated(&self) -> bool {
        self.sections.records.len == 0 && self.sections.names.len == 0
    }

    pub(crate) fn sections(&self) -> &Sections {
        &self.sections
    }

    pub(crate) fn record_shape(&self) -> &'static RecordShape {
        &self.version.format().record
    }

    pub(crate) fn records(&self) -> &[Record] {
        &self.records
    }

    /// The records of a build that puts no addresses in them, so that all its loads have the same.
    pub(crate) fn unrelocated_records(&self) -> Option<&Arc<Vec<u8>>> {
        self.unrelocated_records.as_ref()
    }

    pub(crate) fn value_functions(&self) -> &[ValueFunction] {
        &self.value_functions
    }

    pub(crate) fn names(&self) -> &[u8] {
        &self.names
    }

    pub(super) fn extend_names(&mut self, run: &[u8]) {
        self.names.extend(run);
        self.sections.names.len = self.names.len() as u64;
    }

    pub(crate) fn vtable_names(&self) -> &[u8] {
        &self.vtable_names
    }
}

fn check_sizes(version: VersionWord, sections: &Sections) -> Result<(), LayoutError> {
    let raw_version = version.raw_version();
    let record_bytes = version.format().record.bytes;
    for (section, region, unit, since) in [
        ("data", sections.records, record_bytes, 8),
        ("cnts", sections.counters, version.counter_bytes(), 8),
        ("bits", sections.bitmap, 1, 9),
        ("vtab", sections.vtables, VTABLE_BYTES, 10),
        ("vns", sections.vtable_names, 1, 10),
        ("ucnts", sections.uniform, 8, 11),
    ] {
        if !region.len.is_multiple_of(unit as u64) || (region.len != 0 && raw_version < since) {
            return Err(LayoutError::MisfitSection {
                section,
                len: region.len,
                raw_version,
            });
        }
    }
    let contradiction = |what| Err(LayoutError::Contradiction(what));
    match (sections.records.len, sections.names.len) {
        (0, 1..) => contradiction("it has function names but no records"),
        (1.., 0) => contradiction("it has function records but no names"),
        (1.., _) if version.has_debug_info_correlation() && raw_version == 8 => {
            contradiction("only some of its code was built for debug-info correlation")
        }
        _ => Ok(()),
    }
}
