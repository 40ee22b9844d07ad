//! The packages and the manual's recipes under systemd.

use std::fs;

use profdrain_tests::Start;

use super::container::{BUILT, Container};
use super::targets::{self, Collected};
use crate::dist::VERSION;
use crate::workspace;

const FOLDER: &str = "/var/lib/profdrain";
const UNIT: &str = include_str!("../../../packaging/profdrain.service");
/// For older kernels, real-time targets and `start_probes`, none of which this check has.
const FOR_OTHER_CASES: [&str; 3] = ["CAP_SYS_ADMIN", "CAP_SYS_NICE", "CAP_LEASE"];

fn install_deb() -> String {
    format!("dpkg --install {BUILT}/dist/profdrain_{VERSION}-1_amd64.deb")
}

/// The first block of the manual's page that has `text`, as root would type it.
fn recipe(text: &str) -> String {
    let page = fs::read_to_string(workspace::root().join("docs/service.md")).unwrap();
    let mut blocks = page.split("```").skip(1).step_by(2);
    let block = blocks.find(|block| block.contains(text)).expect("a recipe");
    block.trim_start_matches("sh").replace("sudo ", "")
}

/// Runs the targets under the service that `start` starts. `None` if it does not start.
fn collect(container: &Container, start: &str, folder: &str) -> Option<Collected> {
    container.shell(&format!("rm -rf {folder}")).succeed();
    let early = targets::start_early(container);
    let start = format!("{start}\nsystemctl is-active profdrain");
    let started = container.shell(&start).finish();
    if started.status.success() {
        targets::run_the_rest(container, early);
    } else {
        eprintln!("{}", started.stderr.lines().last().unwrap_or_default());
        early.finish();
    }
    container.shell("systemctl stop profdrain").finish();
    (started.status.success()).then(|| Collected::from(&container.path(folder)))
}

#[track_caller]
fn assert_collects(container: &Container, start: &str, folder: &str) {
    let collected = collect(container, start, folder);
    let log = container.shell("journalctl --unit=profdrain").succeed();
    assert_eq!(collected, Some(Collected::everything()), "{log}");
    let complaints = "journalctl --quiet --unit=profdrain --priority=warning";
    assert_eq!(container.shell(complaints).succeed().stdout, "");
}

pub fn the_deb_starts_a_service_that_collects(container: &Container) {
    assert_collects(container, &install_deb(), FOLDER);
    let verify = "systemd-analyze verify --man=no profdrain.service 2>&1";
    assert_eq!(container.shell(verify).succeed().stdout, "");
    container
        .shell(&format!(
            "systemctl is-enabled profdrain; [ $(stat -c %a {FOLDER}) = 700 ]"
        ))
        .succeed();
}

pub fn the_rpm_starts_a_service_that_collects(container: &Container) {
    // Debian's rpm knows of no installed libraries.
    let install = format!("rpm --install --nodeps {BUILT}/dist/profdrain-{VERSION}-1.x86_64.rpm");
    assert_collects(container, &install, FOLDER);
    let removal = "systemctl is-enabled profdrain
                   systemctl start profdrain
                   rpm --erase profdrain
                   [ $(systemctl is-active profdrain) = inactive ]
                   [ -z \"$(find /etc /run /usr -name 'profdrain*')\" ]";
    container.shell(removal).succeed();
}

pub fn the_service_reloads_recovers_and_is_removed(container: &Container) {
    let install = install_deb();
    container.shell(&install).succeed();
    let mut journal = container
        .shell("exec journalctl --follow --lines=all --unit=profdrain")
        .start();
    journal.wait_for_stdout("ready");
    for (action, line) in [
        (
            "echo 'gpu_only = true' >> /etc/profdrain/config.toml; systemctl reload profdrain",
            "reloaded",
        ),
        (
            "systemctl kill --kill-whom=main --signal=KILL profdrain",
            "ready",
        ),
        // Only the watchdog notices a daemon that hangs.
        (
            "systemctl kill --kill-whom=main --signal=STOP profdrain",
            "Watchdog timeout",
        ),
        ("true", "ready"),
        (&install, "ready"),
    ] {
        container.shell(action).succeed();
        journal.wait_for_stdout(line);
    }
    let removal = format!(
        "profdrain status
         grep '^gpu_only' /etc/profdrain/config.toml
         systemctl disable --now profdrain
         {install}
         [ $(systemctl is-active profdrain) = inactive ]
         systemctl enable --now profdrain
         dpkg --purge profdrain
         [ $(systemctl is-active profdrain) = inactive ]
         [ -z \"$(find /etc /run /usr -name 'profdrain*')\" ]
         [ -d {FOLDER} ]"
    );
    container.shell(&removal).succeed();
}

pub fn the_tarballs_recipes_collect(container: &Container) {
    let tarball = format!("{BUILT}/dist/profdrain-{VERSION}-x86_64-linux.tar.gz");
    let unpack = format!("cd; cp {tarball} .\n{}", recipe("tar "));
    container.shell(&unpack).succeed();
    assert_collects(container, &recipe("systemd-run"), FOLDER);
    assert_collects(container, &recipe("enable --now"), FOLDER);
    assert_collects(container, &recipe("ReadWritePaths"), "/srv/profiles");
}

pub fn the_unit_needs_each_of_its_capabilities(container: &Container) {
    container.shell(&install_deb()).succeed();
    container.shell("systemctl stop profdrain").succeed();
    let capabilities = (UNIT.lines())
        .filter_map(|line| line.strip_prefix("CapabilityBoundingSet="))
        .flat_map(str::split_whitespace)
        .filter(|capability| !FOR_OTHER_CASES.contains(capability));
    let mut needless = Vec::new();
    for capability in capabilities {
        // CAP_SYS_ADMIN would stand in for several.
        let start = format!(
            "mkdir -p /etc/systemd/system/profdrain.service.d
             printf '[Service]\\nRestart=no\\nCapabilityBoundingSet=~CAP_SYS_ADMIN {capability}\\n' \
                 > /etc/systemd/system/profdrain.service.d/less.conf
             systemctl daemon-reload
             systemctl reset-failed
             systemctl start profdrain"
        );
        let collected = collect(container, &start, FOLDER);
        eprintln!("without {capability}: {collected:?}");
        if collected == Some(Collected::everything()) {
            needless.push(capability);
        }
    }
    assert!(needless.is_empty(), "the unit can do without {needless:?}");
}
