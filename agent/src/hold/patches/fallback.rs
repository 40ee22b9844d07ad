//! Patches where they are safe, and another mechanism for the sites that they leave.

use tracing::debug;

use super::Patches;
use crate::hold::filters::{has_filter_of_its_own, thread_has_filter_of_its_own};
use crate::hold::tracer::only_thread;
use crate::hold::traps::can_be_probed;
use crate::hold::{Hold, LinkerSteps, Site, SiteFiles, SiteKind, Traps, UntracedThreads};

const SANDBOXED: &str = "it restricts its own system calls, so a patch might kill it; \
                         if they allow signals and threads, use --mode patches";

pub(crate) enum Fallback {
    Probes(Box<dyn Traps>),
    Breakpoints(Box<dyn Traps>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// The image's filters have yet to be looked at.
    Unchecked,
    /// Probes are preferred, and could arm all that the image wanted at first.
    Unneeded,
    Patching,
    /// The patches stay and serve, but none is added: a thread that waits in a probe cannot pause.
    Probing,
    /// The patches are to come out.
    Sandboxed,
    /// The patches stop nobody any more.
    Untraced,
}

pub(crate) struct PatchesFirst {
    patches: Patches,
    fallback: Fallback,
    standing: Standing,
    /// Probes outlast an exec.
    has_probed: bool,
    prefers_probes: bool,
}

impl PatchesFirst {
    pub(crate) fn new(patches: Patches, fallback: Fallback, prefers_probes: bool) -> Self {
        Self {
            patches,
            fallback,
            standing: Standing::Unchecked,
            has_probed: false,
            prefers_probes,
        }
    }

    fn fallback(&mut self) -> &mut dyn Traps {
        let (Fallback::Probes(traps) | Fallback::Breakpoints(traps)) = &mut self.fallback;
        traps.as_mut()
    }

    fn standing_for(&self, wanted: &[Site], hold: Option<&Hold>) -> Standing {
        let is_filtered = || match only_thread(hold) {
            Some(thread) => thread_has_filter_of_its_own(thread),
            None => has_filter_of_its_own(&self.patches.process),
        };
        if self.prefers_probes && (self.has_probed || wanted.iter().all(can_be_probed)) {
            Standing::Unneeded
        } else if is_filtered() {
            Standing::Sandboxed
        } else if self.has_probed {
            Standing::Probing
        } else {
            Standing::Patching
        }
    }

    fn unpatched(
        &mut self,
        wanted: &[Site],
        files: &dyn SiteFiles,
        hold: Option<&Hold>,
    ) -> Vec<(Site, String)> {
        let all = |cause: &str| wanted.iter().map(|&site| (site, cause.into())).collect();
        match self.standing {
            Standing::Unchecked | Standing::Unneeded => unreachable!("arming checks first"),
            Standing::Patching => self.patches.patch(wanted, files, hold, true),
            Standing::Probing => self.patches.patch(wanted, files, hold, false),
            Standing::Sandboxed => all(SANDBOXED),
            Standing::Untraced => all("it is not traced"),
        }
    }
}

impl Traps for PatchesFirst {
    fn arm(
        &mut self,
        wanted: &[Site],
        files: &dyn SiteFiles,
        hold: Option<&Hold>,
    ) -> Vec<(Site, String)> {
        if self.standing == Standing::Unchecked {
            self.standing = self.standing_for(wanted, hold);
        }
        if self.standing == Standing::Unneeded {
            let wanted = wanted.iter().filter(|site| site.kind != SiteKind::Sandbox);
            self.has_probed = true;
            return (self.fallback()).arm(&wanted.copied().collect::<Vec<_>>(), files, hold);
        }
        let unpatched = self.unpatched(wanted, files, hold);
        let cause_of = |site: &Site| unpatched.iter().find(|(other, _)| other == site);
        // They keep their order of importance.
        let rest = wanted.iter().filter(|site| cause_of(site).is_some());
        let rest: Vec<_> = (rest.filter(|site| site.kind != SiteKind::Sandbox).copied()).collect();
        let lacking = self.fallback().arm(&rest, files, hold);

        if self.standing == Standing::Sandboxed {
            self.patches.disarm();
        }
        self.has_probed |=
            matches!(self.fallback, Fallback::Probes(_)) && lacking.len() < rest.len();
        if self.has_probed && self.standing == Standing::Patching {
            self.standing = Standing::Probing;
        }
        let explain = |(site, cause): (Site, String)| match cause_of(&site) {
            Some((_, first)) => (site, format!("{first}. Besides, {cause}")),
            None => (site, cause),
        };
        lacking.into_iter().map(explain).collect()
    }

