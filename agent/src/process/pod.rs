//! Finding the Kubernetes container that a process is in.
//!
//! The name of its control group has the container's id. The runtime keeps a `config.json` under
//! that id, from before the container's first process until after its last, and notes there what the
//! kubelet calls the container. The file also has the container's secrets, which are passed over.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex, Once, OnceLock};

use serde::Deserialize;
use tracing::warn;

use super::shortage::{self, Shortage, noted};
use crate::format::Container;
use crate::text::Text;

/// The node's files, as an agent in a pod reaches them with no mount.
const NODE: &str = "/proc/1/root";
/// Those of containerd, also as k3s, k0s and MicroK8s set it up, and of CRI-O.
const RUNTIME_FOLDERS: [&str; 5] = [
    "/run/containerd/io.containerd.runtime.v2.task/k8s.io",
    "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io",
    "/run/k0s/containerd/io.containerd.runtime.v2.task/k8s.io",
    "/var/snap/microk8s/common/run/containerd/io.containerd.runtime.v2.task/k8s.io",
    "/run/containers/storage/overlay-containers",
];
/// Twice the longest request that a runtime takes from the kubelet.
const MAX_CONFIG_BYTES: u64 = 32 << 20;
const MAX_REMEMBERED: usize = 1024;

/// Set by a daemon, with the folder that its user has named.
static EXPECTED: OnceLock<Option<PathBuf>> = OnceLock::new();
static REMEMBERED: LazyLock<Mutex<HashMap<String, Bundle>>> = LazyLock::new(Mutex::default);

/// From now on a pod whose names cannot be found is worth a warning.
pub(crate) fn expect_pods(runtime_folder: Option<PathBuf>) {
    EXPECTED.get_or_init(|| runtime_folder);
}

/// The container that has one of these control groups, or one above it.
pub(crate) fn container_of(cgroups: &[String]) -> Result<Option<Container>, Shortage> {
    shortage::or_fail(|| (cgroups.iter()).find_map(|cgroup| container_in(cgroup, bundle_of)))
}

/// Whoever owns a group can make groups of any name below it. So the outermost id counts, and only
/// at the place where the runtime has put that container.
fn container_in(
    cgroup: &str,
    bundle_of: impl Fn(&str, bool) -> Option<Bundle>,
) -> Option<Container> {
    // From a cgroup namespace, the way to another pod leads up, and has only the last levels' names.
    let levels = Vec::from_iter(cgroup.split('/').filter(|it| !["", ".."].contains(it)));
    let (depth, id) = (levels.iter().enumerate()).find_map(|(at, it)| Some((at, id_in(it)?)))?;
    let is_in_pod = levels[..depth].last().is_some_and(|it| is_pod(it));
    let bundle = bundle_of(id, is_in_pod)?;
    let place = Path::new(&bundle.cgroup);
    (bundle.container).filter(|_| place.ends_with(levels[..=depth].join("/")))
}

/// A container's group is `ID` or `crio-ID`, and under systemd `cri-containerd-ID.scope` or `crio-ID.scope`.
fn id_in(level: &str) -> Option<&str> {
    let id = level.trim_end_matches(".scope").rsplit('-').next()?;
    (id.len() == 64 && id.bytes().all(|it| it.is_ascii_hexdigit())).then_some(id)
}

/// A pod's group is `podUID`, and under systemd `kubepods[-CLASS]-podUID.slice`.
fn is_pod(level: &str) -> bool {
    level.starts_with("pod") || level.starts_with("kube")
}

/// What matters of a container's `config.json`.
#[derive(Clone)]
struct Bundle {
    cgroup: String,
    /// `None` for a pod's sandbox, and for a container that Kubernetes did not start.
    container: Option<Container>,
}

fn bundle_of(id: &str, is_in_pod: bool) -> Option<Bundle> {
    let remembered = || REMEMBERED.lock().expect("no holder panics");
    if let Some(bundle) = remembered().get(id) {
        return Some(bundle.clone());
    }
    match shortage::during(|| find_bundle(id)) {
        (Ok(bundle), _) => {
            let mut remembered = remembered();
            if remembered.len() == MAX_REMEMBERED {
                remembered.clear();
            }
            remembered.insert(id.into(), bundle.clone());
            return Some(bundle);
        }
        (Err(cause), None) if is_in_pod && EXPECTED.get().is_some() => {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| {
                warn!(
                    "cannot tell which pod the container {id} belongs to, so it has no names and passes no filter of pods: {cause}"
                );
            });
        }
        _ => {}
    }
    None
}

fn find_bundle(id: &str) -> Result<Bundle, String> {
    let named = EXPECTED.get().and_then(Option::as_deref);
    for folder in named.into_iter().chain(RUNTIME_FOLDERS.map(Path::new)) {
        for runtime in [Runtime::Containerd, Runtime::CriO] {
            let path = folder.join(id).join(runtime.config());
            let on_node = Path::new(NODE).join(path.strip_prefix("/").unwrap_or(&path));
            match noted(File::open(on_node)).and_then(|file| runtime.read(file)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                found => return found.map_err(|cause| format!("{}: {cause}", Text::of(&path))),
            }
        }
    }
    Err("it has no folder in the usual places; name the runtime's with --runtime-folder".into())
}

#[derive(Clone, Copy)]
enum Runtime {
    Containerd,
    CriO,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    annotations: HashMap<String, String>,
    linux: Linux,
}

#[derive(Deserialize)]
struct Linux {
    #[serde(default, rename = "cgroupsPath")]
    cgroup: String,
}

