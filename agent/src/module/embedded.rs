//! The code objects in a file: a bare one, or those of clang's offload bundles, which HIP keeps in
//! the section `.hip_fatbin`. clang's ClangOffloadBundler page defines the formats.

use std::fs::File;
use std::io::{self, Read};

use bytesize::ByteSize;
use flate2::bufread::ZlibDecoder;
use object::elf::{ELFMAG, EM_AMDGPU};
use object::{Architecture, LittleEndian as LE, Object, ObjectSection, ReadCache, ReadRef};
use ruzstd::decoding::StreamingDecoder;

use super::elf::{Elf, Form, slice_reader};
use super::gpu_name::gpu_name;
use super::{CodeObject, StatedVersion};

const BUNDLE: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED: &[u8] = b"CCOB";
/// PyTorch's bundles, which hold every GPU target, stay far below this.
const MAX_BUNDLE_BYTES: u64 = 8 << 30;
/// One for each GPU target and set of features.
const MAX_BUNDLE_ENTRIES: u64 = 256;

pub(crate) enum Embedded {
    Instrumented(CodeObject),
    /// By its GPU's name.
    Plain(String),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum BundleError {
    #[error("an offload bundle is damaged or cut short")]
    Malformed,
    #[error("an offload bundle is compressed in a way that this profdrain does not know")]
    UnknownCompression,
    #[error("an offload bundle is larger than the limit of {}", ByteSize(*.0))]
    TooLarge(u64),
}

/// Calls `visit` with each code object of `file`, up to the first damaged bundle.
pub(crate) fn each_code_object(
    file: &File,
    stated: StatedVersion,
    visit: &mut dyn FnMut(Embedded),
) -> Result<(), BundleError> {
    each_code_object_within(file, stated, MAX_BUNDLE_BYTES, visit)
}

/// Neither a program's bundles together nor any one, unpacked, may have more than `limit` bytes.
pub(super) fn each_code_object_within(
    file: &File,
    stated: StatedVersion,
    limit: u64,
    visit: &mut dyn FnMut(Embedded),
) -> Result<(), BundleError> {
    let limit = limit.min(MAX_BUNDLE_BYTES);
    let cache = ReadCache::new(file);
    let whole = || {
        let bytes = (&cache).len().and_then(|len| cache.read_bytes_at(0, len));
        bytes.map_err(|()| BundleError::Malformed)
    };
    let mut visit = |bytes: &[u8]| analyse(bytes, stated).into_iter().for_each(&mut *visit);
    let starts_with = |magic: &[u8]| cache.read_bytes_at(0, magic.len() as u64) == Ok(magic);
    if starts_with(BUNDLE) || starts_with(COMPRESSED) {
        return each_entry(whole()?, limit, &mut visit);
    }
    match object::File::parse(&cache) {
        Ok(elf) if elf.architecture() == Architecture::X86_64 => {
            let Some(section) = elf.section_by_name(".hip_fatbin") else {
                return Ok(());
            };
            if section.size() > limit {
                return Err(BundleError::TooLarge(limit));
            }
            let bytes = section.data().map_err(|_| BundleError::Malformed)?;
            each_entry(bytes, limit, &mut visit)
        }
        _ if starts_with(&ELFMAG) => whole().map(visit),
        _ => Ok(()),
    }
}

/// The instrumented code objects of a bundle that is known to be whole.
pub(crate) fn bundled_code_objects(bundle: &[u8]) -> Vec<CodeObject> {
    let mut objects = Vec::new();
    read_bundle(bundle, &mut |bytes| {
        if let Some(Embedded::Instrumented(object)) = analyse(bytes, StatedVersion::default()) {
            objects.push(object);
        }
    });
    objects
}

/// Whether a module was built with `-fcoverage-mapping`, without which `llvm-cov` refuses it.
pub(crate) fn has_coverage_mapping<'a>(file: impl ReadRef<'a>) -> bool {
    object::File::parse(file).is_ok_and(|elf| elf.section_by_name("__llvm_covmap").is_some())
}

fn analyse(bytes: &[u8], stated: StatedVersion) -> Option<Embedded> {
    let read_at = slice_reader(bytes);
    let elf = Elf::open(&read_at, Form::File(bytes.len() as u64), EM_AMDGPU)?;
    let as_loaded = |address, into: &mut [u8]| {
        let found = elf.bytes_at(address, into.len() as u64);
        into.copy_from_slice(&found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    };
    let object = CodeObject::analyse(&as_loaded, &|| Some(bytes.into()), stated);
    Some(object.map_or_else(
        || Embedded::Plain(gpu_name(elf.header.e_flags.get(LE))),
        Embedded::Instrumented,
    ))
}

/// The linker puts each translation unit's bundle after the last, with zeros between.
fn each_entry(
    mut rest: &[u8],
    limit: u64,
    visit: &mut dyn FnMut(&[u8]),
) -> Result<(), BundleError> {
    while let Some(start) = rest.iter().position(|&byte| byte != 0) {
        rest = &rest[start..];
        if rest.starts_with(COMPRESSED) {
            read_bundle(&decompress(&mut rest, limit)?, visit).ok_or(BundleError::Malformed)?;
        } else {
            rest = &rest[read_bundle(rest, visit).ok_or(BundleError::Malformed)?..];
        }
    }
    Ok(())
}

/// Returns the bundle's length.
fn read_bundle(bundle: &[u8], visit: &mut dyn FnMut(&[u8])) -> Option<usize> {
    let mut table = bundle.strip_prefix(BUNDLE)?;
    let mut end = 0;
    for _ in 0..number(&mut table, 8).filter(|&entries| entries <= MAX_BUNDLE_ENTRIES)? {
        let (offset, len) = (number(&mut table, 8)?, number(&mut table, 8)?);
        let name_len = number(&mut table, 8)?;
        table.split_off(..name_len as usize)?;
        let entry_end = offset.checked_add(len)? as usize;
        visit(bundle.get(offset as usize..entry_end)?);
        end = end.max(entry_end);
    }
    Some(end.max(bundle.len() - table.len()))
}

/// Takes one compressed bundle off the front of `rest`.
fn decompress(rest: &mut &[u8], limit: u64) -> Result<Vec<u8>, BundleError> {
    let mut field = |len| number(rest, len).ok_or(BundleError::Malformed);
    let (_magic, version, method) = (field(4)?, field(2)?, field(2)?);
    let (total_width, size_width) = match version {
        1 => (0, 4),
        2 => (4, 4),
        3 => (8, 8),
        _ => return Err(BundleError::UnknownCompression),
    };
    let (_total, size, _hash) = (field(total_width)?, field(size_width)?, field(8)?);
    if size > limit {
        return Err(BundleError::TooLarge(limit));
    }
    let stream: Box<dyn Read> = match method {
        0 => Box::new(ZlibDecoder::new(rest)),
        1 => Box::new(StreamingDecoder::new(rest).map_err(|_| BundleError::Malformed)?),
        _ => return Err(BundleError::UnknownCompression),
    };
    let mut bundle = Vec::new();
    // Asking for one byte more makes the decoder consume the stream's trailer.
    match stream.take(size + 1).read_to_end(&mut bundle) {
        Ok(len) if len as u64 == size => Ok(bundle),
        _ => Err(BundleError::Malformed),
    }
}

fn number(rest: &mut &[u8], len: usize) -> Option<u64> {
    let mut word = [0; 8];
    word[..len].copy_from_slice(rest.split_off(..len)?);
    Some(u64::from_le_bytes(word))
}
