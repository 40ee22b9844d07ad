//! Asking the daemon: `status`, `release`, `snapshot`, the metrics, and systemd's protocol.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use profdrain_tests::*;
use serde_json::json;

use super::{NO_HOLD, await_following, stop};

#[test]
fn status_and_the_metrics_name_a_followed_process() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let program = machine.scratch.copy(steps_program(), "odd\"\n\x1bname");
    let target = machine.start(steps_of(program, "say up read"));
    let mut daemon = machine
        .profdrain(&["daemon", "-o", "out", "--metrics", "127.0.0.1:0"])
        .args(patience(&[]))
        .args(uses_start_probes().then_some("--start-probes"))
        .start();
    let announced = daemon.wait_for_stderr("serving metrics");
    daemon.wait_for_stderr("ready, following 1 process");

    let status = machine.status();
    let followed = &status["followed"][0];
    assert_eq!(
        json!([
            status["version"],
            status["missed"],
            status["errors"],
            status["folder"]
        ]),
        json!([1, 0, 0, machine.scratch.out()])
    );
    assert_eq!(
        json!([
            followed["process"]["pid"],
            followed["traced"],
            followed["last_reading"]["reason"]
        ]),
        json!([target.pid(), true, "attach"])
    );
    let shown = machine.profdrain(&["status"]).succeed().stdout;
    assert!(
        shown.contains(r#"odd"\n\u{1b}name"#) && shown.contains("1 followed"),
        "{shown}"
    );

    let mut connection = TcpStream::connect(announced.split('/').nth(2).unwrap()).unwrap();
    connection
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n")
        .unwrap();
    let mut metrics = String::new();
    connection.read_to_string(&mut metrics).unwrap();
    let series = format!(
        "profdrain_process_last_reading_timestamp_seconds{{name=\"odd\\\"\\n\x1bname\",pid=\"{}\"}} 1",
        target.pid()
    );
    assert!(
        metrics.contains("\nprofdrain_followed_processes 1\n") && metrics.contains(&series),
        "{metrics}"
    );
    stop(Inside::new(daemon));
}

#[test]
fn only_the_daemons_user_reaches_its_socket() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    machine
        .profdrain(&["status"])
        .finish()
        .assert_code(1)
        .assert_stderr_has("no daemon answers");
    let daemon = machine.daemon(&[]);
    let agent = machine
        .scratch
        .copy(machine.scratch.profdrain_path(), "profdrain");
    let mut as_nobody = machine.command(["setpriv", "--reuid=nobody"]);
    as_nobody
        .arg(&agent)
        .arg("status")
        .finish()
        .assert_code(1)
        .assert_stderr_has("only the daemon's own user");
    let socket = "/run/profdrain/control.sock";
    machine.command(["chown", "nobody", socket]).succeed();
    let mut as_lesser_root = machine.command(["setpriv", "--bounding-set=-dac_override"]);
    let refused = (as_lesser_root.arg(agent).arg("status").finish())
        .assert_code(1)
        .assert_stderr_has("DAC_OVERRIDE");
    assert!(!refused.stderr.contains("sudo"), "{refused}");
    stop(daemon);
}

#[test]
fn gdb_attaches_after_the_daemon_has_let_go() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let daemon = machine.daemon(&[]);
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let mut target = machine.start(steps(&format!(
        "work 7 spin 2 say up read open {} say loaded read",
        plugin.display()
    )));
    await_following(&machine, &target);
    let pid = target.pid().to_string();
    let gdb = || {
        machine
            .command([
                "gdb",
                "-batch",
                "-nx",
                "-p",
                &pid,
                "-ex",
                "info symbol work",
            ])
            .finish()
    };
    assert!(!gdb().stdout.contains("work in section"));

    machine.profdrain(&["release", &pid]).succeed();
    let debugged = gdb();
    assert!(debugged.stdout.contains("work in section"), "{debugged}");
    target.process.write_line("");
    target.process.wait_for_stdout("loaded");
    assert!(!target.is_traced());
    machine
        .profdrain(&["release", &pid])
        .finish()
        .assert_code(1)
        .assert_stderr_has("does not follow");
    stop(daemon);
    assert_eq!(calls(machine.scratch.out(), "work"), 7);
}

#[test]
fn a_snapshot_of_a_followed_child_has_only_the_childs_counts() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["-v"]);
    let mut child = machine.start(steps("work 100 fork work 3 say up read end join"));
    child.outer_pid = child_of(child.outer_pid);
    daemon
        .process
        .wait_for_stderr(&format!("wrote state/{}.", child.pid()));
    let finished = machine
        .profdrain(&["snapshot", "-o", "now", &child.pid().to_string()])
        .succeed();
    assert!(!finished.stderr.contains("warning"), "{finished}");
    assert_eq!(calls(machine.scratch.join("now"), "work"), 3);
    stop(daemon);
}

