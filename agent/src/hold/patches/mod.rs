//! Holds at a target's own calls that need only ptrace: a jump in the process's private copy of its
//! code leads to a stub, in which the thread stops for the tracer. `module/patch` says what the
//! bytes are. Here they are written, and put back.

mod code;
mod fallback;
mod in_use;
mod trial;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use nix::unistd::getpid;
use tracing::warn;

use self::code::Code;
pub(crate) use self::fallback::{Fallback, PatchesFirst};
use self::in_use::{InUse, Unfinished, if_paused_easily, while_held, while_paused};
pub(crate) use self::trial::{TrialError, try_patches};
use super::tracer::{Pauser, only_thread};
use super::{Hold, LinkerSteps, Site, SiteFiles, SiteKind, Traps};
use crate::module::{Edit, Function, NoPatch, PatchPlan};
use crate::process::Process;

#[derive(Clone, Debug, thiserror::Error)]
enum PatchError {
    #[error(transparent)]
    NoPatch(#[from] NoPatch),
    #[error("its code cannot be patched: {0}")]
    Io(Arc<io::Error>),
    #[error("something else has changed its code")]
    Foreign,
    #[error(transparent)]
    Unfinished(#[from] Unfinished),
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
    pauser: Pauser,
    code: Option<Code>,
    /// Those of which something may be in the process, whoever wrote it.
    placed: Vec<Placed>,
    has_missed: bool,
}

impl Placed {
    fn is_same(&self, other: &Self) -> bool {
        self.bias == other.bias && Arc::ptr_eq(&self.plan, &other.plan)
    }

    fn all_jumps(&self) -> impl Iterator<Item = &Edit> + Clone {
        (self.plan.jumps.iter()).flat_map(|(_, jumps)| jumps.iter().flatten())
    }

    /// Puts the functions' bytes back, and the stub's too unless a thread may yet run them. False
    /// if that must be tried again.
    fn undo(&self, code: &Code, in_use: &InUse) -> bool {
        let Self { bias, plan } = self;
        if !(self.all_jumps()).all(|jump| in_use.is_still() && code.undo(*bias, jump).is_ok()) {
            return false;
        }
        let is_unused = plan.beyond.iter().all(|beyond| code.has(*bias, beyond))
            && !plan.stubs.iter().any(|stub| in_use.is_in(*bias, stub))
            && in_use.is_still();
        if is_unused {
            // Bytes that nothing runs may as well stay.
            let _ = (plan.stubs.iter()).try_for_each(|stub| code.undo(*bias, stub));
        }
        true
    }

    fn has_stub_in(&self, code: &Code) -> bool {
        (self.plan.stubs.first()).is_some_and(|stub| code.has(self.bias, stub))
    }
}

/// The plans whose stubs are known to be whole. Many sites share one.
#[derive(Default)]
struct WholeStubs(Vec<Placed>);

impl WholeStubs {
    /// `check` is asked only until it has once succeeded for a plan.
    fn ensure<E>(
        &mut self,
        placed: &Placed,
        check: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        if !self.0.iter().any(|it| it.is_same(placed)) {
            check()?;
            self.0.push(placed.clone());
        }
        Ok(())
    }
}

impl Wanted {
    fn is_armed(&self, code: &Code, whole: &mut WholeStubs) -> bool {
        let has = |edits: &[Edit]| edits.iter().all(|edit| code.has(self.placed.bias, edit));
        let has_stubs = || has(&self.placed.plan.stubs).then_some(()).ok_or(());
        has(&self.jumps) && whole.ensure(&self.placed, has_stubs).is_ok()
    }

    /// Whether a probe at its site would be left whole.
    fn spares_site(&self) -> bool {
        let site = self.site.address.linked(self.placed.bias);
        self.jumps.iter().all(|jump| jump.address != site)
    }

    /// The stub comes first, so that the code is whole after each write.
    fn write(&self, code: &Code, in_use: &InUse, whole: &mut WholeStubs) -> Result<(), PatchError> {
        let Placed { bias, plan } = &self.placed;
        if !(self.jumps.iter()).all(|it| code.may_jump(*bias, it, self.placed.all_jumps())) {
            return Err(PatchError::Foreign);
        }
        whole.ensure(&self.placed, || {
            if !plan.stubs.iter().all(|stub| code.has_part_of(*bias, stub)) {
                return Err(PatchError::Foreign);
            }
            Ok((plan.stubs.iter()).try_for_each(|stub| code.apply(*bias, stub))?)
        })?;
        for jump in &self.jumps {
            if in_use.is_amid(*bias, jump) || !in_use.is_still() {
                return Err(Unfinished::Busy.into());
            }
            code.apply(*bias, jump)?;
        }
        Ok(())
    }
}

impl Patches {
    pub(crate) fn new(process: Arc<Process>, pauser: Pauser) -> Self {
        Self {
            process,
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
        files: &dyn SiteFiles,
        hold: Option<&Hold>,
        may_write: bool,
    ) -> Vec<(Site, String)> {
        self.has_missed = self.may_have_missed();
        if let Err(cause) = self.open_code(hold) {
            let cause = PatchError::from(cause).to_string();
            return sites.iter().map(|&site| (site, cause.clone())).collect();
        }
        let mut lacking = Vec::new();
        let mut wanted = self.plan(sites, files, &mut lacking);
        let code = self.code.as_ref().expect("it was just opened");
        let mut whole = WholeStubs::default();
        wanted.retain(|it| !it.is_armed(code, &mut whole));
        let mut cause = PatchError::NotWritten;
        if may_write && !wanted.is_empty() {
            let written = while_paused(&self.process, &self.pauser, hold, |in_use| {
                // A library may have been replaced since the last pause.
                let mut whole = WholeStubs::default();
                wanted.retain(|it| match it.write(code, in_use, &mut whole) {
                    Ok(()) => false,
                    Err(PatchError::Unfinished(_)) => true,
                    Err(cause) => {
                        lacking.push((it.site, cause));
                        false
                    }
                });
                wanted.is_empty()
            });
            cause = written.err().map_or(cause, PatchError::from);
        }
        lacking.extend(wanted.iter().map(|it| (it.site, cause.clone())));
        (lacking
            .into_iter()
            .map(|(site, cause)| (site, cause.to_string())))
        .collect()
    }

    /// Patches all of `sites`, and has `withdraw` end the probes there. The only thread is held
    /// throughout, so that each call meets exactly one of the two. False if the probes stay.
    fn take_over(
        &mut self,
        sites: &[Site],
        files: &dyn SiteFiles,
        hold: &Hold,
        withdraw: impl FnOnce(),
    ) -> bool {
        if self.open_code(Some(hold)).is_err() {
            return false;
        }
        let mut lacking = Vec::new();
        let wanted = self.plan(sites, files, &mut lacking);
        let code = self.code.as_ref().expect("it was just opened");
        let write = |in_use: &InUse| {
            let mut whole = WholeStubs::default();
            let is_written = (wanted.iter()).all(|it| it.write(code, in_use, &mut whole).is_ok());
            is_written.then(withdraw).is_some()
        };
        let has_taken_over =
            lacking.is_empty() && wanted.iter().all(Wanted::spares_site) && while_held(hold, write);
        if !has_taken_over {
            self.disarm();
        }
        has_taken_over
    }

    /// Lets `arm` put something else at `sites`, and then takes the patches out. All threads stand
    /// still meanwhile, so that each call meets exactly one of the two. False if nothing has changed.
    fn give_way(&mut self, sites: &[Site], arm: impl FnOnce() -> bool) -> bool {
        let Some(code) = (self.code.as_ref()).filter(|_| !self.placed.is_empty()) else {
            return arm();
        };
        let is_on_the_way = |in_use: &InUse| {
            let is_in_stub =
                |it: &Placed| it.plan.stubs.iter().any(|stub| in_use.runs(it.bias, stub));
            self.placed.iter().any(is_in_stub)
                || sites
                    .iter()
                    .any(|site| in_use.is_near(site.address, PatchPlan::REACH))
        };
        let has_given_way = if_paused_easily(&self.process, &self.pauser, |in_use| {
            let is_armed = !is_on_the_way(in_use) && arm();
            // A write fails only in a process that has been killed.
            let mut jumps = (self.placed.iter().filter(|_| is_armed))
                .flat_map(|placed| placed.all_jumps().map(|jump| (placed.bias, jump)));
            let _ = jumps.try_for_each(|(bias, jump)| code.undo(bias, jump));
            is_armed
        });
        if has_given_way {
            (self.has_missed, self.code) = (self.may_have_missed(), None);
            self.placed.clear();
        }
        has_given_way
    }

    fn open_code(&mut self, hold: Option<&Hold>) -> io::Result<()> {
        let code = match self.code.take() {
            Some(code) => code,
            None => Code::open(only_thread(hold).map_or_else(|| self.process.live_thread(), Ok)?)?,
        };
        self.placed.retain(|placed| placed.has_stub_in(&code));
        self.code = Some(code);
        Ok(())
    }

    fn plan(
        &mut self,
        sites: &[Site],
        files: &dyn SiteFiles,
        lacking: &mut Vec<(Site, PatchError)>,
    ) -> Vec<Wanted> {
        let mut by_load = BTreeMap::<_, Vec<Site>>::new();
        for site in sites {
            let load = (site.file, site.address.linked(site.offset));
            by_load.entry(load).or_default().push(*site);
        }
        let mut wanted = Vec::new();
        for sites in by_load.into_values() {
            let placed = self.place(&sites, files);
            for site in sites {
                let planned = placed.clone().and_then(|placed| {
                    let function = Function {
                        kind: site.kind,
                        address: site.address.linked(placed.bias),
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
    fn place(&mut self, sites: &[Site], files: &dyn SiteFiles) -> Result<Placed, PatchError> {
        let file = files.analysed(&sites[0]).ok_or(PatchError::Foreign)?;
        let linked = (file.code_address(sites[0].offset)).ok_or(PatchError::Foreign)?;
        let bias = sites[0].address.linked(linked);
        let notifier = sites.iter().find(|it| it.kind == SiteKind::DeviceLoader);
        let notifier = notifier.map(|it| it.address.linked(bias));
        let plan = match file.known_patch_plan(notifier) {
            None => file.patch_plan(&files.open(&sites[0])?, notifier),
            known => known,
        };
        let placed = Placed {
            bias,
            plan: plan.ok_or(PatchError::Foreign)?,
        };
        if !self.placed.iter().any(|it| it.is_same(&placed)) {
            self.placed.push(placed.clone());
        }
        Ok(placed)
    }
}

impl Traps for Patches {
    fn arm(
        &mut self,
        wanted: &[Site],
        files: &dyn SiteFiles,
        hold: Option<&Hold>,
    ) -> Vec<(Site, String)> {
        self.patch(wanted, files, hold, true)
    }

    fn pass_linker_steps(&mut self, steps: LinkerSteps) {
        if !self.placed.is_empty() {
            self.pauser.pass_linker_steps(self.process.pid(), steps);
        }
    }

    fn disarm(&mut self) {
        let (Some(code), mut placed) = (self.code.take(), std::mem::take(&mut self.placed)) else {
            return;
        };
        placed.retain(|placed| placed.has_stub_in(&code));
        if placed.is_empty() {
            return;
        }
        // A longer plan goes first, since the shorter one's stub must stay while that is there.
        placed.sort_by_key(|placed| std::cmp::Reverse(placed.plan.jumps.len()));
        let undo = |in_use: &InUse| placed.iter().all(|it| it.undo(&code, in_use));
        // One that has ended or been let go cannot be paused, which is no news.
        let status = || self.process.live_thread().ok()?.status().ok();
        let is_traced = || status().is_some_and(|it| it.tracerpid == getpid().as_raw());
        if let Err(cause) = while_paused(&self.process, &self.pauser, None, undo)
            && is_traced()
        {
            warn!("pid {} keeps its patches: {cause}", self.process.pid());
        }
    }

    /// It cannot be paused any more, so its patches stay.
    fn note_untraced(&mut self) {
        self.placed.clear();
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
