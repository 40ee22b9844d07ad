//! Each execution is in the bucket once, whatever happens to the daemon, the network or the clock.

use std::collections::HashMap;
use std::fs;
use std::sync::{Arc, Mutex};

use super::server::serve;
use super::*;

/// One test for all that needs the server, which takes seconds to start.
#[test]
fn s3_has_each_execution_once_after_lost_replies_an_outage_and_kills() {
    require!(Need::HoldAtStart);
    let mut s3 = S3::new();
    lost_replies(&s3);
    rights_and_secrets(&s3);
    outage_and_kills(&mut s3);
}

fn lost_replies(s3: &S3) {
    let (puts, port) = (Arc::new(Mutex::new(HashMap::<_, Vec<_>>::new())), s3.port());
    let seen = puts.clone();
    let proxy = serve(move |request| {
        let answer = request.forward(port);
        let mut seen = seen.lock().unwrap();
        if request.is_put() {
            let bodies = seen.entry(request.path()).or_default();
            bodies.push(request.body.clone());
            if bodies.len() == 1 {
                assert!(answer.starts_with(b"HTTP/1.1 200"));
                return Vec::new();
            }
        }
        answer
    });
    let (machine, direct) = (Machine::new(), s3.bucket("lost"));
    let through = Bucket {
        url: direct.url.clone(),
        environment: S3::environment_for(proxy, S3::WRITER),
    };
    let daemon = daemon(&machine, &through, &WINDOW);
    let mut server = machine.start(steps("say up serve"));
    for total in [20, 40] {
        server.request(20);
        await_value(total, || direct.calls("work", &[]));
    }
    server.request(2);
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(direct.calls("work", &[]), 42);
    let puts = puts.lock().unwrap();
    assert_eq!(puts.len(), s3.keys("lost/").len());
    assert!(puts.values().all(|it| it.len() == 2 && it[0] == it[1]));
}

fn rights_and_secrets(s3: &S3) {
    let (scratch, mut bucket) = (Scratch::new(), s3.bucket("keys"));
    let wrong = (S3::WRITER.0, "a-wrong-secret");
    bucket.environment = S3::environment_for(s3.port(), wrong);
    let options = ["-v", "--strict"];
    let refused = run(&scratch, &bucket, &options, &steps("work 1")).finish();
    let refused = refused.assert_code(125).assert_stderr_has("403 Forbidden");

    let (id, secret) = S3::WRITER;
    let profile = format!("[ci]\r\naws_access_key_id={id}\r\naws_secret_access_key={secret}\r\n");
    fs::write(scratch.join("keys"), profile).unwrap();
    bucket.environment = S3::environment_for(s3.port(), ("", ""));
    let mut again = run(&scratch, &bucket, &options, &steps("work 10"));
    again.envs([
        ("AWS_SHARED_CREDENTIALS_FILE", "keys"),
        ("AWS_PROFILE", "ci"),
    ]);
    let again = again.succeed();
    assert_eq!(s3.bucket("keys").calls("work", &[]), 11);
    for word in [id, secret, wrong.1, "Signature="] {
        assert!(
            !refused.stderr.contains(word) && !again.stderr.contains(word),
            "{word}"
        );
    }
}

fn outage_and_kills(s3: &mut S3) {
    let (machine, bucket) = (Machine::new(), s3.bucket("outage"));
    let options = [&WINDOW[..], &["--upload-timeout", "200ms"]].concat();
    let mut first = daemon(&machine, &bucket, &options);
    let mut server = machine.start(steps("say up serve"));
    server.request(1);
    await_value(1, || bucket.calls("work", &[]));
    s3.kill();
    server.request(10);
    first.process.wait_for_stderr("trying again");
    server.request(100);
    first.end(Signal::SIGKILL);

    server.request(1000);
    let second = daemon(&machine, &bucket, &options);
    machine.command(steps("work 10000")).succeed();
    let stopped = second.end(Signal::SIGTERM).assert_code(0);
    stopped.assert_stderr_has("for the next --upload");

    let without = machine.daemon(&[]).end(Signal::SIGTERM);
    without.assert_stderr_has("until it is given --upload again");

    let mut third = daemon(&machine, &bucket, &options);
    server.request(100_000);
    third.process.wait_for_stderr("trying again");
    s3.start();
    await_value(111_111, || bucket.calls("work", &[]));
    server.process.finish().assert_code(0);
    third.end(Signal::SIGTERM).assert_code(0);
    stop(daemon(&machine, &bucket, &WINDOW));
    assert_eq!(
        ["work", "main"].map(|it| bucket.calls(it, &[])),
        [111_111, 2]
    );
}

#[test]
fn a_clock_that_jumps_neither_stops_windows_nor_makes_them_collide() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let clock = Build::new(Compiler::Clang22, "moved_clock.c").shared_library();
    let start = || start(daemon_command(&machine, &bucket, &WINDOW).env("LD_PRELOAD", &clock));
    let (mut daemon, mut total) = (start(), 0);
    let mut server = machine.start(steps("say up serve"));
    for (jump, days) in [0, 400, -400, 0].into_iter().enumerate() {
        fs::write(machine.scratch.join("next"), (days * 86_400).to_string()).unwrap();
        fs::rename(machine.scratch.join("next"), machine.scratch.join("clock")).unwrap();
        if jump == 3 {
            daemon.end(Signal::SIGKILL);
            daemon = start();
        }
        server.request(7);
        total += 7;
        await_value(total, || bucket.calls("work", &[]));
    }
    stop(daemon);
    assert_eq!(bucket.calls("work", &[]), 28);
    assert_eq!(bucket.calls("work", &["--before", "300d ago"]), 7);
}

#[test]
fn an_outage_in_a_small_folder_loses_nothing() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    fs::write(machine.scratch.join("bucket"), "in the way").unwrap();
    let options = ["--window", "1h", "--size-limit", "40kB"];
    let mut daemon = daemon(&machine, &bucket, &options);
    let runs = r#"for run in $(seq 100); do "$0" work $run; done"#;
    machine
        .command(["sh", "-c", runs])
        .arg(steps_program())
        .succeed();
    await_value(0, || machine.status()["files_waiting"].as_u64().unwrap());
    daemon
        .process
        .wait_for_stderr("to stay within the size limit");
    fs::remove_file(machine.scratch.join("bucket")).unwrap();
    daemon.end(Signal::SIGTERM).assert_code(0);
    assert_eq!(bucket.calls("work", &[]), 100 * 101 / 2);
}

#[test]
fn a_folder_that_is_removed_does_not_make_a_process_start_over() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let mut server = machine.start(steps("work 1000 say up serve"));
    let daemon = daemon(&machine, &bucket, &["--window", "1h"]);
    await_value(1, || {
        machine.status()["upload"]["windows_sent"].as_u64().unwrap()
    });
    fs::remove_dir_all(machine.scratch.out()).unwrap();
    server.request(1);
    daemon.end(Signal::SIGTERM).assert_stderr_has("is left out");
    assert_eq!(bucket.calls("work", &[]), 1000);
    let (_, messages) = bucket.text("host", &[]);
    assert!(messages.contains("gone or damaged"), "{messages}");
}
