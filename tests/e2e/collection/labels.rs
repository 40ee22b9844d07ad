//! Labels and command lines in the manifest, and the programs' own profiles.

use profdrain_tests::*;
use serde_json::json;

#[test]
fn a_run_labels_each_process_and_records_its_last_command_line() {
    let scratch = Scratch::new();
    let label = "a \"test\"\n";
    let mut run = scratch.profdrain_run_with(&["--label", label], steps("exec fork end join"));
    run.env("PROFDRAIN_LABEL", "overridden").succeed();
    let manifests = manifests(scratch.out());
    assert_eq!(manifests.len(), 2);
    for manifest in manifests {
        assert_eq!(manifest["process"]["label"], label);
        let words = manifest["process"]["command_line"].as_array().unwrap();
        assert_eq!(words[1..], ["fork", "end", "join"]);
    }
}

#[test]
fn a_process_can_bring_its_label_and_keep_its_command_line() {
    let scratch = Scratch::new();
    let labelled = ["env", "PROFDRAIN_LABEL=own"].map(Into::into);
    let words = labelled.into_iter().chain(steps("say hunter2"));
    (scratch.profdrain_run_with(&["--no-command-lines"], words)).succeed();
    let manifest = manifest(scratch.out());
    assert_eq!(manifest["process"]["label"], "own");
    assert!(!manifest.to_string().contains("hunter2"), "{manifest}");
}

#[test]
fn snapshot_and_attach_take_a_label_and_cut_a_long_command_line() {
    let scratch = Scratch::new();
    let script = format!("say up read say {}", "x".repeat(100_000));
    let mut target = scratch.command_line(steps(&script)).start();
    target.wait_for_stdout("up");
    let mut snapshot = scratch.snapshot("once", target.pid());
    snapshot.args(["--label", "warm"]).succeed();
    let agent = scratch.attach(&["--label", "rest"], target.pid());
    target.finish().assert_code(0);
    agent.wait().assert_code(0);
    for (folder, label) in [("once", "warm"), ("out", "rest")] {
        let process = &manifest(scratch.join(folder))["process"];
        assert_eq!(process["label"], label);
        let words = process["command_line"].as_array().unwrap();
        assert_eq!(json!(words[1..5]), json!(["say", "up", "read", "say"]));
        let bytes = words.iter().map(|it| it.as_str().unwrap().len() + 1);
        assert_eq!(bytes.sum::<usize>() - 1, 4096);
    }
}

#[test]
fn no_own_profiles_leaves_no_litter_and_the_same_counts() {
    let program = steps_build(Compiler::Clang22).pgo().executable();
    for (options, files) in [(&[][..], 1), (&["--no-own-profiles"], 0)] {
        let scratch = Scratch::new();
        let script = r#"echo "$KEPT"; exec "$0" work 7"#;
        let words = ["sh", "-c", script, program.to_str().unwrap()];
        let mut run = scratch.profdrain_run_with(options, words);
        let run = run.env_remove("LLVM_PROFILE_FILE").env("KEPT", "a=b");
        assert_eq!(run.succeed().stdout, "a=b\n");
        assert_eq!(profiles(scratch.path(), "default_").len(), files);
        assert_eq!(calls(scratch.out(), "work"), 7);
    }
}
