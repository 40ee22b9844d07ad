//! Finding a code object's profile sections in its loaded image, which has no section headers.

use std::collections::HashMap;

use memchr::memmem;
use object::LittleEndian as LE;

use super::dynamic::{Dynamic, is_defined};
use super::elf::{Elf, string_in};
use super::host::VERSION_WORD;
use crate::format::{Format, Region, Sections, VersionWord};

const RECORD: &str = "__profd_";
const COUNTERS: &str = "__profc_";
const UNIFORM_COUNTERS: &str = "__llvm_prf_unifcnt_";
const NAMES: &str = "__llvm_prf_nm";
/// From clang 23: pointers to the bounds of four sections, and to the version word. Its earlier
/// builds have no uniform counters, which are the fourth.
const BOUNDS_TABLE: &str = "__llvm_profile_sections";
const PREFIXES: [&str; 6] = [
    RECORD,
    COUNTERS,
    UNIFORM_COUNTERS,
    NAMES,
    BOUNDS_TABLE,
    VERSION_WORD,
];

const R_AMDGPU_RELATIVE64: u32 = 13;

/// The profile's dynamic symbols, which are all that a loaded image says about its sections.
pub(super) struct Exports {
    strings: Vec<u8>,
    symbols: Vec<Export>,
    bounds: Option<[u64; 9]>,
}

struct Export {
    prefix: &'static str,
    name: u32,
    region: Region,
}

impl Exports {
    /// None if the image is not instrumented.
    pub(super) fn of(image: &Elf<'_>, dynamic: &Dynamic<'_>) -> Option<Self> {
        let strings = dynamic.strings()?;
        let strings = image.bytes_at(strings.address, strings.len)?;
        let is_mentioned = |prefix| memmem::find(&strings, str::as_bytes(prefix)).is_some();
        if ![COUNTERS, BOUNDS_TABLE].into_iter().any(is_mentioned) {
            return None;
        }
        let defined = dynamic.symbols()?.into_iter().filter(is_defined);
        let symbols = defined.filter_map(|symbol| {
            let name = string_in(&strings, symbol.st_name.get(LE), VERSION_WORD.len());
            let prefix = (PREFIXES.into_iter()).find(|it| name.starts_with(it.as_bytes()))?;
            let (address, len) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            Some(Export {
                prefix,
                name: symbol.st_name.get(LE),
                region: Region { address, len },
            })
        });
        let mut exports = Self {
            symbols: symbols.collect(),
            strings,
            bounds: None,
        };
        exports.bounds = exports.read_bounds(dynamic);
        let has_counters = exports.named(COUNTERS).next().is_some();
        (has_counters || exports.bounds.is_some_and(|it| it[2] != it[3])).then_some(exports)
    }

    /// Every table of an image is the same. Its relocations give it in link-time addresses.
    fn read_bounds(&self, dynamic: &Dynamic<'_>) -> Option<[u64; 9]> {
        let table = self
            .named(BOUNDS_TABLE)
            .find(|table| matches!(table.len, 56 | 72))?;
        let relocations = dynamic.relocations()?.into_iter();
        let pointers: HashMap<_, _> = relocations
            .filter(|it| it.r_type(LE, false) == R_AMDGPU_RELATIVE64)
            .filter_map(|it| {
                Some((
                    table.offset_of(it.r_offset.get(LE), 8)?,
                    it.r_addend.get(LE),
                ))
            })
            .collect();
        let pointer = |index| pointers.get(&(8 * index as u64)).map_or(0, |&it| it as u64);
        let mut bounds: [u64; 9] = std::array::from_fn(pointer);
        if table.len == 56 {
            bounds.swap(6, 8);
        }
        Some(bounds)
    }

    fn named(&self, prefix: &str) -> impl Iterator<Item = Region> {
        let matching = self.symbols.iter().filter(move |it| it.prefix == prefix);
        matching.map(|it| it.region)
    }

    pub(super) fn record_bytes(&self) -> Option<u64> {
        Some(self.named(RECORD).next()?.len)
    }

    /// The names of the functions, as far as their records' symbols spell them.
    pub(super) fn record_names(&self) -> impl Iterator<Item = &[u8]> {
        let mut unread = self.strings.len();
        let records = self.symbols.iter().filter(|it| it.prefix == RECORD);
        records.map_while(move |record| {
            let name = string_in(&self.strings, record.name, unread);
            unread -= name.len();
            name.strip_prefix(RECORD.as_bytes())
        })
    }

    pub(super) fn version_address(&self) -> Option<u64> {
        let in_table = self.bounds.map(|bounds| bounds[8]).filter(|&it| it != 0);
        in_table.or_else(|| Some(self.named(VERSION_WORD).next()?.address))
    }

    pub(super) fn sections(&self, image: &Elf<'_>, version: VersionWord) -> Sections {
        let section = |index: usize, prefix| match self.bounds {
            Some(bounds) if bounds[index] != 0 => Region {
                address: bounds[index],
                len: bounds[index + 1].wrapping_sub(bounds[index]),
            },
            _ => Region::around(self.named(prefix)),
        };
        let records = section(4, RECORD);
        Sections {
            names: section(0, NAMES),
            counters: section(2, COUNTERS),
            uniform: section(6, UNIFORM_COUNTERS),
            bitmap: bitmap(image, records, version.format()),
            records,
            ..Sections::default()
        }
    }
}

/// Bitmaps are in neither the symbols nor the table, but each has a record that points to it.
fn bitmap(image: &Elf<'_>, records: Region, format: &Format) -> Region {
    let bytes = image
        .bytes_at(records.address, records.len)
        .unwrap_or_default();
    let each = bytes.chunks_exact(format.record.bytes).enumerate();
    Region::around(each.filter_map(|(index, record)| {
        let (distance, len) = format.record.bitmap(record);
        let own = records
            .address
            .wrapping_add((index * format.record.bytes) as u64);
        (len != 0).then_some(Region {
            address: own.wrapping_add(distance),
            len: len.into(),
        })
    }))
}
