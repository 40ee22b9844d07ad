//! Trees, units and cgroups.

use std::process::Command;

use profdrain_tests::*;
use serde_json::Value;

use super::*;

/// A shell with no instrumentation, which has the server and a `sleep` as its children.
fn start_under_shell(scratch: &Scratch, first: &str) -> Prefork {
    let script = format!("{first}; sleep 600 >&- 2>&- & \"$0\"; kill $!");
    Prefork::start((scratch.command("sh").args(["-c", &script])).arg(coverage_server()))
}

fn profdrain(scratch: &Scratch, words: &str) -> Command {
    let mut command = scratch.profdrain();
    command.args(words.split(' '));
    command
}

#[test]
fn a_pid_with_instrumented_children_gets_a_hint() {
    let scratch = Scratch::new();
    let server = start_under_shell(&scratch, "true");
    let master = child_of(server.pid());
    let worker = child_of(master);
    for command in ["snapshot", "top --count 1 --interval 1ms"] {
        for (pid, status, has_hint) in [
            (server.pid(), 1, true),
            (master, 0, true),
            (worker, 0, false),
        ] {
            let finished = profdrain(&scratch, &format!("{command} {pid}")).finish();
            let finished = finished.assert_code(status);
            assert_eq!(finished.stderr.contains("--tree"), has_hint, "{finished}");
        }
    }
}

#[test]
fn a_trees_snapshot_says_what_it_inherits_and_which_workers_came_or_went() {
    for scratch in each_user().into_iter().map(Scratch::for_user) {
        let mut server = start_under_shell(&scratch, "true");
        let pid = server.pid();
        let snapshot = |options| profdrain(&scratch, &format!("snapshot --tree {options} {pid}"));
        let warm = snapshot("-o warm").succeed();
        assert_eq!(warm.stderr.matches("warning").count(), 3, "{warm}");
        assert_eq!(warm.stderr.matches("include its parent's").count(), 3);
        assert_eq!(calls_by_file(scratch.join("warm"), "handle"), [1000; 4]);

        server.order("100");
        assert_clean(snapshot("-o one --since warm").finish()).assert_stderr_has("came and went");
        assert_eq!(calls(scratch.join("one"), "handle"), 100);

        server.order("reload 130");
        let two = snapshot("-o two --since one").finish().assert_code(1);
        for (message, times) in [("has no snapshot of", 3), ("no longer among", 3)] {
            assert_eq!(two.stderr.matches(message).count(), times, "{two}");
        }
        assert_eq!(calls_by_file(scratch.join("two"), "handle"), [0]);
    }
}

#[test]
fn members_with_nothing_to_read_are_refused() {
    let scratch = Scratch::new();
    let cat = scratch.command("cat").start();
    let tree = format!("--tree {}", cat.pid());
    for (words, status, why) in [
        (format!("snapshot {tree}"), 1, "none of these processes"),
        (format!("top {tree}"), 1, "none of these processes"),
        ("snapshot --unit no-such-unit".into(), 1, "no process is in"),
        ("top --cgroup /no/such".into(), 1, "no process is in"),
        ("attach --unit no-such-unit".into(), 1, "no process is in"),
        ("snapshot --tree".into(), 2, "<PID>"),
        ("top --unit [".into(), 2, "unclosed"),
    ] {
        let finished = profdrain(&scratch, &words).finish();
        finished.assert_code(status).assert_stderr_has(why);
    }
}

/// The calls of `handle` in the tables up to the first that has `expected` of them in all.
fn await_calls(top: &mut Process, expected: u64) -> Value {
    let mut calls = 0;
    loop {
        let table: Value = serde_json::from_str(&top.wait_for_stdout("functions")).unwrap();
        let mut functions = table["functions"].as_array().unwrap().iter();
        if let Some(handle) = functions.find(|it| it["function"] == "handle") {
            let rate = handle["calls_per_second"].as_f64().unwrap();
            calls += (rate * table["seconds"].as_f64().unwrap()).round() as u64;
        }
        assert!(calls <= expected, "{calls} calls, at {table}");
        if calls == expected {
            return table;
        }
    }
}

/// Waits for a table whose readings were all taken after this call.
fn await_fresh_table(top: &mut Process) {
    let now = humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string();
    let mut is_later = || {
        let table: Value = serde_json::from_str(&top.wait_for_stdout("functions")).unwrap();
        table["time"].as_str().unwrap() > now.as_str()
    };
    while !is_later() {}
    is_later();
}

#[test]
fn top_follows_workers_that_come_and_go_and_counts_shared_counters_once() {
    let relocated = ["-mllvm", "-runtime-counter-relocation"];
    let continuous = prefork_build().coverage().flags(relocated).executable();
    for (program, file) in [(coverage_server(), "/dev/null"), (continuous, "%c%p")] {
        let scratch = Scratch::new();
        let mut server = Prefork::start(scratch.command(program).env("LLVM_PROFILE_FILE", file));
        let words = format!("top --json --interval 20ms --tree {}", server.pid());
        let mut top = profdrain(&scratch, &words).start();
        for requests in [100, 130] {
            await_fresh_table(&mut top);
            server.order(&requests.to_string());
            let table = await_calls(&mut top, requests);
            assert_eq!(
                (&table["pid"], &table["processes"]),
                (&server.pid().into(), &4.into())
            );
            server.order("reload");
        }
        server.0.finish().assert_code(0);
        assert_clean(top.wait()).assert_stderr_has("every process has ended");
    }
}

#[test]
fn a_unit_or_a_cgroup_has_its_own_processes_and_no_others() {
    require!(Need::Root);
    let name = format!("profdrain-window-{}", std::process::id());
    let cgroup = Cgroup::new();
    let unit = cgroup.folder.join(format!("{name}.service"));
    std::fs::create_dir(&unit).unwrap();
    let scratch = Scratch::new();
    let enter = format!("echo $$ > {}/cgroup.procs", unit.display());
    let mut server = start_under_shell(&scratch, &enter);
    let mut other = start_server(&scratch);
    for (index, choice) in [format!("--unit {name}"), format!("--cgroup /**/{name}.*")]
        .iter()
        .enumerate()
    {
        profdrain(&scratch, &format!("snapshot -o s{index} {choice}")).succeed();
        assert_eq!(manifests(scratch.join(format!("s{index}"))).len(), 4);
        let top = profdrain(&scratch, &format!("top -n 1 --interval 1ms {choice}")).succeed();
        assert!(top.stdout.contains("and 3 more"), "{top}");

        let words = format!("attach --since-now --hold-timeout 60s -o w{index} {choice}");
        let mut agent = profdrain(&scratch, &words).start();
        agent.wait_for_stderr("following 6 processes");
        server.order("100 reload 130");
        other.order("5");
        assert_clean(interrupt(agent));
        assert_eq!(calls(scratch.join(format!("w{index}")), "handle"), 230);
    }
    server.0.finish().assert_code(0);
}
