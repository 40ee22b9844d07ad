//! How much memory the agent allows itself. It shares a machine, and often a control group, with
//! its targets, and must not be the cause of their running out.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::unistd::getpid;

use super::Thread;
use crate::sys::heap;

/// Below this the machine's limits are not even looked up, which a snapshot has no time for.
const LEAST_DEFAULT: u64 = 32 << 20;

/// 0 for the default.
static CHOSEN: AtomicU64 = AtomicU64::new(0);

static DEFAULT: LazyLock<u64> = LazyLock::new(|| {
    let machine = nix::sys::sysinfo::sysinfo().map(|it| it.ram_total());
    let shared = machine.into_iter().chain(limit_of_control_group());
    let parts = (shared.map(|bytes| bytes / 4)).chain(address_space().map(|bytes| bytes / 2));
    parts.min().unwrap_or(u64::MAX).max(LEAST_DEFAULT)
});

pub(crate) fn choose(bytes: Option<u64>) {
    CHOSEN.store(bytes.unwrap_or(0), Ordering::Relaxed);
}

pub(crate) fn bytes() -> u64 {
    match CHOSEN.load(Ordering::Relaxed) {
        0 => *DEFAULT,
        chosen => chosen,
    }
}

/// Whether the agent would be within its budget with `more` bytes.
pub(crate) fn allows(more: u64) -> bool {
    is_within(heap::bytes_in_use().saturating_add(more))
}

/// Whether the agent had better spend time to save memory. That starts early, since what an idle
/// process has cost by then stays as it is.
pub(crate) fn is_tight() -> bool {
    !is_within(heap::bytes_in_use().saturating_mul(4))
}

fn is_within(needed: u64) -> bool {
    let has_default = CHOSEN.load(Ordering::Relaxed) == 0;
    (has_default && needed <= LEAST_DEFAULT) || needed <= bytes()
}

/// Whether `more` bytes can be had at all. The last quarter is for code and stacks.
pub(crate) fn can_allocate(more: u64) -> bool {
    address_space().is_none_or(|all| heap::bytes_in_use().saturating_add(more) <= all / 4 * 3)
}

/// The lower of `ulimit -v` and `ulimit -d`.
pub(crate) fn address_space() -> Option<u64> {
    let limits = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA].map(getrlimit);
    let soft = limits.into_iter().flatten().map(|(soft, _)| soft);
    soft.filter(|&bytes| bytes != RLIM_INFINITY).min()
}

/// The lowest limit of the agent's own group and those above it, in either hierarchy.
fn limit_of_control_group() -> Option<u64> {
    let groups: procfs::ProcessCGroups = Thread(getpid()).parse("cgroup").ok()?;
    let limit_of = |group: procfs::ProcessCGroup| {
        let (mount, file) = match group.hierarchy {
            0 => ("/sys/fs/cgroup", "memory.max"),
            _ if group.controllers.iter().any(|it| it == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |path: &Path| fs::read_to_string(format!("{mount}{}/{file}", path.display()));
        let texts = Path::new(&group.pathname).ancestors().flat_map(read);
        texts.filter_map(|text| text.trim().parse().ok()).min()
    };
    groups.into_iter().filter_map(limit_of).min()
}
