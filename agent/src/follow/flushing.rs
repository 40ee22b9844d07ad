//! Reading a process's code objects with the GPU's cache written back, where that is wanted.

use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use tracing::{info, warn};

use crate::counts::{LoadKey, Reading};
use crate::hold::{FlushError, Flusher};
use crate::process::Process;
use crate::reading::ReadError;
use crate::store::Profiles;

/// Readings that the ledger has yet to hear of.
pub(super) type Copies = Vec<(LoadKey, Result<Reading, ReadError>)>;

#[derive(Default)]
pub(super) struct Flushing {
    is_killed: bool,
    /// Each kind of failure is told once.
    told: RefCell<HashSet<Discriminant<FlushError>>>,
}

impl Flushing {
    /// A signal has ended the process, so nothing can harm it any more.
    pub(super) fn note_killed(&mut self) {
        self.is_killed = true;
    }

    /// `copy` reads one or more code objects of `process`.
    pub(super) fn copy(
        &self,
        flusher: Option<&Flusher>,
        process: &Arc<Process>,
        profiles: &Profiles,
        copy: impl FnOnce() -> Copies,
    ) -> Copies {
        let Some(flusher) = flusher.filter(|it| it.is_wanted(self.is_killed)) else {
            return copy();
        };
        let modules = (profiles.ledger().loads()).filter_map(|key| profiles.module_of(key));
        let mut targets = modules.map(|module| &module.target);
        let (mut copies, flushed) =
            match targets.find(|it| !self.is_killed && debug_mode_disturbs(it)) {
                Some(target) => (copy(), Err(FlushError::WouldDisturb(target.clone()))),
                None => flusher.during(process, self.is_killed, copy),
            };
        let mut readings = copies.iter_mut().filter_map(|(_, it)| it.as_mut().ok());
        match flushed {
            Ok(()) => readings.for_each(|reading| reading.is_flushed = true),
            Err(cause) => {
                if readings.next().is_some() && self.told.borrow_mut().insert(discriminant(&cause))
                {
                    let who = profiles.manifest().who();
                    let message = format!(
                        "{who}: the GPU's cache was not flushed, so device counts may lag: {cause}"
                    );
                    // Unless the user has asked for flushes, a marked reading is what was expected.
                    match flusher.is_wanted(false) {
                        true => warn!("{message}"),
                        false => info!("{message}"),
                    }
                }
            }
        }
        copies
    }
}

/// In debug mode the driver refuses a process what cooperative launches need: on gfx11, where it
/// refuses CU masks too, and before gfx90a with some firmware.
fn debug_mode_disturbs(target: &str) -> bool {
    let is_early = (target.starts_with("gfx90") && target != "gfx90a") || target == "gfx9-generic";
    is_early || target.starts_with("gfx11")
}

#[cfg(test)]
mod tests {
    use super::debug_mode_disturbs;

    #[test]
    fn a_living_process_is_spared_debug_mode_where_its_calls_could_fail() {
        for target in [
            "gfx906",
            "gfx908",
            "gfx9-generic",
            "gfx1100",
            "gfx11-generic",
        ] {
            assert!(debug_mode_disturbs(target), "{target}");
        }
        for target in ["host", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1201"] {
            assert!(!debug_mode_disturbs(target), "{target}");
        }
    }
}
