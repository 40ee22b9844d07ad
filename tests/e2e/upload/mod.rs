//! Sending windows to a bucket.

use profdrain_tests::*;

#[test]
fn the_server_keeps_its_objects_through_a_kill() {
    let mut s3 = S3::new();
    s3.kill();
    s3.start();
    s3.wait_until_ready();
    assert_eq!(s3.keys("re"), ["ready"]);
}
