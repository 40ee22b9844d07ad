//! Handing a ledger's changes to the store.

use std::sync::Arc;

use indexmap::IndexSet;
use tracing::debug;

use super::account::{Account, Total};
use super::ledger::Ledger;
use super::parking::Written;
use crate::process::Identity;
use crate::store::{Content, Name, Profile, ProfileEntry, Reason, RefusedModule};

/// The manifest and the state name every module, so each load or unload pays for this many.
const MODULES_A_CHANGE: usize = 16;

impl Ledger {
    /// After a load or an unload, whether publishing had better wait for more of them.
    pub(super) fn postpone_publishing(&mut self) -> bool {
        let has_news = self.state_is_stale || self.manifest_is_stale || !self.touched.is_empty();
        self.postponed += usize::from(has_news);
        !has_news || self.postponed * MODULES_A_CHANGE < self.accounts.len()
    }

    /// Writes what has changed. A process that is about to end needs no state for a later agent.
    pub(super) fn publish(&mut self, keep_state: bool) {
        self.postponed = 0;
        let touched = self.take_touched();
        let totals: Vec<_> = touched
            .into_iter()
            .map(|name| (self.content_of(&name), name))
            .collect();
        let has_something_to_keep = !self.listed.is_empty()
            || totals.iter().any(|(total, _)| total.is_some())
            || self
                .accounts
                .values()
                .any(|account| account.is_inherited || account.refusal.is_some());
        if keep_state && self.state_is_stale && has_something_to_keep {
            self.save_state();
        }
        for (total, name) in totals {
            match total {
                Some(total) => self.put_profile(name, total, false),
                None => self.take_back(name),
            }
        }
        if std::mem::take(&mut self.manifest_is_stale)
            && !(self.listed.is_empty() && self.refused.is_empty() && self.device_loss.is_none())
        {
            let manifest = Content::Manifest(Box::new(self.manifest()));
            self.context
                .store
                .put(Name::manifest(&self.process), manifest);
        }
    }

    /// The last call. It also brings back removed files whose content is still in memory.
    pub(super) fn publish_finally(&mut self) {
        self.may_park = false;
        let touched = self.take_touched();
        for (name, account) in self
            .accounts
            .iter()
            .filter(|(name, _)| !touched.contains(*name))
        {
            if let Some(Written::Kept(written)) = &account.written {
                self.context.store.put_if_missing(
                    name.clone(),
                    profile(written.clone(), account, &self.process),
                );
            }
        }
        let unwritten = self
            .accounts
            .values()
            .filter(|account| account.written.is_none());
        for account in unwritten.filter(|account| account.total().is_none()) {
            if let Some(cause) = account.entry.incomplete.clone() {
                let module = account.entry.module.clone();
                self.refused
                    .entry(module.digest.clone())
                    .or_insert(RefusedModule { module, cause });
            }
        }
        for name in touched {
            match self.content_of(&name) {
                Some(total) => self.put_profile(name, total, true),
                None => self.take_back(name),
            }
        }
        self.manifest_is_stale = true;
        self.publish(self.end.is_none());
        if self.end.is_some() && self.has_state_file {
            self.context
                .store
                .put(Name::state(&self.process), Content::Nothing);
        }
    }

    /// Those whose files are to be written or taken back.
    fn take_touched(&mut self) -> IndexSet<Name> {
        let mut touched = std::mem::take(&mut self.touched);
        touched.retain(|name| self.accounts[name].refusal.is_some() || self.recall(name));
        touched
    }

    fn content_of(&mut self, name: &Name) -> Option<Total> {
        let account = &self.accounts[name];
        let total = account.total().filter(|_| account.refusal.is_none())?;
        let Some(earlier) = &account.earlier else {
            let is_blank = (account.is_on_device() || account.is_inherited)
                && total.counts.is_zero(&account.layout);
            if is_blank && account.is_on_device() {
                debug!("{}: drained=0", self.which(&account.entry.module));
            }
            return (!is_blank).then_some(total);
        };
        let since = total.since(earlier, &account.layout);
        if since.is_none() {
            self.refuse_difference_in(name, "a counter is lower than in the earlier snapshot, so it was reset or loaded again; take a snapshot without --since",
            );
        }
        since
    }

    fn put_profile(&mut self, name: Name, total: Total, is_last: bool) {
        let account = &mut self.accounts[&name];
        let has_changed = !(account.written.as_ref())
            .is_some_and(|written| written.is_same_as(&total, &account.layout));
        let store = &self.context.store;
        let content = profile(total.clone(), account, &self.process);
        if account.is_shared {
            self.context.shared.if_latest(&name, account.last_read, || {
                store.put(name.clone(), content);
            });
        } else if has_changed {
            store.put(name.clone(), content);
        } else if is_last {
            store.put_if_missing(name.clone(), content);
        }
        // One that has banked anything is not parked again, and a hash could not restore its file.
        if has_changed || account.banked.is_some() {
            account.written = Some(Written::Kept(total));
        }
        // An interval in which nothing was counted leaves the folder alone.
        let is_news = has_changed
            || account.entry.reason != Reason::Interval
            || self
                .listed
                .get(&name)
                .is_none_or(|listed| listed.incomplete != account.entry.incomplete);
        if is_news {
            self.listed.insert(
                name.clone(),
                Arc::<ProfileEntry>::new(account.entry.clone()),
            );
            self.manifest_is_stale = true;
        }
        self.park_if_possible(&name);
    }

    fn take_back(&mut self, name: Name) {
        self.accounts[&name].written = None;
        if self.listed.shift_remove(&name).is_some() {
            self.context.store.put(name, Content::Nothing);
            self.manifest_is_stale = true;
        }
    }
}

fn profile(total: Total, account: &Account, process: &Identity) -> Content {
    Content::Profile(Profile {
        layout: account.layout.clone(),
        frame: total.frame,
        counts: total.counts,
        state: Name::state(process),
    })
}
