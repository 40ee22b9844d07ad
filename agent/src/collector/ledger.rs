//! The accounts of one process, kept so that every execution is in exactly one file.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::{IndexMap, IndexSet};
use tracing::{debug, warn};

use super::Context;
use super::account::Account;
use super::load::{Copied, Load, LoadKey};
use crate::events::Watch;
use crate::module::Layout;
use crate::process::{Identity, short_hash};
use crate::store::{
    End, HOST, Manifest, ModuleEntry, Name, ProfileEntry, Reason, RefusedModule, timestamp,
};
use crate::text::Text;

/// From a runtime's merge of its pool to the end of its module.
const LONGEST_UNLOAD: Duration = Duration::from_secs(10);
const MET_LATE: &str = "its runtime may have merged a pool (%m) just before the daemon met it";

pub(super) struct Ledger {
    pub(super) context: Arc<Context>,
    pub(super) process: Identity,
    pub(super) end: Option<End>,
    pub(super) accounts: IndexMap<Name, Account>,
    account_of: HashMap<LoadKey, Name>,
    /// The loads whose last reading was at a hold that announced their end.
    pub(super) finals: HashSet<LoadKey>,
    /// Loads that may have merged a pool just before this time, until their merge is seen.
    pub(super) met_late: HashMap<LoadKey, Instant>,
    /// By the module's digest.
    pub(super) name_of_build: HashMap<String, Name>,
    /// The files that are in the folder, those of an earlier agent included.
    pub(super) listed: IndexMap<Name, Arc<ProfileEntry>>,
    /// By the module's digest.
    pub(super) refused: IndexMap<String, RefusedModule>,
    /// Why code objects may have come and gone unseen.
    pub(super) device_loss: Option<String>,
    /// Accounts that have changed since they were last published.
    pub(super) touched: IndexSet<Name>,
    /// How many loads and unloads wait to be published.
    pub(super) postponed: usize,
    pub(super) manifest_is_stale: bool,
    pub(super) state_is_stale: bool,
    pub(super) has_state_file: bool,
    /// Whether a reading that is in a file may leave the memory.
    pub(super) may_park: bool,
    pub(super) watch: Watch,
}

impl Ledger {
    pub(super) fn new(context: Arc<Context>, process: Identity) -> Self {
        Self {
            watch: Watch::new(context.events.get().cloned(), process.pid),
            context,
            process,
            end: None,
            accounts: IndexMap::new(),
            account_of: HashMap::new(),
            finals: HashSet::new(),
            met_late: HashMap::new(),
            name_of_build: HashMap::new(),
            listed: IndexMap::new(),
            refused: IndexMap::new(),
            device_loss: None,
            touched: IndexSet::new(),
            postponed: 0,
            manifest_is_stale: false,
            state_is_stale: false,
            has_state_file: false,
            may_park: false,
        }
    }

    /// How messages name the process.
    pub(super) fn who(&self) -> String {
        format!(
            "{} (pid {})",
            Text::of(&self.process.name),
            self.process.pid
        )
    }

    /// How messages name one of its modules.
    pub(super) fn which(&self, module: &ModuleEntry) -> String {
        let place = Text::of(module.path.as_ref().unwrap_or(&module.uri));
        format!("{}: {} module {place}", self.who(), module.target)
    }

    pub(super) fn manifest(&self) -> Manifest {
        let mut manifest = Manifest::new(self.process.clone());
        manifest.end = self.end;
        manifest.profiles = self.listed.values().cloned().collect();
        manifest.refused = self.refused.values().cloned().collect();
        let short =
            (manifest.profiles.iter()).filter_map(|it| Some((&it.module, it.incomplete.as_ref()?)));
        let refused = manifest.refused.iter().map(|it| (&it.module, &it.cause));
        let known = short
            .chain(refused)
            .find(|(module, _)| module.target != HOST);
        manifest.device_loss = (self.device_loss.as_ref())
            .or(known.map(|it| it.1))
            .cloned();
        manifest
    }

    pub(super) fn loads(&self) -> impl Iterator<Item = (LoadKey, &Load)> {
        self.accounts
            .values()
            .flat_map(|account| &account.loads)
            .map(|(&key, load)| (key, load))
    }

    pub(super) fn load(&self, key: LoadKey) -> Option<&Load> {
        self.accounts[self.account_of.get(&key)?].loads.get(&key)
    }

    pub(super) fn load_mut(&mut self, key: LoadKey) -> Option<&mut Load> {
        self.account_mut(key)?.loads.get_mut(&key)
    }

    pub(super) fn account_mut(&mut self, key: LoadKey) -> Option<&mut Account> {
        self.accounts.get_mut(self.account_of.get(&key)?)
    }

    /// Enters a load in the account of its file, and tells whether that account is new.
    pub(super) fn open(
        &mut self,
        name: Name,
        module: ModuleEntry,
        key: LoadKey,
        layout: Arc<Layout>,
    ) -> bool {
        let is_new = !self.accounts.contains_key(&name);
        if is_new {
            debug!(
                "{}: raw version {}, {} functions, {} counters",
                self.which(&module),
                layout.version.raw_version(),
                layout.functions(),
                layout.counters()
            );
            self.accounts
                .insert(name.clone(), Account::new(&name, module, layout.clone()));
            if self.listed.contains_key(&name) {
                self.bank_file(&name, &self.context.store.folder(), None);
            }
        }
        self.accounts[&name]
            .loads
            .insert(key, Load::new(layout, key.bias));
        self.account_of.insert(key, name);
        self.state_is_stale = true;
        is_new
    }

