//! Why eBPF programs do not load.

use crate::process::Place;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ProbesError {
    /// `needed` has the capabilities' names without `CAP_`.
    #[error("eBPF needs root, or the capabilities {}", listed(needed))]
    NoRights { needed: &'static [&'static str] },
    #[error(
        "this kernel is too old: the probes need what Linux 6.1 has, and the daemon what 5.10 has"
    )]
    OldKernel,
    /// The message has the cause, which as a source would be printed again.
    #[error("cannot load the eBPF probes: {0:#}")]
    Other(anyhow::Error),
}

impl ProbesError {
    /// What to do where eBPF programs do not load.
    pub(crate) fn remedy(&self) -> String {
        match self {
            Self::NoRights { needed } => Place::here().to_get(needed),
            Self::OldKernel => "boot a newer kernel".into(),
            Self::Other(_) => "use a kernel with CONFIG_BPF_SYSCALL, CONFIG_UPROBE_EVENTS and \
                                  CONFIG_DEBUG_INFO_BTF, and a security policy that allows bpf()"
                .into(),
        }
    }
}

impl From<anyhow::Error> for ProbesError {
    fn from(cause: anyhow::Error) -> Self {
        Self::Other(cause)
    }
}

fn listed(names: &[&str]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}
