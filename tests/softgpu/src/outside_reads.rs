//! GPU memory as another process reads it, through /proc/PID/mem.
//!
//! The kernel cuts such a read into pieces of a page's size, counted from its first byte. amdgpu
//! copies each whole piece from consecutive physical addresses, and the next physical page need not
//! be the next virtual one. Here it never is.

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{env, fs};

use nix::errno::Errno;

use crate::memory::FILE_NAME;
use crate::settings::{FAILED_READS_VARIABLE, LOG_READS_VARIABLE};
use crate::view::PAGE;

/// What stands for the bytes of an unrelated buffer.
const FOREIGN_BYTE: u8 = 0xa5;
/// Mappings are above this, and most offsets in ordinary files below.
const LOWEST_ADDRESS: u64 = 1 << 32;

static IS_LOGGED: LazyLock<bool> = LazyLock::new(|| env::var_os(LOG_READS_VARIABLE).is_some());
static FAILURES_LEFT: LazyLock<AtomicU32> = LazyLock::new(|| {
    let count = env::var(FAILED_READS_VARIABLE).ok();
    count.and_then(|it| it.parse().ok()).unwrap_or(0).into()
});

/// Turns what a successful `pread` has read into what the driver would have given.
pub fn amend(fd: c_int, address: u64, bytes: &mut [u8]) -> nix::Result<()> {
    if address < LOWEST_ADDRESS {
        return Ok(());
    }
    let own_bytes = (PAGE - address % PAGE) as usize;
    let has_foreign_bytes = own_bytes < PAGE as usize && bytes.len() >= PAGE as usize;
    let matters = has_foreign_bytes || *IS_LOGGED || FAILURES_LEFT.load(Relaxed) > 0;
    if !matters || !maps_behind(fd).is_some_and(|maps| is_gpu_memory(&maps, address)) {
        return Ok(());
    }
    // So does the driver answer while it moves a buffer.
    if (FAILURES_LEFT.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))).is_ok() {
        return Err(Errno::EIO);
    }
    if *IS_LOGGED {
        let line = format!("softgpu: read {address} {}\n", bytes.len());
        let _ = nix::unistd::write(std::io::stderr(), line.as_bytes());
    }
    for piece in bytes.chunks_exact_mut(PAGE as usize) {
        piece[own_bytes..].fill(FOREIGN_BYTE);
    }
    Ok(())
}

/// The list of mappings that goes with `fd`, if that is a process's memory.
fn maps_behind(fd: c_int) -> Option<PathBuf> {
    let path = fs::read_link(format!("/proc/self/fd/{fd}")).ok()?;
    (path.starts_with("/proc") && path.ends_with("mem")).then(|| path.with_file_name("maps"))
}

fn is_gpu_memory(maps: &Path, address: u64) -> bool {
    let holds = |line: &str| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        Some((start?..end?).contains(&address))
    };
    let maps = fs::read(maps).unwrap_or_default();
    (String::from_utf8_lossy(&maps).lines())
        .any(|line| line.contains(FILE_NAME) && holds(line) == Some(true))
}
