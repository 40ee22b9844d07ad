//! What a later agent needs in order to go on with a process that is still running, and what
//! `--since` needs of an earlier snapshot. docs/output.md describes the format.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use tracing::warn;

use super::account::Total;
use super::ledger::Ledger;
use super::load::LoadKey;
use super::tally::Foreign;
use crate::profraw;
use crate::store::{Content, Folder, Manifest, Name};
use crate::text::Text;

const VERSION: u32 = 1;
const WENT_UNSEEN: &str =
    "it was unloaded while no agent followed the process, so what it last ran is missing";

#[derive(Serialize, Deserialize)]
struct SavedAccount {
    file: String,
    loads: Vec<(LoadKey, Foreign)>,
    banked: Option<Total>,
    /// Everything so far, where the file holds only a part of it.
    total: Option<Total>,
    refusal: Option<String>,
    is_inherited: bool,
}

/// What a folder knows of a process.
pub(super) struct Record {
    folder: Arc<Folder>,
    manifest: Option<Manifest>,
    accounts: Option<HashMap<String, SavedAccount>>,
}

impl Record {
    pub(super) fn is_empty(&self) -> bool {
        self.manifest.is_none() && self.accounts.is_none()
    }
}

impl Ledger {
    pub(super) fn save_state(&mut self) {
        let accounts: Vec<_> = self
            .accounts
            .values()
            .map(|account| SavedAccount {
                file: account.entry.file.clone(),
                loads: account
                    .loads
                    .iter()
                    .map(|(&key, load)| (key, load.tally.foreign.clone()))
                    .collect(),
                // With no load to go on with, a later agent takes it from the profile.
                banked: account.banked.clone().filter(|_| !account.loads.is_empty()),
                total: account.earlier.as_ref().and_then(|_| account.total()),
                refusal: account
                    .refusal
                    .clone()
                    .filter(|_| !account.is_refused_for_now),
                is_inherited: account.is_inherited,
            })
            .collect();
        let encode = move || {
            postcard::to_stdvec(&(VERSION, &accounts)).expect("a state has only plain fields")
        };
        self.context.store.put(
            Name::state(&self.process),
            Content::Encoded(Box::new(encode)),
        );
        self.state_is_stale = false;
        self.has_state_file = true;
    }

    /// Also takes over the names that the files have there.
    pub(super) fn record_in(&mut self, folder: Arc<Folder>) -> anyhow::Result<Record> {
        let unreadable = |name: &Name| format!("cannot use {name} in {}", Text::of(folder.path()));
        let name = Name::manifest(&self.process);
        // This agent may have followed the process until a moment ago.
        self.context.store.settle(&name);
        let manifest = (|| {
            anyhow::Ok(
                folder
                    .read(&name)?
                    .as_deref()
                    .map(Manifest::parse)
                    .transpose()?,
            )
        })()
        .with_context(|| unreadable(&name))?;
        let name = Name::state(&self.process);
        let accounts = (|| folder.read(&name)?.as_deref().map(parse).transpose())()
            .with_context(|| unreadable(&name))?;
        let entries = manifest.iter().flat_map(|manifest| &manifest.profiles);
        let names = entries
            .filter_map(|entry| Some((entry.module.digest.clone(), Name::parse(&entry.file)?)));
        self.name_of_build
            .extend(names.filter(|(_, name)| name.is_profile_of(self.process.pid)));
        Ok(Record {
            folder,
            manifest,
            accounts,
        })
    }

    /// Goes on where an earlier agent stopped. The loads that are there now must have been opened.
    pub(super) fn resume(&mut self, mut record: Record, as_baseline: bool) {
        let entries = record
            .manifest
            .take()
            .map(|manifest| manifest.profiles)
            .unwrap_or_default();
        let mut listed: indexmap::IndexMap<_, _> = entries
            .into_iter()
            .filter_map(|entry| Some((Name::parse(&entry.file)?, entry)))
            .collect();
        for name in self.accounts.keys().cloned().collect::<Vec<_>>() {
            let saved = record
                .accounts
                .as_mut()
                .and_then(|accounts| accounts.remove(&name.to_string()));
            let entry = listed.get(&name);
            let account = &mut self.accounts[&name];
            if let Some(entry) = entry {
                account.entry.reasons.clone_from(&entry.reasons);
                account.entry.inherited_counts = entry.inherited_counts && !as_baseline;
                account.entry.incomplete = entry.incomplete.clone().filter(|_| !as_baseline);
                account.entry.since = as_baseline.then(|| entry.read_at.clone());
            }
            let total = saved.as_ref().and_then(|saved| saved.total.clone());
            let goes_on = match &saved {
                Some(saved) => saved
                    .loads
                    .iter()
                    .any(|(key, _)| account.loads.contains_key(key)),
                None => record.accounts.is_none(),
            };
            if as_baseline && (entry.is_some() || total.is_some()) {
                self.accounts[&name].earlier = total
                    .clone()
                    .or_else(|| self.read_total(&name, &record.folder));
            }
            if !goes_on && (entry.is_some() || total.is_some()) {
                self.bank_file(&name, &record.folder, total);
            }
            if let Some(saved) = saved {
                self.restore(&name, saved, goes_on);
            }
        }
        let had_state = record.accounts.is_some();
        let vanished = record
            .accounts
            .into_iter()
            .flat_map(HashMap::into_values)
            .filter(|saved| !saved.loads.is_empty());
        for saved in vanished {
            let Some(entry) = Name::parse(&saved.file).and_then(|name| listed.get_mut(&name))
            else {
                continue;
            };
            if as_baseline {
                self.refuse(entry.module.clone(), WENT_UNSEEN);
            } else {
                warn!("{}: {WENT_UNSEEN}", self.which(&entry.module));
                Arc::make_mut(entry).incomplete = Some(WENT_UNSEEN.into());
            }
        }
        if !as_baseline {
            (self.listed, self.has_state_file) = (listed, had_state);
        }
    }

