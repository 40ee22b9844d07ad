//! What one exec of a process has loaded.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use super::device::CodeObjects;
use super::gaps::Gaps;
use super::host::HostModules;
use super::ledger::Ledger;
use super::linker::Linker;
use super::load::LoadKey;
use crate::process::{ImageMemory, Mapping, Thread};
use crate::store::Reason;

pub(super) struct Image {
    pub(super) id: u64,
    pub(super) memory: ImageMemory,
    pub(super) host: HostModules,
    pub(super) linker: Linker,
    pub(super) devices: CodeObjects,
    pub(super) gaps: Gaps,
    /// Valgrind runs a translation of the code, in which a patch or a probe can be fatal.
    pub(super) is_under_valgrind: bool,
    /// Whether LLVM_PROFILE_FILE names a merge pool; `None` if it is not set.
    environment_merges: Option<bool>,
    /// The `%c` mappings that a load has claimed. A runtime leaves its own behind when it goes.
    pub(super) claimed: HashSet<u64>,
    /// A load has come whose runtime could map such a file.
    pub(super) may_be_continuous: bool,
    /// The host loads that have come since the dynamic linker last finished a change.
    pub(super) came: HashSet<LoadKey>,
    /// The addresses of the sites. A probe must not outlive its module.
    pub(super) armed: Vec<u64>,
    /// What has come or gone since the last arming may call for other sites.
    pub(super) has_stale_sites: bool,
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
            linker: Linker::default(),
            devices: CodeObjects::default(),
            gaps: Gaps::default(),
            is_under_valgrind: environment.get("VALGRIND_LAUNCHER").is_some()
                && std::fs::read_link(thread.path("exe")).is_ok_and(|tool| {
                    (tool.as_os_str().as_encoded_bytes()).ends_with(b"-amd64-linux")
                }),
            environment_merges: pattern.map(names_pool),
            claimed: HashSet::new(),
            may_be_continuous: false,
            came: HashSet::new(),
            armed: Vec::new(),
            has_stale_sites: false,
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

    /// Brings the ledger's host loads up to date.
    pub(super) fn update_host(&mut self, thread: Thread, ledger: &mut Ledger) -> io::Result<()> {
        let mappings = thread.mappings()?;
        // After an exec or the end, these were not this image's mappings, or not all of them.
        if self.memory.is_gone() {
            return Err(nix::Error::ESRCH.into());
        }
        self.enter_mappings(thread, 0..u64::MAX, &mappings, ledger);
        self.has_opened_gpu |= mappings.iter().any(|mapping| {
            mapping.shared && mapping.path.file_name().is_some_and(|name| name == "kfd")
        });
        self.find_continuous(thread, &mappings, ledger);
        Ok(())
    }

    /// Opens and closes the loads that start in `range`, all of whose mappings these are.
    pub(super) fn enter_mappings(
        &mut self,
        thread: Thread,
        range: Range<u64>,
        mappings: &[Mapping],
        ledger: &mut Ledger,
    ) {
        let changes = (self.host).update(thread, self.id, range, mappings, &ledger.context.files);
        ledger.watch.see_image(self.id, &ledger.process);
        for module in changes.went {
            self.has_stale_sites |=
                module.shapes_sites(ledger) || self.armed.iter().any(|&site| module.contains(site));
            self.came.remove(&module.key);
            ledger.close(module.key, Reason::Unload);
        }
        for module in changes.came.into_iter().map(|start| self.host.get(start)) {
            self.has_stale_sites |= module.shapes_sites(ledger);
            match &module.file.layout {
                Some(Ok(layout)) => {
                    self.may_be_continuous |= layout.has_counter_bias();
                    self.came.insert(module.key);
                    let name = ledger.name_for(&module.entry(), module.file_name());
                    ledger.watch.module_loaded(&module.entry());
                    ledger.open(name, module.entry(), module.key, layout.clone());
                }
                Some(Err(refusal)) => ledger.refuse(module.entry(), &refusal.to_string()),
                None => {}
            }
        }
    }
}

/// `%m`, or `%Nm` with a pool size.
fn names_pool(pattern: &[u8]) -> bool {
    pattern
        .split(|&byte| byte == b'%')
        .skip(1)
        .any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'm'))
}
