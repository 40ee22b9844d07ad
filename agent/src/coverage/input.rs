//! Taking numbers and bytes off the front of a mapping, within limits.

/// Why a mapping is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum MappingError {
    #[error("it is damaged: {0}")]
    Damaged(&'static str),
    #[error("it has version {0}, and this profdrain reads versions 4 to 7")]
    UnknownVersion(u64),
    #[error("it is larger than any compiler makes it")]
    TooLarge,
}

const CUT_SHORT: MappingError = MappingError::Damaged("it is cut short");

pub(super) struct Input<'a>(pub(super) &'a [u8]);

impl<'a> Input<'a> {
    pub(super) fn bytes(&mut self, len: usize) -> Result<&'a [u8], MappingError> {
        self.0.split_off(..len).ok_or(CUT_SHORT)
    }

    /// A little-endian number of `len` bytes.
    pub(super) fn fixed(&mut self, len: usize) -> Result<u64, MappingError> {
        let mut word = [0; 8];
        word[..len].copy_from_slice(self.bytes(len)?);
        Ok(u64::from_le_bytes(word))
    }

    pub(super) fn number(&mut self) -> Result<u32, MappingError> {
        let number = leb128::read::unsigned(&mut self.0).map_err(|_| CUT_SHORT)?;
        (number.try_into()).map_err(|_| MappingError::Damaged("a number is out of range"))
    }

    /// The length of a list. Each item takes a byte at least, so it is safe to allocate for.
    pub(super) fn length(&mut self) -> Result<usize, MappingError> {
        let len = self.number()? as usize;
        (len <= self.0.len()).then_some(len).ok_or(CUT_SHORT)
    }

    /// Each record of `section` starts at a multiple of eight bytes.
    pub(super) fn skip_padding(&mut self, section: &'a [u8]) {
        let taken = section.len() - self.0.len();
        self.0 = section.get(taken.next_multiple_of(8)..).unwrap_or_default();
    }
}

/// What may be spent on the work and memory that the size of the input does not bound.
pub(super) struct Budget(pub(super) usize);

impl Budget {
    pub(super) fn spend(&mut self, amount: usize) -> Result<(), MappingError> {
        self.0 = self.0.checked_sub(amount).ok_or(MappingError::TooLarge)?;
        Ok(())
    }
}
