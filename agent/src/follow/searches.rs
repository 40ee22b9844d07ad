//! Finding out what new modules ask of their profile runtimes, without keeping a thread held for it.
//!
//! That takes a search of all their code. Large files are searched on another thread, and the process
//! waits only for a part of its hold. If the answer comes later, it has run with no site armed for it.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError, channel};
use std::thread;
use std::time::Duration;

use crate::counts::{LoadKey, Refusal};
use crate::format::Name;
use crate::image::HostModule;
use crate::module::HostFile;
use crate::process::{Thread, shortage};

/// Such a file is searched in about a millisecond.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// The process waits for this fraction of the hold's time.
const PARTS_OF_A_HOLD: u32 = 4;

/// The searches that a process has not waited for.
#[derive(Default)]
pub(super) struct LateSearches {
    /// Each is disconnected when its thread has ended.
    threads: Vec<Receiver<()>>,
    /// Their modules may be unloaded meanwhile.
    profiles: Vec<(Name, Arc<HostFile>)>,
}

impl LateSearches {
    /// Returns the loads that must run on with no answer. Give them to [`Self::add`].
    pub(super) fn search<'a>(
        &mut self,
        modules: impl Iterator<Item = &'a HostModule>,
        thread: Thread,
        hold_timeout: Duration,
    ) -> Vec<(LoadKey, Arc<HostFile>)> {
        let (mut loads, mut large) = (Vec::new(), Vec::new());
        for module in modules.filter(|it| it.layout().is_some() && it.file.runtime_use().is_none())
        {
            match shortage::or_fail(|| thread.open_mapped(&module.mapping)) {
                Ok(Ok(opened)) if is_small(&module.file) => module.file.find_runtime_use(&opened),
                Ok(Ok(opened)) => large.push((module.file.clone(), opened)),
                // It is gone already.
                Ok(Err(_)) => continue,
                Err(_) => {}
            }
            loads.push((module.key, module.file.clone()));
        }
        if !large.is_empty() {
            let end = search_aside(large);
            if end.recv_timeout(hold_timeout / PARTS_OF_A_HOLD) == Err(RecvTimeoutError::Timeout) {
                self.threads.push(end);
            }
        }
        loads.retain(|(_, file)| file.runtime_use().is_none());
        loads
    }

    pub(super) fn add(&mut self, profile: Name, file: Arc<HostFile>) {
        self.profiles.push((profile, file));
    }

    /// Until the answers are taken, no reading is known to be right.
    pub(super) fn are_open(&self) -> bool {
        !self.profiles.is_empty()
    }

    pub(super) fn wait(&mut self) {
        self.threads.drain(..).for_each(|end| _ = end.recv());
    }

    /// The profiles that cannot be right. Nothing is taken while a search is under way.
    pub(super) fn take_refusals(&mut self) -> Vec<(Name, Refusal)> {
        (self.threads).retain(|end| end.try_recv() == Err(TryRecvError::Empty));
        if !self.threads.is_empty() {
            return Vec::new();
        }
        let refused = self.profiles.drain(..).filter_map(|(name, file)| {
            let refusal = match file.runtime_use() {
                None => Some(Refusal::SeenTooLate),
                Some(_) => file.merges_by_itself().then_some(Refusal::SearchedTooLate),
            };
            Some((name, refusal?))
        });
        refused.collect()
    }
}

fn is_small(file: &HostFile) -> bool {
    let lengths = file.segments().iter().map(|segment| segment.file_len);
    lengths.fold(0, u64::saturating_add) <= SMALL_FILE_BYTES
}

/// The result is disconnected when that is done, or at once if there is no thread to be had.
fn search_aside(files: Vec<(Arc<HostFile>, File)>) -> Receiver<()> {
    let (under_way, end) = channel();
    let _ = thread::Builder::new().name("search".into()).spawn(move || {
        (files.iter()).for_each(|(file, opened)| file.find_runtime_use(opened));
        drop(under_way);
        // The first probe in such a file would otherwise wait for this, and in a hold.
        (files.iter()).for_each(|(file, opened)| _ = file.may_move_code(opened));
    });
    end
}
