//! A reader of `.profraw`, written from LLVM's `InstrProfData.inc`, for what no available
//! llvm-profdata shows: raw version 11, and a file's header.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

const MAGIC: u64 = 0xff6c_7072_6f66_7281;
const SINGLE_BYTE_COUNTERS: u64 = 1 << 60;

#[derive(Debug, PartialEq, Eq)]
pub struct RawProfile {
    /// The raw version in the low half, the variant flags in the high half.
    pub version_word: u64,
    pub functions: Vec<RawFunction>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct RawFunction {
    pub name: String,
    pub hash: u64,
    /// A single-byte counter reads 1 if it is covered, and otherwise 0.
    pub counters: Vec<u64>,
    pub uniform_counters: Vec<u64>,
    pub bitmap: Vec<u8>,
    pub wave_size: u16,
}

impl RawProfile {
    /// Reads a file that holds one module's profile, as each of profdrain's does.
    pub fn read(path: impl AsRef<Path>) -> Self {
        let mut all = Self::read_all(&path);
        assert_eq!(all.len(), 1, "profiles in {}", path.as_ref().display());
        all.remove(0)
    }

    /// Reads a file to which the runtimes of several modules appended.
    pub fn read_all(path: impl AsRef<Path>) -> Vec<Self> {
        let path = path.as_ref();
        let bytes = fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let mut input = Input(&bytes);
        let mut profiles = vec![parse(&mut input)];
        while !input.0.is_empty() {
            profiles.push(parse(&mut input));
        }
        profiles
    }

    pub fn version(&self) -> u32 {
        self.version_word as u32
    }

    #[track_caller]
    pub fn function(&self, name: &str) -> &RawFunction {
        let found = self.functions.iter().find(|function| function.name == name);
        found.unwrap_or_else(|| panic!("no function {name} in {self:#?}"))
    }
}

fn parse(input: &mut Input) -> RawProfile {
    assert_eq!(input.int(8), MAGIC, "not a raw profile");
    let version_word = input.int(8);
    let version = version_word as u32;
    assert!((8..=11).contains(&version), "unknown raw version {version}");
    let mut since = |first| if version >= first { input.int(8) } else { 0 };
    let [
        ids_size,
        record_count,
        before_counters,
        counter_count,
        after_counters,
    ] = [8; 5].map(&mut since);
    let [bitmap_size, after_bitmap] = [9; 2].map(&mut since);
    let [uniform_count, after_uniform, uniform_delta] = [11; 3].map(&mut since);
    let [names_size, counters_delta, bitmap_delta, _names_delta] = [8, 8, 9, 8].map(&mut since);
    let [vtable_count, vtable_names_size, last_value_kind] = [10, 10, 8].map(&mut since);

    let record_size = match version {
        8 => 48,
        9 | 10 => 64,
        _ => 72,
    };
    let width = if version_word & SINGLE_BYTE_COUNTERS == 0 {
        8
    } else {
        1
    };
    input.take(ids_size);
    let records = input.take(record_count * record_size);
    input.take(before_counters);
    let counters = input.take(counter_count * width);
    input.take(after_counters);
    let bitmaps = input.take(bitmap_size);
    input.take(after_bitmap);
    let uniform = input.take(uniform_count * 8);
    input.take(after_uniform);
    let names = names_by_hash(Input(input.take(names_size)));
    input.take(
        names_size.wrapping_neg() % 8 + vtable_count * 24 + vtable_names_size.next_multiple_of(8),
    );

    let mut functions = Vec::new();
    for index in 0..record_count {
        let mut record = Input(&records[(index * record_size) as usize..]);
        let mut since = |first, size| {
            if version >= first {
                record.int(size)
            } else {
                0
            }
        };
        let [
            name,
            hash,
            counters_at,
            uniform_at,
            bitmap_at,
            _function,
            _values,
        ] = [8, 8, 8, 11, 9, 8, 8].map(|first| since(first, 8));
        let count = since(8, 4);
        let value_sites: u64 = (0..=last_value_kind).map(|_| since(8, 2)).sum();
        // In version 10 these two bytes are padding.
        let wave_size = since(10, 2) as u16;
        let bitmap_size = since(9, 4);

        // A pointer is relative to its record, and a delta to the first record.
        let slice = |section: &[u8], pointer: u64, delta: u64, size: u64| {
            let offset = pointer
                .wrapping_sub(delta)
                .wrapping_add(index * record_size);
            if size == 0 || section.is_empty() {
                Vec::new()
            } else {
                section[offset as usize..][..size as usize].to_vec()
            }
        };
        functions.push(RawFunction {
            name: names.get(&name).expect("a name for each record").clone(),
            hash,
            counters: counts(
                &slice(counters, counters_at, counters_delta, count * width),
                width,
            ),
            uniform_counters: counts(&slice(uniform, uniform_at, uniform_delta, count * 8), 8),
            bitmap: slice(bitmaps, bitmap_at, bitmap_delta, bitmap_size),
            wave_size,
        });
        // Device profiles declare value sites but carry no values.
        if value_sites > 0 && !input.0.is_empty() {
            let size = input.int(4);
            input.take(size - 4);
        }
    }
    RawProfile {
        version_word,
        functions,
    }
}

fn counts(bytes: &[u8], width: u64) -> Vec<u64> {
    match width {
        1 => bytes.iter().map(|&byte| u64::from(byte == 0)).collect(),
        _ => bytes.chunks(8).map(|word| Input(word).int(8)).collect(),
    }
}

/// A record names its function by the first half of the name's MD5.
fn names_by_hash(mut input: Input) -> HashMap<u64, String> {
    let mut names = HashMap::new();
    while !input.0.is_empty() {
        let size = input.leb128();
        if size == 0 {
            continue;
        }
        let text = match input.leb128() {
            0 => input.take(size).to_vec(),
            packed => miniz_oxide::inflate::decompress_to_vec_zlib(input.take(packed)).unwrap(),
        };
        for name in text.split(|&byte| byte == 1) {
            names.insert(
                Input(&md5::compute(name).0).int(8),
                String::from_utf8_lossy(name).into(),
            );
        }
    }
    names
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, size: u64) -> &'a [u8] {
        self.0
            .split_off(..size as usize)
            .expect("the profile is cut short")
    }

    fn int(&mut self, size: u64) -> u64 {
        self.take(size)
            .iter()
            .rfold(0, |value, &byte| value << 8 | u64::from(byte))
    }

    fn leb128(&mut self) -> u64 {
        match self.int(1) {
            last @ ..0x80 => last,
            byte => byte & 0x7f | self.leb128() << 7,
        }
    }
}