    fn pass_linker_steps(&mut self, steps: LinkerSteps) {
        self.patches.pass_linker_steps(steps);
        self.fallback().pass_linker_steps(steps);
    }

    fn arm_for_children(&mut self, wanted: &[Site], files: &dyn SiteFiles, hold: &Hold) {
        let is_unfiltered = |thread| !thread_has_filter_of_its_own(thread);
        if self.standing != Standing::Unneeded
            || !only_thread(Some(hold)).is_some_and(is_unfiltered)
            || self.may_have_missed()
        {
            return;
        }
        let (Fallback::Probes(probes) | Fallback::Breakpoints(probes)) = &mut self.fallback;
        if (self.patches).take_over(wanted, files, hold, || probes.withdraw()) {
            (self.standing, self.prefers_probes, self.has_probed) =
                (Standing::Patching, false, false);
            debug!(
                "pid {} forks often, so it has patches that its children inherit",
                self.patches.process.pid()
            );
        }
    }

    fn can_hold_untraced_threads(&self, wanted: &[Site], files: &dyn SiteFiles) -> bool {
        matches!(&self.fallback, Fallback::Probes(it) if it.can_hold_untraced_threads(wanted, files))
    }

    fn watch_untraced_threads(&self) -> Option<Box<dyn UntracedThreads>> {
        let (Fallback::Probes(fallback) | Fallback::Breakpoints(fallback)) = &self.fallback;
        fallback.watch_untraced_threads()
    }

    fn arm_for_untraced_threads(&mut self, wanted: &[Site], files: &dyn SiteFiles) -> bool {
        let Fallback::Probes(probes) = &mut self.fallback else {
            return false;
        };
        let is_armed =
            (self.patches).give_way(wanted, || probes.arm_for_untraced_threads(wanted, files));
        if is_armed {
            (self.standing, self.prefers_probes, self.has_probed) =
                (Standing::Unneeded, true, true);
        }
        is_armed
    }

    fn disarm(&mut self) {
        self.patches.disarm();
        if self.minds_sandbox() {
            self.standing = Standing::Unchecked;
        }
    }

    fn forget_files(&mut self) {
        self.fallback().forget_files();
    }

    fn minds_sandbox(&self) -> bool {
        matches!(
            self.standing,
            Standing::Unchecked | Standing::Patching | Standing::Probing
        )
    }

    fn note_sandbox(&mut self) {
        if self.standing != Standing::Unneeded {
            self.standing = Standing::Sandboxed;
        }
    }

    fn note_untraced(&mut self) {
        if self.standing != Standing::Unneeded {
            self.standing = Standing::Untraced;
        }
        self.patches.note_untraced();
    }

    fn note_exec(&mut self) {
        self.standing = Standing::Unchecked;
        self.patches.note_exec();
        self.fallback().note_exec();
    }

    fn note_leader_gone(&mut self) {
        self.fallback().note_leader_gone();
    }

    fn may_have_missed(&self) -> bool {
        let (Fallback::Probes(fallback) | Fallback::Breakpoints(fallback)) = &self.fallback;
        self.patches.may_have_missed() || fallback.may_have_missed()
    }
}
