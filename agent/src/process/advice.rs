//! What to type for a right that is lacking, which depends on who the agent is and where it runs.

use std::env;
use std::path::Path;

use nix::unistd::{Pid, geteuid, getpid};
use procfs::FromRead;
use procfs::process::MountInfos;

use super::{Thread, is_in_first_pid_namespace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Container {
    /// Docker and Podman.
    Engine,
    Kubernetes,
    Nspawn,
    /// Its programs have the rights of the user who starts it.
    Apptainer,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    container: Option<Container>,
    is_root: bool,
}

impl Place {
    pub(crate) fn here() -> Self {
        let has = |path: &str| Path::new(path).exists();
        let named = env::var("container").ok();
        let container = if has("/.singularity.d") || env::var_os("APPTAINER_CONTAINER").is_some() {
            Some(Container::Apptainer)
        } else if !is_confined() {
            None
        } else if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            Some(Container::Kubernetes)
        } else if has("/run/host/container-manager") || named.as_deref() == Some("systemd-nspawn") {
            Some(Container::Nspawn)
        } else {
            let is_engine = has("/.dockerenv") || has("/run/.containerenv") || named.is_some();
            is_engine.then_some(Container::Engine)
        };
        Self {
            container,
            is_root: geteuid().is_root(),
        }
    }

    /// Whether `sudo` is worth trying.
    pub(crate) fn has_sudo(self) -> bool {
        !self.is_root && !self.is_container()
    }

    pub(crate) fn is_container(self) -> bool {
        self.container.is_some()
    }

    /// `capabilities` are named without `CAP_`.
    pub(crate) fn to_get(self, capabilities: &[&str]) -> String {
        let each = |prefix: &str, separator: &str| {
            let names = capabilities.iter().map(|name| format!("{prefix}{name}"));
            names.collect::<Vec<_>>().join(separator)
        };
        let as_root = if self.is_root {
            ""
        } else {
            ", and be root in it"
        };
        match self.container {
            Some(Container::Engine) => format!(
                "start the container with `{}`{as_root}",
                each("--cap-add ", " ")
            ),
            Some(Container::Kubernetes) => format!(
                "add {} to the container's securityContext.capabilities{as_root}",
                each("", ", ")
            ),
            Some(Container::Nspawn) => format!(
                "start the container with `--capability={}`{as_root}",
                each("CAP_", ",")
            ),
            Some(Container::Apptainer) => "run profdrain as root, outside the container".into(),
            None if self.is_root => format!(
                "give profdrain {} in the machine's first user namespace",
                each("CAP_", " and ")
            ),
            None => "use sudo".into(),
        }
    }

    /// Either the capabilities or the `setting` will do. A container cannot change that.
    pub(crate) fn to_get_or_set(self, capabilities: &[&str], setting: &str) -> String {
        let get = self.to_get(capabilities);
        match self.container {
            Some(Container::Apptainer) => format!("ask for `sysctl {setting}` on the host"),
            Some(_) => get,
            None if self.is_root => format!("{get}, or `sysctl {setting}`"),
            None => format!("{get}, or `sudo sysctl {setting}`"),
        }
    }

    /// `command` as it must be typed here to run as root.
    pub(crate) fn as_root(self, command: &str) -> String {
        match self.has_sudo() {
            true => format!("`sudo {command}`"),
            false => format!("`{command}`"),
        }
    }
}

/// A machine that was made from a container's image still has its marks. A container that shares
/// the machine's pid namespace still has a root of its own.
fn is_confined() -> bool {
    let root_of = |thread: Thread| {
        let mounts = MountInfos::from_file(thread.path("mountinfo")).ok()?;
        let root = mounts
            .into_iter()
            .rfind(|it| it.mount_point == Path::new("/"))?;
        Some((root.majmin, root.root))
    };
    !is_in_first_pid_namespace() || root_of(Thread(getpid())) != root_of(Thread(Pid::from_raw(1)))
}

/// How to get the right to trace and read any process.
pub(crate) fn to_trace_anything() -> String {
    Place::here().to_get(&["SYS_PTRACE"])
}

/// How to trace a process of one's own that is no descendant.
pub(crate) fn to_pass_yama() -> String {
    Place::here().to_get_or_set(&["SYS_PTRACE"], "kernel.yama.ptrace_scope=0")
}

#[cfg(test)]
mod tests {
    use super::{Container, Place};

    fn advice(container: Option<Container>, is_root: bool) -> String {
        Place { container, is_root }.to_get_or_set(&["BPF", "PERFMON"], "a.b=2")
    }

    #[test]
    fn a_container_gets_its_flag_and_a_machine_its_sysctl() {
        assert_eq!(advice(None, false), "use sudo, or `sudo sysctl a.b=2`");
        assert!(advice(None, true).ends_with("or `sysctl a.b=2`"));
        assert_eq!(
            advice(Some(Container::Engine), true),
            "start the container with `--cap-add BPF --cap-add PERFMON`"
        );
        assert!(
            advice(Some(Container::Nspawn), false).contains("--capability=CAP_BPF,CAP_PERFMON")
        );
    }

    #[test]
    fn sudo_is_for_an_ordinary_user_outside_a_container_alone() {
        use Container::{Apptainer, Engine, Kubernetes, Nspawn};
        assert!(!advice(None, true).contains("sudo"));
        for container in [Engine, Kubernetes, Nspawn, Apptainer] {
            for is_root in [false, true] {
                assert!(!advice(Some(container), is_root).contains("sudo"));
            }
        }
    }
}
