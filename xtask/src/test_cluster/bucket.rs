//! From pods that end badly to their lines in a bucket.

use std::fs;
use std::path::Path;

use anyhow::Result;
use profdrain_tests::{Finished, S3, Start, source_path};
use serde_json::{Map, json};

use super::gateway;
use super::node::{self, Node};
use super::pods::{self, Pod};
use super::release::{self, Release};
use crate::dist::VERSION;

/// Lines of `steps.c`: the function that counts, where a process waits, and its last one.
const LINES: [&str; 3] = ["void work(void)", "      pause();", "  exit(0);\n}"];

struct Reports<'a> {
    node: &'a Node,
    s3: &'a S3,
    agent: &'a Path,
}

impl Reports<'_> {
    fn report(&self, selection: &str) -> Finished {
        let mut report = self.node.scratch.command(self.agent);
        report
            .args(["report", &self.s3.url("cluster"), "--format=lcov"])
            .args(selection.split_whitespace())
            .envs(self.s3.environment())
            .finish()
    }

    /// The counts of [`LINES`], or `None` if nothing of the selection is in the bucket.
    fn lines(&self, selection: &str) -> Option<[u64; 3]> {
        let report = self.report(selection);
        let lcov = report.status.success().then_some(report.stdout)?;
        let source = fs::read_to_string(source_path("life/steps.c")).unwrap();
        Some(LINES.map(|text| {
            let number = source[..=source.find(text).unwrap()].lines().count();
            let count = (lcov.lines()).find_map(|it| it.strip_prefix(&format!("DA:{number},")));
            count.unwrap().parse().unwrap()
        }))
    }
}

/// With a key that may write and do nothing else.
fn create_secret(node: &Node, s3: &S3) -> Result<()> {
    let endpoint = gateway::open(s3.port())?;
    let variables = S3::environment_for(s3.port(), S3::WRITER).into_iter();
    let variables = Map::from_iter(variables.map(|(name, value)| {
        let is_endpoint = name.starts_with("AWS_ENDPOINT_URL");
        (
            name.into(),
            if is_endpoint { &endpoint } else { &value }.as_str().into(),
        )
    }));
    let metadata = json!({"namespace": release::NAMESPACE, "name": "bucket"});
    node.create(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": variables}));
    Ok(())
}

fn install<'a>(node: &'a Node, s3: &S3, window: &str) -> Release<'a> {
    let values = json!({
        "upload": s3.url("cluster"),
        "window": window,
        "credentialsSecret": "bucket",
        "filter": {"namespaces": ["shop"]},
    });
    let (release, started) = Release::install(node, values);
    started.unwrap();
    release
}

pub fn killed_pods_leave_their_lines(node: &Node, agent: &Path) -> Result<()> {
    let s3 = S3::new();
    let reports = Reports {
        node,
        s3: &s3,
        agent,
    };
    create_secret(node, &s3)?;
    ["shop", "lab"]
        .into_iter()
        .for_each(|it| node.create_namespace(it));
    let start = |name, script| Pod::new(node, "shop", name, script).start();

    let early = start("early", "work 1 say up pause").await_line("up");
    let release = install(node, &s3, "2s");
    let deleted = start("deleted", "work 20 fork work 300 say up pause end pause");
    let hungry = start("hungry", "work 4000 eat-memory");
    let short = start("short", "work 50000");
    let excluded = Pod::new(node, "lab", "excluded", "work 600000").start();
    deleted.await_line("up").delete();
    hungry.await_end("OOMKilled");
    short.await_end("Completed");
    excluded.await_end("Completed");
    node.wait_until("the windows are in the bucket", || {
        reports.lines("").is_some_and(|it| it[0] >= 54321)
    });
    let status = release.status();
    let followed = &status["followed"][0]["process"];
    assert_eq!(followed["kubernetes"]["pod"], "early", "{status}");
    assert_eq!([&status["missed"], &status["errors"]], [0, 0], "{status}");
    let (metrics, log) = (release.metrics(), release.log());
    assert!(
        metrics.contains("\nprofdrain_followed_processes 1\n"),
        "{metrics}"
    );
    assert!(
        !log.contains("warning:") && !log.contains("error:"),
        "{log}"
    );

    // Neither of the next two daemons may count the early pod again.
    release.stall_until_restarted();
    let release = install(node, &s3, "1h");
    early.delete();
    let last = start("last", "work 7000000 say up pause").await_line("up");
    assert_eq!(reports.lines("--pod=last"), None);
    release.uninstall();
    fs::remove_dir_all(node.path("/var/lib/profdrain"))?;
    last.delete();

    let image = format!("{}:{VERSION}", pods::IMAGE);
    let (container, node) = (pods::CONTAINER, node::NAME);
    for (pod, lines) in [
        ("early", [1, 1, 0]),
        ("deleted", [320, 2, 0]),
        ("hungry", [4000, 0, 0]),
        ("short", [50000, 0, 1]),
    ] {
        let names = format!(
            "--node={node} --namespace=shop --pod={pod} --container={container} --image={image}"
        );
        let found = reports.lines(&names);
        eprintln!("{names}: {found:?}");
        assert_eq!(found, Some(lines), "{}", reports.report(&names).stderr);
    }
    // It still ran, so only its calls are exact.
    assert_eq!(reports.lines("--pod=last").map(|it| it[0]), Some(7000000));
    assert_eq!(reports.lines("").map(|it| it[0]), Some(7054321));
    assert_eq!(reports.lines("--namespace=lab"), None);
    Ok(())
}
