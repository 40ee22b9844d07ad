//! Choosing what catches a program's own calls, by trying each way. `doctor` shares this.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use tracing::{debug, warn};

use super::breakpoints::check_breakpoints;
use super::patches::{Fallback, Patches, PatchesFirst, TrialError, try_patches};
use super::probes::Probes;
use super::{ProcessKey, Tracer, Trapped, Traps};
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
pub(crate) struct HoldOptions {
    pub(crate) mechanism: Mechanism,
    /// Without the tracer, the probes work alone.
    pub(crate) trace: bool,
    pub(crate) patch: bool,
    pub(crate) hold_timeout: Duration,
}

/// The mechanisms that are in use.
pub(crate) struct Mechanisms {
    options: HoldOptions,
    main: Mechanism,
    probes: Option<Probes>,
    has_patches: bool,
}

impl Mechanism {
    /// What [`Self::Auto`] comes to.
    pub(crate) fn best_of(probes: Option<&Probes>, has_patches: bool) -> Self {
        match probes {
            Some(probes) if probes.links_are_cheap() || !has_patches => Self::Probes,
            _ if has_patches => Self::Patches,
            _ if check_breakpoints().is_ok() => Self::Breakpoints,
            _ => Self::Tracer,
        }
    }
}

impl Mechanisms {
    /// Call it within a tokio runtime.
    pub(crate) fn choose(options: HoldOptions) -> anyhow::Result<Self> {
        let HoldOptions {
            mechanism,
            trace,
            patch,
            hold_timeout,
        } = options;
        ensure!(
            trace || matches!(mechanism, Mechanism::Auto | Mechanism::Probes),
            "--no-trace works with the probes alone; leave out --mode"
        );
        ensure!(
            patch || mechanism != Mechanism::Patches,
            "--no-patch rules out --mode patches"
        );
        let mut choice = Self {
            options,
            main: mechanism,
            probes: None,
            has_patches: mechanism == Mechanism::Patches,
        };
        match mechanism {
            Mechanism::Auto if trace => {
                let (probes, patches) = thread::scope(|scope| {
                    let trial =
                        patch.then(|| thread::Builder::new().spawn_scoped(scope, try_patches));
                    let probes =
                        Probes::load(hold_timeout).inspect_err(|it| debug!("no probes: {it}"));
                    let outcome = |trial: io::Result<ScopedJoinHandle<'_, _>>| match trial {
                        Ok(trial) => trial.join().expect("the trial does not panic"),
                        Err(_) => try_patches(),
                    };
                    (probes, trial.map(outcome))
                });
                (choice.probes, choice.has_patches) =
                    (probes.ok(), matches!(patches, Some(Ok(()))));
                choice.main = Mechanism::best_of(choice.probes.as_ref(), choice.has_patches);
                choice.explain(patches.and_then(Result::err));
            }
            Mechanism::Auto | Mechanism::Probes => {
                choice.main = Mechanism::Probes;
                let probes = Probes::load(hold_timeout);
                choice.probes = Some(probes.map_err(|it| anyhow!("{it}; {}", it.remedy()))?);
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

    pub(crate) fn options(&self) -> HoldOptions {
        self.options
    }

    /// That of a traced process which was running before the agent came, or is `run`'s command.
    pub(crate) fn main(&self) -> Mechanism {
        self.main
    }

    pub(crate) fn has_probes(&self) -> bool {
        self.probes.is_some()
    }

    pub(crate) fn has_lost_its_probes(&self) -> bool {
        self.probes.as_ref().is_some_and(Probes::are_gone)
    }

    /// No thread must wait in a probe while the agent is stopped.
    pub(crate) fn let_probes_wait(&mut self, may_wait: bool) {
        let patience = match may_wait {
            true => self.options.hold_timeout,
            false => Duration::ZERO,
        };
        self.probes
            .iter_mut()
            .for_each(|it| it.set_patience(patience));
    }

    /// The next thread that comes to a probe. Nothing is lost if the future is dropped.
    pub(crate) async fn next_probe(&mut self) -> (ProcessKey, Trapped) {
        match &mut self.probes {
            Some(probes) => probes.next().await.expect("the runtime outlives its loop"),
            None => pending().await,
        }
    }

    pub(crate) fn try_next_probe(&mut self) -> Option<(ProcessKey, Trapped)> {
        self.probes.as_mut()?.try_next()
    }

    pub(crate) fn has_patches(&self) -> bool {
        self.has_patches
    }

    /// Whether threads can be left to the probes, now or soon.
    pub(crate) fn prepare_for_untraced_threads(&self) -> bool {
        (self.probes.as_ref()).is_some_and(Probes::prepare_for_untraced_threads)
    }

    /// `tracer` is `None` for a process that is not traced.
    pub(crate) fn traps(
        &self,
        key: ProcessKey,
        process: &Arc<Process>,
        prefers_patches: bool,
        tracer: Option<&mut Tracer>,
        files: &Arc<FileCache>,
    ) -> Option<Box<dyn Traps>> {
        let probes =
            (self.probes.as_ref()).map(|probes| probes.traps(key, process.clone(), files.clone()));
        let Some(tracer) = tracer else {
            return probes;
        };
        if !self.has_patches {
            let has_breakpoints = self.main == Mechanism::Breakpoints;
            return probes.or_else(|| has_breakpoints.then(|| tracer.breakpoints(process.pid())));
        }
        let patches = Patches::new(process.clone(), tracer.pauser());
        if self.options.mechanism == Mechanism::Patches {
            return Some(Box::new(patches));
        }
        let fallback = match probes {
            Some(probes) => Fallback::Probes(probes),
            None => Fallback::Breakpoints(tracer.breakpoints(process.pid())),
        };
        let prefers_probes = self.main == Mechanism::Probes && !prefers_patches;
        Some(Box::new(PatchesFirst::new(
            patches,
            fallback,
            prefers_probes,
        )))
    }
}

impl std::fmt::Display for Mechanism {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let value = clap::ValueEnum::to_possible_value(self);
        out.write_str(value.expect("each is a value of --mode").get_name())
    }
}
