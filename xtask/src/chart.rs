//! Checking the Helm chart without a cluster.

use std::process::Command;

use anyhow::{Result, ensure};
use profdrain_toolchains::Toolchain;

use crate::dist::VERSION;
use crate::workspace::{self, Run};

pub const FOLDER: &str = "packaging/helm/profdrain";
const IMAGE: &str = "--set=image.repository=localhost/mine";

/// Values, and a line that each must bring about.
const RENDERED: [(&str, &str); 14] = [
    ("image.tag=7.x", "image: \"localhost/mine:7.x\""),
    ("upload=s3://b/p", "upload = \"s3://b/p\""),
    ("upload=s3://b/p,window=1h", "window = \"1h\""),
    ("filter.namespaces={a,b-*}", "namespaces = [\"a\", \"b-*\"]"),
    ("config.trace=false", "trace = false"),
    ("credentialsSecret=keys", "name: \"keys\""),
    ("env[0].name=AWS_REGION", "- name: AWS_REGION"),
    ("serviceAccount.annotations.role=writer", "role: writer"),
    (
        "serviceAccount.create=false",
        "serviceAccountName: \"default\"",
    ),
    (
        "metrics.address=[::],metrics.port=9000",
        "- \"--metrics=[::]:9000\"",
    ),
    ("metrics.podMonitor.enabled=true", "kind: PodMonitor"),
    ("podLabels.team=a", "team: a"),
    ("volumes[0].name=authority", "- name: authority"),
    ("priorityClassName=high", "priorityClassName: \"high\""),
];

/// Values, and a word of the refusal.
const REFUSED: [(&str, &str); 5] = [
    ("image.repository=", "set image.repository"),
    ("upload=bucket", "upload"),
    ("window=300", "window"),
    ("filter.namespace={a}", "namespace"),
    ("config.output=/elsewhere", "output"),
];

fn helm(subcommand: &str) -> Result<Command> {
    let mut helm = workspace::command(Toolchain::Helm.program("helm")?);
    helm.args([subcommand, FOLDER, IMAGE]);
    Ok(helm)
}

pub fn check() -> Result<()> {
    helm("lint")?.args(["--strict", "--quiet"]).run()?;
    let chart = std::fs::read_to_string(workspace::root().join(FOLDER).join("Chart.yaml"))?;
    ensure!(
        chart.contains(&format!("\nversion: {VERSION}\nappVersion: {VERSION}\n")),
        "both versions in {FOLDER}/Chart.yaml must be {VERSION}"
    );
    let has = |text: &str, line| text.lines().any(|it| it.trim() == line);
    let plain = helm("template")?.read()?;
    for (values, line) in RENDERED {
        let rendered = helm("template")?.args(["--set", values]).read()?;
        ensure!(
            has(&rendered, line) && !has(&plain, line),
            "{values} does not bring about `{line}`:\n{rendered}"
        );
    }
    for (values, word) in REFUSED {
        let output = helm("template")?.args(["--set", values]).output()?;
        let said = String::from_utf8_lossy(&output.stderr);
        ensure!(
            !output.status.success() && said.contains(word),
            "{values} is not refused for its {word}: {said}"
        );
    }
    Ok(())
}
