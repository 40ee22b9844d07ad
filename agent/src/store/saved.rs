//! What a folder has of a process that is still running: its manifest and its state.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use indexmap::IndexMap;

use super::Folder;
use crate::counts::{Foreign, LoadKey, Packable, SavedAccount, Total};
use crate::format::{Counts, Identity, Manifest, Name, ProfileEntry, RefusedModule, state};
use crate::text::Text;

pub(crate) struct Saved {
    pub(super) folder: Arc<Folder>,
    /// `None` without a manifest.
    pub(super) entries: Option<Vec<(Name, Arc<ProfileEntry>)>>,
    /// The modules that the manifest says were refused, by their digests.
    pub(super) refused: IndexMap<String, RefusedModule>,
    /// `None` without a state.
    pub(super) accounts: Option<HashMap<Name, SavedAccount>>,
}

impl Saved {
    pub(super) fn read(folder: Arc<Folder>, process: &Identity) -> anyhow::Result<Self> {
        let manifest = read_with(&folder, &Name::manifest(process), |it| {
            Ok(Manifest::parse(it)?)
        })?;
        let named = |entry: Arc<ProfileEntry>| Some((Name::parse(&entry.file)?, entry));
        let refused = manifest.iter().flat_map(|it| &it.refused);
        Ok(Self {
            refused: refused
                .map(|it| (it.module.digest.clone(), it.clone()))
                .collect(),
            entries: manifest.map(|it| it.profiles.into_iter().filter_map(named).collect()),
            accounts: read_with(&folder, &Name::state(process), decode)?.map(HashMap::from_iter),
            folder,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_none() && self.accounts.is_none()
    }

    /// A window is finished once its agent has left. What `--since` wrote differs from one in that
    /// its state has the total too.
    pub(crate) fn ensure_no_window(&self, who: &str) -> anyhow::Result<()> {
        let is_window = |(name, entry): &(Name, Arc<ProfileEntry>)| {
            let account = self.accounts.as_ref().and_then(|it| it.get(name));
            entry.since.is_some() && account.is_some_and(|it| it.total.is_none())
        };
        ensure!(
            !self.entries.iter().flatten().any(is_window),
            "{} has a window of {who}, which can be neither continued nor subtracted; choose another folder",
            Text::of(self.folder.path())
        );
        Ok(())
    }

    /// The part that is missing, if one is. Only the two together tell what the profiles count.
    pub(crate) fn lack(&self) -> Option<&'static str> {
        match (&self.entries, &self.accounts) {
            (None, _) => Some("manifest"),
            (Some(entries), None) if !entries.is_empty() => Some("file in state/"),
            _ => None,
        }
    }
}

fn read_with<T>(
    folder: &Folder,
    name: &Name,
    parse: impl Fn(&[u8]) -> anyhow::Result<T>,
) -> anyhow::Result<Option<T>> {
    let read = || folder.read(name)?.as_deref().map(parse).transpose();
    read().with_context(|| format!("cannot use {name} in {}", Text::of(folder.path())))
}

pub(super) fn encode(accounts: &[(Name, SavedAccount)]) -> Vec<u8> {
    fn total(total: &Total) -> state::Total<'_> {
        state::Total {
            frame: total.frame.as_ref().into(),
            counts: total.counts.as_ref().into(),
        }
    }
    fn load<'a>(
        ((key, foreign), counts): (&'a (LoadKey, Foreign), &'a Option<Arc<Counts>>),
    ) -> state::Load<'a> {
        state::Load {
            image: key.image,
            bias: key.bias,
            file: key.file,
            foreign_counts: counts.as_deref().map(Into::into),
            foreign_flags: foreign.flags.as_deref().map(Into::into),
            awaited: foreign.awaited.as_deref().map(Into::into),
        }
    }
    let unpack = |(_, account): &(Name, SavedAccount)| {
        let loads = account.loads.iter();
        Vec::from_iter(loads.map(|(_, foreign)| foreign.counts.as_ref().map(Packable::unpacked)))
    };
    let unpacked: Vec<_> = accounts.iter().map(unpack).collect();
    let accounts =
        (accounts.iter().zip(&unpacked)).map(|((name, account), unpacked)| state::Account {
            file: name.to_string(),
            loads: account.loads.iter().zip(unpacked).map(load).collect(),
            unloaded: account.unloaded.as_ref().map(total),
            total: account.total.as_ref().map(total),
            refusal: account.refusal.clone(),
            is_inherited: account.is_inherited,
        });
    state::encode(&accounts.collect::<Vec<_>>())
}

fn decode(bytes: &[u8]) -> anyhow::Result<Vec<(Name, SavedAccount)>> {
    let total = |total: state::Total<'_>| Total::new(total.frame.into(), total.counts.into());
    let counts = |counts: state::Counts<'_>| Arc::new(Counts::from(counts));
    let load = |load: state::Load<'_>| {
        let key = LoadKey {
            image: load.image,
            bias: load.bias,
            file: load.file,
        };
        let foreign = Foreign {
            counts: load.foreign_counts.map(counts).map(Packable::Plain),
            flags: load.foreign_flags.map(counts),
            awaited: load.awaited.map(counts),
        };
        (key, foreign)
    };
    let accounts = state::decode(bytes)?.into_iter().filter_map(|account| {
        let saved = SavedAccount {
            loads: account.loads.into_iter().map(load).collect(),
            unloaded: account.unloaded.map(total),
            total: account.total.map(total),
            refusal: account.refusal,
            is_inherited: account.is_inherited,
        };
        Some((Name::parse(&account.file)?, saved))
    });
    Ok(accounts.collect())
}

#[cfg(test)]
mod tests {
    use super::{decode, encode};

    const VERSION_1: &[u8] =
        include_bytes!("../../../tests/reference/folder-v1/state/31581.31e3c6d95c88edf8");

    #[test]
    fn a_damaged_state_is_read_or_refused() {
        let mut random = fastrand::Rng::with_seed(5);
        let read = (0..5000).filter(|_| {
            let mut bytes = VERSION_1.to_vec();
            crate::reading::sample::damage(&mut bytes, VERSION_1.len(), &mut random);
            decode(&bytes).is_ok()
        });
        assert!((100..4900).contains(&read.count()));
    }

    #[test]
    fn a_state_of_version_1_opens_and_is_written_the_same() {
        let accounts = decode(VERSION_1).unwrap();
        let account = |module| {
            let found = accounts.iter().find(|it| it.0.file().contains(module));
            &found.unwrap().1
        };
        assert!(account("steps").is_inherited && account("steps").loads.len() == 1);
        let closed = account("libplugin").unloaded.as_ref().unwrap();
        assert_eq!(closed.counts.counters, 5_u64.to_le_bytes());
        assert_eq!(encode(&accounts), VERSION_1);
    }
}
