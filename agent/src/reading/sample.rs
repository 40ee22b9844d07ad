//! A small module in plain bytes, laid out by hand from `InstrProfData.inc`, for unit tests.

use std::io;

use super::{Place, read_counts, read_frame};
use crate::format::{Contents, Counts, Frame, Layout, LayoutError, Region, Sections};
use crate::process::{Address, Memory};

pub(crate) const IR_LEVEL: u64 = 1 << 56;
pub(crate) const BYTE_COUNTERS: u64 = 1 << 60;
pub(crate) const TEMPORAL: u64 = 1 << 63;

pub(crate) const NAMES: &[u8] = b"\x09\x00main\x01leaf";
pub(crate) const LEAF: u64 = 0x180;
pub(crate) const RECORDS: u64 = 0x400;
pub(crate) const COUNTERS: u64 = 0x300;
pub(crate) const BITMAP: u64 = 0x380;
pub(crate) const HEADS: u64 = 0x600;
pub(crate) const NODES: u64 = 0x700;
const IMAGE_BYTES: u64 = 0x1000;

/// `main` and `leaf` have 16 bytes of counters each. `main` has one call site, one size site and,
/// from version 9, one byte of bitmap.
pub(crate) struct Sample {
    pub(crate) word: u64,
    pub(crate) bias: u64,
    pub(crate) sections: Sections,
    pub(crate) image: Vec<u8>,
}

impl Sample {
    pub(crate) fn new(word: u64, bias: u64) -> Self {
        let raw = word as u32;
        let record_bytes = [48, 64, 64, 72][raw as usize - 8];
        let region = |address, len| Region { address, len };
        let sections = Sections {
            records: region(RECORDS, 2 * record_bytes),
            counters: region(COUNTERS, 32),
            bitmap: region(BITMAP, u64::from(raw > 8)),
            names: region(0x200, NAMES.len() as u64),
            value_heads: region(HEADS, 16),
            value_nodes: region(NODES, 24 * 8),
            ..Sections::default()
        };
        let image = vec![0; IMAGE_BYTES as usize];
        let mut sample = Self {
            word,
            bias,
            sections,
            image,
        };
        // The first half of the MD5 of each name.
        sample.put_record(RECORDS, 0xdb95_6436_e78d_d5fa, true);
        sample.put_record(RECORDS + record_bytes, 0x66af_14cc_04ff_b4ba, false);
        if word & BYTE_COUNTERS != 0 {
            sample.put(COUNTERS, &[0xff; 32]);
        }
        sample
    }

    fn put_record(&mut self, at: u64, name_hash: u64, is_main: bool) {
        let raw = self.word as u32;
        let main = u64::from(is_main);
        let mut words = vec![name_hash, 77, (COUNTERS + 16 * (1 - main)).wrapping_sub(at)];
        words.extend((raw == 11).then_some(0));
        words.extend((raw > 8).then_some(BITMAP.wrapping_sub(at) * main));
        words.extend([self.bias + LEAF - 0x40 * main, (self.bias + HEADS) * main]);
        let counters = if self.word & BYTE_COUNTERS == 0 {
            2
        } else {
            16
        };
        words.push(counters | main << 32 | main << 48);
        words.extend((raw > 8).then_some(if raw == 9 { main } else { main << 32 }));
        self.put_words(at, &words);
    }

    pub(crate) fn put(&mut self, address: u64, bytes: &[u8]) {
        self.image[address as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(crate) fn put_words(&mut self, address: u64, words: &[u64]) {
        self.put(address, bytemuck::cast_slice(words));
    }

    pub(crate) fn with_counters(mut self, counters: [u64; 4]) -> Self {
        self.put_words(COUNTERS, &counters);
        self
    }

    /// Gives site 0 or 1 a list of up to four values and their counts.
    pub(crate) fn with_values(mut self, site: u64, list: &[(u64, u64)]) -> Self {
        let mut link = HEADS + 8 * site;
        for (&(value, count), index) in list.iter().zip(4 * site..) {
            let node = NODES + 24 * index;
            self.put_words(link, &[self.bias + node]);
            self.put_words(node, &[value, count, 0]);
            link = node + 16;
        }
        self
    }

    pub(crate) fn records(&self) -> &[u8] {
        &self.image[RECORDS as usize..][..self.sections.records.len as usize]
    }

    pub(crate) fn try_layout(&self) -> Result<Layout, LayoutError> {
        let contents = Contents {
            records: self.records().into(),
            names: NAMES.into(),
            vtable_names: Vec::new(),
            build_id: Some(b"build".into()),
        };
        let span = Region {
            address: 0,
            len: IMAGE_BYTES,
        };
        Layout::new(self.word.try_into()?, span, self.sections, contents)
    }

    pub(crate) fn layout(&self) -> Layout {
        self.try_layout().unwrap()
    }

    pub(crate) fn place(&self) -> Place {
        Place {
            bias: self.bias,
            ..Place::default()
        }
    }

    pub(crate) fn frame(&self) -> Frame {
        read_frame(self, &self.layout(), self.bias).unwrap()
    }

    pub(crate) fn counts(&self) -> Counts {
        read_counts(self, &self.layout(), &self.place(), &self.frame()).unwrap()
    }

    pub(crate) fn file(&self) -> Vec<u8> {
        crate::format::profraw::encode(&self.layout(), &self.frame(), &self.counts()).concat()
    }
}

impl Memory for Sample {
    fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        let rest = self.image.get(address.linked(self.bias) as usize..);
        io::Read::read_exact(&mut rest.unwrap_or_default(), into)
    }
}

/// Overwrites a few places with the kinds of numbers that break parsers, and may cut the end off.
pub(crate) fn damage(bytes: &mut Vec<u8>, within: usize, random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let extremes = [0, 1, u64::MAX, 1 << 63, 1 << 31, u32::MAX.into()];
        let word = match random.u8(..3) {
            0 => extremes[random.usize(..extremes.len())],
            1 => random.u64(..256),
            _ => random.u64(..),
        };
        let width = 1 << random.usize(..4);
        let at = random.usize(..within.min(bytes.len()) / width) * width;
        bytes[at..at + width].copy_from_slice(&word.to_le_bytes()[..width]);
    }
    if random.u8(..16) == 0 {
        bytes.truncate(random.usize(..bytes.len()));
    }
}
