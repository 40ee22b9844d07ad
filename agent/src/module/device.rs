//! An AMD GPU code object, as the HSA runtime has loaded it.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use memchr::memmem;
use object::{LittleEndian as LE, elf};

use super::dynamic::{Dynamic, is_defined};
use super::elf::{Elf, Form, slice_reader, string_in};
use super::gpu_name::gpu_name;
use super::host::VERSION_WORD;
use super::sections::{SectionTable, read_layout};
use super::{Digest, Layout, Refusal, Region, Sections, StatedVersion};
use crate::profraw::{Format, VersionWord};

const RECORD: &str = "__profd_";
const COUNTERS: &str = "__profc_";
const UNIFORM_COUNTERS: &str = "__llvm_prf_unifcnt_";
const NAMES: &str = "__llvm_prf_nm";
/// From clang 23: pointers to the bounds of four sections, and to the version word.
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

/// An instrumented code object.
#[derive(Debug)]
pub(crate) struct CodeObject {
    /// Such as `gfx90a`.
    pub(crate) target: String,
    pub(crate) layout: Result<Arc<Layout>, Refusal>,
    /// The same whether or not the file was found.
    pub(crate) digest: Digest,
    /// The ELF file, if it is still what was loaded.
    pub(crate) file: Option<Vec<u8>>,
}

impl CodeObject {
    /// `image` reads the loaded image by offset from the load delta. `source` gives what the code
    /// object's URI names now, which may be anything. None if the image is not instrumented.
    pub(crate) fn analyse(
        image: &dyn Fn(u64, &mut [u8]) -> io::Result<()>,
        source: &dyn Fn() -> Option<Vec<u8>>,
        stated: StatedVersion,
    ) -> Option<Self> {
        let image = Elf::open(image, Form::Loaded, elf::EM_AMDGPU)?;
        let dynamic = Dynamic::of(&image);
        let exports = Exports::of(&image, &dynamic)?;
        // The headers, the kernels' metadata and the symbols, none of which the loader changes.
        let preamble = image.bytes_at(0, dynamic.strings()?.end())?;

        let found = source().and_then(|file| {
            let evidence = FileEvidence::of(&file, &image, &preamble)?;
            Some((file, evidence))
        });
        let (file, evidence) = found.unzip();
        let layout = layout(&image, &exports, &evidence.unwrap_or_default(), stated);
        Some(Self {
            target: gpu_name(image.header.e_flags.get(LE)),
            digest: Digest::of(layout.as_ref().ok(), &[preamble]),
            layout: layout.map(Arc::new),
            file,
        })
    }
}

fn layout(
    image: &Elf<'_>,
    exports: &Exports,
    file: &FileEvidence,
    stated: StatedVersion,
) -> Result<Layout, Refusal> {
    let word = (exports.version_address().or(file.version_address))
        .and_then(|address| image.word_at(address))
        .or_else(|| front_end_word(exports, file));
    let version = (word.map(VersionWord::try_from).transpose()?)
        .or(stated.device)
        .ok_or(Refusal::NoDeviceVersion)?;
    if let Some(sections) = file.sections {
        return read_layout(image, sections, version);
    }
    let layout = read_layout(image, exports.sections(image, version), version)?;
    match layout.names_by_hash().values().any(Vec::is_empty) {
        true => Err(Refusal::NamesNotExported),
        false => Ok(layout),
    }
}

/// The compiler defines the word whenever it has a variant flag, and before clang 23 it exports
/// it. Without one, then, the word is the compiler's raw version.
fn front_end_word(exports: &Exports, file: &FileEvidence) -> Option<u64> {
    let record_bytes = exports.named(RECORD).next().map(|record| record.len);
    match (file.clang_release, record_bytes) {
        (Some(14..=17), _) => Some(8),
        (Some(18), _) => Some(9),
        (Some(19..=22), _) => Some(10),
        (Some(23), _) => Some(11),
        (Some(_), _) => None,
        // Records are exported since LLVM 20, so of the two versions with this size it is 10.
        (None, Some(64)) if exports.named(BOUNDS_TABLE).next().is_none() => Some(10),
        (None, _) => None,
    }
}

