//! Changing several files of a folder at once, as sealing a window must.
//!
//! The new files are staged and synced, then a plan is written that names them and the files that
//! go, and only then is it carried out. Whoever begins the next change finishes a plan that was cut
//! short. Staged files are named after their plan, so carrying out an old plan again does nothing.

use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::ensure;

use super::Folder;
use crate::format::{Name, SumPlan, short_hash};
use crate::process::boot_id;

const LOCK_PATIENCE: Duration = Duration::from_secs(60);
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// For the agent's own threads, since a file system may have no locks.
static TURN: Mutex<()> = Mutex::new(());

#[cfg(test)]
thread_local! {
    /// The agent is as if killed after this many more steps.
    pub(crate) static STEPS_LEFT: std::cell::Cell<usize> = const { std::cell::Cell::new(usize::MAX) };
}

fn step(act: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    #[cfg(test)]
    STEPS_LEFT.set((STEPS_LEFT.get().checked_sub(1)).ok_or(io::ErrorKind::Interrupted)?);
    act()
}

/// While this lives, no other agent seals, sums or picks a window to send.
pub(crate) struct Changes<'a> {
    folder: &'a Folder,
    notes: Vec<Name>,
    id: String,
    plan: SumPlan,
    lock: Option<File>,
    _turn: MutexGuard<'static, ()>,
}

pub(crate) fn random_number() -> u64 {
    RandomState::new().hash_one(())
}

fn this_boot() -> String {
    short_hash(&[boot_id().as_bytes()])
}

fn staged(id: &str, index: usize) -> Name {
    Name::in_upload(format_args!("{id}.{index}.staged"))
}

/// None where the file system has no locks.
fn lock(folder: &Folder) -> anyhow::Result<Option<File>> {
    let Some(file) = folder.open_lock(&Name::in_upload("lock"))? else {
        return Ok(None);
    };
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(_)) => return Ok(None),
            Err(TryLockError::WouldBlock) => thread::sleep(ASK_AGAIN_AFTER),
        }
        ensure!(
            began.elapsed() < LOCK_PATIENCE,
            "another profdrain has kept upload/lock for a minute"
        );
    }
}

impl<'a> Changes<'a> {
    pub(crate) fn begin(folder: &'a Folder) -> anyhow::Result<Self> {
        let mut changes = Self {
            _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner),
            lock: lock(folder)?,
            notes: folder.list_in(Name::UPLOAD)?,
            id: format!("{}-{:016x}", this_boot(), random_number()),
            plan: SumPlan::default(),
            folder,
        };
        let is_left_over = |it: &Name| it.stem(".plan").or(it.stem(".staged")).is_some();
        if changes.notes.iter().any(is_left_over) {
            changes.recover()?;
            changes.notes = folder.list_in(Name::UPLOAD)?;
        }
        Ok(changes)
    }

    /// None for a folder from which nothing was ever uploaded.
    pub(super) fn begin_if_uploaded(folder: &'a Folder) -> anyhow::Result<Option<Self>> {
        let is_uploaded = !folder.list_in(Name::UPLOAD)?.is_empty();
        is_uploaded.then(|| Self::begin(folder)).transpose()
    }

    fn recover(&self) -> anyhow::Result<()> {
        for name in &self.notes {
            if let Some(id) = name.stem(".plan")
                && let Some(bytes) = self.folder.read(name)?
            {
                self.carry_out(id, &SumPlan::parse(name, &bytes)?)?;
            }
        }
        // A lock may not reach another machine, which may be staging just now.
        let boot = this_boot();
        for name in self.notes.iter().filter(|it| it.stem(".staged").is_some()) {
            let age = self.folder.modified(name).and_then(|it| it.elapsed().ok());
            if self.lock.is_some() && name.file().starts_with(&boot)
                || age > Some(Duration::from_hours(24))
            {
                step(|| self.folder.remove(name))?;
            }
        }
        Ok(())
    }

    /// The files of `upload/` before these changes, sorted.
    pub(crate) fn notes(&self) -> &[Name] {
        &self.notes
    }

    pub(crate) fn write(&mut self, name: &Name, bytes: &[u8]) -> io::Result<()> {
        let staged = staged(&self.id, self.plan.install.len());
        step(|| self.folder.write_durably(&staged, &[bytes]))?;
        self.plan.install.push(name.to_string());
        Ok(())
    }

    pub(crate) fn remove(&mut self, name: &Name) {
        self.plan.remove.push(name.to_string());
    }

    /// After a failure, either none of the changes will be made or the next [`Self::begin`] makes all.
    pub(crate) fn commit(self) -> io::Result<()> {
        if self.plan.install.is_empty() && self.plan.remove.is_empty() {
            return Ok(());
        }
        let name = Name::in_upload(format_args!("{}.plan", self.id));
        step(|| self.folder.write_durably(&name, &[self.plan.to_bytes()]))?;
        self.carry_out(&self.id, &self.plan)
    }

    /// Renames files of `upload/` one by one, in a way that outlasts a power cut.
    pub(crate) fn rename(self, names: &[(Name, Name)]) -> io::Result<()> {
        (names.iter()).try_for_each(|(from, to)| step(|| self.folder.rename(from, to)))?;
        self.folder.sync()
    }

    fn carry_out(&self, id: &str, plan: &SumPlan) -> io::Result<()> {
        for name in plan.remove.iter().filter_map(|text| Name::parse(text)) {
            step(|| self.folder.remove(&name))?;
        }
        for (index, text) in plan.install.iter().enumerate() {
            if let Some(name) = Name::parse(text) {
                step(|| self.folder.rename(&staged(id, index), &name))?;
            }
        }
        self.folder.sync()?;
        step(|| (self.folder).remove(&Name::in_upload(format_args!("{id}.plan"))))
    }
}

impl Drop for Changes<'_> {
    /// A child that was forked meanwhile would keep the lock.
    fn drop(&mut self) {
        let _ = self.lock.as_ref().map(File::unlock);
    }
}
