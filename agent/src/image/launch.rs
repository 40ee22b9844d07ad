//! What the environment that an image started with says of how it runs.

use super::host_module::HostModule;
use crate::process::Thread;

pub(super) struct Launch {
    /// Whether LLVM_PROFILE_FILE names a merge pool; `None` if it is not set.
    names_pool: Option<bool>,
    is_under_valgrind: bool,
}

impl Launch {
    pub(super) fn of(thread: Thread) -> Self {
        let environment = thread.environment();
        let pattern = environment.get("LLVM_PROFILE_FILE");
        let is_valgrind_tool = |path: std::path::PathBuf| {
            (path.as_os_str().as_encoded_bytes()).ends_with(b"-amd64-linux")
        };
        Self {
            names_pool: pattern.filter(|it| !it.is_empty()).map(names_pool),
            is_under_valgrind: environment.get("VALGRIND_LAUNCHER").is_some()
                && thread.path("exe").read_link().is_ok_and(is_valgrind_tool),
        }
    }

    pub(super) fn is_under_valgrind(&self) -> bool {
        self.is_under_valgrind
    }

    /// Whether the module's runtime is set to merge a pool into its counters.
    pub(super) fn merges(&self, module: &HostModule) -> bool {
        module.layout().is_some_and(|it| !it.version.is_temporal())
            && self.names_pool.unwrap_or(module.file.default_name_merges)
    }
}

/// `%m`, or `%Nm` with a pool size.
fn names_pool(pattern: &[u8]) -> bool {
    pattern
        .split(|&byte| byte == b'%')
        .skip(1)
        .any(|rest| rest.iter().find(|byte| !byte.is_ascii_digit()) == Some(&b'm'))
}
