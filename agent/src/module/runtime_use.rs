//! What a module's own code can ask of its profile runtime, beyond what any runtime does.

use super::elf::Elf;
use super::references;

/// Where the functions are that tell. The linker may have dropped those that nothing uses.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Requests {
    pub(super) merge: Option<u64>,
    pub(super) set_file_object: Option<u64>,
    pub(super) set_value_sites: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RuntimeUse {
    /// It can have a profile merged into its counters that the runtime does not open itself.
    pub(crate) merges: bool,
    /// It can change its function records, as the runtime's own tests of value profiles do.
    pub(crate) sets_value_sites: bool,
}

impl RuntimeUse {
    pub(super) fn of(elf: &Elf<'_>, requests: Requests) -> Self {
        let functions = [
            requests.merge,
            requests.set_file_object,
            requests.set_value_sites,
        ];
        let [merges, file_objects, value_sites] = references::count(elf, functions);
        Self {
            // One call is the runtime's.
            merges: merges > 1 || file_objects > 0,
            sets_value_sites: value_sites > 0,
        }
    }
}
