//! Pods' names and filters, and the checks of health. The tests lay out control groups and files as a
//! container runtime does; `cargo xtask test-cluster` has a real one.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::time::Duration;

use profdrain_tests::*;
use serde_json::{Value, json};

use super::{await_following, stop};

const CONTAINERD: &str = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
const CRI_O: &str = "/run/containers/storage/overlay-containers";

/// Namespace, pod, container and image.
type Names = [&'static str; 4];

const SHOP: Names = ["shop", "cart-7", "server", "example.test/shop/cart:1-cov"];

struct Node {
    machine: Machine,
    pods: Cgroup,
}

fn id(number: u32) -> String {
    format!("{number:064x}")
}

fn cgroup_of(number: u32) -> String {
    format!("pod{number}/{}", id(number))
}

impl Node {
    fn new() -> Self {
        Self {
            machine: Machine::new(),
            pods: Cgroup::new(),
        }
    }

    /// Makes a container, and gives the words that run a command line in it.
    fn container(&self, folder: &str, number: u32, names: Names) -> Vec<String> {
        let [namespace, pod, container, image] = names;
        let (file, annotations) = match folder {
            CRI_O => (
                "userdata/config.json",
                json!({
                    "io.kubernetes.pod.namespace": namespace,
                    "io.kubernetes.pod.name": pod,
                    "io.kubernetes.container.name": container,
                    "io.kubernetes.cri-o.ImageName": image,
                }),
            ),
            _ => (
                "config.json",
                json!({
                    "io.kubernetes.cri.sandbox-namespace": namespace,
                    "io.kubernetes.cri.sandbox-name": pod,
                    "io.kubernetes.cri.container-name": container,
                    "io.kubernetes.cri.image-name": image,
                }),
            ),
        };
        let linux = json!({"cgroupsPath": self.pods.path.join(cgroup_of(number))});
        let config = json!({"annotations": annotations, "linux": linux});
        fs::write(self.machine.scratch.join("config.json"), config.to_string()).unwrap();
        let path = format!("{folder}/{}/{file}", id(number));
        (self
            .machine
            .command(["install", "-D", "config.json", &path]))
        .succeed();
        self.pods.launcher(&cgroup_of(number))
    }

    /// What the manifests say of the pods, by how often each process has worked.
    fn pods_by_work(&self) -> Vec<(u64, Value)> {
        let out = self.machine.scratch.out();
        let describe = |manifest: Value| {
            let file = out.join(manifest["profiles"][0]["file"].as_str().unwrap());
            let pod = manifest["process"]["kubernetes"].clone();
            (counters(&[file])["work"][0], pod)
        };
        let mut found = Vec::from_iter(manifests(&out).into_iter().map(describe));
        found.sort_by_key(|it| it.0);
        found
    }
}

fn steps_in(launcher: &[String], script: &str) -> Vec<OsString> {
    let words = launcher.iter().map(Into::into);
    words.chain(steps(script)).collect()
}

fn as_json([namespace, pod, container, image]: Names) -> Value {
    json!({"namespace": namespace, "pod": pod, "container": container, "image": image})
}

#[test]
fn manifests_and_status_name_the_pod_and_the_node() {
    require!(Need::HoldAtStart);
    let node = Node::new();
    let machine = &node.machine;
    let shop = node.container(CONTAINERD, 1, SHOP);
    let early = machine.start(steps_in(&shop, "work 1 say up read"));
    let daemon = machine.daemon(&["--host-name=node-9", "--runtime-folder=/run/elsewhere"]);
    let pid = early.pid().to_string();
    for command in [&["status"][..], &["inspect", &pid]] {
        let shown = machine.profdrain(command).succeed().stdout;
        assert!(shown.contains(" shop/cart-7/server"), "{shown}");
    }
    early.end(Signal::SIGKILL);

    let (job, moved) = (["batch", "job-x", "main", "job"], ["a", "b", "c", "d"]);
    for (launcher, script) in [
        (node.container(CRI_O, 2, job), "work 2 fork work 3 end join"),
        (node.container("/run/elsewhere", 3, moved), "work 4"),
        // A container that names a group after another is still itself.
        (node.pods.launcher(&(cgroup_of(2) + "/" + &id(1))), "work 5"),
        (
            node.pods.launcher(&format!("user/{}", cgroup_of(1))),
            "work 6",
        ),
        (Vec::new(), "work 7"),
    ] {
        machine.command(steps_in(&launcher, script)).succeed();
    }
    stop(daemon);
    let in_pods = [SHOP, job, job, moved, job].map(as_json);
    let expected = (1..).zip(in_pods.into_iter().chain([Value::Null, Value::Null]));
    assert_eq!(node.pods_by_work(), Vec::from_iter(expected));
    for manifest in manifests(machine.scratch.out()) {
        assert_eq!(manifest["process"]["host"], "node-9");
    }
}

#[test]
fn a_daemon_with_a_cgroup_namespace_of_its_own_names_pods() {
    require!(Need::Ebpf);
    let node = Node::new();
    let shop = node.container(CONTAINERD, 1, SHOP);
    let target = node.machine.start(steps_in(&shop, "work 1 say up read"));
    let mut daemon = (node.machine.command(node.pods.launcher(&cgroup_of(2))))
        .args(["unshare", "--cgroup"])
        .arg(node.machine.scratch.profdrain_path())
        .args(["daemon", "-o", "out", "--namespace", "shop"])
        .args(patience(&[]))
        .start();
    daemon.wait_for_stderr("ready, following 1 process");
    target.end(Signal::SIGKILL);
    Inside::new(daemon).end(Signal::SIGTERM).assert_code(0);
    assert_eq!(node.pods_by_work(), [(1, as_json(SHOP))]);
    let cgroup = &manifest(node.machine.scratch.out())["process"]["cgroup"];
    assert_eq!(*cgroup, format!("/../../{}", cgroup_of(1)));
}

#[test]
fn a_pod_must_pass_each_filter_and_a_reload_changes_them() {
    require!(Need::HoldAtStart);
    let node = Node::new();
    let machine = &node.machine;
    let configure = |filter: &str| {
        let text = format!("[filter]\n{filter}");
        fs::write(machine.scratch.join("profdrain.toml"), text).unwrap();
    };
    configure("namespaces = ['x', 'sh*']\npods = ['cart-*']\nimages = ['*:*-cov']");
    let mut daemon = machine.daemon(&["--config=profdrain.toml", "--container=server"]);
    // Each of the first four differs from the last in one name.
    let targets = [0, 1, 2, 3, 4].map(|number| {
        let mut names = SHOP;
        (names.get_mut(number as usize).into_iter()).for_each(|it| *it = "other");
        let launcher = node.container(CONTAINERD, number, names);
        machine.start(steps_in(&launcher, &format!("work 1{number} say up read")))
    });
    let outside = machine.start(steps("work 20 say up read"));
    await_following(machine, &targets[4]);
    let traced = || targets.each_ref().map(Inside::is_traced);
    assert_eq!(traced(), [false, false, false, false, true]);
    assert!(!outside.is_traced());

    configure("pods = ['other']");
    daemon.signal(Signal::SIGHUP);
    daemon.process.wait_for_stderr("reloaded");
    let again = node.pods.launcher(&cgroup_of(1));
    machine.command(steps_in(&again, "work 30")).succeed();
    stop(daemon);
    assert_eq!(calls_by_file(machine.scratch.out(), "work"), [11, 14, 30]);
}

#[test]
fn a_pod_of_an_unknown_runtime_is_collected_with_a_warning() {
    require!(Need::HoldAtStart);
    let node = Node::new();
    let daemon = node.machine.daemon(&[]);
    let launcher = node.container("/run/unknown", 1, SHOP);
    (node.machine.command(steps_in(&launcher, "work 1"))).succeed();
    let stopped = daemon.end(Signal::SIGTERM).assert_code(0);
    stopped.assert_stderr_has("name the runtime's with --runtime-folder");
    assert_eq!(node.pods_by_work(), [(1, Value::Null)]);
}

fn request(address: &str, path: &str) -> TcpStream {
    let mut connection = TcpStream::connect(address).unwrap();
    write!(connection, "GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    connection
}

/// The status code, or `None` if there is no answer in that time.
fn answer(mut connection: &TcpStream, patience: Duration) -> Option<String> {
    connection.set_read_timeout(Some(patience)).unwrap();
    let mut text = String::new();
    match connection.read_to_string(&mut text) {
        Err(cause) if cause.kind() == ErrorKind::WouldBlock => None,
        read => read
            .map(|_| text.split(' ').nth(1).map(Into::into))
            .unwrap(),
    }
}

fn replace_by_pipe(file: &Path) {
    fs::remove_file(file).unwrap();
    nix::unistd::mkfifo(file, nix::sys::stat::Mode::S_IRWXU).unwrap();
}

#[test]
fn health_is_told_past_idle_connections_but_not_by_a_stuck_daemon() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let config = machine.scratch.join("profdrain.toml");
    fs::write(&config, "metrics = '127.0.0.1:0'").unwrap();
    let mut daemon = (machine.profdrain(&["daemon", "--config=profdrain.toml"])).start();
    let announced = daemon.wait_for_stderr("serving metrics");
    let address = announced.split('/').nth(2).unwrap();
    daemon.wait_for_stderr("ready");
    let daemon = Inside::new(daemon);

    let _idle = [(); 100].map(|()| TcpStream::connect(address).unwrap());
    for (path, code) in [("/healthz", "200"), ("/readyz", "200"), ("/", "404")] {
        assert_eq!(answer(&request(address, path), deadline()).unwrap(), code);
    }

    // The loop reads the configuration, and waits for as long as the pipe is open.
    replace_by_pipe(&config);
    daemon.signal(Signal::SIGHUP);
    let pipe = fs::File::create(&config).unwrap();
    let check = request(address, "/healthz");
    assert_eq!(answer(&check, Duration::from_millis(500)), None);
    drop(pipe);
    assert_eq!(answer(&check, deadline()).unwrap(), "200");
    daemon.end(Signal::SIGTERM).assert_code(0);
}
