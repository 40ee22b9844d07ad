//! The kernels that guests boot.

use std::fmt;

use clap::ValueEnum;
use profdrain_toolchains::Toolchain;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Kernel {
    /// Linux 5.10 under a filter that refuses what came after 4.18
    #[value(name = "4.18")]
    Linux418,
    #[value(name = "5.10")]
    Linux510,
    #[value(name = "6.1")]
    Linux61,
    #[value(name = "6.12")]
    Linux612,
    /// The newest of Debian 13's backports, with /proc/PID/mem as it is on the others
    #[value(name = "7")]
    Linux7,
    /// Linux 6.1 without `bpf` among its security modules; the daemon gets --start-probes
    #[value(name = "6.1-no-lsm")]
    Linux61NoLsm,
    /// Linux 6.12 likewise
    #[value(name = "6.12-no-lsm")]
    Linux612NoLsm,
    /// The newest without that module, where the daemon needs no start probes
    #[value(name = "7-no-lsm")]
    Linux7NoLsm,
}

impl Kernel {
    pub fn toolchain(self) -> Toolchain {
        match self {
            Self::Linux418 | Self::Linux510 => Toolchain::Linux510,
            Self::Linux61 | Self::Linux61NoLsm => Toolchain::Linux61,
            Self::Linux612 | Self::Linux612NoLsm => Toolchain::Linux612,
            Self::Linux7 | Self::Linux7NoLsm => Toolchain::Linux7,
        }
    }

    pub fn lacks_bpf_module(self) -> bool {
        self.needs_start_probes() || self == Self::Linux7NoLsm
    }

    pub fn needs_start_probes(self) -> bool {
        matches!(self, Self::Linux61NoLsm | Self::Linux612NoLsm)
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
