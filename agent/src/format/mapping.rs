//! A file of `mappings/`: what a report needs of one build and of the code objects that it embeds,
//! so that it does not need the binary. docs/output.md describes the format.

use std::ops::Range;

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;
use serde::{Deserialize, Serialize};

use super::profraw::MAX_SECTION_BYTES;
use super::{CounterPlace, VersionWord};

const VERSION: u32 = 1;
/// The higher levels take several times as long, and save a tenth.
const COMPRESSION_LEVEL: u8 = 1;

/// The parts of a module's file that say what its counters mean.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct ModuleMapping {
    /// `__llvm_covmap`. Empty in a build without `-fcoverage-mapping`, and in a stripped one.
    pub(crate) units: Vec<u8>,
    /// `__llvm_covfun`.
    pub(crate) functions: Vec<u8>,
    /// In the form of a profile's section of names.
    pub(crate) names: Vec<u8>,
    /// Of the functions whose records correlation keeps out of the profile.
    pub(crate) places: Vec<CounterPlace>,
}

/// One module's part of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PackedMapping {
    pub(crate) target: String,
    pub(crate) digest: String,
    pub(crate) version: VersionWord,
    content: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum StoredMappingError {
    #[error("it has version {0}, and this profdrain reads up to {VERSION}; upgrade profdrain")]
    TooNew(u32),
    #[error("it is damaged or cut short")]
    Damaged,
}

#[derive(Serialize, Deserialize)]
struct StoredModule<'a> {
    target: &'a str,
    digest: &'a str,
    version_word: u64,
    /// A [`StoredContent`], compressed with zlib, which also gives it a checksum.
    #[serde(with = "serde_bytes")]
    content: &'a [u8],
}

#[derive(Serialize, Deserialize)]
struct StoredContent<'a> {
    #[serde(with = "serde_bytes")]
    units: &'a [u8],
    #[serde(with = "serde_bytes")]
    functions: &'a [u8],
    #[serde(with = "serde_bytes")]
    names: &'a [u8],
    places: Vec<StoredPlace>,
}

#[derive(Serialize, Deserialize)]
struct StoredPlace {
    name_hash: [u8; 8],
    hash: [u8; 8],
    counters: Range<usize>,
    bitmap: Range<usize>,
}

impl ModuleMapping {
    /// Whether it maps counters to source.
    pub(crate) fn has_regions(&self) -> bool {
        !self.units.is_empty()
    }
}

impl PackedMapping {
    pub(crate) fn new(
        target: String,
        digest: String,
        version: VersionWord,
        mapping: &ModuleMapping,
    ) -> Self {
        let places = mapping.places.iter().map(|place| StoredPlace {
            name_hash: place.name_hash.to_le_bytes(),
            hash: place.hash.to_le_bytes(),
            counters: place.counters.clone(),
            bitmap: place.bitmap.clone(),
        });
        let content = to_bytes(&StoredContent {
            units: &mapping.units,
            functions: &mapping.functions,
            names: &mapping.names,
            places: places.collect(),
        });
        Self {
            target,
            digest,
            version,
            content: compress_to_vec_zlib(&content, COMPRESSION_LEVEL),
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.content.len() as u64
    }

    pub(crate) fn unpack(&self) -> Result<ModuleMapping, StoredMappingError> {
        let bytes = decompress_to_vec_zlib_with_limit(&self.content, MAX_SECTION_BYTES as usize)
            .map_err(|_| StoredMappingError::Damaged)?;
        let content: StoredContent = from_bytes(&bytes)?;
        let places = content.places.into_iter().map(|place| CounterPlace {
            name_hash: u64::from_le_bytes(place.name_hash),
            hash: u64::from_le_bytes(place.hash),
            counters: place.counters,
            bitmap: place.bitmap,
        });
        Ok(ModuleMapping {
            units: content.units.into(),
            functions: content.functions.into(),
            names: content.names.into(),
            places: places.collect(),
        })
    }

    pub(crate) fn encode_file(modules: &[Self]) -> Vec<u8> {
        let stored = modules.iter().map(|module| StoredModule {
            target: &module.target,
            digest: &module.digest,
            version_word: module.version.word(),
            content: &module.content,
        });
        to_bytes(&(VERSION, stored.collect::<Vec<_>>()))
    }

    pub(crate) fn parse_file(bytes: &[u8]) -> Result<Vec<Self>, StoredMappingError> {
        let stored: Vec<StoredModule> = match postcard::take_from_bytes(bytes) {
            Ok((VERSION, rest)) => from_bytes(rest)?,
            Ok((newer, _)) if newer > VERSION => return Err(StoredMappingError::TooNew(newer)),
            _ => return Err(StoredMappingError::Damaged),
        };
        let module = |stored: StoredModule| {
            Some(Self {
                target: stored.target.into(),
                digest: stored.digest.into(),
                version: stored.version_word.try_into().ok()?,
                content: stored.content.into(),
            })
        };
        let modules: Option<_> = stored.into_iter().map(module).collect();
        modules.ok_or(StoredMappingError::Damaged)
    }
}

fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a mapping has only plain fields")
}

fn from_bytes<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, StoredMappingError> {
    match postcard::take_from_bytes(bytes) {
        Ok((value, [])) => Ok(value),
        _ => Err(StoredMappingError::Damaged),
    }
}
