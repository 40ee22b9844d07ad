//! One run of the test program in a guest: by whom, under which settings, and what may skip.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use clap::ValueEnum;
use profdrain_tests::{LACKS_VARIABLE, Need};

use super::kernel::Kernel;

/// The words before a command that is to run as the user nobody.
pub const AS_NOBODY: [&str; 4] = [
    "setpriv",
    "--reuid=65534",
    "--regid=65534",
    "--clear-groups",
];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum User {
    Root,
    Nobody,
}

pub struct Pass {
    pub kernel: Kernel,
    pub user: User,
    /// Yama's `ptrace_scope`.
    pub scope: u8,
    /// For the test program.
    pub arguments: Vec<String>,
}

impl Pass {
    /// Stated here and not found out in the guest, so that a broken guest cannot pass by skipping.
    fn lacks(&self) -> Vec<Need> {
        let mut lacks = vec![Need::PerfEvents];
        let is_nobody = self.user == User::Nobody;
        if is_nobody {
            lacks.push(Need::Root);
        }
        if is_nobody || self.kernel == Kernel::Linux418 {
            lacks.push(Need::Ebpf);
        }
        if is_nobody || matches!(self.kernel, Kernel::Linux418 | Kernel::Linux510) {
            lacks.extend([Need::Probes, Need::HoldAtStart]);
        }
        if is_nobody
            || !matches!(
                self.kernel,
                Kernel::Linux612 | Kernel::Linux612NoLsm | Kernel::Linux7 | Kernel::Linux7NoLsm
            )
        {
            lacks.push(Need::CheapProbes);
        }
        if self.kernel == Kernel::Linux418 {
            lacks.push(Need::IoUring);
        }
        // Its security hooks are not for a pid namespace; `test-unit` tries them outside one.
        if self.kernel == Kernel::Linux61 {
            lacks.push(Need::HoldAtStart);
        }
        lacks
    }

    /// A shell command that succeeds if the tests do.
    pub fn command(&self, tests: &Path) -> Result<String> {
        let lacks: Vec<_> = self
            .lacks()
            .iter()
            .map(|need| format!("{need:?}"))
            .collect();
        let lacks = format!("{LACKS_VARIABLE}={}", lacks.join(","));
        let tests = tests.to_string_lossy();
        let mut words = vec!["env", &lacks];
        if self.user == User::Nobody {
            words.extend(AS_NOBODY);
        }
        words.push(&tests);
        words.extend(self.arguments.iter().map(String::as_str));
        Ok(format!(
            "echo {} >/proc/sys/kernel/yama/ptrace_scope && {}",
            self.scope,
            shlex::try_join(words)?
        ))
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let user = match self.user {
            User::Root => "root",
            User::Nobody => "nobody",
        };
        write!(
            f,
            "Linux {}, {user}, ptrace_scope {}",
            self.kernel, self.scope
        )
    }
}
