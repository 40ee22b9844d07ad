//! Buffers for counters that have their pages already. Filling a new one costs a page fault for
//! each 512 counters, which takes several times as long as the copy.

use std::collections::{HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::pages;

/// The allocator keeps the pages of smaller ones by itself.
const LEAST_BYTES: usize = 64 << 10;
/// For all processes together.
const MOST_BYTES: usize = 16 << 20;

/// Oldest first.
static SPARE: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());

fn spare() -> MutexGuard<'static, VecDeque<Vec<u8>>> {
    SPARE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn is_worth_keeping(len: usize) -> bool {
    (LEAST_BYTES..=MOST_BYTES).contains(&len)
}

/// It may hold another process's counts, so all of it must be overwritten.
pub(crate) fn take(len: usize) -> Vec<u8> {
    let kept = || {
        let mut spare = spare();
        let index = spare.iter().rposition(|buffer| buffer.len() == len)?;
        spare.remove(index)
    };
    (is_worth_keeping(len).then(kept).flatten()).unwrap_or_else(|| pages::zeroed(len))
}

pub(crate) fn give_back(buffer: Vec<u8>) {
    if !is_worth_keeping(buffer.len()) {
        return;
    }
    let mut spare = spare();
    spare.push_back(buffer);
    let mut bytes = 0;
    let affordable = spare.iter().rev().take_while(|buffer| {
        bytes += buffer.len();
        bytes <= MOST_BYTES
    });
    let excess = spare.len() - affordable.count();
    let freed: Vec<_> = spare.drain(..excess).collect();
    // A held thread may be waiting for the lock.
    drop(spare);
    drop(freed);
}

/// Frees all buffers but one of each size, which is enough when readings come one at a time.
pub(crate) fn thin_out() {
    let mut sizes = HashSet::new();
    let mut spare = spare();
    let (kept, freed): (_, VecDeque<_>) = spare.drain(..).partition(|it| sizes.insert(it.len()));
    *spare = kept;
    drop(spare);
    drop(freed);
}

/// Gets buffers ready for the next reading of counters of these sizes, unless that would push out
/// others.
pub(crate) fn prepare(lens: impl Iterator<Item = usize>) {
    let mut ready: Vec<_> = spare().iter().map(Vec::len).collect();
    let mut bytes: usize = ready.iter().sum();
    for len in lens.filter(|&len| is_worth_keeping(len)) {
        if let Some(index) = ready.iter().position(|&ready| ready == len) {
            ready.swap_remove(index);
        } else if bytes + len <= MOST_BYTES {
            bytes += len;
            give_back(pages::zeroed(len));
        }
    }
}
