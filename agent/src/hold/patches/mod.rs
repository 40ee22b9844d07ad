//! Holds at a target's own calls that need only ptrace: a jump in the process's private copy of its
//! code leads to a stub, in which the thread stops for the tracer. `module/patch` says what the
//! bytes are. Here they are written, and put back.

mod code;
mod fallback;
mod filters;
mod trial;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use self::code::{Code, InUse};
pub(crate) use self::fallback::{Fallback, PatchesFirst};
pub(crate) use self::trial::{TrialError, try_patches};
use super::tracer::Pauser;
use super::{Site, SiteKind, Traps};
use crate::module::{Edit, FileCache, Function, NoPatch, PatchPlan};
use crate::process::Process;

/// How often the process is paused for a jump whose bytes a thread is in the middle of.
const ATTEMPTS: u32 = 20;
const BETWEEN_ATTEMPTS: Duration = Duration::from_micros(200);

#[derive(Clone, Debug, thiserror::Error)]
enum PatchError {
    #[error(transparent)]
    NoPatch(#[from] NoPatch),
    #[error("its code cannot be patched: {0}")]
    Io(Arc<io::Error>),
    #[error("something else has changed its code")]
    Foreign,
    #[error("its threads did not all stop for a patch within --hold-timeout")]
    NotPaused,
    #[error("a thread kept running the very bytes that a patch replaces")]
    Busy,
    #[error("it is not patched")]
    NotWritten,
}

impl From<io::Error> for PatchError {
    fn from(cause: io::Error) -> Self {
        Self::Io(Arc::new(cause))
    }
}

/// A plan at the place where its file is loaded.
#[derive(Clone)]
struct Placed {
    bias: u64,
    plan: Arc<PatchPlan>,
}

/// A wanted site, and the jumps that arm it.
struct Wanted {
    site: Site,
    placed: Placed,
    jumps: Vec<Edit>,
}

pub(crate) struct Patches {
    process: Arc<Process>,
    files: Arc<FileCache>,
    pauser: Pauser,
    code: Option<Code>,
    /// Those of which something may be in the process, whoever wrote it.
    placed: Vec<Placed>,
    has_missed: bool,
}

impl Placed {
    fn all_jumps(&self) -> impl Iterator<Item = &Edit> + Clone {
        (self.plan.jumps.iter()).flat_map(|(_, jumps)| jumps.iter().flatten())
    }

    fn has_stub_in(&self, code: &Code) -> bool {
        (self.plan.stubs.first()).is_some_and(|stub| code.has(self.bias, stub))
    }
}

impl Wanted {
    fn is_armed(&self, code: &Code) -> bool {
        let mut edits = self.jumps.iter().chain(&self.placed.plan.stubs);
        edits.all(|edit| code.has(self.placed.bias, edit))
    }

    /// The stub comes first, so that the code is whole after each write.
    fn write(&self, code: &Code, in_use: &InUse) -> Result<(), PatchError> {
        let Placed { bias, plan } = &self.placed;
        let is_ours = plan.stubs.iter().all(|stub| code.has_part_of(*bias, stub))
            && (self.jumps.iter()).all(|it| code.may_jump(*bias, it, self.placed.all_jumps()));
        if !is_ours {
            return Err(PatchError::Foreign);
        }
        if self.jumps.iter().any(|jump| in_use.is_amid(*bias, jump)) {
            return Err(PatchError::Busy);
        }
        let mut edits = plan.stubs.iter().chain(&self.jumps);
        Ok(edits.try_for_each(|edit| code.apply(*bias, edit))?)
    }
}

impl Patches {
    pub(crate) fn new(process: Arc<Process>, files: Arc<FileCache>, pauser: Pauser) -> Self {
        Self {
            process,
            files,
            pauser,
            code: None,
            placed: Vec::new(),
            has_missed: false,
        }
    }

    /// The sites that are not armed afterwards. Without `may_write`, it only takes note of the
    /// patches that are there.
    fn patch(
        &mut self,
        sites: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
        may_write: bool,
    ) -> Vec<(Site, String)> {
        self.has_missed = self.may_have_missed();
        if let Err(cause) = self.open_code() {
            let cause = PatchError::from(cause).to_string();
            return sites.iter().map(|&site| (site, cause.clone())).collect();
        }
        let mut lacking = Vec::new();
        let mut wanted = self.plan(sites, open, &mut lacking);
        let code = self.code.as_ref().expect("it was just opened");
        wanted.retain(|it| !it.is_armed(code));
        let mut cause = PatchError::NotWritten;
        for attempt in 0..if may_write { ATTEMPTS } else { 0 } {
            if wanted.is_empty() {
                break;
            }
            std::thread::sleep(BETWEEN_ATTEMPTS * attempt);
            let written = self
                .pauser
                .pause(self.process.pid())
                .and_then(|(pause, positions)| {
                    let in_use = InUse::by(&positions);
                    pause.while_it_lasts(|| {
                        wanted.retain(|it| match it.write(code, &in_use) {
                            Ok(()) => false,
                            Err(PatchError::Busy) => true,
                            Err(cause) => {
                                lacking.push((it.site, cause));
                                false
                            }
                        });
                    })
                });
            cause = written.map_or(PatchError::NotPaused, |()| PatchError::Busy);
            if written.is_none() {
                break;
            }
        }
        lacking.extend(wanted.iter().map(|it| (it.site, cause.clone())));
        (lacking
            .into_iter()
            .map(|(site, cause)| (site, cause.to_string())))
        .collect()
    }