#[test]
fn systemd_hears_of_readiness_reloads_liveness_and_the_stop() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let path = machine.scratch.join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    systemd
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let wait_for = |state: &str| {
        let mut message = [0; 256];
        while !systemd
            .recv(&mut message)
            .map(|length| message[..length].starts_with(state.as_bytes()))
            .unwrap()
        {}
    };
    let script = r#"export JOURNAL_STREAM=$(stat -Lc %d:%i /proc/$$/fd/2) WATCHDOG_PID=$$; exec "$0" daemon -o out"#;
    let mut command = machine.command(["sh", "-c", script]);
    let daemon = command
        .arg(machine.scratch.profdrain_path())
        .env("NOTIFY_SOCKET", &path)
        .env("WATCHDOG_USEC", "300000")
        .start();
    wait_for("READY=1");
    wait_for("WATCHDOG=1");
    let daemon = Inside::new(daemon);
    daemon.signal(Signal::SIGHUP);
    wait_for("RELOADING=1");
    wait_for("READY=1");
    daemon.signal(Signal::SIGTERM);
    wait_for("STOPPING=1");
    let finished = daemon.process.wait().assert_code(0);
    let first = finished.stderr.lines().find(|line| !line.contains(NO_HOLD));
    assert!(first.unwrap().starts_with("<6>ready"), "{finished}");
}

fn misses(machine: &Machine) -> [u64; 2] {
    let status = machine.status();
    ["missed", "perhaps_missed"].map(|field| status[field].as_u64().unwrap())
}

#[test]
fn status_tells_of_new_programs_that_ran_while_the_daemon_was_stopped() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let program = machine.scratch.copy(steps_program(), "new");
    let mut daemon = machine.daemon(&["-v", "--hold-timeout", "2s"]);
    // Its libraries are then known, and so is the agent's file.
    machine.command(steps("")).succeed();
    assert_eq!(misses(&machine), [0, 0]);
    daemon.signal(Signal::SIGSTOP);
    for _ in 0..3 {
        machine.command(steps_of(&program, "work 1")).succeed();
    }
    daemon.signal(Signal::SIGCONT);
    for _ in 0..3 {
        daemon.process.wait_for_stderr("perhaps missed pid");
    }
    assert_eq!(misses(&machine), [0, 3]);
    let shown = machine.profdrain(&["status"]).succeed();
    assert!(shown.stdout.contains("3 perhaps missed"), "{shown}");

    machine.command(steps_of(&program, "work 1")).succeed();
    daemon.process.wait_for_stderr("(3 so far)");
    assert_eq!(misses(&machine), [3, 0]);
}

#[test]
fn a_program_that_calls_exec_while_the_daemon_is_stopped_is_missed() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let mut daemon = machine.daemon(&["-v", "--no-hold-at-start"]);
    let _earlier = machine.start(steps("say up read"));
    daemon.process.wait_for_stderr("wrote manifest");
    let plain = steps_build(Compiler::Clang22).flags(["-DNO_RUNTIME"]);
    let script = format!(
        "work 5 raw-exec {} say up read",
        plain.executable().display()
    );
    daemon.signal(Signal::SIGSTOP);
    let _target = machine.start(steps(&script));
    daemon.signal(Signal::SIGCONT);
    daemon.process.wait_for_stderr("(1 so far)");
    assert_eq!(machine.status()["missed"], 1);
}

#[test]
fn status_counts_a_file_that_cannot_be_written_once() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let config = machine.scratch.join("profdrain.toml");
    std::fs::write(&config, "size_limit = '100B'").unwrap();
    let mut daemon = machine.daemon(&["--config", "profdrain.toml"]);
    // A coverage build's mapping would be a second such file.
    let program = steps_build(Compiler::Clang22).pgo().executable();
    machine.command(steps_of(program, "work 7")).succeed();
    daemon.process.wait_for_stderr("cannot write");
    assert_eq!(machine.status()["errors"], 1);

    std::fs::write(&config, "size_limit = '1MB'").unwrap();
    daemon.signal(Signal::SIGHUP);
    daemon.process.wait_for_stderr("writing works again");
    let shown = machine.profdrain(&["status"]).succeed();
    let is_told = |text| shown.stdout.contains(text);
    assert!(
        is_told("Errors: 1\n") && is_told("cannot write host."),
        "{shown}"
    );
}
