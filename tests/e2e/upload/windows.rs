//! What a daemon's windows hold, and what stays on the node.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;

/// Waits for the next whole second, since `--after` and `--before` tell windows apart by no less.
fn now() -> String {
    let date = || {
        Command::new("date")
            .args(["-u", "+%FT%TZ"])
            .succeed()
            .stdout
    };
    let this_second = date();
    await_value(true, || date() != this_second);
    date().trim().into()
}

#[test]
fn each_window_has_what_ran_in_it_and_the_node_keeps_nothing() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let mut server = machine.start(steps("work 1000 say up serve"));
    let mut daemon = daemon(&machine, &bucket, &WINDOW);
    let (mut times, mut total) = (vec![now()], 1000);
    for requests in [3, 40, 500] {
        server.request(requests);
        machine.command(steps("work 10000")).succeed();
        total += u64::from(requests) + 10_000;
        await_value(total, || bucket.calls("work", &[]));
        times.push(now());
    }
    let between = |it: &[String]| bucket.calls("work", &["--after", &it[0], "--before", &it[1]]);
    let stretches: Vec<_> = times.windows(2).map(between).collect();
    assert_eq!(stretches, [10_003, 10_040, 10_500]);
    assert_eq!(bucket.calls("work", &["--before", &times[0]]), 1000);

    server.process.finish().assert_code(0);
    let locks = ["upload/daemon.lock", "upload/lock"].map(String::from);
    await_value(locks.to_vec(), || files_in(&machine.scratch.out()));
    let objects = files_in(&machine.scratch.join("bucket"));
    daemon.process.wait_for_stderr("a window has ended");
    let log = daemon.end(Signal::SIGTERM).assert_code(0).stderr;
    assert_eq!(files_in(&machine.scratch.join("bucket")), objects);
    assert_eq!(log.matches("sent v1/builds/").count(), 2, "{log}");
    let is_placed = |it: &String| it.starts_with("v1/builds/") || it.starts_with("v1/windows/");
    assert!(objects.iter().all(is_placed), "{objects:?}");

    let lines = bucket.lcov();
    assert!(lines.contains(&format!("FNDA:{total},work\n")), "{lines}");
}

#[test]
fn sigterm_sends_the_open_window_with_settings_from_a_file() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let settings = format!("upload = '{}'\nwindow = '1h'\nservice = 'a/b'", bucket.url);
    fs::write(machine.scratch.join("config"), settings).unwrap();
    let daemon = machine.daemon(&["--config", "config"]);
    let mut server = machine.start(steps("say up serve"));
    server.request(7);
    stop(daemon);
    assert_eq!(bucket.calls("work", &[]), 7);
    let windows = files_in(&machine.scratch.join("bucket/v1/windows"));
    assert!(
        windows.iter().all(|it| it.starts_with("a_b/")),
        "{windows:?}"
    );
}

#[test]
fn status_and_the_metrics_show_a_backlog_and_then_the_upload() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    fs::write(machine.scratch.join("bucket"), "in the way").unwrap();
    let _server = machine.start(steps("work 5 say up read"));
    let options = ["--window", "1h", "--metrics", "127.0.0.1:0"];
    let mut daemon = daemon_command(&machine, &bucket, &options).start();
    let address = daemon.wait_for_stderr("serving metrics");
    let metric = |name: &str| {
        let mut connection = TcpStream::connect(address.split('/').nth(2).unwrap()).unwrap();
        write!(connection, "GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
        let mut metrics = String::new();
        connection.read_to_string(&mut metrics).unwrap();
        let start = format!("profdrain_{name} ");
        let value = metrics.lines().find_map(|it| it.strip_prefix(&start));
        value.expect(&metrics).parse::<u64>().unwrap()
    };
    daemon.wait_for_stderr("trying again");
    let (status, out) = (machine.status(), machine.scratch.out());
    let sizes = files_in(&out).into_iter().map(|it| out.join(it).metadata());
    let size: u64 = sizes.map(|it| it.unwrap().len()).sum();
    assert_eq!(status["folder_bytes"], size);
    assert_eq!(metric("folder_bytes"), size);
    assert_eq!(status["upload"]["backlog_windows"], 1);
    assert_eq!(
        status["upload"]["backlog_bytes"],
        metric("upload_backlog_bytes")
    );
    assert_eq!(metric("last_upload_timestamp_seconds"), 0);
    assert!(metric("upload_failures_total") > 0);
    let shown = machine.profdrain(&["status"]).succeed().stdout;
    assert!(
        shown.contains("Backlog: 1 window (") && shown.contains("failing"),
        "{shown}"
    );

    fs::remove_file(machine.scratch.join("bucket")).unwrap();
    daemon.wait_for_stderr("uploading works again");
    let counts = ["upload_backlog_windows", "uploaded_windows_total"].map(metric);
    assert_eq!(counts, [0, 1]);
    assert!(metric("last_upload_timestamp_seconds") > 1_700_000_000);
    let shown = machine.profdrain(&["status"]).succeed().stdout;
    assert!(
        shown.contains("1 window sent") && shown.contains("Backlog: none"),
        "{shown}"
    );
}

#[test]
fn a_folder_is_sent_once_through_daemons_with_and_without_upload() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let runs = r#"for run in $(seq 20); do "$0" work 100; done"#;
    let sum_runs = || {
        machine
            .command(["sh", "-c", runs])
            .arg(steps_program())
            .succeed();
    };
    let summing = machine.daemon(&["--size-limit", "40kB"]);
    sum_runs();
    stop(summing);
    let mut server = machine.start(steps("work 1 say up serve"));
    stop(daemon(&machine, &bucket, &WINDOW));
    assert_eq!(bucket.calls("work", &[]), 2001);

    let summing = machine.daemon(&["--size-limit", "40kB"]);
    server.request(10);
    server.process.finish().assert_code(0);
    sum_runs();
    stop(summing);
    let files = files_in(&machine.scratch.out());
    assert!(files.iter().any(|it| it.contains(".sum.")), "{files:?}");
    stop(daemon(&machine, &bucket, &WINDOW));
    assert_eq!(bucket.calls("work", &[]), 4011);
}

#[test]
fn a_second_daemon_may_not_upload_from_the_same_folder() {
    require!(Need::HoldAtStart);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let first = daemon(&machine, &bucket, &[]);
    let second = daemon_command(&machine, &bucket, &["--socket", "other"]).finish();
    (second.assert_code(1)).assert_stderr_has("another daemon uploads from it");
    stop(first);
}

/// Never write these files anew: a later format gets a folder of its own. A process called `work`
/// 3 times in one window, and in a later one it called that 40 times and `plugin_work` 5 times.
#[test]
fn a_bucket_of_version_1_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/bucket-v1");
    let bucket = Bucket {
        url: format!("file://{}", folder.display()),
        environment: Vec::new(),
    };
    let counters = bucket.counters("host", &[]);
    assert_eq!([counters["work"][0], counters["plugin_work"][0]], [43, 5]);
    let lines = bucket.lcov();
    assert!(lines.contains("FNDA:43,work\n"), "{lines}");
}
