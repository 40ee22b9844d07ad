//! `run --upload` and `attach --upload`.

use std::fs;

use super::*;

#[test]
fn a_folder_that_is_used_again_or_by_several_at_once_sends_nothing_twice() {
    let scratch = Scratch::new();
    let bucket = Bucket::in_folder(&scratch, "bucket");
    let first = run(&scratch, &bucket, &[], &steps("work 1")).succeed();
    first.assert_stderr_has("uploaded 1 window");
    let start = |_| {
        run(
            &scratch,
            &bucket,
            &[],
            &steps("work 10 fork work 100 end join"),
        )
        .start()
    };
    for job in (0..4).map(start).collect::<Vec<_>>() {
        job.finish().assert_code(0);
    }
    assert_eq!(
        (bucket.calls("work", &[]), calls(scratch.out(), "work")),
        (441, 441)
    );
}

#[test]
fn a_second_attach_sends_only_what_is_new() {
    let scratch = Scratch::new();
    let bucket = Bucket::in_folder(&scratch, "bucket");
    let mut server = scratch.command_line(steps("work 100 say up serve")).start();
    server.wait_for_stdout("up");
    for total in [105, 110] {
        let agent = scratch.attach(&["--upload", &bucket.url], server.pid());
        server.write_line("5");
        server.wait_for_stdout("served");
        agent.signal(Signal::SIGTERM);
        agent.wait().assert_code(0);
        assert_eq!(bucket.calls("work", &[]), total);
    }
}

#[test]
fn a_failed_upload_is_said_and_the_next_one_makes_up_for_it() {
    let scratch = Scratch::new();
    let bucket = Bucket::in_folder(&scratch, "bucket");
    fs::write(scratch.join("bucket"), "in the way").unwrap();
    let brief = ["--upload-timeout", "100ms"];
    let lenient = run(&scratch, &bucket, &brief, &steps("work 1 exit 3")).finish();
    (lenient.assert_code(3)).assert_stderr_has("error: the upload failed");
    let strict = [&brief[..], &["--strict"]].concat();
    let strict = run(&scratch, &bucket, &strict, &steps("work 10")).finish();
    strict.assert_code(125).assert_stderr_has("2 windows stay");

    let mut server = scratch.command_line(steps("work 100 say up read")).start();
    server.wait_for_stdout("up");
    let agent = scratch.attach(
        &[&brief[..], &["--upload", &bucket.url]].concat(),
        server.pid(),
    );
    server.finish().assert_code(0);
    (agent.wait().assert_code(1)).assert_stderr_has("the upload failed");

    fs::remove_file(scratch.join("bucket")).unwrap();
    run(&scratch, &bucket, &["--strict"], &steps("work 1000")).succeed();
    assert_eq!(bucket.calls("work", &[]), 1111);
}

#[test]
fn a_password_in_the_url_is_refused_and_never_repeated() {
    let scratch = Scratch::new();
    let url = "s3://me:hunter2@bucket/prefix";
    let ran = scratch
        .profdrain_run_with(&["-v", "--upload", url], ["echo", "ran"])
        .finish();
    let mut refusals = vec![ran.assert_code(125).assert_stderr_has("no user, password")];
    for line in [format!("upload = '{url}'"), format!("upload = {url}")] {
        fs::write(scratch.join("config"), line).unwrap();
        let daemon = scratch
            .profdrain()
            .args(["daemon", "-v", "--config", "config"])
            .finish();
        refusals.push(daemon.assert_code(1));
    }
    for refusal in refusals {
        assert!(
            refusal.stdout.is_empty() && !refusal.stderr.contains("hunter2"),
            "{refusal}"
        );
    }
}

#[test]
fn a_job_keeps_out_of_the_folder_that_a_daemon_uploads_from() {
    require!(Need::Ebpf);
    let machine = Machine::new();
    let bucket = Bucket::in_folder(&machine.scratch, "bucket");
    let daemon = daemon(&machine, &bucket, &[]);
    let refused = run(&machine.scratch, &bucket, &[], &steps("work 1")).finish();
    refused
        .assert_code(125)
        .assert_stderr_has("choose another folder");
    stop(daemon);
    run(&machine.scratch, &bucket, &[], &steps("work 10")).succeed();
    assert_eq!(bucket.calls("work", &[]), 10);
}
