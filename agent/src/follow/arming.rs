//! Arming the sites that a process needs, and saying what is at stake where that fails.

use std::collections::HashSet;

use tracing::warn;

use super::armed::Armed;
use super::collector::{Collector, Program};
use super::gaps::Gap;
use super::sites;
use crate::counts::{Event, LoadKey, Refusal};
use crate::hold::{Hold, LinkerSteps, Site, SiteKind, Traps};
use crate::image::{Image, Unmapping};
use crate::process::{LoaderList, Thread, to_trace_anything};

/// What announces a leak check, before which the tracer must let go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LeakChecks {
    /// A site does, or there will be none.
    Guarded,
    /// Only the process's system calls can.
    Unguarded,
}

pub(super) struct Arming {
    /// `None` if nothing can hold the process at its own calls.
    traps: Option<Box<dyn Traps>>,
    /// There have never been any.
    lacks_traps: bool,
    warned_of: HashSet<&'static str>,
}

impl Arming {
    pub(super) fn new(traps: Option<Box<dyn Traps>>) -> Self {
        Self {
            lacks_traps: traps.is_none(),
            traps,
            warned_of: HashSet::new(),
        }
    }

    pub(super) fn with_traps<T>(&mut self, act: impl FnOnce(&mut dyn Traps) -> T) -> Option<T> {
        self.traps.as_mut().map(|traps| act(traps.as_mut()))
    }

    /// For a process that runs on.
    pub(super) fn disarm_for_good(&mut self) {
        if let Some(mut traps) = self.traps.take() {
            traps.disarm();
        }
    }

    /// For a process that has ended, and so has nothing to take out.
    pub(super) fn drop_traps(&mut self) {
        self.traps = None;
    }

    pub(super) fn may_have_missed(&self) -> bool {
        self.traps.as_ref().is_some_and(|it| it.may_have_missed())
    }

    pub(super) fn may_miss_merges(&self, collector: &Collector) -> bool {
        self.traps.is_none() || (collector.program()).is_some_and(|it| it.armed.may_miss_merges())
    }

    /// Choosing the sites takes time for each module, and most libraries change nothing.
    pub(super) fn is_due(&self, collector: &Collector) -> bool {
        let is_settled = |armed: &Armed| !armed.is_stale() && armed.unmap().is_some();
        self.may_miss_merges(collector)
            || !collector.program().is_some_and(|it| is_settled(&it.armed))
    }

    /// After each reading.
    pub(super) fn check_for_misses(&mut self, collector: &mut Collector) {
        if self.lacks_traps && collector.context().hold_timeout().is_some() {
            refuse_unwatched_merges(collector);
        }
        if !self.may_have_missed() {
            return;
        }
        collector.apply_to_merging_loads(|| Event::Refused(Refusal::MergeMissed));
        collector.note_gap(Gap::HoldMissed);
        if self.warned_of.insert("a miss") {
            warn!(
                "{} may have passed a hold unseen, so what it unloaded may be missing",
                collector.who()
            );
        }
    }

    /// The process is about to restrict its system calls, or has hidden its memory.
    pub(super) fn note_sandbox(&mut self, collector: &mut Collector, thread: Thread) {
        if thread.image_id().is_err() && !collector.process().has_ended() {
            collector.note_gap(Gap::NotDumpable);
            if collector.is_of_interest() && self.warned_of.insert("hidden memory") {
                warn!(
                    "{}: {}; {}",
                    collector.who(),
                    Gap::NotDumpable,
                    to_trace_anything()
                );
            }
        }
        self.with_traps(|traps| traps.note_sandbox());
    }

