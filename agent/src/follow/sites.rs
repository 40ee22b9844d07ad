//! Which functions of a process are worth a hold.

use std::fs::File;
use std::io;
use std::sync::Arc;

use crate::counts::Ledger;
use crate::hold::{Site, SiteFiles, SiteKind, tracing_drops_privileges};
use crate::image::{HostModule, HostModules, Image};
use crate::module::{Function, HostFile, Spawning};
use crate::process::Thread;

/// For a mechanism that cannot arm them all: what loses the most comes first.
const PRIORITY: [SiteKind; 14] = [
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
    SiteKind::RawExec,
];

/// The sites for what is loaded now, most important first.
pub(super) fn wanted(image: &Image, thread: Thread, ledger: &Ledger, is_traced: bool) -> Vec<Site> {
    let (host, notifiers) = (image.host(), image.code_objects().notifiers());
    let guards_exec = is_traced && tracing_drops_privileges();
    let guards_leak_check = is_traced && checks_for_leaks(host);
    // HIP unloads its code objects before it shuts the HSA runtime down.
    let has_hip = host.iter().any(is_hip);
    let is_of_interest = host.are_of_interest();
    let counts_on_host = host.iter().any(|module| module.layout().is_some());
    let has_plugins = !image.linker().is_starting()
        && (host.iter()).any(|module| module.layout().is_some() && !module.is_permanent);
    let merges = image.merging_loads().next().is_some();
    // At `exec` libc is yet to come. A site armed then would stay, and show each merge again.
    let has_libc = (host.iter()).any(|it| opens_pools(it) || it.file.interpreter.is_some());

    let mut sites = Vec::new();
    for module in host.iter() {
        // A child's counters have foreign counts.
        let minds_reset = ledger.minds_reset(module.key) || image.forks_often();
        let mut functions = [&module.file.functions[..], module.file.raw_execs()].concat();
        // Finding these in a stripped file takes a search of its code.
        if module.layout().is_some() && (minds_reset || !has_libc || module.file.merges_by_itself())
        {
            let search = || {
                Some(
                    module
                        .file
                        .runtime_functions(&thread.open_mapped(&module.mapping).ok()?),
                )
            };
            functions.extend(
                module
                    .file
                    .known_runtime_functions()
                    .or_else(search)
                    .unwrap_or_default(),
            );
        }
        for Function { mut kind, address } in functions {
            let (wanted, needed) = match kind {
                SiteKind::HostLoader => (true, true),
                // The check at the end is one of the handlers that `exit` runs.
                SiteKind::Exit if guards_leak_check => {
                    kind = SiteKind::LeakCheck;
                    (true, true)
                }
                SiteKind::LeakCheck => (guards_leak_check, false),
                SiteKind::Exit => (is_of_interest, false),
                SiteKind::ImmediateExit => (is_of_interest && !is_traced, true),
                SiteKind::Exec | SiteKind::ExecDescriptor => (
                    is_of_interest || guards_exec || !is_traced,
                    kind == SiteKind::Exec,
                ),
                SiteKind::RawExec => (true, false),
                SiteKind::HsaShutDown => (is_of_interest, !has_hip),
                SiteKind::HsaFreeze => (notifiers.is_empty(), true),
                SiteKind::PoolOpen => (counts_on_host && opens_pools(module), merges),
                SiteKind::Merge => (!has_libc || module.file.merges_by_itself(), merges),
                SiteKind::Reset => (minds_reset, false),
                SiteKind::Unmap => (counts_on_host, false),
                SiteKind::Sandbox => (true, false),
                SiteKind::DeviceLoader | SiteKind::Spawn | SiteKind::Clone => (false, false),
            };
            sites.extend(site_in(module, kind, address, needed).filter(|_| wanted));
        }
    }
    sites.extend(notifiers.iter().filter_map(|&notifier| {
        let runtime = host
            .at(notifier)
            .filter(|it| it.file.device_list.is_some())?;
        site_in(
            runtime,
            SiteKind::DeviceLoader,
            notifier.linked(runtime.key.bias),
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

/// The same for a traced process whose threads may be let go. They are traced again at these
/// functions of its `libc`.
pub(super) fn wanted_without_tracer(
    image: &Image,
    thread: Thread,
    ledger: &Ledger,
    libc: &HostModule,
) -> Vec<Site> {
    let spawners = match libc.file.spawning() {
        Some(Spawning::Glibc(functions)) => functions.as_slice(),
        _ => &[],
    };
    let execs = (libc.file.functions.iter())
        .filter(|it| matches!(it.kind, SiteKind::Exec | SiteKind::ExecDescriptor));
    let mut sites = wanted(image, thread, ledger, true);
    sites.retain(|site| site.kind != SiteKind::Sandbox);
    sites.extend(
        (spawners.iter().chain(execs)).filter_map(|it| site_in(libc, it.kind, it.address, true)),
    );
    sites
}

/// The files that a process has loaded, and a thread through which they can be opened.
pub(super) struct Files<'a>(pub(super) &'a HostModules, pub(super) Thread);

impl SiteFiles for Files<'_> {
    fn open(&self, site: &Site) -> io::Result<File> {
        let module = self.0.at(site.address).ok_or(io::ErrorKind::NotFound)?;
        self.1.open_mapped(&module.mapping)
    }

    fn analysed(&self, site: &Site) -> Option<Arc<HostFile>> {
        Some(self.0.at(site.address)?.file.clone())
    }
}

/// The site at a link-time address, if that is in the module's code.
fn site_in(module: &HostModule, kind: SiteKind, linked: u64, needed: bool) -> Option<Site> {
    let mut code = module.file.segments().iter().filter(|it| it.executable);
    code.find(|segment| linked.wrapping_sub(segment.address) < segment.file_len)?;
    Some(Site {
        kind,
        address: module.address_of(linked),
        file: module.mapping.file,
        offset: module.file.file_offset(linked)?,
        needed,
    })
}

/// LeakSanitizer traces its own process, which fails while the agent does.
pub(super) fn checks_for_leaks(host: &HostModules) -> bool {
    host.iter().any(|module| module.file.leak_checker)
}

/// Whether a module can change the sites of a process that has instrumented modules anyway.
pub(super) fn are_shaped_by(module: &HostModule, ledger: &Ledger) -> bool {
    !module.file.functions.is_empty()
        || !module.file.raw_execs().is_empty()
        || module.file.device_list.is_some()
        || is_hip(module)
        || module.file.merges_by_itself()
        || ledger.minds_reset(module.key)
}

fn is_hip(module: &HostModule) -> bool {
    module.file_name().starts_with(b"libamdhip64")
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
        SiteKind::Exec | SiteKind::ExecDescriptor | SiteKind::RawExec => {
            "what it runs before an exec"
        }
        SiteKind::PoolOpen | SiteKind::Merge => "modules that merge a pool (%m) at a normal exit",
        SiteKind::Exit | SiteKind::ImmediateExit => "what it runs after the last reading",
        SiteKind::Spawn | SiteKind::Clone => "the processes that it makes",
        SiteKind::Reset => "a reset of its counters",
        SiteKind::LeakCheck => "its leak check",
        SiteKind::Sandbox => "what it runs once it restricts its system calls",
    }
}
