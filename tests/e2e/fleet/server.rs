//! Reading and merging through a real S3 server.

use std::fs;

use profdrain_tests::*;

use super::{profdrain, work_in};

#[test]
fn a_bucket_on_a_server_is_reported_and_merged_in_shards() {
    let (scratch, mut s3) = (Scratch::new(), S3::new());
    let environment = s3.environment();
    let command = |words: &str| {
        let mut command = profdrain(&scratch, words);
        command.envs(environment.clone());
        command
    };
    let report = |words: &str| command(&format!("report -f lcov {words}")).finish();
    let work = |words: &str| work_in(&report(words).assert_code(0));
    let (raw, daily) = (s3.url("raw"), s3.url("daily"));
    let program = scratch.copy(steps_program(), "steps");
    for (service, calls) in [("web", 1), ("web", 10), ("web", 100), ("db", 1000)] {
        let mut run = command(&format!(
            "run -o node --upload {raw} --service {service} --"
        ));
        run.args(steps_of(&program, &format!("work {calls}")))
            .succeed();
        fs::remove_dir_all(scratch.join("node")).unwrap();
    }
    fs::remove_file(program).unwrap();
    assert_eq!(work(&raw), 1111);
    assert_eq!(work(&format!("{raw} --service web --after 1h")), 111);

    let before = s3.keys("raw/");
    for shard in [0, 1, 1, 2, 0] {
        command(&format!("merge {raw} -o {daily} --shard {shard}/3")).succeed();
    }
    let records = s3
        .keys("daily/")
        .into_iter()
        .filter(|it| it.ends_with(".json"));
    assert_eq!((records.count(), s3.keys("raw/")), (3, before));
    assert_eq!(work(&format!("{daily} --service db")), 1000);
    assert_eq!(work(&format!("{daily} {raw}")), 1111);
    command(&format!("merge {daily} -o local")).succeed();

    let overlapping = command(&format!("merge {raw} -o {raw}/")).finish();
    overlapping
        .assert_code(1)
        .assert_stderr_has("overlaps the input");
    (report(&s3.url("")).assert_code(1)).assert_stderr_has("only daily, raw; give the very URL");
    (report(&s3.url("ra")).assert_code(1)).assert_stderr_has("has no folder v1");
    let mut unable = command(&format!("report {raw}"));
    let denied = unable
        .envs(S3::environment_for(s3.port(), S3::WRITER))
        .finish();
    assert!(!denied.stderr.contains(S3::WRITER.1), "{denied}");
    denied
        .assert_code(1)
        .assert_stderr_has(&format!("cannot list {raw}"));

    s3.kill();
    let down = command(&format!("merge {raw} -o local")).finish();
    down.assert_code(1).assert_stderr_has("merged nothing");
    assert_eq!(work("local"), 1111);
}
