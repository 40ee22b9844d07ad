//! What one exec of a process has loaded.

use std::collections::HashSet;
use std::io;

use super::device::CodeObjects;
use super::host::HostModules;
use super::ledger::Ledger;
use super::load::LoadKey;
use crate::process::{HostMemory, ImageMemory, ListState, LoaderList, Mapping, Thread};
use crate::store::Reason;

pub(super) struct Image {
    pub(super) id: u64,
    pub(super) memory: ImageMemory,
    pub(super) host: HostModules,
    pub(super) devices: CodeObjects,
    /// Whether LLVM_PROFILE_FILE names a merge pool; `None` if it is not set.
    environment_merges: Option<bool>,
    /// The `%c` mappings that a load has claimed. A runtime leaves its own behind when it goes.
    pub(super) claimed: HashSet<u64>,
    /// The HSA runtime maps the GPU's doorbells and events as it starts.
    pub(super) has_opened_gpu: bool,
    /// The dynamic linker is still loading what the executable needs.
    pub(super) is_starting: bool,
    /// The daemon's policy has accepted it.
    pub(super) is_admitted: bool,
}

impl Image {
    pub(super) fn open(thread: Thread) -> io::Result<Self> {
        let environment = thread.environment();
        let pattern = environment
            .get("LLVM_PROFILE_FILE")
            .filter(|pattern| !pattern.is_empty());
        Ok(Self {
            memory: ImageMemory::open(thread)?,
            id: thread.image_id()?,
            host: HostModules::default(),
            devices: CodeObjects::default(),
            environment_merges: pattern.map(names_pool),
            claimed: HashSet::new(),
            has_opened_gpu: false,
            is_starting: false,
            is_admitted: false,
        })
    }

    /// Whether there is, or can come, anything to collect.
    pub(super) fn is_of_interest(&self) -> bool {
        self.host
            .iter()
            .any(|module| module.file.layout.is_some() || module.file.device_list.is_some())
    }

    /// The loads whose runtimes are set to merge a pool into their counters.
    pub(super) fn merging_loads(&self) -> impl Iterator<Item = LoadKey> {
        self.host
            .iter()
            .filter(|module| {
                module
                    .layout()
                    .is_some_and(|layout| !layout.version.is_temporal())
            })
            .filter(|module| {
                self.environment_merges
                    .unwrap_or(module.file.default_name_merges)
            })
            .map(|module| module.key)
    }

    /// What the dynamic linker is about to do. Consistent stands for unknown too.
    pub(super) fn host_state(&self, thread: Thread, notifier: u64) -> ListState {
        let list = self
            .host
            .at(notifier)
            .and_then(|linker| Some(linker.address_of(linker.file.host_list?)));
        list.and_then(|list| LoaderList::host_state(&HostMemory(thread), list).ok())
            .unwrap_or(ListState::Consistent)
    }

    /// Brings the ledger's host loads up to date, and returns the mappings that it went by.
    pub(super) fn update_host(
        &mut self,
        thread: Thread,
        ledger: &mut Ledger,
    ) -> io::Result<Vec<Mapping>> {
        let mappings = thread.mappings()?;
        // After an exec or the end, these were not this image's mappings, or not all of them.
        if self.memory.is_gone() {
            return Err(nix::Error::ESRCH.into());
        }
        let changes = self
            .host
            .update(thread, self.id, &mappings, &ledger.context.files);
        ledger.watch.see_image(self.id, &ledger.process);
        for module in changes.went {
            ledger.close(module.key, Reason::Unload);
        }
        for module in changes.came.into_iter().map(|start| self.host.get(start)) {
            match &module.file.layout {
                Some(Ok(layout)) => {
                    let name = ledger.name_for(&module.entry(), module.file_name());
                    ledger.watch.module_loaded(&module.entry());
                    ledger.open(name, module.entry(), module.key, layout.clone());
                }
                Some(Err(refusal)) => ledger.refuse(module.entry(), &refusal.to_string()),
                None => {}
            }
        }
        self.has_opened_gpu |= mappings.iter().any(|mapping| {
            mapping.shared && mapping.path.file_name().is_some_and(|name| name == "kfd")
        });
        self.find_continuous(thread, &mappings, ledger);
        Ok(mappings)
    }
}

/// `%m`, or `%Nm` with a pool size.
fn names_pool(pattern: &[u8]) -> bool {
    pattern
        .split(|&byte| byte == b'%')
        .skip(1)
        .any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'm'))
}
