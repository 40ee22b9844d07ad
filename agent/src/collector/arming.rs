//! Arming the sites that a process needs, and saying what is at stake where that fails.

use std::collections::HashSet;

use tracing::warn;

use super::follower::Follower;
use super::image::Image;
use super::sites::at_stake;
use super::untraced::Request;
use crate::advice::to_trace_anything;
use crate::hold::SiteKind;
use crate::process::Thread;

const NOT_DUMPABLE: &str = "it is not dumpable, so what it unloads is missed";
const UNDER_VALGRIND: &str = "it runs under Valgrind, so what it unloads is missed";

impl Follower {
    pub(super) fn check_for_misses(&mut self) {
        if self
            .traps
            .as_ref()
            .is_some_and(|traps| traps.may_have_missed())
        {
            self.spoil_merging_loads();
            self.note_gap("a thread may have passed a hold unseen");
            if self.warned_of.insert("missed") {
                warn!(
                    "{} may have passed a hold unseen, so what it unloaded may be missing",
                    self.ledger.who()
                );
            }
        }
    }

    /// The process is about to restrict its system calls, or has hidden its memory.
    pub(super) fn on_sandbox(&mut self, thread: Thread) {
        if thread.image_id().is_err() && !self.process.has_ended() {
            self.note_gap(NOT_DUMPABLE);
            if self.image.as_ref().is_some_and(Image::is_of_interest)
                && self.warned_of.insert(NOT_DUMPABLE)
            {
                warn!(
                    "{}: {NOT_DUMPABLE}; {}",
                    self.ledger.who(),
                    to_trace_anything()
                );
            }
        }
        self.traps.iter_mut().for_each(|traps| traps.note_sandbox());
        self.arm(thread);
    }

    /// Counts come first, in case the hold runs out meanwhile.
    pub(super) fn arm(&mut self, thread: Thread) {
        self.arm_holds(thread);
        self.arm_events(thread);
    }

    /// Choosing the sites takes time for each module, and most libraries change nothing.
    pub(super) fn arm_if_stale(&mut self, thread: Thread) {
        let is_settled =
            |image: &Image| !image.has_stale_sites && image.linker.armed_unmap.is_some();
        if self.is_unguarded || !self.image.as_ref().is_some_and(is_settled) {
            self.arm_holds(thread);
        }
        self.arm_events(thread);
    }

    fn arm_events(&mut self, thread: Thread) {
        if let Some(image) = &self.image {
            (self.ledger.watch).see_files(thread, image.host.loaded_files());
        }
    }

    fn arm_holds(&mut self, thread: Thread) {
        let Some(image) = &mut self.image else {
            return;
        };
        let Some(traps) = &mut self.traps else {
            self.is_unguarded = true;
            image.gaps.note("nothing holds it when it unloads code");
            if image.checks_for_leaks() {
                self.request.get_or_insert(Request::Watch(None));
            }
            return;
        };
        if image.is_under_valgrind {
            traps.arm(&[], &|site| image.host.open_file_of(site, thread));
            self.is_unguarded = true;
            image.gaps.note(UNDER_VALGRIND);
            if self.warned_of.insert(UNDER_VALGRIND) {
                warn!("{}: {UNDER_VALGRIND}", self.ledger.who());
            }
            return;
        }
        let mut wanted = image.wanted_sites(thread, &self.ledger, self.is_traced);
        wanted.retain(|site| site.kind != SiteKind::Sandbox || traps.minds_sandbox());
        let lacking = traps.arm(&wanted, &|site| image.host.open_file_of(site, thread));
        let lacking_addresses: HashSet<_> = lacking.iter().map(|(site, _)| site.address).collect();
        let armed = wanted
            .iter()
            .filter(|site| !lacking_addresses.contains(&site.address));
        let unmap = armed.clone().find(|site| site.kind == SiteKind::Unmap);
        image.linker.armed_unmap = unmap.map(|site| site.address);
        image.has_stale_sites = lacking.iter().any(|(site, _)| site.needed);
        image.armed = armed.clone().map(|site| site.address).collect();
        let mut is_guarded = false;
        for site in armed {
            is_guarded |= matches!(site.kind, SiteKind::PoolOpen | SiteKind::Merge);
            if site.kind == SiteKind::Reset
                && let Some(load) = image
                    .host
                    .at(site.address)
                    .and_then(|module| self.ledger.load_mut(module.key))
            {
                load.tally.resets_are_seen = true;
            }
        }
        self.is_unguarded = !is_guarded;
        if lacking.is_empty() || self.process.has_ended() || image.memory.is_gone() {
            return;
        }
        let has_gpu_runtime = image.device_lists().next().is_some();
        for (site, cause) in &lacking {
            if site.kind == SiteKind::LeakCheck {
                self.request.get_or_insert(Request::Watch(None));
            } else if site.needed {
                image.gaps.note_lack_of(site.kind, has_gpu_runtime, cause);
                let stake = at_stake(site.kind);
                if image.is_of_interest() && self.warned_of.insert(stake) {
                    warn!("{}: may miss {stake}: {cause}", self.ledger.who());
                }
            }
        }
    }
}
