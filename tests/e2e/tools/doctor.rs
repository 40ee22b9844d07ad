//! `doctor`.

use std::fs;

use profdrain_tests::Toolchain::{Llvm14, Llvm22, Rocm6};
use profdrain_tests::{Need, Scratch, Start, User, prefix, require};
use serde_json::Value;

use super::{json, words};

fn check<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    let mut checks = diagnosis["checks"].as_array().unwrap().iter();
    checks.find(|check| check["name"] == name).unwrap()
}

#[test]
fn root_gets_the_probes() {
    require!(Need::Probes);
    let shown = Scratch::new().profdrain().arg("doctor").succeed().stdout;
    assert_eq!(words(&shown, "Mode:"), ["Mode:", "probes"]);
    assert_eq!(words(&shown, "eBPF")[0], "ok");
}

#[test]
fn an_unprivileged_user_gets_the_best_mode_that_run_accepts() {
    let scratch = Scratch::for_user(User::Nobody);
    let accepts = |mode: &&str| {
        let mut run = scratch.profdrain_run_with(&["--mode", mode], ["true"]);
        run.finish().status.success()
    };
    let best = ["probes", "patches", "breakpoints", "tracer"]
        .into_iter()
        .find(accepts);
    let diagnosis = json(&scratch.profdrain().args(["doctor", "--json"]).succeed());
    assert_ne!(best, Some("probes"));
    assert_eq!(diagnosis["mode"].as_str(), best);
    assert!(
        check(&diagnosis, "eBPF")["remedy"]
            .as_str()
            .unwrap()
            .contains("sudo")
    );
}

#[test]
fn rocm_and_the_tools_are_found_and_each_lack_has_a_remedy() {
    let scratch = Scratch::new();
    let mut doctor = scratch.profdrain();
    doctor
        .arg("doctor")
        .env_remove("LD_LIBRARY_PATH")
        .env("ROCM_PATH", prefix(Rocm6));
    let shown = doctor
        .arg("--llvm")
        .arg(prefix(Llvm14))
        .arg("--llvm")
        .arg(prefix(Llvm22))
        .succeed()
        .stdout;
    assert!(
        words(&shown, "ROCm")
            .last()
            .unwrap()
            .starts_with(prefix(Rocm6).to_str().unwrap())
    );
    assert!(
        words(&shown, "LLVM 14,")
            .join(" ")
            .contains("raw version 8"),
        "{shown}"
    );
    assert!(
        words(&shown, "LLVM 22,")
            .join(" ")
            .contains("raw version 10"),
        "{shown}"
    );

    let bare = json(
        &scratch
            .profdrain()
            .args(["doctor", "--json", "--llvm", "."])
            .succeed(),
    );
    assert_eq!(check(&bare, "LLVM tools")["state"], "limited");
    if !fs::exists("/dev/kfd").unwrap() {
        assert_eq!(check(&bare, "/dev/kfd")["state"], "limited");
    }
    for check in bare["checks"].as_array().unwrap() {
        assert_eq!(check["remedy"].is_null(), check["state"] == "ok", "{check}");
    }
}
