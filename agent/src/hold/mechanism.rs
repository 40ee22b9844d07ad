//! Choosing what catches a program's own calls, by trying each way. `doctor` shares this.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tracing::{debug, warn};

use super::breakpoints::check_breakpoints;
use super::patches::{Fallback, Patches, PatchesFirst, TrialError, try_patches};
use super::probes::{Probes, ProbesError};
use super::{ProcessKey, Tracer, Traps};
use crate::advice::Place;
use crate::module::FileCache;
use crate::process::Process;

/// How threads are made to wait at a program's own calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mechanism {
    /// The best that the agent's rights and the kernel allow
    #[default]
    Auto,
    /// eBPF uprobes
    Probes,
    /// Jumps in the process's own copy of its code, which need only ptrace
    Patches,
    /// The processor's four breakpoints, which need perf events
    Breakpoints,
    /// None: collect only what the tracer sees
    Tracer,
}

/// What the user has asked for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wishes {
    pub(crate) mechanism: Mechanism,
    /// Without the tracer, the probes work alone.
    pub(crate) trace: bool,
    pub(crate) patch: bool,
    pub(crate) hold_timeout: Duration,
}

/// The mechanisms that are in use.
pub(crate) struct Choice {
    is_forced: bool,
    /// That of a traced process which was running before the agent came, or is `run`'s command.
    pub(crate) main: Mechanism,
    pub(crate) probes: Option<Probes>,
    has_patches: bool,
}

impl Choice {
    /// Call it within a tokio runtime.
    pub(crate) fn make(wishes: Wishes) -> anyhow::Result<Self> {
        let Wishes {
            mechanism,
            trace,
            patch,
            hold_timeout,
        } = wishes;
        ensure!(
            trace || matches!(mechanism, Mechanism::Auto | Mechanism::Probes),
            "--no-trace works with the probes alone; leave out --mode"
        );
        ensure!(
            patch || mechanism != Mechanism::Patches,
            "--no-patch rules out --mode patches"
        );
        let mut choice = Self {
            is_forced: true,
            main: mechanism,
            probes: None,
            has_patches: mechanism == Mechanism::Patches,
        };
        match mechanism {
            Mechanism::Auto if trace => {
                let probes = Probes::load(hold_timeout).inspect_err(|it| debug!("no probes: {it}"));
                let patches = patch.then(try_patches);
                choice = Self::best_of(probes.ok(), matches!(patches, Some(Ok(()))));
                choice.explain(patches.and_then(Result::err));
            }
            Mechanism::Auto | Mechanism::Probes => {
                choice.main = Mechanism::Probes;
                let probes = Probes::load(hold_timeout);
                choice.probes = Some(probes.map_err(|it| anyhow!("{it}; {}", remedy_for(&it)))?);
            }
            Mechanism::Patches => try_patches()?,
            Mechanism::Breakpoints => check_breakpoints()?,
            Mechanism::Tracer => {}
        }
        debug!(
            "holding with {}",
            match choice.main {
                _ if !trace => "probes alone".into(),
                Mechanism::Tracer => "the tracer alone".into(),
                main => format!("{main} and the tracer"),
            }
        );
        Ok(choice)
    }

    /// What [`Mechanism::Auto`] comes to.
    pub(crate) fn best_of(probes: Option<Probes>, has_patches: bool) -> Self {
        let main = match &probes {
            Some(probes) if probes.links_are_cheap() || !has_patches => Mechanism::Probes,
            _ if has_patches => Mechanism::Patches,
            _ if check_breakpoints().is_ok() => Mechanism::Breakpoints,
            _ => Mechanism::Tracer,
        };
        Self {
            is_forced: false,
            main,
            probes,
            has_patches,
        }
    }

    fn explain(&self, no_patches: Option<TrialError>) {
        // Taking the first process fails then, with better advice.
        if matches!(no_patches, Some(TrialError::NoTracing(_))) {
            return;
        }
        let no_patches =
            no_patches.map_or("--no-patch forbids patches".into(), |it| it.to_string());
        if !self.has_patches {
            debug!("no patches: {no_patches}");
        }
        if self.main == Mechanism::Tracer
            && let Err(no_breakpoints) = check_breakpoints()
        {
            warn!(
                "collecting only at the end of each process, which misses what it unloads before: {no_patches}, and {no_breakpoints}"
            );
        }
    }

    pub(crate) fn has_patches(&self) -> bool {
        self.has_patches
    }

    /// Linking a probe takes the kernel longer than a young process may live.
    pub(crate) fn patches_it(&self, is_young: bool) -> bool {
        self.has_patches && (is_young || self.main == Mechanism::Patches)
    }

    /// `tracer` is `None` for a process that is not traced.
    pub(crate) fn traps(
        &self,
        key: ProcessKey,
        process: &Arc<Process>,
        is_young: bool,
        tracer: Option<&mut Tracer>,
        files: &Arc<FileCache>,
    ) -> Option<Box<dyn Traps>> {
        let probes = (self.probes.as_ref()).map(|probes| probes.traps(key, process.clone()));
        let Some(tracer) = tracer else {
            return probes;
        };
        if !self.patches_it(is_young) {
            let has_breakpoints = self.main == Mechanism::Breakpoints;
            return probes.or_else(|| has_breakpoints.then(|| tracer.breakpoints(process.pid())));
        }
        let patches = Patches::new(process.clone(), files.clone(), tracer.pauser());
        if self.is_forced {
            return Some(Box::new(patches));
        }
        let fallback = match probes {
            Some(probes) => Fallback::Probes(probes),
            None => Fallback::Breakpoints(tracer.breakpoints(process.pid())),
        };
        Some(Box::new(PatchesFirst::new(patches, fallback)))
    }
}

impl std::fmt::Display for Mechanism {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self);
        out.write_str(value.expect("each is a value of --mode").get_name())
    }
}

/// What to do where eBPF programs do not load.
pub(crate) fn remedy_for(cause: &ProbesError) -> String {
    match cause {
        ProbesError::NoRights { needed } => Place::here().to_get(needed),
        ProbesError::OldKernel => "boot a newer kernel".into(),
        ProbesError::Other(_) => "use a kernel with CONFIG_BPF_SYSCALL, CONFIG_UPROBE_EVENTS and \
                                  CONFIG_DEBUG_INFO_BTF, and a security policy that allows bpf()"
            .into(),
    }
}