/// The profile's dynamic symbols, which are all that a loaded image says about its sections.
struct Exports {
    symbols: Vec<(&'static str, Region)>,
    bounds: Option<[u64; 9]>,
}

impl Exports {
    fn of(image: &Elf<'_>, dynamic: &Dynamic<'_>) -> Option<Self> {
        let strings = dynamic.strings()?;
        let strings = image.bytes_at(strings.address, strings.len)?;
        let is_mentioned = |prefix| memmem::find(&strings, str::as_bytes(prefix)).is_some();
        if ![COUNTERS, NAMES, BOUNDS_TABLE]
            .into_iter()
            .any(is_mentioned)
        {
            return None;
        }
        let defined = dynamic.symbols()?.into_iter().filter(is_defined);
        let symbols = defined.filter_map(|symbol| {
            let name = string_in(&strings, symbol.st_name.get(LE), VERSION_WORD.len());
            let prefix = (PREFIXES.into_iter()).find(|it| name.starts_with(it.as_bytes()))?;
            let (address, len) = (symbol.st_value.get(LE), symbol.st_size.get(LE));
            Some((prefix, Region { address, len }))
        });
        let mut exports = Self {
            symbols: symbols.collect(),
            bounds: None,
        };
        exports.bounds = exports.read_bounds(dynamic);
        let has_counters = exports.named(COUNTERS).next().is_some();
        let has_names = exports.named(NAMES).next().is_some();
        (has_counters || has_names || exports.bounds.is_some_and(|it| it[2] != it[3]))
            .then_some(exports)
    }

    /// Every table of an image is the same. Its relocations give it in link-time addresses.
    fn read_bounds(&self, dynamic: &Dynamic<'_>) -> Option<[u64; 9]> {
        let table = self.named(BOUNDS_TABLE).find(|table| table.len == 72)?;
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
        Some(std::array::from_fn(pointer))
    }

    fn named(&self, prefix: &str) -> impl Iterator<Item = Region> {
        let matching = self.symbols.iter().filter(move |it| it.0 == prefix);
        matching.map(|it| it.1)
    }

    fn version_address(&self) -> Option<u64> {
        let in_table = self.bounds.map(|bounds| bounds[8]).filter(|&it| it != 0);
        in_table.or_else(|| Some(self.named(VERSION_WORD).next()?.address))
    }

    fn sections(&self, image: &Elf<'_>, version: VersionWord) -> Sections {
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

/// What only the file tells.
#[derive(Default)]
struct FileEvidence {
    sections: Option<Sections>,
    version_address: Option<u64>,
    clang_release: Option<u32>,
}

impl FileEvidence {
    /// None unless `file` is what `image` was loaded from.
    fn of(file: &[u8], image: &Elf<'_>, preamble: &[u8]) -> Option<Self> {
        let read_at = slice_reader(file);
        let elf = Elf::open(&read_at, Form::File(file.len() as u64), elf::EM_AMDGPU)?;
        let table = SectionTable::of(&elf);
        let sections = table.profile_sections()?.ok()?;
        let both = |region: Region| {
            let read = |elf: &Elf<'_>| elf.bytes_at(region.address, region.len);
            read(&elf).zip(read(image))
        };
        let (own_names, loaded_names) = both(sections.names)?;
        if !file.starts_with(preamble) || own_names != loaded_names {
            return None;
        }
        let word = table.definitions(&[VERSION_WORD]).unwrap_or_default().pop();
        Some(Self {
            sections: Some(sections),
            version_address: word.map(|(_, symbol)| symbol.st_value.get(LE)),
            clang_release: table.comment().and_then(|it| clang_release(&it)),
        })
    }
}

/// The newest clang named, since device libraries may come from an older one.
fn clang_release(comment: &[u8]) -> Option<u32> {
    const INTRODUCTION: &[u8] = b"clang version ";
    let releases = memmem::find_iter(comment, INTRODUCTION).filter_map(|start| {
        let rest = &comment[start + INTRODUCTION.len()..];
        let digits = rest.iter().take_while(|it| it.is_ascii_digit()).count();
        str::from_utf8(&rest[..digits]).ok()?.parse().ok()
    });
    releases.max()
}
