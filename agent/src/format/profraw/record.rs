//! The fields of a function's data record (`__llvm_profile_data`) and of a vtable's.

use std::ops::Range;

pub(crate) const VTABLE_BYTES: usize = 24;

/// What a value site records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ValueKind {
    CallTarget,
    MemorySize,
    Vtable,
}

/// In the order of LLVM's `IPVK_*` numbers.
pub(crate) const VALUE_KINDS: [ValueKind; 3] = [
    ValueKind::CallTarget,
    ValueKind::MemorySize,
    ValueKind::Vtable,
];

/// Byte offsets within a record. The methods take one whole record.
#[derive(Debug)]
pub(crate) struct RecordShape {
    pub(crate) bytes: usize,
    pub(crate) value_kinds: usize,
    pub(crate) uniform_pointer: Option<usize>,
    /// The pointer, and the length.
    bitmap: Option<(usize, usize)>,
    /// Two bytes that a device fills in when the function runs.
    pub(crate) wave_size: Option<usize>,
    /// Followed by the `Values` pointer, the number of counters and the numbers of value sites.
    function_pointer: usize,
}

pub(super) const V8: RecordShape = RecordShape {
    bytes: 48,
    value_kinds: 2,
    uniform_pointer: None,
    bitmap: None,
    wave_size: None,
    function_pointer: 24,
};
pub(super) const V9: RecordShape = RecordShape {
    bytes: 64,
    bitmap: Some((24, 56)),
    function_pointer: 32,
    ..V8
};
pub(super) const V10: RecordShape = RecordShape {
    value_kinds: 3,
    bitmap: Some((24, 60)),
    ..V9
};
pub(super) const V11: RecordShape = RecordShape {
    bytes: 72,
    value_kinds: 3,
    uniform_pointer: Some(24),
    bitmap: Some((32, 68)),
    wave_size: Some(66),
    function_pointer: 40,
};

impl RecordShape {
    /// The hashes of the function's name and of its control flow.
    pub(crate) fn hashes(&self, record: &[u8]) -> [u64; 2] {
        [word_at(record, 0), word_at(record, 8)]
    }

    /// The distance from the record to its counters, and their number.
    pub(crate) fn counters(&self, record: &[u8]) -> (u64, u32) {
        let count = u32::from_le_bytes(bytes_at(record, self.function_pointer + 16));
        (word_at(record, 16), count)
    }

    /// The distance from the record to its MC/DC bitmap, and its length.
    pub(crate) fn bitmap(&self, record: &[u8]) -> (u64, u32) {
        self.bitmap.map_or((0, 0), |(pointer, len)| {
            let len = u32::from_le_bytes(bytes_at(record, len));
            (word_at(record, pointer), len)
        })
    }

    /// The distance from the record to its uniform counters, if it has any.
    pub(crate) fn uniform(&self, record: &[u8]) -> Option<u64> {
        Some(word_at(record, self.uniform_pointer?)).filter(|&distance| distance != 0)
    }

    pub(crate) fn function(&self, record: &[u8]) -> u64 {
        word_at(record, self.function_pointer)
    }

    /// The address of the array that holds the head of each value site's list.
    pub(crate) fn values(&self, record: &[u8]) -> u64 {
        word_at(record, self.function_pointer + 8)
    }

    /// Clears all that a load or a run has stored, and gives the function this address.
    pub(super) fn make_portable(&self, record: &mut [u8], function: u64) {
        record[self.function_pointer..][..8].copy_from_slice(&function.to_le_bytes());
        record[self.function_pointer + 8..][..8].fill(0);
        if let Some(field) = self.wave_size {
            record[field..][..2].fill(0);
        }
    }

    pub(crate) fn value_sites(&self, record: &[u8]) -> [u16; 3] {
        let mut sites = [0; 3];
        for (kind, count) in sites.iter_mut().enumerate().take(self.value_kinds) {
            *count = u16::from_le_bytes(bytes_at(record, self.function_pointer + 20 + 2 * kind));
        }
        sites
    }
}

/// The addresses that each vtable record covers.
pub(crate) fn vtable_extents(vtables: &[u8]) -> impl Iterator<Item = Range<u64>> {
    vtables.chunks_exact(VTABLE_BYTES).map(|vtable| {
        let start = word_at(vtable, 8);
        start..start.saturating_add(u32::from_le_bytes(bytes_at(vtable, 16)).into())
    })
}

/// The caller has checked the length of `bytes`.
pub(crate) fn word_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(bytes_at(bytes, offset))
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    let mut field = [0; N];
    field.copy_from_slice(&bytes[offset..offset + N]);
    field
}
