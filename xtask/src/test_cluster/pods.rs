//! The pods that are collected from, and their images. They have as few rights as a pod can.

use std::path::{Path, PathBuf};

use anyhow::Result;
use profdrain_tests::{Build, Compiler, Start, plugin_build, steps_build};
use profdrain_toolchains::cache_dir;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::node::{Node, PAUSE_IMAGE};
use crate::dist::image::Image;
use crate::dist::{Commit, VERSION};
use crate::workspace;

pub const IMAGE: &str = "localhost/team/steps";
pub const CONTAINER: &str = "app";

/// Leaves the archives in `folder`.
pub fn build_images(folder: &Path) -> Result<Vec<PathBuf>> {
    let plain = steps_build(Compiler::Clang22).flags(["-DNO_RUNTIME"]);
    let hip = Build::new(Compiler::Clang22, "devices/driver.hip").coverage();
    // With its debug information, the lines of a killed process are exact.
    let steps = steps_build(Compiler::Clang22).coverage().flags(["-g"]);
    let pause = [("steps", plain.executable())];
    let programs = [("steps", steps.executable()), ("hip", hip.executable())];
    let build = |name: &str, files: &[(&str, PathBuf)], entry_point: &[&str]| {
        let work = TempDir::new()?;
        let image = Image::new(work.path())?;
        (files.iter()).try_for_each(|(path, file)| image.tree.copy(file, path))?;
        let archive = folder.join(name.replace('/', "-"));
        image.finish(name, entry_point, &Commit::latest()?, &archive)?;
        Ok(archive)
    };
    [
        build(PAUSE_IMAGE, &pause, &["/steps", "pause"]),
        build(IMAGE, &programs, &["/steps"]),
    ]
    .into_iter()
    .collect()
}

pub struct Pod<'a> {
    node: &'a Node,
    pub namespace: &'static str,
    pub name: &'static str,
    spec: Value,
}

impl<'a> Pod<'a> {
    /// One that will live the life that `script` spells for `steps.c`.
    pub fn new(node: &'a Node, namespace: &'static str, name: &'static str, script: &str) -> Self {
        let spec = json!({
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "volumes": [],
            "containers": [{
                "name": CONTAINER,
                "image": format!("{IMAGE}:{VERSION}"),
                "args": Vec::from_iter(script.split_whitespace()),
                "env": [{"name": "LLVM_PROFILE_FILE", "value": "/dev/null"}],
                "resources": {"limits": {"memory": "64Mi"}},
                "securityContext": {
                    "runAsUser": 1000,
                    "runAsGroup": 1000,
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "volumeMounts": [],
            }],
        });
        Self {
            node,
            namespace,
            name,
            spec,
        }
    }

    /// One that has launched a kernel on the soft GPU, with the machine's ROCm, and says `waiting`.
    pub fn start_on_gpu(node: &'a Node, namespace: &'static str) -> Result<Self> {
        let mut pod = Self::new(node, namespace, "gpu", "-- /hip launch wait");
        let built = workspace::target_dir()?.join("debug");
        let container = &mut pod.spec["containers"][0];
        container["command"] = json!([built.join("softgpu")]);
        container["stdin"] = true.into();
        container["resources"] = Value::Null;
        container["securityContext"]["readOnlyRootFilesystem"] = false.into();
        for folder in [&built, &cache_dir()?, Path::new("/lib/x86_64-linux-gnu")] {
            pod.mount(folder, folder);
        }
        pod.add_volume(json!({"emptyDir": {}}), Path::new("/tmp"));
        Ok(pod.start().await_line("waiting"))
    }

    /// One that has called a library five times, which has been deleted since.
    pub fn start_with_deleted_library(node: &'a Node, namespace: &'static str) -> Self {
        let script = "work 1 open /plugins/plugin.so call 5 say up pause";
        let mut pod = Self::new(node, namespace, "plugin", script);
        let plugin = plugin_build(Compiler::Clang22).shared_library();
        let plugin = node.scratch.copy(plugin, "plugins/plugin.so");
        pod.mount(&node.scratch.join("plugins"), Path::new("/plugins"));
        let pod = pod.start().await_line("up");
        std::fs::remove_file(plugin).unwrap();
        pod
    }

    fn mount(&mut self, folder: &Path, at: &Path) {
        self.add_volume(json!({"hostPath": {"path": folder}}), at);
    }

    fn add_volume(&mut self, mut volume: Value, at: &Path) {
        let volumes = self.spec["volumes"].as_array_mut().unwrap();
        let name = format!("volume-{}", volumes.len());
        let is_machines = volume.get("hostPath").is_some();
        let mount = json!({"name": name, "mountPath": at, "readOnly": is_machines});
        volume["name"] = name.into();
        volumes.push(volume);
        (self.spec["containers"][0]["volumeMounts"]
            .as_array_mut()
            .unwrap())
        .push(mount);
    }

    pub fn start(self) -> Self {
        let metadata = json!({"namespace": self.namespace, "name": self.name});
        (self.node).create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec}),
        );
        self
    }

    fn address(&self) -> String {
        format!("--namespace={} pod/{}", self.namespace, self.name)
    }

    pub fn await_line(self, line: &str) -> Self {
        self.node
            .wait_until(&format!("{} says {line}", self.name), || {
                let log = self
                    .node
                    .kubectl(&format!("logs {}", self.address()))
                    .finish();
                log.stdout.lines().any(|it| it == line)
            });
        self
    }

    /// `reason` is the kubelet's word for it.
    #[track_caller]
    pub fn await_end(&self, reason: &str) {
        let end = || {
            self.node.get(&self.address())["status"]["containerStatuses"][0]["state"]["terminated"]
                .clone()
        };
        (self.node).wait_until(&format!("{} ends", self.name), || !end().is_null());
        assert_eq!(end()["reason"], reason, "{}", end());
    }

    /// Its program ignores SIGTERM, as a container's first process does, and so is killed.
    pub fn delete(self) {
        self.node
            .kubectl(&format!("delete {}", self.address()))
            .succeed();
    }
}
