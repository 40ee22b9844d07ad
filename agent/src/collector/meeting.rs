//! Meeting a process that was running before the agent came.

use std::sync::Arc;

use anyhow::ensure;
use tracing::warn;

use super::follower::Follower;
use super::image::Image;
use super::load::LoadKey;
use crate::events::Origin;
use crate::process::AccessError;
use crate::store::Folder;
use crate::text::Text;

impl Follower {
    /// Meets a process that is running already. With `since`, the counts of the snapshot in that
    /// folder will be taken off.
    pub(super) fn meet(&mut self, since: Option<Arc<Folder>>) -> anyhow::Result<()> {
        let pid = self.process.pid();
        let explain = |cause| AccessError::explain(pid, cause);
        let thread = self.process.live_thread().map_err(explain)?;
        self.ledger.watch.origin = Origin::Attach;
        self.is_borrower = self.process.borrows_memory();
        if self.is_borrower {
            return Ok(());
        }
        let as_baseline = since.is_some();
        if as_baseline {
            self.ledger.remove_earlier_files();
        }
        let folder = since.unwrap_or_else(|| self.ledger.context.store.folder());
        let record = self.ledger.record_in(folder.clone())?;
        ensure!(
            !(as_baseline && record.is_empty()),
            "{} has no snapshot of {}; take one there first",
            Text::of(folder.path()),
            self.ledger.who()
        );

        let image = self.image.insert(Image::open(thread).map_err(explain)?);
        image
            .update_host(thread, &mut self.ledger)
            .map_err(explain)?;
        image.update_code_objects(thread, &mut self.ledger);
        let is_new = record.is_empty();
        self.ledger.resume(record, as_baseline);
        if let Some(folder) = self.ledger.context.daemon_folder.get().cloned()
            && let Ok(record) = self.ledger.record_in(folder)
        {
            self.ledger.borrow(record);
        }
        if is_new && self.process.is_unexeced_fork() && !self.ledger.knows_birth() {
            self.mark_inherited_counts();
        }
        if as_baseline {
            self.refuse_unsubtractable();
        }
        self.arm(thread);
        Ok(())
    }

    fn mark_inherited_counts(&mut self) {
        let mut accounts = self
            .ledger
            .accounts
            .values_mut()
            .filter(|account| !account.is_on_device() && !account.is_shared)
            .peekable();
        if accounts.peek().is_some() {
            accounts.for_each(|account| account.entry.inherited_counts = true);
            warn!(
                "{} was forked before profdrain came, so its counts include its parent's up to the fork; `snapshot --since` leaves them out",
                self.ledger.who()
            );
        }
    }

    fn refuse_unsubtractable(&mut self) {
        let unsubtractable =
            |(key, load): (LoadKey, &super::load::Load)| Some((key, load.layout.unsubtractable()?));
        for (key, what) in self
            .ledger
            .loads()
            .filter_map(unsubtractable)
            .collect::<Vec<_>>()
        {
            self.ledger.refuse_difference(
                key,
                &format!(
                    "it has {what}, which cannot be subtracted; take a snapshot without --since"
                ),
            );
        }
    }
}
