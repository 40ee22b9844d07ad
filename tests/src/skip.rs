//! Tests that a machine cannot run.

use std::io::{self, Write};
use std::{env, fs, thread};

use nix::errno::Errno;
use nix::unistd::geteuid;
use procfs::KernelVersion;
use profdrain_toolchains::{Error, Toolchain};

use crate::{Scratch, Start, User};

/// The [`Need`]s that this machine is known to lack, by name and with commas between. If it is set,
/// any other skip is a failure.
pub const LACKS_VARIABLE: &str = "PROFDRAIN_TEST_LACKS";

/// Gives the tests' daemons `--start-probes`. That affects the whole machine, so only a guest sets it.
pub const START_PROBES_VARIABLE: &str = "PROFDRAIN_TEST_START_PROBES";

/// Returns from the test, with the reason shown, unless this machine meets the [`Need`].
#[macro_export]
macro_rules! require {
    ($need:expr) => {
        if $crate::Need::skips($need) {
            return;
        }
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Root,
    /// The rights to load eBPF programs, which are all that the daemon needs.
    Ebpf,
    /// Those rights, and a kernel with sleepable uprobes.
    Probes,
    /// Probes that close side by side, for a test that leaves thousands.
    CheapProbes,
    /// The daemon of a [`crate::Machine`] can hold a process as it starts.
    HoldAtStart,
    /// A user without privileges may open perf events, as breakpoints and sampling need.
    PerfEvents,
    /// Any user may make a user namespace, as a container without root needs.
    UserNamespaces,
    /// Any user may use io_uring.
    IoUring,
    /// A program on the PATH.
    Program(&'static str),
    /// A toolchain that not every distribution has.
    Toolchain(Toolchain),
}

impl Need {
    /// For a test that expects one thing or another, and skips on no machine.
    pub fn is_met(self) -> bool {
        self.unmet().is_none()
    }

    /// Why this machine falls short, if it does.
    pub fn unmet(self) -> Option<String> {
        let unless = |is_met: bool, reason: &str| (!is_met).then(|| reason.into());
        match self {
            Self::Root => unless(geteuid().is_root(), "needs root"),
            Self::Ebpf if !has_pidfds() => Some("needs a kernel newer than Linux 4.18".into()),
            Self::Ebpf => unless(
                is_system_administrator(),
                "needs eBPF rights (CAP_SYS_ADMIN)",
            ),
            // The agent tries the feature. Going by the version keeps the tests independent of it.
            Self::Probes => (Self::Ebpf.unmet())
                .or_else(|| unless(is_linux_from(6, 0), "needs sleepable uprobes (Linux 6.0)")),
            Self::CheapProbes => (Self::Probes.unmet())
                .or_else(|| unless(is_linux_from(6, 10), "needs multi-links (Linux 6.10)")),
            Self::HoldAtStart => Self::Probes.unmet().or_else(|| {
                let has_hooks = has_bpf_module() && is_linux_from(6, 9);
                unless(
                    is_linux_from(7, 2) || has_hooks || uses_start_probes(),
                    "needs Linux 7.2, or 6.9 with `bpf` among its security modules",
                )
            }),
            Self::PerfEvents => unless(
                sysctl("kernel/perf_event_paranoid").is_some_and(|level| level <= 2),
                "needs perf events for every user (kernel.perf_event_paranoid 2 or less)",
            ),
            Self::UserNamespaces => {
                let mut trial = Scratch::for_user(User::Nobody).command("unshare");
                trial
                    .args(["--map-root-user", "--mount", "true"])
                    .current_dir("/");
                unless(
                    trial.finish().status.success(),
                    "needs user namespaces for every user",
                )
            }
            Self::IoUring => unless(
                has_io_uring() && sysctl("kernel/io_uring_disabled").unwrap_or(0) == 0,
                "needs io_uring for every user",
            ),
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let is_there = env::split_paths(&path).any(|folder| folder.join(name).exists());
                unless(is_there, &format!("needs {name}"))
            }
            Self::Toolchain(toolchain) => match toolchain.prefix() {
                Ok(_) => None,
                Err(Error::Unavailable(reason)) => Some(reason),
                Err(error) => panic!("cannot install {toolchain:?}: {error}"),
            },
        }
    }

    /// Whether the test must return, in which case the reason has been shown. See [`require!`].
    pub fn skips(self) -> bool {
        let Some(reason) = self.unmet() else {
            return false;
        };
        let lacks = env::var(LACKS_VARIABLE).unwrap_or_default();
        match lacks.split(',').any(|name| name == format!("{self:?}")) {
            true => announce(&reason),
            false => skip(&reason),
        }
        true
    }
}

/// Yama's setting; 0 where the kernel has no Yama.
pub fn ptrace_scope() -> i32 {
    sysctl("kernel/yama/ptrace_scope").unwrap_or(0)
}

/// Under [`crate::Filter::Linux418`] the kernel's version says nothing.
pub fn has_pidfds() -> bool {
    // SAFETY: the call takes two integers, which name no process.
    Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, 0, 0) }) != Err(Errno::ENOSYS)
}

fn has_io_uring() -> bool {
    // SAFETY: the call fails at its null pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, 0) }) == Err(Errno::EFAULT)
}

pub fn is_linux_from(major: u8, minor: u8) -> bool {
    KernelVersion::current().unwrap() >= KernelVersion::new(major, minor, 0)
}

/// Whether `bpf` is among the kernel's security modules.
pub fn has_bpf_module() -> bool {
    fs::read_to_string("/sys/kernel/security/lsm").is_ok_and(|modules| modules.contains("bpf"))
}

pub fn uses_start_probes() -> bool {
    env::var_os(START_PROBES_VARIABLE).is_some()
}

fn sysctl(name: &str) -> Option<i32> {
    let text = fs::read_to_string(format!("/proc/sys/{name}")).ok()?;
    Some(text.trim().parse().unwrap())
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
    assert!(
        env::var_os(LACKS_VARIABLE).is_none(),
        "{LACKS_VARIABLE} does not foresee this skip: {reason}"
    );
    announce(reason);
}

fn announce(reason: &str) {
    let line = format!(
        "SKIPPED {}: {reason}\n",
        thread::current().name().unwrap_or("a test")
    );
    // The test runner hides what a passing test gives to `eprintln!`.
    io::stderr().write_all(line.as_bytes()).unwrap();
}
