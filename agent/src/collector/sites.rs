//! Which functions of a process are worth a hold.

use super::host::HostModule;
use super::image::Image;
use super::ledger::Ledger;
use crate::hold::{Site, SiteKind, tracing_drops_privileges};
use crate::module::Function;
use crate::process::Thread;

/// For a mechanism that cannot arm them all: what loses the most comes first.
const PRIORITY: [SiteKind; 13] = [
    SiteKind::LeakCheck,
    SiteKind::DeviceLoader,
    SiteKind::HsaFreeze,
    SiteKind::PoolOpen,
    SiteKind::Merge,
    SiteKind::HostLoader,
    SiteKind::HsaShutDown,
    SiteKind::Exec,
    SiteKind::Reset,
    SiteKind::Unmap,
    SiteKind::Exit,
    SiteKind::ImmediateExit,
    SiteKind::ExecDescriptor,
];

impl Image {
    /// The sites for what is loaded now, most important first.
    pub(super) fn wanted_sites(
        &self,
        thread: Thread,
        ledger: &Ledger,
        is_traced: bool,
    ) -> Vec<Site> {
        let guards_exec = is_traced && tracing_drops_privileges();
        let guards_leak_check = is_traced && self.checks_for_leaks();
        // HIP unloads its code objects before it shuts the HSA runtime down.
        let has_hip = self.host.iter().any(HostModule::is_hip);
        let is_of_interest = self.is_of_interest();
        let counts_on_host = self.host.iter().any(|module| module.layout().is_some());
        let has_plugins = !self.is_starting
            && (self.host.iter()).any(|module| module.layout().is_some() && !module.is_permanent);
        let merges = self.merging_loads().next().is_some();
        // At `exec` libc is yet to come. A site armed then would stay, and show each merge again.
        let has_libc = (self.host.iter())
            .any(|module| opens_pools(module) || module.file.interpreter.is_some());

        let mut sites = Vec::new();
        for module in self.host.iter() {
            let has_foreign_counts = module.has_foreign_counts(ledger);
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
                            // The check at the end is one of the handlers that `exit` runs.
                            SiteKind::Exit if guards_leak_check => {
                                return module.site(SiteKind::LeakCheck, address, true);
                            }
                            SiteKind::LeakCheck => (guards_leak_check, false),
                            SiteKind::Exit => (is_of_interest, false),
                            SiteKind::ImmediateExit => (is_of_interest && !is_traced, true),
                            SiteKind::Exec | SiteKind::ExecDescriptor => (
                                is_of_interest || guards_exec || !is_traced,
                                kind == SiteKind::Exec,
                            ),
                            SiteKind::HsaShutDown => (is_of_interest, !has_hip),
                            SiteKind::HsaFreeze => (self.devices.notifiers.is_empty(), true),
                            SiteKind::PoolOpen => (counts_on_host && opens_pools(module), merges),
                            SiteKind::Merge => (!has_libc, merges),
                            SiteKind::Reset => (has_foreign_counts, false),
                            SiteKind::Unmap => (counts_on_host, false),
                            SiteKind::Sandbox => (true, false),
                            SiteKind::DeviceLoader => (false, false),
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
                !(guards_exec && site.kind == SiteKind::Exec),
                !site.needed,
                site.kind == SiteKind::Unmap && !has_plugins,
                PRIORITY.iter().position(|&kind| kind == site.kind),
            )
        });
        sites
    }

    /// LeakSanitizer traces its own process, which fails while the agent does.
    pub(super) fn checks_for_leaks(&self) -> bool {
        self.host.iter().any(|module| module.file.leak_checker)
    }
}

impl HostModule {
    /// Whether it can change the sites of a process that has instrumented modules anyway.
    pub(super) fn shapes_sites(&self, ledger: &Ledger) -> bool {
        !self.file.functions.is_empty()
            || self.file.device_list.is_some()
            || self.is_hip()
            || self.has_foreign_counts(ledger)
    }

    fn is_hip(&self) -> bool {
        self.file_name().starts_with(b"libamdhip64")
    }

    fn has_foreign_counts(&self, ledger: &Ledger) -> bool {
        (ledger.load(self.key)).is_some_and(|load| load.tally.has_foreign_counts())
    }
}

/// A sanitizer's `fdopen` calls libc's, and one merge must not be seen twice.
fn opens_pools(module: &HostModule) -> bool {
    module.defines(SiteKind::PoolOpen) && module.defines(SiteKind::Exit)
}

/// What may be missed without a site.
pub(super) fn at_stake(kind: SiteKind) -> &'static str {
    match kind {
        SiteKind::HostLoader | SiteKind::Unmap => "libraries that it closes",
        SiteKind::DeviceLoader | SiteKind::HsaFreeze | SiteKind::HsaShutDown => {
            "GPU code objects that it unloads, as HIP does at a normal exit"
        }
        SiteKind::Exec | SiteKind::ExecDescriptor => "what it runs before an exec",
        SiteKind::PoolOpen | SiteKind::Merge => "modules that merge a pool (%m) at a normal exit",
        SiteKind::Exit | SiteKind::ImmediateExit => "what it runs after the last reading",
        SiteKind::Reset => "a reset of its counters",
        SiteKind::LeakCheck => "its leak check",
        SiteKind::Sandbox => "what it runs once it restricts its system calls",
    }
}
