//! Handing a ledger's changes to the store.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexSet;
use tracing::{debug, warn};

use super::process_manifest::ProcessManifest;
use super::profile_file::ProfileFile;
use super::saved;
use super::writer::{Content, Profile, Store};
use crate::counts::{Account, Incomplete, Ledger, Refusal, Total};
use crate::format::{Identity, ModuleEntry, Name, Reason};

/// What is expected of a process after its changes are published.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Publishing {
    /// It is about to end, and so needs no state for a later agent.
    pub(crate) is_near_end: bool,
    /// It is sure to be read again, so a reading that is in a file may leave the memory.
    pub(crate) may_evict: bool,
}

pub(super) struct Publisher {
    store: Arc<Store>,
    /// One for each of the ledger's accounts.
    files: HashMap<Name, ProfileFile>,
    has_state_file: bool,
}

impl Publisher {
    pub(super) fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            files: HashMap::new(),
            has_state_file: false,
        }
    }

    pub(super) fn store(&self) -> &Store {
        &self.store
    }

    pub(super) fn add(&mut self, name: Name, module: ModuleEntry) {
        self.files.insert(name, ProfileFile::new(module));
    }

    pub(super) fn file(&self, name: &Name) -> &ProfileFile {
        &self.files[name]
    }

    pub(super) fn file_mut(&mut self, name: &Name) -> &mut ProfileFile {
        self.files.get_mut(name).expect("each account has a file")
    }

    pub(super) fn note_state_file(&mut self) {
        self.has_state_file = true;
    }

    /// Writes the profiles that have changed, after the state that they need.
    pub(super) fn publish(
        &mut self,
        ledger: &mut Ledger,
        manifest: &mut ProcessManifest,
        publishing: Publishing,
    ) {
        let changed = self.take_changed(ledger, manifest).into_iter();
        let totals: Vec<_> =
            (changed.map(|name| (self.content(&name, ledger, manifest), name))).collect();
        let is_worth_saving = || {
            let is_notable = |it: &Account| it.is_inherited() || it.refusal().is_some();
            manifest.lists_profiles()
                || totals.iter().any(|(total, _)| total.is_some())
                || ledger.accounts().any(|(_, account)| is_notable(account))
        };
        if !publishing.is_near_end && ledger.is_unsaved() && is_worth_saving() {
            let accounts = ledger.save();
            let encode = Box::new(move || saved::encode(&accounts));
            (self.store).put(Name::state(manifest.process()), Content::Encoded(encode));
            self.has_state_file = true;
        }
        for (total, name) in totals {
            let may_evict = publishing.may_evict && total.is_some();
            self.put(&name, total, ledger, manifest, false);
            if let Some(key) = ledger.evictable(&name).filter(|_| may_evict) {
                self.file_mut(&name).evict(account(ledger, &name).layout());
                ledger.evict(key);
            }
        }
    }

    /// Writes the profiles for the last time, and brings back removed ones whose content is still
    /// in memory.
    pub(super) fn publish_last(&mut self, ledger: &mut Ledger, manifest: &mut ProcessManifest) {
        let changed = self.take_changed(ledger, manifest);
        for (name, account) in ledger.accounts() {
            let file = &self.files[name];
            if let Some(kept) = file.kept().filter(|_| !changed.contains(name)) {
                let content = profile(kept.clone(), account, manifest.process());
                let restore = || self.store.put_if_missing(name.clone(), content);
                self.store.shared().unless_withdrawn(name, restore);
            }
            if let Some(cause) = &account.history().incomplete
                && !file.is_written()
                && account.total().is_none()
            {
                manifest.refuse_quietly(file.module(), cause);
            }
        }
        for name in changed {
            let total = self.content(&name, ledger, manifest);
            self.put(&name, total, ledger, manifest, true);
        }
    }

    pub(super) fn remove_state(&self, process: &Identity) {
        if self.has_state_file {
            self.store.put(Name::state(process), Content::Nothing);
        }
    }

    /// The accounts whose files are to be written or removed.
    fn take_changed(
        &mut self,
        ledger: &mut Ledger,
        manifest: &mut ProcessManifest,
    ) -> IndexSet<Name> {
        self.refuse_withdrawn(ledger);
        let mut changed = ledger.take_changed();
        changed.retain(|name| {
            let account = ledger.account_mut(name);
            account.refusal().is_some()
                || !account.needs_evicted()
                || self.read_back(name, account, manifest)
        });
        changed
    }

    /// Tells the ledger of the shared profiles that another process has shown to be wrong.
    fn refuse_withdrawn(&self, ledger: &mut Ledger) {
        let withdrawn = ledger.accounts().filter(|(name, account)| {
            account.is_shared()
                && account.refusal().is_none()
                && self.store.shared().is_withdrawn(name)
        });
        for name in withdrawn.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            ledger.refuse(&name, Refusal::PartlyContinuous);
        }
    }

    /// Gets back what only a profile on disk has. If that fails the file must stay as it is: this
    /// returns false, and the manifest says so.
    fn read_back(
        &mut self,
        name: &Name,
        account: &mut Account,
        manifest: &mut ProcessManifest,
    ) -> bool {
        let folder = self.store.folder();
        let file = self.file_mut(name);
        match file.read_back(name, &folder) {
            Some(total) => account.take_back_evicted(total),
            None if folder.lacks(name) && account.give_up_evicted() => {
                file.set_content(None);
                warn!(
                    "{}: {}",
                    manifest.which(file.module()),
                    Incomplete::FileRemoved
                );
            }
            None => {
                let known = account.history().incomplete.as_ref();
                manifest.mark_incomplete(name, known.unwrap_or(&Incomplete::FileUnreadable));
                return false;
            }
        }
        true
    }

    fn content(
        &self,
        name: &Name,
        ledger: &mut Ledger,
        manifest: &ProcessManifest,
    ) -> Option<Total> {
        let total = ledger.content(name);
        let account = account(ledger, name);
        let was_read = account.refusal().is_none() && account.history().last_read.is_some();
        if total.is_none() && was_read && account.is_on_device() {
            debug!("{}: drained=0", manifest.which(self.files[name].module()));
        }
        total
    }

    fn put(
        &mut self,
        name: &Name,
        total: Option<Total>,
        ledger: &Ledger,
        manifest: &mut ProcessManifest,
        is_last: bool,
    ) {
        let file = self.files.get_mut(name).expect("each account has a file");
        let account = account(ledger, name);
        let store = &self.store;
        let remove = || store.put(name.clone(), Content::Nothing);
        if account.is_wrong_for_all() {
            store.shared().withdraw(name, remove);
        }
        let Some(total) = total else {
            file.set_content(None);
            match manifest.unlist(name) {
                true if account.is_shared() => {
                    store.shared().leave(name, manifest.process(), remove);
                }
                true => remove(),
                false => {}
            }
            return;
        };
        let has_changed = !file.holds(&total, account.layout());
        let content = profile(total.clone(), account, manifest.process());
        if account.is_shared() {
            if let Some((began, _)) = account.history().last_read {
                let publish = || store.put(name.clone(), content);
                (store.shared()).offer(name, manifest.process(), began, publish);
            }
        } else if has_changed {
            self.store.put(name.clone(), content);
        } else if is_last {
            self.store.put_if_missing(name.clone(), content);
        }
        // One with unloaded counts is not evicted again, and a hash could not restore its file.
        if has_changed || account.has_unloaded_counts() {
            file.set_content(Some(total));
        }
        // An interval in which nothing was counted leaves the folder alone.
        let entry = file.entry(name, account);
        let is_news = has_changed
            || entry.reason != Reason::Interval
            || (manifest.entry(name)).is_none_or(|listed| {
                (&listed.incomplete, &listed.flight, listed.may_lag)
                    != (&entry.incomplete, &entry.flight, entry.may_lag)
            });
        if is_news {
            manifest.list(name.clone(), entry);
        }
    }
}

fn account<'a>(ledger: &'a Ledger, name: &Name) -> &'a Account {
    ledger.account(name).expect("the name is an account's")
}

fn profile(total: Total, account: &Account, process: &Identity) -> Content {
    Content::Profile(Profile {
        layout: account.layout().clone(),
        frame: total.frame,
        counts: total.counts,
        state: Name::state(process),
    })
}
