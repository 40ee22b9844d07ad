//! Tests that a machine cannot run.

use std::io::{self, Write};
use std::{env, fs, thread};

use nix::unistd::geteuid;
use profdrain_toolchains::{Error, Toolchain};

/// Returns from the test, with the reason shown, unless this machine meets the [`Need`].
#[macro_export]
macro_rules! require {
    ($need:expr) => {
        if let Some(reason) = $crate::Need::unmet($need) {
            return $crate::skip(&reason);
        }
    };
}

#[derive(Clone, Copy, Debug)]
pub enum Need {
    Root,
    /// The rights to load and attach the probes.
    Ebpf,
    /// A toolchain that not every distribution has.
    Toolchain(Toolchain),
}

impl Need {
    /// Why this machine falls short, if it does.
    pub fn unmet(self) -> Option<String> {
        match self {
            Self::Root => (!geteuid().is_root()).then(|| "needs root".into()),
            Self::Ebpf => {
                (!is_system_administrator()).then(|| "needs eBPF rights (CAP_SYS_ADMIN)".into())
            }
            Self::Toolchain(toolchain) => match toolchain.prefix() {
                Ok(_) => None,
                Err(Error::Unavailable(reason)) => Some(reason),
                Err(error) => panic!("cannot install {toolchain:?}: {error}"),
            },
        }
    }
}

/// Capabilities count for eBPF only in the first user namespace, which maps every id.
fn is_system_administrator() -> bool {
    const CAP_SYS_ADMIN: u64 = 1 << 21;
    let status = procfs::process::Process::myself()
        .and_then(|process| process.status())
        .unwrap();
    status.capeff & CAP_SYS_ADMIN != 0
        && fs::read_to_string("/proc/self/uid_map")
            .map_or(true, |map| map.contains(&u32::MAX.to_string()))
}

/// Says that this test did not run and why: `return skip("...")`. With `CI=true` it fails instead.
pub fn skip(reason: &str) {
    assert!(
        env::var_os("CI").is_none_or(|ci| ci != "true"),
        "nothing may skip in CI, but: {reason}"
    );
    let line = format!(
        "SKIPPED {}: {reason}\n",
        thread::current().name().unwrap_or("a test")
    );
    // The test runner hides what a passing test gives to `eprintln!`.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