    /// A snapshot with `--since` replaces all that the folder has of the process.
    pub(super) fn remove_earlier_files(&mut self) {
        let manifest = self
            .record_in(self.context.store.folder())
            .ok()
            .and_then(|record| record.manifest);
        let entries = manifest.into_iter().flat_map(|manifest| manifest.profiles);
        for name in entries.filter_map(|entry| Name::parse(&entry.file)) {
            self.context.store.put(name, Content::Nothing);
        }
    }

    /// Takes from another agent's folder what only following a process can tell.
    pub(super) fn borrow(&mut self, record: Record) {
        for saved in record.accounts.into_iter().flat_map(HashMap::into_values) {
            let Some((name, account)) =
                Name::parse(&saved.file).and_then(|name| self.accounts.get_key_value(&name))
            else {
                continue;
            };
            if saved
                .loads
                .iter()
                .any(|(key, _)| account.loads.contains_key(key))
            {
                self.restore(&name.clone(), saved, true);
            }
        }
    }

    /// Whether an agent has followed the process from its birth.
    pub(super) fn knows_birth(&self) -> bool {
        self.accounts.values().any(|account| account.is_inherited)
    }

    fn restore(&mut self, name: &Name, saved: SavedAccount, goes_on: bool) {
        let account = &mut self.accounts[name];
        account.is_inherited = saved.is_inherited;
        if goes_on {
            account.banked = saved.banked;
        }
        let mut has_lost_load = false;
        for (key, foreign) in saved.loads {
            match account.loads.get_mut(&key) {
                Some(load) => load.tally.restore(foreign),
                None => has_lost_load = true,
            }
        }
        if has_lost_load {
            account.entry.incomplete = Some(WENT_UNSEEN.into());
            warn!(
                "{}: {WENT_UNSEEN}",
                self.which(&self.accounts[name].entry.module)
            );
        }
        if let Some(cause) = saved.refusal {
            self.spoil_account(name, &cause);
        }
    }

    /// The loads that an earlier agent read are gone, so its file is what they ran.
    pub(super) fn bank_file(&mut self, name: &Name, folder: &Folder, total: Option<Total>) {
        self.accounts[name].banked = total.or_else(|| self.read_total(name, folder));
    }

    fn read_total(&mut self, name: &Name, folder: &Folder) -> Option<Total> {
        let decoded = folder
            .read(name)
            .ok()
            .flatten()
            .and_then(|file| profraw::decode_file(&file));
        let expected = &self.accounts[name].layout;
        let decoded = decoded.filter(|(layout, ..)| {
            (layout.version, layout.functions(), layout.counters())
                == (expected.version, expected.functions(), expected.counters())
        });
        if decoded.is_none() {
            let cause = format!(
                "its earlier file in {} is missing or damaged",
                Text::of(folder.path())
            );
            match self.accounts[name].entry.since {
                Some(_) => self.refuse_difference_in(name, &cause),
                None => self.accounts[name].entry.incomplete = Some(cause),
            }
        }
        decoded.map(|(_, frame, counts)| Total {
            frame: Arc::new(frame),
            counts: Arc::new(counts),
        })
    }
}

fn parse(bytes: &[u8]) -> anyhow::Result<HashMap<String, SavedAccount>> {
    let (version, rest): (u32, _) = postcard::take_from_bytes(bytes)?;
    if version != VERSION {
        bail!("it has version {version}, and this profdrain reads {VERSION}; upgrade profdrain");
    }
    let accounts: Vec<SavedAccount> = postcard::from_bytes(rest)?;
    Ok(accounts
        .into_iter()
        .map(|account| (account.file.clone(), account))
        .collect())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_damaged_state_is_read_or_refused() {
        let sound =
            include_bytes!("../../../tests/reference/folder-v1/state/31581.31e3c6d95c88edf8");
        let mut random = fastrand::Rng::with_seed(5);
        let read = (0..5000).filter(|_| {
            let mut bytes = sound.to_vec();
            crate::reading::sample::damage(&mut bytes, sound.len(), &mut random);
            super::parse(&bytes).is_ok()
        });
        assert!((100..4900).contains(&read.count()));
    }

    /// The format has no field names, so any change to the saved types must come with a new version.
    #[test]
    fn a_state_of_version_1_opens() {
        let accounts = super::parse(include_bytes!(
            "../../../tests/reference/folder-v1/state/31581.31e3c6d95c88edf8"
        ))
        .unwrap();
        let account = |module| {
            accounts
                .values()
                .find(|account| account.file.contains(module))
                .unwrap()
        };
        assert!(account("steps").is_inherited && account("steps").loads.len() == 1);
        let closed = account("libplugin").banked.as_ref().unwrap();
        assert_eq!(closed.counts.counters, 5_u64.to_le_bytes());
    }
}
