//! A daemon that drops its oldest runs.

use std::fs::File;
use std::time::SystemTime;

use super::*;

#[test]
fn a_full_folder_keeps_the_newest_runs_and_those_that_go_on() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let _server = machine.start(steps("work 1000 say up read"));
    let daemon = machine.daemon(&["--retention", "7d", "--size-limit", "50kB"]);
    let runs = r#"for run in $(seq 40); do "$0" work $run; done"#;
    machine
        .command(["sh", "-c", runs])
        .arg(steps_program())
        .succeed();
    stop(daemon);
    let mut kept = calls_by_file(machine.scratch.out(), "work");
    assert_eq!(kept.pop(), Some(1000));
    assert!(
        (3..20).contains(&kept.len()) && kept[0] > 10 && kept.contains(&40),
        "{kept:?}"
    );
    machine.profdrain(&["report", "out"]).succeed();
}

#[test]
fn a_run_goes_at_its_age_with_the_mapping_that_only_it_has() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let out = machine.scratch.out();
    let daemon = machine.daemon(&[]);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let script = format!("work 1 open {} call 1", plugin.display());
    machine.command(steps(&script)).succeed();
    stop(daemon);
    let old = SystemTime::now() - Duration::from_hours(8 * 24);
    for file in files_in(&out) {
        File::open(out.join(file))
            .unwrap()
            .set_modified(old)
            .unwrap();
    }
    let daemon = machine.daemon(&[]);
    machine.command(steps("work 2")).succeed();
    stop(daemon);
    assert_eq!(files_in(&out.join("mappings")).len(), 2);
    stop(machine.daemon(&["--retention", "7d"]));
    assert_eq!(calls_by_file(&out, "work"), [2]);
    assert_eq!(files_in(&out).len(), 3, "{:?}", files_in(&out));
    machine.profdrain(&["report", "out"]).succeed();
}