impl Runtime {
    fn config(self) -> &'static str {
        match self {
            Self::Containerd => "config.json",
            Self::CriO => "userdata/config.json",
        }
    }

    /// Of namespace, pod, container and image. A runtime writes its own after those that it copies
    /// from the pod, so another runtime's could be the pod's invention.
    fn annotations(self) -> [&'static str; 4] {
        match self {
            Self::Containerd => [
                "io.kubernetes.cri.sandbox-namespace",
                "io.kubernetes.cri.sandbox-name",
                "io.kubernetes.cri.container-name",
                "io.kubernetes.cri.image-name",
            ],
            Self::CriO => [
                "io.kubernetes.pod.namespace",
                "io.kubernetes.pod.name",
                "io.kubernetes.container.name",
                "io.kubernetes.cri-o.ImageName",
            ],
        }
    }

    fn read(self, file: impl Read) -> io::Result<Bundle> {
        let reader = io::BufReader::new(file.take(MAX_CONFIG_BYTES));
        // The parser's own message could quote a secret.
        let mut config: Config = serde_json::from_reader(reader)
            .map_err(|_| io::Error::other("it is no container's configuration of up to 32 MiB"))?;
        let names = (self.annotations()).map(|key| config.annotations.remove(key));
        let container = match names {
            [Some(namespace), Some(pod), Some(container), image] => Some(Container {
                namespace,
                pod,
                container,
                image: image.unwrap_or_default(),
            }),
            _ => None,
        };
        Ok(Bundle {
            cgroup: as_path(config.linux.cgroup),
            container,
        })
    }
}

/// With systemd a group is given as `a-b.slice:PREFIX:ID`, which is `a.slice/a-b.slice/PREFIX-ID.scope`.
fn as_path(cgroup: String) -> String {
    let [slice, prefix, id] = cgroup.split(':').collect::<Vec<_>>()[..] else {
        return cgroup;
    };
    let parents = (slice.match_indices('-')).map(|(end, _)| format!("{}.slice/", &slice[..end]));
    format!("/{}{slice}/{prefix}-{id}.scope", String::from_iter(parents))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const ID: &str = "dfaeb55d6bee0569600d7aa0859f881c7aed17b8cff76e56132d07c2a316fa77";
    const OTHER: &str = "b0245a8de0a35c04cdb873be2d8964e418b6be239db8b79758599e3c55772739";

    /// The pod of a process in `seen`, where the runtime has put the container `ID` in `given`.
    fn pod(runtime: Runtime, given: &str, seen: &str) -> Option<String> {
        let config = json!({
            "process": {"env": ["PASSWORD=secret"]},
            "linux": {"cgroupsPath": given.replace("ID", ID)},
            "annotations": {
                "io.kubernetes.cri.sandbox-namespace": "shop",
                "io.kubernetes.cri.sandbox-name": "of containerd",
                "io.kubernetes.cri.container-name": "server",
                "io.kubernetes.pod.namespace": "shop",
                "io.kubernetes.pod.name": "of CRI-O",
                "io.kubernetes.container.name": "server",
            },
        });
        let bundle = runtime.read(config.to_string().as_bytes()).unwrap();
        let seen = seen.replace("ID", ID).replace("OTHER", OTHER);
        container_in(&seen, |id, _| (id == ID).then(|| bundle.clone())).map(|it| it.pod)
    }

    #[test]
    fn a_container_is_found_with_each_driver_and_from_a_cgroup_namespace() {
        let plain = "/kubepods/burstable/pod1/ID";
        let slice = "kubepods-burstable-pod1.slice:cri-containerd:ID";
        for (given, seen) in [
            (plain, plain),
            (plain, "/kubepods/burstable/pod1/ID/init.scope"),
            (plain, "/kubepods/burstable/pod1/ID/OTHER"),
            (plain, "/../../../burstable/pod1/ID"),
            (plain, "/../ID"),
            (
                slice,
                "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice/cri-containerd-ID.scope",
            ),
            (
                slice,
                "/../../kubepods-burstable-pod1.slice/cri-containerd-ID.scope",
            ),
        ] {
            let found = pod(Runtime::Containerd, given, seen);
            assert_eq!(found.as_deref(), Some("of containerd"), "{seen}");
        }
        for (given, seen) in [
            ("/kubepods/pod1/crio-ID", "/kubepods/pod1/crio-ID"),
            (
                "kubepods-pod1.slice:crio:ID",
                "/kubepods.slice/kubepods-pod1.slice/crio-ID.scope/container",
            ),
        ] {
            let found = pod(Runtime::CriO, given, seen);
            assert_eq!(found.as_deref(), Some("of CRI-O"), "{seen}");
        }
    }

    #[test]
    fn a_group_that_is_only_named_like_a_container_is_none() {
        for seen in [
            "/",
            "/user.slice/user@1000.service/kubepods/pod1/crio-ID",
            "/../../../user.slice/crio-ID",
            "/kubepods/pod2/crio-OTHER/crio-ID",
            "/kubepods/pod1/crio-conmon-ID",
        ] {
            let found = pod(Runtime::CriO, "/kubepods/pod1/crio-ID", seen);
            assert_eq!(found, None, "{seen}");
        }
    }

    #[test]
    fn a_damaged_file_is_not_quoted() {
        let read = Runtime::Containerd.read(&br#"{"linux": "secret"}"#[..]);
        assert!(!read.err().unwrap().to_string().contains("secret"));
    }
}
