//! Which tests run in which pass.

use super::Options;
use super::kernel::Kernel;
use super::pass::{Pass, User};

const ALL: &[&str] = &[
    "collection::",
    "safety::",
    "daemon::",
    "life::unseen::",
    "container_ends::",
];
/// These bring their own filters and user, so one pass on the oldest kernel is enough.
const FILTERS: &str = "old_kernel::";
/// These need probes, and so root.
const EVENTS: &str = "events::hip::";

/// Root's core, which has no Yama to mind.
const CORE_OF_ROOT: &[&str] = &[
    "collection::demo::",
    "collection::hip::the_exit_and_unload_probes_fire",
    "collection::host::a_server_that_a_harness_kills",
    "safety::holds::a_target_that_is_held_when_the_agent_is_killed",
    // Linux 6.12 reads zeros where later kernels refuse.
    "container_ends::a_process_killed_for_memory",
    "daemon::starts::doctor_knows_whether_the_daemon_holds_starts",
    "daemon::starts::a_namespace_with_a_daemon_in_it_can_be_killed",
    "daemon::starts::many_short_processes_are_each_counted_once",
    "daemon::starts::no_start_on_a_crowded_core_is_lost_in_silence",
];
/// That of an ordinary user, under Ubuntu's `ptrace_scope`.
const CORE_OF_NOBODY: &[&str] = &[
    "collection::demo::",
    "collection::yama::",
    "safety::signals::a_target_that_blocks_every_signal",
];

pub fn passes(options: &Options, kernel: Kernel) -> Vec<Pass> {
    let mut passes = Vec::new();
    for &user in &options.users {
        for &scope in &options.scopes {
            let names = match (options.core, user, scope) {
                // Only the daemon minds the security modules.
                (false, User::Root, 0) if kernel.lacks_bpf_module() => &["daemon::"],
                _ if kernel.lacks_bpf_module() => continue,
                (false, User::Root, 0) => match kernel {
                    Kernel::Linux510 => &[ALL, &[FILTERS]].concat(),
                    Kernel::Linux61 | Kernel::Linux612 => &[ALL, &[EVENTS]].concat(),
                    _ => ALL,
                },
                (false, ..) => ALL,
                (true, User::Root, 0) => CORE_OF_ROOT,
                (true, User::Nobody, 1) => CORE_OF_NOBODY,
                (true, ..) => continue,
            };
            let mut arguments: Vec<_> = match options.filters.is_empty() {
                true => names.iter().map(ToString::to_string).collect(),
                false => options.filters.clone(),
            };
            // A test that crowds a core would have the kernel skip the watch of its neighbour's daemon.
            if kernel == Kernel::Linux7NoLsm {
                arguments.push("--test-threads=1".into());
            }
            passes.push(Pass {
                kernel,
                user,
                scope,
                arguments,
            });
        }
    }
    passes
}
