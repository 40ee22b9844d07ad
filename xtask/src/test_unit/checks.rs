//! What the service must do within its unit's limits. Like a test, a check panics where it is not met.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::time::Instant;

use profdrain_tests::*;
use serde_json::Value;

use super::systemd::Systemd;
use crate::test_kernels::pass::AS_NOBODY;

const FOLDER: &str = "/var/lib/profdrain";
const SHORT_RUNS: usize = 20;

pub fn run(systemd: &Systemd, built: &Path) {
    eprintln!("Checking: the service collects");
    collects(systemd, built);
    if Need::Probes.is_met() {
        eprintln!("Checking: it collects with probes alone, and may outrun a real-time thread");
        collects_with_probes_alone(systemd);
    }
    eprintln!("Passed");
}

/// Outside a pid namespace, each of the guests' kernels that has probes has a way.
fn holds_starts() -> bool {
    Need::Probes.is_met()
}

fn as_nobody(systemd: &Systemd, words: Vec<OsString>) -> Process {
    systemd.command(AS_NOBODY).args(words).start()
}

/// A copy that only the user nobody can read.
fn private(systemd: &Systemd, file: &Path, name: &str) -> String {
    let copy = systemd.scratch.copy(file, name).display().to_string();
    systemd.shell(&format!("chown 65534 {copy}; chmod 700 {copy}"));
    copy
}

fn status(systemd: &Systemd) -> Value {
    serde_json::from_str(&systemd.shell("profdrain status --json")).unwrap()
}

/// Stops the service, which may have complained of nothing but the kernel.
fn stop(systemd: &Systemd) {
    systemd.shell("systemctl stop profdrain; [ $(systemctl show -P Result profdrain) = success ]");
    let log = fs::read_to_string(systemd.path("/run/log")).unwrap();
    let is_expected =
        |line: &str| line.contains("cannot hold a starting process") && !holds_starts();
    let mut lines = log.lines().filter(|line| !is_expected(line));
    assert!(
        !lines.any(|line| line.contains("warning:") || line.contains("error:")),
        "{log}"
    );
}

/// A closed library and a HIP program's normal exit need a hold, which here is a patch.
fn collects(systemd: &Systemd, built: &Path) {
    let program = private(systemd, &steps_program(), "steps");
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let plugin = private(systemd, &plugin, "plugin.so");
    let script = format!("work 1 open {plugin} call 5 say up read close raise 9");
    let mut early = as_nobody(systemd, steps_of(&program, &script));
    early.wait_for_stdout("up");
    systemd.shell(&format!("rm {plugin}"));
    if uses_start_probes() {
        systemd.shell("sed -i 's/^#start_probes = .*/start_probes = true/' /etc/profdrain/*.toml");
    }
    systemd.shell("systemctl start profdrain");
    early.finish();

    let holds_starts = holds_starts();
    assert_eq!(status(systemd)["holds_at_start"], holds_starts);
    let told = systemd.shell("profdrain doctor");
    let claim = told.contains("holds each new process");
    assert_eq!(claim, holds_starts && !uses_start_probes(), "{told}");
    let mut expected = vec![1];
    if holds_starts {
        for _ in 0..SHORT_RUNS {
            let short = as_nobody(systemd, steps_of(&program, "work 20"));
            short.wait().assert_code(0);
        }
        expected.extend([20; SHORT_RUNS]);
    }

    let hip = Build::new(Compiler::Clang22, "devices/driver.hip").coverage();
    let hip = private(systemd, &hip.executable(), "hip");
    let mut words = vec![built.join("softgpu").into(), "--".into()];
    words.extend(steps_of(hip, "launch wait"));
    let mut hip = as_nobody(systemd, words);
    hip.wait_for_stdout("waiting");
    let started = Instant::now();
    while !holds_starts && status(systemd)["followed"][0]["process"]["name"] != "hip" {
        assert!(started.elapsed() < deadline(), "{}", status(systemd));
    }
    hip.finish().assert_code(0);

    stop(systemd);
    let folder = systemd.path(FOLDER);
    assert_eq!(calls_by_file(&folder, "work"), expected);
    assert_eq!(calls_by_file(&folder, "plugin_work"), [5]);
    let device = counters(&profiles(&folder, "gfx"));
    assert_eq!(device["_Z8classifyPii"], [128, 28, 34]);
    assert_eq!(folder.join("objects").read_dir().unwrap().count(), 1);
}

fn collects_with_probes_alone(systemd: &Systemd) {
    let mut target = as_nobody(systemd, steps("work 7 say up read work 300"));
    target.wait_for_stdout("up");
    systemd.shell(&format!(
        "rm -r {FOLDER}
         sed -i 's/^#trace = .*/trace = false/' /etc/profdrain/config.toml
         systemctl start profdrain"
    ));
    assert_eq!(status(systemd)["followed"][0]["traced"], false);
    let policies = systemd.shell("chrt -ap $(systemctl show -P MainPID profdrain)");
    assert!(policies.contains("SCHED_FIFO"), "{policies}");
    target.finish().assert_code(0);
    stop(systemd);
    assert_eq!(calls_by_file(systemd.path(FOLDER), "work"), [307]);
}
