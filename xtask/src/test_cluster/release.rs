//! The packed chart, installed with Helm.

use std::fs;

use profdrain_tests::Start;
use serde_json::{Value, json};

use super::node::Node;
use crate::dist::{Format, image};

pub const NAMESPACE: &str = "profdrain";

pub struct Release<'a>(&'a Node);

impl<'a> Release<'a> {
    /// Also upgrades. Returns when the daemon is ready, or with what it said if it has ended.
    pub fn install(node: &'a Node, mut values: Value) -> (Self, Result<(), String>) {
        values["image"] = json!({"repository": image::REPOSITORY});
        fs::write(node.scratch.join("values.json"), values.to_string()).unwrap();
        let release = Self(node);
        let old = release.pod()["metadata"]["name"].clone();
        node.helm("upgrade --install --values=values.json profdrain")
            .arg(Format::Chart.path().unwrap())
            .args(["--namespace", NAMESPACE])
            .succeed();
        let mut outcome = None;
        node.wait_until("the daemon is ready", || {
            let pod = release.pod();
            let status = &pod["status"]["containerStatuses"][0];
            let end = ["state", "lastState"].map(|it| &status[it]["terminated"]);
            outcome = match end.into_iter().find(|it| !it.is_null()) {
                _ if pod["metadata"]["name"] == old => None,
                Some(end) => Some(Err(end["message"].as_str().unwrap_or_default().into())),
                None => (status["ready"] == true).then_some(Ok(())),
            };
            outcome.is_some()
        });
        (release, outcome.unwrap())
    }

    /// Null if there is none.
    fn pod(&self) -> Value {
        self.0.get(&format!("pods --namespace={NAMESPACE}"))["items"][0].clone()
    }

    fn kubectl(&self, verb: &str, rest: &str) -> String {
        let words = format!("{verb} --namespace={NAMESPACE} daemonset/profdrain {rest}");
        self.0.kubectl(&words).succeed().stdout
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.kubectl("exec", "-- profdrain status --json")).unwrap()
    }

    pub fn log(&self) -> String {
        self.kubectl("logs", "")
    }

    pub fn metrics(&self) -> String {
        let pod = self.pod();
        let name = pod["metadata"]["name"].as_str().unwrap();
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{name}:9464/proxy/metrics");
        self.0.kubectl("get --raw").arg(path).succeed().stdout
    }

    /// Stops the daemon, which only its liveness probe can notice.
    pub fn stall_until_restarted(&self) {
        self.0.stop(&self.status()["pid"]);
        self.0.wait_until("the daemon is restarted", || {
            let status = &self.pod()["status"]["containerStatuses"][0];
            status["restartCount"] == 1 && status["ready"] == true
        });
    }

    /// Returns when the daemon has ended.
    pub fn uninstall(self) {
        (self
            .0
            .helm("uninstall profdrain --namespace")
            .arg(NAMESPACE))
        .succeed();
        self.0
            .wait_until("the daemon has ended", || self.pod().is_null());
    }
}
