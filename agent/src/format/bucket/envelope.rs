//! What is around each object: its kind, its version, its length and a checksum.

use miniz_oxide::deflate::compress_to_vec_zlib;
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

const VERSION: u32 = 1;
const COMPRESSION_LEVEL: u8 = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ObjectError {
    #[error("it has version {0}, and this profdrain reads up to {VERSION}; upgrade profdrain")]
    TooNew(u32),
    #[error("it is damaged or cut short")]
    Damaged,
    #[error("it has more than {} MiB when it is unpacked", .0 >> 20)]
    TooLarge(usize),
    #[error("its counts do not fit its build")]
    Misfit,
}

pub(super) struct Envelope {
    pub(super) magic: [u8; 8],
    /// Of the content, unpacked.
    pub(super) max_bytes: usize,
}

impl Envelope {
    pub(super) fn pack(&self, content: &[u8]) -> Result<Vec<u8>, ObjectError> {
        if content.len() > self.max_bytes {
            return Err(ObjectError::TooLarge(self.max_bytes));
        }
        let mut object = self.magic.to_vec();
        object.extend(VERSION.to_le_bytes());
        object.extend((content.len() as u32).to_le_bytes());
        object.extend(compress_to_vec_zlib(content, COMPRESSION_LEVEL));
        object.extend(crc32fast::hash(&object).to_le_bytes());
        Ok(object)
    }

    pub(super) fn unpack(&self, object: &[u8]) -> Result<Vec<u8>, ObjectError> {
        let word = |bytes: &mut &[u8]| {
            let (word, rest) = bytes.split_first_chunk().ok_or(ObjectError::Damaged)?;
            *bytes = rest;
            Ok(u32::from_le_bytes(*word))
        };
        let (checked, checksum) = object.split_last_chunk().ok_or(ObjectError::Damaged)?;
        let mut rest = (checked.strip_prefix(&self.magic)).ok_or(ObjectError::Damaged)?;
        let (version, len) = (word(&mut rest)?, word(&mut rest)? as usize);
        if version > VERSION {
            return Err(ObjectError::TooNew(version));
        }
        if version != VERSION || crc32fast::hash(checked).to_le_bytes() != *checksum {
            return Err(ObjectError::Damaged);
        }
        if len > self.max_bytes {
            return Err(ObjectError::TooLarge(self.max_bytes));
        }
        let content = decompress_to_vec_zlib_with_limit(rest, len).ok();
        (content.filter(|it| it.len() == len)).ok_or(ObjectError::Damaged)
    }
}
