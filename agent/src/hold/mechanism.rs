//! Choosing what catches a program's own calls.

use std::time::Duration;

use super::breakpoints::{BreakpointError, check_breakpoints};
use super::probes::{Probes, ProbesError};

/// How threads are made to wait at a program's own calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Mechanism {
    /// The best that the agent's rights and the kernel allow
    #[default]
    Auto,
    /// eBPF uprobes
    Probes,
    /// The processor's breakpoints, which need no privileges
    Breakpoints,
    /// None: collect only what the tracer sees
    Tracer,
}

/// What [`Mechanism::Auto`] comes to, with what speaks against the better ones.
#[derive(Debug)]
pub(crate) enum Choice {
    Probes,
    Breakpoints(ProbesError),
    Tracer(ProbesError, BreakpointError),
}

impl Choice {
    /// Tries each mechanism in turn. Call it within a tokio runtime.
    pub(crate) fn make(hold_timeout: Duration) -> (Self, Option<Probes>) {
        let no_probes = match Probes::load(hold_timeout) {
            Ok(probes) => return (Self::Probes, Some(probes)),
            Err(cause) => cause,
        };
        match check_breakpoints() {
            Ok(()) => (Self::Breakpoints(no_probes), None),
            Err(no_breakpoints) => (Self::Tracer(no_probes, no_breakpoints), None),
        }
    }
}
