//! What a module's own code can ask of its profile runtime, beyond what any runtime does.

use super::elf::Elf;
use super::references;

/// Where the functions are that tell. The linker may have dropped those that nothing uses.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Requests {
    pub(super) merge: Option<u64>,
    pub(super) set_file_object: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RuntimeUse {
    /// It can have a profile merged into its counters that the runtime does not open itself.
    pub(crate) merges: bool,
}

impl RuntimeUse {
    pub(super) fn of(elf: &Elf<'_>, requests: Requests) -> Self {
        let [merges, file_objects] =
            references::count(elf, [requests.merge, requests.set_file_object]);
        Self {
            // One call is the runtime's.
            merges: merges > 1 || file_objects > 0,
        }
    }
}