    /// Takes a load out, and what it had counted with it.
    pub(super) fn withdraw(&mut self, key: LoadKey) -> Option<(Name, Load)> {
        let name = self.account_of.remove(&key)?;
        self.finals.remove(&key);
        self.met_late.remove(&key);
        let load = self.accounts[&name].loads.shift_remove(&key)?;
        self.touched.insert(name.clone());
        self.state_is_stale = true;
        Some((name, load))
    }

    /// A load is gone for `reason`. What it had counted stays.
    pub(super) fn close(&mut self, key: LoadKey, reason: Reason) {
        let was_going = |met: &Instant| reason != Reason::Exec && met.elapsed() < LONGEST_UNLOAD;
        if self.met_late.get(&key).is_some_and(was_going) {
            self.spoil(key, MET_LATE);
        }
        let is_final = self.finals.contains(&key);
        if !is_final {
            self.fall_short(
                key,
                &format!("it was gone ({reason}) before it could be read"),
            );
        }
        if let Some((name, load)) = self.withdraw(key) {
            let account = &mut self.accounts[&name];
            account.bank(&load);
            if reason == Reason::Unload {
                self.watch.module_unloaded(&account.entry.module);
            }
            if is_final && reason == Reason::Unload && !key.is_on_device() {
                account.note_reason(reason);
            }
        }
    }

    /// Enters a reading. Without a `reason` it is only kept in case the load goes.
    pub(super) fn enter(
        &mut self,
        key: LoadKey,
        copied: Copied,
        reason: Option<Reason>,
    ) -> Result<(), &'static str> {
        let Some(name) = self.account_of.get(&key) else {
            return Ok(());
        };
        let account = &mut self.accounts[name];
        let load = &mut account.loads[&key];
        load.frame = Some(copied.frame);
        load.tally.accept(copied.counters, &load.layout)?;
        load.parked = None;
        account.last_read = Some(copied.began);
        account.entry.read_at = timestamp(copied.time);
        if let Some(reason) = reason {
            account.note_reason(reason);
            // Before it frees a code object, the runtime has waited for the kernels that use it.
            account.entry.may_lag =
                key.is_on_device() && !matches!(reason, Reason::Unload | Reason::HsaShutDown);
            self.touched.insert(name.clone());
        }
        Ok(())
    }

    /// These loads have outlived the hold that seemed to announce their end.
    pub(super) fn resume_counting(&mut self, is_affected: impl Fn(LoadKey) -> bool) {
        self.finals.retain(|&key| !is_affected(key));
    }

    /// The file for a module that this process alone counts in. One build may be loaded from
    /// several places, and has one file all the same.
    pub(super) fn name_for(&mut self, module: &ModuleEntry, label: &[u8]) -> Name {
        let name = self
            .name_of_build
            .entry(module.digest.clone())
            .or_insert_with(|| {
                let id = short_hash(&[self.process.id.as_bytes(), module.digest.as_bytes()]);
                Name::profile(&module.target, label, self.process.pid, &id)
            });
        name.clone()
    }

    /// Says that a load's last executions are not in its file.
    pub(super) fn fall_short(&mut self, key: LoadKey, cause: &str) {
        let Some(name) = self.account_of.get(&key).cloned() else {
            return;
        };
        let account = &self.accounts[&name];
        if account.refusal.is_some() || account.entry.incomplete.is_some() {
            return;
        }
        let kept = match account.last_read {
            Some(_) => format!("its file has the reading of {}", account.entry.read_at),
            None => "what it ran is lost".into(),
        };
        warn!("{}: {cause}; {kept}", self.which(&account.entry.module));
        self.accounts[&name].entry.incomplete = Some(cause.into());
        self.touched.insert(name);
    }

    /// The counts of this load's module cannot be right, so it gets no file.
    pub(super) fn spoil(&mut self, key: LoadKey, cause: &str) {
        if let Some(name) = self.account_of.get(&key).cloned() {
            self.spoil_account(&name, cause);
        }
    }

    pub(super) fn spoil_account(&mut self, name: &Name, cause: &str) {
        self.accounts[name]
            .refusal
            .get_or_insert_with(|| cause.into());
        self.refuse(self.accounts[name].entry.module.clone(), cause);
        self.touched.insert(name.clone());
        self.state_is_stale = true;
    }

    /// Like [`Self::spoil`] for what is wrong only with `--since`, which a later agent need not know.
    pub(super) fn refuse_difference(&mut self, key: LoadKey, cause: &str) {
        if let Some(name) = self.account_of.get(&key).cloned() {
            self.refuse_difference_in(&name, cause);
        }
    }

    pub(super) fn refuse_difference_in(&mut self, name: &Name, cause: &str) {
        let account = &mut self.accounts[name];
        account.is_refused_for_now |= account.refusal.is_none();
        self.spoil_account(name, cause);
    }

    pub(super) fn refuse(&mut self, module: ModuleEntry, cause: &str) {
        if !self.refused.contains_key(&module.digest) {
            warn!("{} gets no profile: {cause}", self.which(&module));
            let cause = cause.into();
            self.refused
                .insert(module.digest.clone(), RefusedModule { module, cause });
            self.manifest_is_stale = true;
        }
    }
}
