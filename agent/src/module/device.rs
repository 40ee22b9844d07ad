//! An AMD GPU code object, as the HSA runtime has loaded it.

use std::io;
use std::sync::Arc;

use memchr::memmem;
use object::{LittleEndian as LE, elf};

use super::dynamic::Dynamic;
use super::elf::{Elf, Form, slice_reader};
use super::exports::Exports;
use super::gpu_name::gpu_name;
use super::host::VERSION_WORD;
use super::mapping::read_mapping;
use super::section_error::SectionError;
use super::sections::{SectionTable, read_layout};
use super::{Digest, StatedVersion, increments};
use crate::format::profraw::complete_names;
use crate::format::{Layout, LayoutError, ModuleMapping, Region, Sections, VersionWord};

/// An instrumented code object.
#[derive(Debug)]
pub(crate) struct CodeObject {
    /// Such as `gfx90a`.
    pub(crate) target: String,
    pub(crate) layout: Result<Arc<Layout>, LayoutError>,
    /// The same whether or not the file was found.
    pub(crate) digest: Digest,
    /// It was built without `-fprofile-update=atomic`.
    pub(crate) is_non_atomic: bool,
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
            is_non_atomic: (layout.as_ref())
                .is_ok_and(|layout| increments::are_non_atomic(&image, file.as_deref(), layout)),
            target: gpu_name(image.header.e_flags.get(LE)),
            digest: Digest::of(layout.as_ref().ok(), &[preamble]),
            layout: layout.map(Arc::new),
            file,
        })
    }

    /// None without its file or its layout.
    pub(crate) fn mapping(&self, limit: u64) -> Option<Result<ModuleMapping, SectionError>> {
        Some(read_mapping(
            self.file.as_deref()?,
            self.layout.as_ref().ok()?,
            limit,
        ))
    }
}

fn layout(
    image: &Elf<'_>,
    exports: &Exports,
    file: &FileEvidence,
    stated: StatedVersion,
) -> Result<Layout, LayoutError> {
    let word = (exports.version_address().or(file.version_address))
        .and_then(|address| image.word_at(address))
        .or_else(|| front_end_word(exports, file));
    let version = (word.map(VersionWord::try_from).transpose()?)
        .or(stated.device)
        .ok_or(LayoutError::NoDeviceVersion)?;
    let sections = (file.sections).unwrap_or_else(|| exports.sections(image, version));
    let mut layout = read_layout(image, sections, version)?;
    // Each of clang 22's translation units calls its names `__llvm_prf_nm`, so a link with
    // `-fgpu-rdc` keeps those of one. `llvm-profdata` refuses a record without a name.
    match complete_names(&mut layout, exports.record_names()) {
        true => Ok(layout),
        false => Err(LayoutError::Contradiction("a function record has no name")),
    }
}

/// The compiler defines the word whenever it has a variant flag, and before clang 23 it exports
/// it. Without one, then, the word is the compiler's raw version.
fn front_end_word(exports: &Exports, file: &FileEvidence) -> Option<u64> {
    match (exports.record_bytes()?, file.clang_release) {
        // Version 9 has this size too, but its compiler exports no record. Snapshots of LLVM call
        // themselves 23 from before version 11.
        (64, None | Some(19..=23)) => Some(10),
        (72, Some(23)) => Some(11),
        _ => None,
    }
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