    fn open_code(&mut self) -> io::Result<()> {
        let code = match self.code.take() {
            Some(code) => code,
            None => Code::open(self.process.live_thread()?)?,
        };
        self.placed.retain(|placed| placed.has_stub_in(&code));
        self.code = Some(code);
        Ok(())
    }

    fn plan(
        &mut self,
        sites: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
        lacking: &mut Vec<(Site, PatchError)>,
    ) -> Vec<Wanted> {
        let mut by_load = BTreeMap::<_, Vec<Site>>::new();
        for site in sites {
            let load = (site.file, site.address.wrapping_sub(site.offset));
            by_load.entry(load).or_default().push(*site);
        }
        let mut wanted = Vec::new();
        for sites in by_load.into_values() {
            let placed = self.place(&sites, open);
            for site in sites {
                let planned = placed.clone().and_then(|placed| {
                    let function = Function {
                        kind: site.kind,
                        address: site.address.wrapping_sub(placed.bias),
                    };
                    let jumps = placed.plan.jumps_of(function)?.into();
                    Ok(Wanted {
                        site,
                        placed,
                        jumps,
                    })
                });
                match planned {
                    Ok(planned) => wanted.push(planned),
                    Err(cause) => lacking.push((site, cause)),
                }
            }
        }
        wanted
    }

    /// `sites` are all in one segment of one load.
    fn place(
        &mut self,
        sites: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> Result<Placed, PatchError> {
        let opened = open(&sites[0])?;
        let file = self.files.get(&opened)?.ok_or(PatchError::Foreign)?;
        let linked = (file.code_address(sites[0].offset)).ok_or(PatchError::Foreign)?;
        let bias = sites[0].address.wrapping_sub(linked);
        let notifier = sites.iter().find(|it| it.kind == SiteKind::DeviceLoader);
        let plan = file.patch_plan(&opened, notifier.map(|it| it.address.wrapping_sub(bias)));
        let placed = Placed {
            bias,
            plan: plan.ok_or(PatchError::Foreign)?,
        };
        let is_same = |other: &Placed| other.bias == bias && Arc::ptr_eq(&other.plan, &placed.plan);
        if !self.placed.iter().any(is_same) {
            self.placed.push(placed.clone());
        }
        Ok(placed)
    }

    /// Puts the functions' bytes back, and a stub's too unless a thread has yet to return from it.
    fn restore(&mut self) -> Option<()> {
        let code = self.code.as_ref()?;
        self.placed.retain(|placed| placed.has_stub_in(code));
        self.placed.first()?;
        // A longer plan goes first, since the shorter one's stub must stay while that is there.
        (self.placed).sort_by_key(|placed| std::cmp::Reverse(placed.plan.jumps.len()));
        let (pause, positions) = self.pauser.pause(self.process.pid())?;
        let in_use = InUse::by(&positions);
        pause.while_it_lasts(|| {
            for placed @ Placed { bias, plan } in &self.placed {
                let is_unreachable = placed.all_jumps().try_for_each(|it| code.undo(*bias, it));
                let is_unused = is_unreachable.is_ok()
                    && plan.beyond.iter().all(|beyond| code.has(*bias, beyond))
                    && !plan.stubs.iter().any(|stub| in_use.is_in(*bias, stub));
                if is_unused {
                    // Bytes that nothing runs may as well stay.
                    let _ = plan
                        .stubs
                        .iter()
                        .try_for_each(|stub| code.undo(*bias, stub));
                }
            }
        })
    }
}

impl Traps for Patches {
    fn arm(
        &mut self,
        wanted: &[Site],
        open: &dyn Fn(&Site) -> io::Result<File>,
    ) -> Vec<(Site, String)> {
        self.patch(wanted, open, true)
    }

    fn disarm(&mut self) {
        self.restore();
    }

    fn note_exec(&mut self) {
        (self.code, self.has_missed) = (None, false);
        self.placed.clear();
    }

    fn note_leader_gone(&mut self) {}

    /// Another tool's uprobe takes the place of a jump that is its function's first instruction.
    fn may_have_missed(&self) -> bool {
        let is_silenced = |placed: &Placed| {
            placed.plan.jumps.iter().any(|(function, jumps)| {
                let mut first =
                    (jumps.iter().flatten()).filter(|it| it.address == function.address);
                first.any(|jump| {
                    self.code
                        .iter()
                        .any(|code| code.is_silenced(placed.bias, jump))
                })
            })
        };
        self.has_missed || self.placed.iter().any(is_silenced)
    }
}
