//! The checks of what can hold a thread here. Each tries what the commands use.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::check::Check;
use crate::hold::{
    Mechanism, Obstacle, Probes, ProbesError, TrialError, Watch, check_breakpoints, try_patches,
    try_probes,
};
use crate::process::Place;
use crate::process::{may_trace_anything, ptrace_scope, to_pass_yama, to_trace_anything};

const PATIENCE: Duration = Duration::from_secs(10);

/// Also returns what `--mode auto` comes to.
pub(super) async fn try_each() -> (Mechanism, Vec<Check>) {
    let patches = try_patches();
    let (probes, no_probes) = match Probes::load(PATIENCE) {
        Ok(mut probes) => {
            let failure = try_probes(&mut probes).await.err();
            (Some(probes), failure)
        }
        Err(cause) => (None, Some(cause)),
    };
    let scope = ptrace(ptrace_scope(), may_trace_anything());
    let checks = vec![
        kernel(no_probes.as_ref()),
        ebpf(no_probes.as_ref()),
        daemon(Watch::check()),
        scope,
        patching(&patches),
        perf_events(),
    ];
    (Mechanism::best_of(probes.as_ref(), patches.is_ok()), checks)
}

pub(super) fn meaning_of(mode: Mechanism) -> String {
    match mode {
        Mechanism::Tracer => {
            "ptrace alone reads a process at its end, which misses unloaded and GPU code".into()
        }
        _ => format!("{mode} catch exit, exec and unloading; ptrace catches forks and deaths"),
    }
}

fn setting(name: &str) -> String {
    let text = fs::read_to_string(Path::new("/proc/sys/kernel").join(name));
    text.map_or("unknown".into(), |text| text.trim().into())
}

fn kernel(no_probes: Option<&ProbesError>) -> Check {
    let release = format!("Linux {}", setting("osrelease"));
    match no_probes {
        Some(cause @ ProbesError::OldKernel) => Check::limited(
            "kernel",
            format!("{release} has no probes, which only --no-trace and the events of calls need"),
            cause.remedy(),
        ),
        _ => Check::ok("kernel", release),
    }
}

fn ebpf(no_probes: Option<&ProbesError>) -> Check {
    match no_probes {
        None => Check::ok("eBPF", "a probe holds a thread"),
        Some(cause) => Check::limited("eBPF", cause, cause.remedy()),
    }
}

fn daemon(start: Result<Option<Obstacle>, ProbesError>) -> Check {
    const NAME: &str = "daemon";
    match start {
        Ok(None) => Check::ok(NAME, "it can start, and holds each new process"),
        Ok(Some(obstacle)) => Check::limited(
            NAME,
            format!(
                "it can start, and may miss a process that ends within milliseconds: {obstacle}"
            ),
            obstacle.remedy(),
        ),
        Err(cause) => Check::limited(NAME, format!("it cannot start: {cause}"), cause.remedy()),
    }
}

fn ptrace(scope: u8, is_privileged: bool) -> Check {
    const NAME: &str = "ptrace_scope";
    match (scope, is_privileged) {
        (3.., _) => Check::blocked(
            NAME,
            format!("{scope}: no process may be read"),
            "set a lower kernel.yama.ptrace_scope in the host's /etc/sysctl.d, and reboot",
        ),
        (_, true) => Check::ok(NAME, format!("{scope}: any process may be read")),
        (0, false) => Check::ok(NAME, "0: your own processes may be read"),
        (1, false) => Check::limited(
            NAME,
            "1: `run` works, but no process that is already running may be read",
            to_pass_yama(),
        ),
        (2, false) => Check::blocked(
            NAME,
            "2: only a user with the SYS_PTRACE capability may read a process",
            to_pass_yama(),
        ),
    }
}

fn patching(trial: &Result<(), TrialError>) -> Check {
    const NAME: &str = "patches";
    let Err(cause) = trial else {
        return Check::ok(NAME, "a patch holds a thread");
    };
    let in_policy = "allow it in the seccomp filter or security policy that profdrain runs under";
    match cause {
        TrialError::NoTracing(_) if Place::here().is_container() && !may_trace_anything() => {
            Check::blocked(NAME, cause, to_trace_anything())
        }
        TrialError::NoTracing(_) => Check::blocked(NAME, cause, in_policy),
        TrialError::NoWriting(_) => {
            Check::limited(NAME, cause, "boot with proc_mem.force_override=always")
        }
        TrialError::NoStop | TrialError::Other(_) => Check::limited(NAME, cause, in_policy),
    }
}

fn perf_events() -> Check {
    const NAME: &str = "perf_event_paranoid";
    let level = setting(NAME);
    match check_breakpoints() {
        Ok(()) => Check::ok(NAME, format!("{level}: breakpoints can be set")),
        Err(cause) => Check::limited(
            NAME,
            format!(
                "{level}: no breakpoint can be set; only a process that cannot be patched needs one"
            ),
            cause,
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::ptrace;
    use crate::doctor::State;

    #[test]
    fn each_ptrace_scope_has_the_effect_that_yama_documents() {
        let states = |is_privileged| [0, 1, 2, 3].map(|scope| ptrace(scope, is_privileged).state);
        assert!(states(false) == [State::Ok, State::Limited, State::Blocked, State::Blocked]);
        assert!(states(true) == [State::Ok, State::Ok, State::Ok, State::Blocked]);
    }
}
