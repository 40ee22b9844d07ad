//! Whether the chart's rights are enough, and each of them needed.

use anyhow::Result;
use profdrain_tests::{calls_by_file, counters, manifests, profiles};
use serde_json::{Value, json};

use super::node::{self, Node};
use super::pods::{self, Pod};
use super::release::Release;
use crate::dist::VERSION;

const VALUES: &str = include_str!("../../../packaging/helm/profdrain/values.yaml");
/// For real-time threads, which a kernel with `RT_GROUP_SCHED` allows in no pod.
const FOR_OTHER_CASES: &str = "SYS_NICE";
const NAMESPACE: &str = "rights";

#[derive(Debug, PartialEq)]
struct Achieved {
    work: Vec<u64>,
    deleted_library: Vec<u64>,
    kernel: Option<Vec<u64>>,
    code_objects: usize,
    /// Of the processes that have the names of their node and their pod.
    named_pods: Vec<String>,
}

/// By a daemon with these capabilities, or what it said as it ended.
fn achieved(node: &Node, capabilities: &[&str], folder: &str) -> Result<Achieved, String> {
    let folder = format!("/var/lib/{folder}");
    let values = json!({
        "hostFolder": folder,
        "filter": {"namespaces": [NAMESPACE]},
        "securityContext": {"capabilities": {"add": capabilities}},
    });
    let (release, started) = Release::install(node, values);
    release.uninstall();
    started?;
    let folder = node.path(&folder);
    let device = profiles(&folder, "gfx");
    let named = |manifest: Value| {
        let process = &manifest["process"];
        let pod = process["kubernetes"]["pod"].as_str()?;
        let image = format!("{}:{VERSION}", pods::IMAGE);
        let names = json!({"namespace": NAMESPACE, "pod": pod, "container": pods::CONTAINER, "image": image});
        (process["host"] == node::NAME && process["kubernetes"] == names).then(|| pod.into())
    };
    let mut named_pods = Vec::from_iter(manifests(&folder).into_iter().filter_map(named));
    named_pods.sort();
    Ok(Achieved {
        work: calls_by_file(&folder, "work"),
        deleted_library: calls_by_file(&folder, "plugin_work"),
        kernel: (!device.is_empty()).then(|| counters(&device)["_Z8classifyPii"].clone()),
        code_objects: folder.join("objects").read_dir().map_or(0, Iterator::count),
        named_pods,
    })
}

pub fn the_chart_needs_each_of_its_capabilities(node: &Node) -> Result<()> {
    node.create_namespace(NAMESPACE);
    let witnesses = [
        Pod::start_with_deleted_library(node, NAMESPACE),
        Pod::start_on_gpu(node, NAMESPACE)?,
    ];
    let everything = Ok(Achieved {
        work: vec![1],
        deleted_library: vec![5],
        kernel: Some(vec![128, 28, 34]),
        code_objects: 1,
        named_pods: vec!["gpu".into(), "plugin".into()],
    });
    let listed = (VALUES.lines()).find_map(|line| line.trim().strip_prefix("add: ["));
    let all = Vec::from_iter(listed.unwrap().trim_end_matches(']').split(", "));
    assert_eq!(achieved(node, &all, "with-all"), everything);
    for capability in all.iter().filter(|&&it| it != FOR_OTHER_CASES) {
        let rest = Vec::from_iter(all.iter().copied().filter(|it| it != capability));
        let achieved = achieved(node, &rest, &format!("without-{capability}"));
        eprintln!("without {capability}: {achieved:?}");
        assert_ne!(
            achieved, everything,
            "the chart can do without {capability}"
        );
    }
    witnesses.into_iter().for_each(Pod::delete);
    Ok(())
}
