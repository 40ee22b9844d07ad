//! From one binary's samples to its profile.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::binaries::{Binary, Hits};
use super::blocks::{self, Block};
use super::classes;
use super::discriminator::Encoding;
use super::profile::{Profile, can_place};
use crate::format::COUNT_OF_A_SAMPLE;
use crate::process::open_regular;
use crate::symbolize::{self, DebugFiles, Frame, Storage, Symbolizer};

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it has no line tables")]
    NoLineTables,
    #[error("its line tables lack the sampled functions or their first lines")]
    NoFunctionLines,
    #[error("it is not x86-64 code")]
    OtherMachine,
    #[error("{0}")]
    Unreadable(String),
}

impl From<symbolize::Error> for Refusal {
    fn from(cause: symbolize::Error) -> Self {
        Self::Unreadable(format!("{:#}", anyhow::Error::new(cause)))
    }
}

pub(super) struct Attributed {
    pub(super) text: Vec<u8>,
    pub(super) build_id: Option<String>,
    pub(super) functions: usize,
    pub(super) samples: u64,
}

/// `all` is every sample of the run, whose average period is the unit.
pub(super) fn attribute(
    binary: &Binary,
    all: Hits,
    directories: &[PathBuf],
) -> Result<Attributed, Refusal> {
    let open = |path: &Path| match binary.root.as_ref().map(|root| root.open(path)) {
        Some(Ok(file)) => Ok(file),
        _ => open_regular(path),
    };
    let debug_files = DebugFiles {
        binary: &binary.path,
        directories,
        open: &open,
    };
    let storage = Storage::default();
    let file = binary.file().map_err(Refusal::Unreadable)?;
    let symbolizer = Symbolizer::open(&storage, file, (0, None), &debug_files)?;
    let image = symbolizer.image();
    if !symbolizer.has_line_tables() {
        return Err(Refusal::NoLineTables);
    }
    if !image.is_x86_64() {
        return Err(Refusal::OtherMachine);
    }
    let hits = (binary.hits.iter())
        .filter_map(|(offset, hits)| Some((image.address_of_offset(*offset)?, *hits)))
        .collect();
    let mut estimate = Estimate {
        profile: Profile::new(encoding(&symbolizer)),
        symbolizer: &symbolizer,
        hits: &hits,
        count_of_a_period: COUNT_OF_A_SAMPLE as f64 * all.samples as f64 / all.period.max(1) as f64,
        samples: 0,
    };
    let mut done = 0;
    while let Some((&address, _)) = hits.range(done..).next() {
        done = estimate.add_function(address, done)?;
    }
    if estimate.samples == 0 {
        return Err(Refusal::NoFunctionLines);
    }
    let mut text = Vec::new();
    (estimate.profile.write(&mut text)).expect("a vector takes every write");
    Ok(Attributed {
        text,
        build_id: image.build_id().map(hex::encode),
        functions: estimate.profile.functions(),
        samples: estimate.samples,
    })
}

fn encoding(symbolizer: &Symbolizer) -> Encoding {
    let mut symbols = symbolizer.symbols().iter();
    if symbols.any(|symbol| symbol.name == b"__llvm_fs_discriminator__") {
        Encoding::FlowSensitive
    } else {
        Encoding::Packed
    }
}

struct Estimate<'a> {
    symbolizer: &'a Symbolizer<'a>,
    hits: &'a BTreeMap<u64, Hits>,
    count_of_a_period: f64,
    profile: Profile<'a>,
    /// Those that are in the profile.
    samples: u64,
}

impl Estimate<'_> {
    /// Adds the function with this address, none of which is below `from`, and gives its end.
    fn add_function(&mut self, address: u64, from: u64) -> Result<u64, symbolize::Error> {
        let function = self.symbolizer.symbols().at(address).and_then(|symbol| {
            let addresses = symbol.address..symbol.address.checked_add(symbol.size)?;
            let is_whole = addresses.contains(&address) && addresses.start >= from;
            let code = self.symbolizer.image().code(&addresses)?;
            is_whole.then_some((addresses, code))
        });
        let Some((addresses, code)) = function else {
            // With no symbol there is no instruction to start decoding at.
            let alone = Block {
                addresses: address..address + 1,
                instructions: vec![address],
                successors: Vec::new(),
            };
            self.add_blocks(&[alone], None)?;
            return Ok(address + 1);
        };
        // `f.cold` is the part of `f` that the compiler moved away, and no entry to it.
        let name = self.symbolizer.symbols().at(address).map(|it| it.name);
        let is_part = name.is_some_and(|name| name.windows(5).any(|part| part == b".cold"));
        let entry = (!is_part).then_some(addresses.start);
        self.add_blocks(&blocks::split(code, addresses.start), entry)?;
        Ok(addresses.end)
    }

    /// Each instruction's count is the average over the instructions of its block's class.
    fn add_blocks(&mut self, blocks: &[Block], entry: Option<u64>) -> Result<(), symbolize::Error> {
        let labels = classes::labels(blocks);
        let mut classes = HashMap::<u64, Class>::new();
        for (block, label) in blocks.iter().zip(labels) {
            let class = classes.entry(label).or_default();
            for (_, hits) in self.hits.range(block.addresses.clone()) {
                class.hits += *hits;
            }
            for address in &block.instructions {
                let frames = self.symbolizer.debug_frames(*address)?;
                class
                    .instructions
                    .extend(can_place(&frames).then_some(frames));
            }
            class.is_entry |= entry == Some(block.addresses.start);
        }
        for class in classes.values().filter(|it| !it.instructions.is_empty()) {
            self.samples += class.hits.samples;
            let total = class.hits.period as f64 * self.count_of_a_period;
            let count = (total / class.instructions.len() as f64).round() as u64;
            for (index, frames) in class.instructions.iter().enumerate() {
                self.profile
                    .add(frames, count, class.is_entry && index == 0);
            }
        }
        Ok(())
    }
}

/// Blocks that run equally often.
#[derive(Default)]
struct Class<'a> {
    hits: Hits,
    /// The frames of each that the profile can place.
    instructions: Vec<Vec<Frame<'a>>>,
    is_entry: bool,
}
