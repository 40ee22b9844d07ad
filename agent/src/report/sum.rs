//! Adding up the profiles of one build. They differ in their counts alone, so only those are read.

use std::num::NonZero;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use anyhow::Context;

use crate::format::VersionWord;
use crate::process::open_regular;
use crate::store::read_outline;
use crate::text::Text;

/// More would only wait for the disk or the memory.
const MAX_THREADS: usize = 8;
/// Fewer are added up faster than a thread starts.
const MIN_FILES_A_THREAD: usize = 32;

pub(super) struct Sum {
    version: VersionWord,
    /// A single-byte counter gives the number of profiles in which it has run.
    pub(super) counters: Vec<u64>,
    pub(super) bitmap: Vec<u8>,
}

impl Sum {
    pub(super) fn zero(version: VersionWord, counters: usize, bitmap_bytes: usize) -> Self {
        Self {
            version,
            counters: vec![0; counters],
            bitmap: vec![0; bitmap_bytes],
        }
    }

    /// Returns why any of them were left out.
    pub(super) fn add_files(&mut self, files: &[&Path]) -> Vec<anyhow::Error> {
        let threads = thread::available_parallelism().map_or(1, NonZero::get);
        let share = (files.len().div_ceil(threads.min(MAX_THREADS))).max(MIN_FILES_A_THREAD);
        let (own, rest) = files.split_at(share.min(files.len()));
        thread::scope(|scope| {
            let start = |files| {
                let mut part = Self::zero(self.version, self.counters.len(), self.bitmap.len());
                scope.spawn(move || (part.add_in_turn(files), part))
            };
            let others: Vec<_> = rest.chunks(share).map(start).collect();
            let mut failures = self.add_in_turn(own);
            for other in others {
                let (more, part) = other.join().expect("adding does not panic");
                failures.extend(more);
                self.add(part.counters.into_iter(), &part.bitmap);
            }
            failures
        })
    }

    fn add_in_turn(&mut self, files: &[&Path]) -> Vec<anyhow::Error> {
        let mut counters = vec![0; self.counters.len() * self.version.counter_bytes()];
        let mut bitmap = vec![0; self.bitmap.len()];
        let add = |file: &&Path| {
            let added = self.add_file(file, &mut counters, &mut bitmap);
            (added.with_context(|| format!("cannot read {}", Text::of(file)))).err()
        };
        files.iter().filter_map(add).collect()
    }

    fn add_file(
        &mut self,
        path: &Path,
        counters: &mut [u8],
        bitmap: &mut [u8],
    ) -> anyhow::Result<()> {
        let file = open_regular(path)?;
        let expected = (self.version, counters.len(), bitmap.len());
        let outline = read_outline(&file)?
            .filter(|it| (it.version, it.counters.len(), it.bitmap.len()) == expected)
            .context("it does not fit the other profiles of its build")?;
        file.read_exact_at(counters, outline.counters.start as u64)?;
        file.read_exact_at(bitmap, outline.bitmap.start as u64)?;
        match self.version.has_byte_counters() {
            true => self.add(counters.iter().map(|&it| u64::from(it == 0)), bitmap),
            false => self.add(
                (counters.as_chunks().0.iter()).map(|&it| u64::from_le_bytes(it)),
                bitmap,
            ),
        }
        Ok(())
    }

    fn add(&mut self, counters: impl Iterator<Item = u64>, bitmap: &[u8]) {
        for (sum, count) in self.counters.iter_mut().zip(counters) {
            *sum = sum.saturating_add(count);
        }
        for (sum, bits) in self.bitmap.iter_mut().zip(bitmap) {
            *sum |= bits;
        }
    }
}