    pub(super) fn arm(
        &mut self,
        collector: &mut Collector,
        (thread, hold): (Thread, Option<&Hold>),
        is_traced: bool,
    ) -> LeakChecks {
        let Some(image) = collector.image() else {
            return LeakChecks::Guarded;
        };
        let Some(traps) = &mut self.traps else {
            let checks_for_leaks = sites::checks_for_leaks(image.host());
            collector.note_gap(Gap::NoMechanism);
            return LeakChecks::unguarded_if(checks_for_leaks);
        };
        // Valgrind runs a translation of the code, in which a patch or a probe can be fatal.
        let is_under_valgrind = image.is_under_valgrind();
        let mut wanted = match is_under_valgrind {
            true => {
                traps.forget_files();
                Vec::new()
            }
            false => sites::wanted(image, thread, collector.ledger(), is_traced),
        };
        wanted.retain(|site| site.kind != SiteKind::Sandbox || traps.minds_sandbox());
        let lacking = traps.arm(&wanted, &sites::Files(image.host(), thread), hold);
        let lacking_addresses: HashSet<_> = lacking.iter().map(|(site, _)| site.address).collect();
        wanted.retain(|site| !lacking_addresses.contains(&site.address));
        let armed = Armed::new(wanted, lacking.iter().any(|(site, _)| site.needed));
        let resets = armed.addresses_of(SiteKind::Reset);
        let resets = resets.filter_map(|address| Some(image.host().at(address)?.key));
        for key in resets.collect::<Vec<_>>() {
            collector.apply(key, Event::ResetsAreSeen);
        }
        collector.program_mut().expect("it has an image").armed = armed;
        self.renew_linker_steps(collector);
        // What has gone meanwhile cannot be armed either.
        if unwatched(collector).next().is_some() && !is_gone(collector) {
            refuse_unwatched_merges(collector);
        }
        if is_under_valgrind {
            collector.note_gap(Gap::UnderValgrind);
            if self.warned_of.insert("Valgrind") {
                warn!("{}: {}", collector.who(), Gap::UnderValgrind);
            }
        }
        self.report_lack(collector, &lacking)
    }

    /// [`Self::arm`] must follow.
    pub(super) fn arm_for_children(
        &mut self,
        collector: &mut Collector,
        thread: Thread,
        hold: &Hold,
    ) {
        (collector.image_mut().into_iter()).for_each(Image::note_forks_often);
        if let Some(image) = collector.image().filter(|it| !it.is_under_valgrind()) {
            let wanted = sites::wanted(image, thread, collector.ledger(), true);
            let files = sites::Files(image.host(), thread);
            self.with_traps(|traps| traps.arm_for_children(&wanted, &files, hold));
        }
    }

    pub(super) fn renew_linker_steps(&mut self, collector: &Collector) {
        // A library's probes for events must go before it can come again.
        let may_pass_removals = collector.context().events().is_none();
        let steps = collector
            .program()
            .and_then(|Program { image, armed, .. }| {
                let notifier = armed.addresses_of(SiteKind::HostLoader).next()?;
                let state = LoaderList::state_in(image.host().host_list(notifier)?);
                let sees_unmaps = may_pass_removals
                    && image.linker().unmapping() == Unmapping::ByOwnFunction
                    && image.unmaps_at(notifier, armed.unmap());
                Some(LinkerSteps::new(notifier.get(), state.get(), sees_unmaps))
            });
        if let Some(steps) = steps {
            self.with_traps(|traps| traps.pass_linker_steps(steps));
        }
    }

    fn report_lack(&mut self, collector: &mut Collector, lacking: &[(Site, String)]) -> LeakChecks {
        if lacking.is_empty() || is_gone(collector) {
            return LeakChecks::Guarded;
        }
        let is_leak_check = |(site, _): &&(Site, String)| site.kind == SiteKind::LeakCheck;
        let others = lacking
            .iter()
            .filter(|it| it.0.needed && !is_leak_check(it));
        for (site, cause) in others {
            let program = collector.program_mut().expect("it has an image");
            let has_gpu_runtime = program.image.host().has_gpu_runtime();
            program.gaps.note_lack_of(site.kind, has_gpu_runtime, cause);
            let stake = sites::at_stake(site.kind);
            if collector.is_of_interest() && self.warned_of.insert(stake) {
                warn!("{}: may miss {stake}: {cause}", collector.who());
            }
        }
        LeakChecks::unguarded_if(lacking.iter().any(|it| is_leak_check(&it)))
    }
}

fn is_gone(collector: &Collector) -> bool {
    collector.process().has_ended() || collector.image().is_none_or(|image| image.is_gone())
}

/// The loads that may ask for a merge at any time, and would not be held there. A merge does not
/// reach the counters in a file (`%c`).
fn unwatched(collector: &Collector) -> impl Iterator<Item = LoadKey> {
    (collector.program().into_iter()).flat_map(|Program { image, armed, .. }| {
        let modules = image.host().iter();
        let merging = modules.filter(|it| it.file.merges_by_itself() && !armed.has_merge_in(it));
        (merging.map(|module| module.key)).filter(|&key| image.loads().counts_in_memory(key))
    })
}

fn refuse_unwatched_merges(collector: &mut Collector) {
    for key in unwatched(collector).collect::<Vec<_>>() {
        collector.apply(key, Event::Refused(Refusal::MergesUnwatched));
    }
}

impl LeakChecks {
    fn unguarded_if(is_unguarded: bool) -> Self {
        if is_unguarded {
            Self::Unguarded
        } else {
            Self::Guarded
        }
    }
}
