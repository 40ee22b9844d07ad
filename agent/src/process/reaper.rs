//! Whether the kernel has taken a dying process's pages away. Its OOM reaper does that two seconds
//! after a kill for memory, and `process_mrelease` at once, even while the process is held.
//!
//! Linux 6.12, for one, then reads a variable as its file has it, which for counters is zero. But every
//! kernel marks the process before it takes the first page, and from then on refuses it a new
//! anonymous page. So what was copied is right if such a page can still be had afterwards.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use procfs::process::{MemoryPageFlags, PageInfo, Stat, StatFlags};

use super::memory::PAGE;
use super::shortage::noted;
use super::{Address, ImageMemory, Memory, Thread};

/// A new stack has twice as many below its top, and few programs use them all.
const PAGES_LOOKED_AT: u64 = 16;
const MAPPINGS_LOOKED_AT: usize = 256;

/// What the reader knows of the thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Unknown,
    /// It was held before its end.
    Held,
    Ending,
}

/// Fails unless all that has been copied from the image so far was the process's own.
pub(crate) fn check_unreaped(memory: &ImageMemory, thread: Thread, stage: Stage) -> io::Result<()> {
    if stage != Stage::Ending && !may_be_dying(thread, stage)? {
        return Ok(());
    }
    let can_have = |page| memory.read(page, &mut [0]).is_ok();
    // A sandbox has no such file, and a process that has changed its user may keep it closed. The
    // stack then tells at least of a reaper that has finished.
    let Ok(table) = thread.open("pagemap") else {
        return verdict(!can_have(memory.stack_address()));
    };
    let top = memory.stack_address().get() / PAGE * PAGE;
    let stack = Address::new(top.saturating_sub(PAGES_LOOKED_AT * PAGE))..Address::new(top);
    if absent_page(&table, &stack)?.is_some_and(can_have) {
        return Ok(());
    }
    // One refusal can have another cause. With none, every page is there, as after `mlockall`.
    let mut is_refused = false;
    for mapping in (thread.anonymous_extents()?.iter().rev()).take(MAPPINGS_LOOKED_AT) {
        match absent_page(&table, mapping)?.map(can_have) {
            Some(true) => return Ok(()),
            Some(false) => is_refused = true,
            None => {}
        }
    }
    verdict(is_refused)
}

fn verdict(is_reaped: bool) -> io::Result<()> {
    match is_reaped {
        true => Err(io::Error::other(
            "the kernel took it away from the dying process, as it does two seconds after a kill for memory",
        )),
        false => Ok(()),
    }
}

/// No page of a living process is touched, since each can tell only once.
fn may_be_dying(thread: Thread, stage: Stage) -> io::Result<bool> {
    // The other file of that name goes through every thread.
    let stat: Stat = thread.parse(&format!("task/{}/stat", thread.0))?;
    let is_ending = stat.flags & (StatFlags::PF_EXITING | StatFlags::PF_SIGNALED).bits() != 0;
    let is_killed = stat.signal & (1 << (libc::SIGKILL - 1)) != 0;
    // The stop of a thread that has called `exit` looks like any other.
    Ok(is_ending || is_killed || (stat.state == 't' && stage == Stage::Unknown))
}

/// One of the first in `range` that is neither in memory nor swapped out.
fn absent_page(table: &File, range: &Range<Address>) -> io::Result<Option<Address>> {
    let (first, end) = (range.start.get() / PAGE, range.end.get() / PAGE);
    let mut entries = vec![0u64; (end - first).min(PAGES_LOOKED_AT) as usize];
    noted(table.read_exact_at(bytemuck::cast_slice_mut(&mut entries), first * 8))?;
    let is_absent = |&entry: &u64| match PageInfo::parse_info(entry) {
        PageInfo::MemoryPage(flags) => !flags.contains(MemoryPageFlags::PRESENT),
        PageInfo::SwapPage(_) => false,
    };
    let index = entries.iter().position(is_absent);
    Ok(index.map(|index| range.start + index as u64 * PAGE))
}
