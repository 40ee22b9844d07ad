//! Which functions of a process are worth a hold.

use super::host::HostModule;
use super::image::Image;
use super::ledger::Ledger;
use crate::hold::{Site, SiteKind};
use crate::module::Function;
use crate::process::Thread;

/// For a mechanism that cannot arm them all: what loses the most comes first.
const PRIORITY: [SiteKind; 12] = [
    SiteKind::LeakCheck,
    SiteKind::DeviceLoader,
    SiteKind::HsaFreeze,
    SiteKind::PoolOpen,
    SiteKind::Merge,
    SiteKind::HostLoader,
    SiteKind::HsaShutDown,
    SiteKind::Exec,
    SiteKind::Reset,
    SiteKind::Exit,
    SiteKind::ImmediateExit,
    SiteKind::ExecDescriptor,
];

impl Image {
    /// The sites for what is loaded now, most important first.
    pub(super) fn wanted_sites(&self, thread: Thread, ledger: &Ledger) -> Vec<Site> {
        let is_of_interest = self.is_of_interest();
        let counts_on_host = self.host.iter().any(|module| module.layout().is_some());
        let merges = self.merging_loads().next().is_some();
        // At `exec` libc is yet to come. A site armed then would stay, and show each merge again.
        let has_libc = (self.host.iter())
            .any(|module| opens_pools(module) || module.file.interpreter.is_some());

        let mut sites = Vec::new();
        for module in self.host.iter() {
            let has_foreign_counts = ledger
                .load(module.key)
                .is_some_and(|load| load.tally.has_foreign_counts());
            let mut functions = module.file.functions.clone();
            // Finding these in a stripped file takes a search of its code.
            if module.layout().is_some() && (has_foreign_counts || !has_libc) {
                let opened = thread.open_mapped(&module.mapping);
                functions.extend(
                    opened
                        .map(|file| module.file.runtime_functions(&file))
                        .unwrap_or_default(),
                );
            }
            sites.extend(
                functions
                    .into_iter()
                    .filter_map(|Function { kind, address }| {
                        let (wanted, needed) = match kind {
                            SiteKind::HostLoader => (true, true),
                            SiteKind::Exit | SiteKind::ExecDescriptor => (is_of_interest, false),
                            SiteKind::Exec | SiteKind::HsaShutDown => (is_of_interest, true),
                            SiteKind::HsaFreeze => (self.devices.notifiers.is_empty(), true),
                            SiteKind::PoolOpen => (counts_on_host && opens_pools(module), merges),
                            SiteKind::Merge => (!has_libc, merges),
                            SiteKind::Reset => (has_foreign_counts, false),
                            SiteKind::ImmediateExit
                            | SiteKind::LeakCheck
                            | SiteKind::DeviceLoader => (false, false),
                        };
                        module.site(kind, address, needed).filter(|_| wanted)
                    }),
            );
        }
        sites.extend(self.devices.notifiers.iter().filter_map(|&notifier| {
            let runtime = self
                .host
                .at(notifier)
                .filter(|module| module.file.device_list.is_some())?;
            runtime.site(
                SiteKind::DeviceLoader,
                notifier.wrapping_sub(runtime.key.bias),
                true,
            )
        }));
        sites.sort_by_key(|site| {
            (
                !site.needed,
                PRIORITY.iter().position(|&kind| kind == site.kind),
            )
        });
        sites
    }
}

/// A sanitizer's `fdopen` calls libc's, and one merge must not be seen twice.
fn opens_pools(module: &HostModule) -> bool {
    module.defines(SiteKind::PoolOpen) && module.defines(SiteKind::Exit)
}

/// What may be missed without a site.
pub(super) fn at_stake(kind: SiteKind) -> &'static str {
    match kind {
        SiteKind::HostLoader => "libraries that it closes",
        SiteKind::DeviceLoader | SiteKind::HsaFreeze | SiteKind::HsaShutDown => {
            "GPU code objects that it unloads, as HIP does at a normal exit"
        }
        SiteKind::Exec | SiteKind::ExecDescriptor => "what it runs before an exec",
        SiteKind::PoolOpen | SiteKind::Merge => "modules that merge a pool (%m) at a normal exit",
        SiteKind::Exit | SiteKind::ImmediateExit => "what it runs after the last reading",
        SiteKind::Reset => "a reset of its counters",
        SiteKind::LeakCheck => "its leak check",
    }
}
