//! A real Kubernetes of one node, in namespaces and control groups of its own. It sees none of the
//! machine's processes, and no route leads in or out.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::kill;
use nix::unistd::Pid;
use profdrain_tests::{Cgroup, Process, Scratch, Signal, Start, child_of, deadline};
use profdrain_toolchains::Toolchain;
use serde_json::Value;

use crate::dist::VERSION;

pub const NAME: &str = "node-one";
pub const ADDRESS: &str = "10.0.0.1";
pub const PAUSE_IMAGE: &str = "localhost/pause";

/// Everything in it ends when it is dropped. After a failure its folder stays, with the logs.
pub struct Node {
    unshare: Process,
    init: i32,
    tools: PathBuf,
    helm: PathBuf,
    _cgroups: Vec<Cgroup>,
    pub scratch: Scratch,
}

impl Node {
    /// The calling thread moves into the node's network, with all that it starts from then on.
    pub fn boot(images: &[PathBuf]) -> Result<Self> {
        let (tools, helm) = (
            Toolchain::Kubernetes.prefix()?,
            Toolchain::Helm.program("helm")?,
        );
        let (scratch, cgroups) = (Scratch::new(), Cgroup::in_each_hierarchy());
        let path = ["bin", "usr/bin", "usr/sbin"].map(|it| tools.join(it));
        let path = (path.into_iter()).chain(["/usr/sbin".into(), "/usr/bin".into()]);
        let launchers = cgroups.iter().flat_map(|it| it.launcher(""));
        let mut unshare = (scratch.command_line(launchers))
            .args(["unshare", "--pid", "--mount", "--net", "--uts", "--ipc"])
            .args(["--cgroup", "--fork", "--kill-child", "--mount-proc"])
            .args(["bash", "-c", include_str!("node.sh")])
            .env_clear()
            .env("PATH", std::env::join_paths(path)?)
            .env("HOME", scratch.path())
            .env("CNI_PLUGINS", tools.join("usr/lib/cni"))
            .env("NODE_NAME", NAME)
            .env("NODE_ADDRESS", ADDRESS)
            .env("PAUSE_IMAGE", format!("{PAUSE_IMAGE}:{VERSION}"))
            .start();
        unshare.wait_for_stdout("the servers have started");
        let node = Self {
            init: child_of(unshare.pid()),
            unshare,
            tools,
            helm,
            _cgroups: cgroups,
            scratch,
        };
        let network = File::open(format!("/proc/{}/ns/net", node.init))?;
        setns(network, CloneFlags::CLONE_NEWNET)?;
        for image in images {
            let mut ctr = node.client(node.tools.join("usr/bin/ctr"));
            (ctr.arg("--address")
                .arg(node.path("/run/containerd/containerd.sock")))
            .args(["--namespace=k8s.io", "images", "import"])
            .arg(image)
            .succeed();
        }
        node.wait_until("the node is ready", || {
            let ready = node
                .kubectl("wait --for=condition=Ready --timeout=0 node")
                .arg(NAME)
                .finish();
            ready.status.success()
        });
        Ok(node)
    }

    /// How a path of the node is reached from outside.
    pub fn path(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init).into()
    }

    /// Stops a process of the node, by its pid there.
    pub fn stop(&self, pid: &Value) {
        Command::new("nsenter")
            .args(["--pid", "--target", &self.init.to_string()])
            .args(["sh", "-c", &format!("kill -STOP {pid}")])
            .succeed();
    }

    fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut client = self.scratch.command(program.as_ref());
        (client.env_clear().env("HOME", self.scratch.path()))
            .env("KUBECONFIG", self.scratch.join("kubeconfig"));
        client
    }

    /// `words` have spaces between them.
    pub fn kubectl(&self, words: &str) -> Command {
        let mut kubectl = self.client(self.tools.join("bin/kubectl"));
        kubectl.args(words.split_whitespace());
        kubectl
    }

    pub fn helm(&self, words: &str) -> Command {
        let mut helm = self.client(&self.helm);
        helm.args(words.split_whitespace());
        helm
    }

    pub fn get(&self, words: &str) -> Value {
        let mut get = self.kubectl(&format!("get --output=json {words}"));
        serde_json::from_str(&get.succeed().stdout).unwrap()
    }

    pub fn create(&self, object: &Value) {
        fs::write(self.scratch.join("object.json"), object.to_string()).unwrap();
        self.kubectl("create --filename=object.json").succeed();
    }

    /// A namespace takes pods once it has its account.
    pub fn create_namespace(&self, name: &str) {
        self.kubectl("create namespace").arg(name).succeed();
        let wait = "wait --for=create --timeout=2m serviceaccount/default --namespace";
        self.kubectl(wait).arg(name).succeed();
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut is_so: impl FnMut() -> bool) {
        let began = Instant::now();
        while !is_so() {
            assert!(
                began.elapsed() < deadline(),
                "waited in vain until {what}\n{}",
                self.kubectl("get events --all-namespaces").finish()
            );
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = kill(Pid::from_raw(self.init), Signal::SIGKILL);
        self.unshare.wait_for_exit();
    }
}
