//! Breakpoints for the first moments of a process, and probes from then on.
//!
//! To link a probe, the kernel waits for a grace period and visits every process that maps the
//! file: tens of milliseconds on a busy machine, where a breakpoint takes microseconds. Most
//! processes end or exec sooner than that, and so never need a link.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::{Site, SiteKind, Traps};
use crate::process::Process;

/// How long a process keeps its breakpoints.
pub(crate) const BRIDGE_TIME: Duration = Duration::from_millis(250);

pub(crate) struct Bridge {
    process: Arc<Process>,
    breakpoints: Option<Box<dyn Traps>>,
    probes: Box<dyn Traps>,
    has_missed: bool,
    is_ending: bool,
}

impl Bridge {
    pub(crate) fn new(
        process: Arc<Process>,
        breakpoints: Box<dyn Traps>,
        probes: Box<dyn Traps>,
    ) -> Self {
        Self {
            process,
            breakpoints: Some(breakpoints),
            probes,
            has_missed: false,
            is_ending: false,
        }
    }

    /// A breakpoint stops its thread with SIGCONT, which a probe spares a process that might notice.
    fn minds_sigcont(&self) -> bool {
        let status = self.process.leader().status();
        status.is_ok_and(|status| (status.sigblk | status.sigcgt) >> (libc::SIGCONT - 1) & 1 == 1)
    }
}

impl Traps for Bridge {
    fn arm(
        &mut self,
        wanted: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> Vec<(Site, String)> {
        // The tracer reads at the end anyway, libc's `exec` family all go through `execve`, and the
        // linker announces a removal before it unmaps.
        let is_dispensable = |site: &Site| {
            use SiteKind::{ExecDescriptor, Exit, Unmap};
            !site.needed && matches!(site.kind, Exit | ExecDescriptor | Unmap)
        };
        let may_go_on = self.breakpoints.is_some() && !self.is_ending && !self.minds_sigcont();
        if let Some(breakpoints) = self.breakpoints.as_mut().filter(|_| may_go_on) {
            let lacking = breakpoints.arm(wanted, open);
            if lacking.iter().all(|(site, _)| is_dispensable(site)) {
                return lacking;
            }
        }
        // The breakpoints stay until the probes are there, so one call may be seen by both.
        let lacking = self.probes.arm(wanted, open);
        self.has_missed |= self
            .breakpoints
            .take()
            .is_some_and(|breakpoints| breakpoints.may_have_missed());
        lacking
    }

    fn end_bridge(&mut self) -> bool {
        self.is_ending = true;
        self.breakpoints.is_some()
    }

    fn is_outdated(&self) -> bool {
        self.breakpoints.is_some() && self.minds_sigcont()
    }

    fn note_exec(&mut self) {
        self.probes.note_exec();
    }

    fn note_leader_gone(&mut self) {
        self.probes.note_leader_gone();
    }

    fn may_have_missed(&self) -> bool {
        self.has_missed
            || self
                .breakpoints
                .iter()
                .chain([&self.probes])
                .any(|traps| traps.may_have_missed())
    }
}
