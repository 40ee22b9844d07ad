//! The version word, and what differs between raw versions.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::fields::{self, Field};
use super::record::{self, RecordShape};

const LOOP_ENTRIES: u64 = 1 << 55;
const IR_LEVEL: u64 = 1 << 56;
const CONTEXT_SENSITIVE: u64 = 1 << 57;
const ENTRY_FIRST: u64 = 1 << 58;
const DEBUG_INFO_CORRELATION: u64 = 1 << 59;
const BYTE_COUNTERS: u64 = 1 << 60;
const FUNCTION_ENTRY_ONLY: u64 = 1 << 61;
const MEMPROF: u64 = 1 << 62;
const TEMPORAL: u64 = 1 << 63;

const VARIANTS: [(u64, &str); 9] = [
    (IR_LEVEL, "ir"),
    (CONTEXT_SENSITIVE, "context-sensitive"),
    (ENTRY_FIRST, "entry-first"),
    (LOOP_ENTRIES, "loop-entries"),
    (DEBUG_INFO_CORRELATION, "debug-info-correlation"),
    (BYTE_COUNTERS, "single-byte"),
    (FUNCTION_ENTRY_ONLY, "function-entry-only"),
    (MEMPROF, "memprof"),
    (TEMPORAL, "temporal"),
];

/// The shape of one raw version's files.
#[derive(Debug)]
pub(crate) struct Format {
    pub(crate) raw_version: u32,
    pub(crate) record: RecordShape,
    pub(super) header: &'static [Field],
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [
        Self::new(8, record::V8, fields::V8),
        Self::new(9, record::V9, fields::V9),
        Self::new(10, record::V10, fields::V10),
        Self::new(11, record::V11, fields::V11),
    ];

    const fn new(raw_version: u32, record: RecordShape, header: &'static [Field]) -> Self {
        Self {
            raw_version,
            record,
            header,
        }
    }
}

/// A module's `__llvm_profile_raw_version`: a supported raw version and its variant flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub(crate) struct VersionWord(u64);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum VersionError {
    #[error("raw profile version {0} is unknown; this profdrain writes versions 8 to 11")]
    UnknownVersion(u32),
    #[error("the version word {0:#x} has variant flags that this profdrain does not know")]
    UnknownFlags(u64),
    #[error("expected a number such as 10 or 0x010000000000000a")]
    NotANumber,
}

impl VersionWord {
    pub(crate) fn word(self) -> u64 {
        self.0
    }

    pub(crate) fn raw_version(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn format(self) -> &'static Format {
        &Format::ALL[(self.raw_version() - Format::ALL[0].raw_version) as usize]
    }

    pub(crate) fn is_ir_level(self) -> bool {
        self.0 & IR_LEVEL != 0
    }

    pub(crate) fn has_byte_counters(self) -> bool {
        self.0 & BYTE_COUNTERS != 0
    }

    pub(crate) fn is_temporal(self) -> bool {
        self.0 & TEMPORAL != 0
    }

    pub(crate) fn has_debug_info_correlation(self) -> bool {
        self.0 & DEBUG_INFO_CORRELATION != 0
    }

    pub(crate) fn counter_bytes(self) -> usize {
        if self.has_byte_counters() { 1 } else { 8 }
    }

    pub(crate) fn mode_names(self) -> Vec<&'static str> {
        let level = (!self.is_ir_level()).then_some("front-end");
        let variants = VARIANTS.iter().filter(|(flag, _)| self.0 & flag != 0);
        level
            .into_iter()
            .chain(variants.map(|(_, name)| *name))
            .collect()
    }
}

impl TryFrom<u64> for VersionWord {
    type Error = VersionError;

    fn try_from(word: u64) -> Result<Self, VersionError> {
        let raw_version = word as u32;
        let known = VARIANTS.iter().fold(0, |all, (flag, _)| all | flag);
        if !Format::ALL.iter().any(|it| it.raw_version == raw_version) {
            Err(VersionError::UnknownVersion(raw_version))
        } else if (word & !known) >> 32 != 0 {
            Err(VersionError::UnknownFlags(word))
        } else {
            Ok(Self(word))
        }
    }
}

impl From<VersionWord> for u64 {
    fn from(version: VersionWord) -> Self {
        version.0
    }
}

impl FromStr for VersionWord {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let text = text.trim().to_ascii_lowercase();
        let word = match text.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        word.map_err(|_| VersionError::NotANumber)?.try_into()
    }
}

impl fmt::Display for VersionWord {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:#018x}", self.0)
    }
}
