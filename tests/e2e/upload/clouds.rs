//! The three clouds' clients against servers that only play them. No real cloud is tried.

use std::collections::HashMap;
use std::fs;

use super::server::{Request, answer, serve};
use super::*;

/// Keeps what is put below `/profiles/` in the folder `bucket`, if the request `is_allowed`.
fn play(scratch: &Scratch, is_allowed: fn(&Request) -> bool) -> u16 {
    let folder = scratch.join("bucket");
    serve(
        move |request| match request.path().split_once("/profiles/") {
            _ if !is_allowed(request) => answer("403 Forbidden", ""),
            Some((_, key)) if request.is_put() => {
                fs::create_dir_all(folder.join(key).parent().unwrap()).unwrap();
                fs::write(folder.join(key), &request.body).unwrap();
                answer("201 Created", "")
            }
            _ => answer("404 Not Found", ""),
        },
    )
}

/// With these variables and no others, so that nothing of this machine's is found.
fn upload(scratch: &Scratch, url: &str, variables: &[(&str, &str)]) -> Finished {
    let bucket = Bucket {
        url: url.into(),
        environment: Vec::new(),
    };
    let options = ["-v", "--strict", "--no-own-profiles"];
    let mut command = run(scratch, &bucket, &options, &steps("work 6"));
    command.env_clear().env("HOME", scratch.path());
    command.envs(variables.iter().copied()).finish()
}

#[track_caller]
fn assert_uploaded(scratch: &Scratch, finished: Finished, secret: &str) {
    let finished = finished.assert_code(0);
    assert!(!finished.stderr.contains(secret), "{finished}");
    assert_eq!(
        Bucket::in_folder(scratch, "bucket/ci").calls("work", &[]),
        6
    );
}

#[test]
fn google_gets_a_token() {
    let scratch = Scratch::new();
    let port = play(&scratch, |it| {
        it.header("authorization") == "Bearer ya29.secret"
    });
    let base = format!("http://127.0.0.1:{port}");
    let variables = [
        ("GOOGLE_BASE_URL", &*base),
        ("GOOGLE_BEARER_TOKEN", "ya29.secret\n"),
    ];
    let finished = upload(&scratch, "gs://profiles/ci", &variables);
    assert_uploaded(&scratch, finished, "ya29");
}

#[test]
fn a_writer_that_may_not_replace_objects_gets_over_a_lost_reply() {
    let mut sizes = HashMap::new();
    let port = serve(move |request| match sizes.get(&request.path()) {
        None if request.is_put() => {
            sizes.insert(request.path(), request.body.len());
            Vec::new()
        }
        None => answer("404 Not Found", ""),
        Some(_) if request.is_put() => answer("403 Forbidden", ""),
        Some(&size) => answer("200 OK", &" ".repeat(size)),
    });
    let base = format!("http://127.0.0.1:{port}");
    let variables = [("GOOGLE_BASE_URL", &*base), ("GOOGLE_BEARER_TOKEN", "t")];
    let finished = upload(&Scratch::new(), "gs://profiles", &variables);
    finished
        .assert_code(0)
        .assert_stderr_has("uploaded 1 window");
}

#[test]
fn azure_gets_the_key_of_a_connection_string() {
    let scratch = Scratch::new();
    let port = play(&scratch, |it| {
        it.header("authorization").starts_with("SharedKey me:")
    });
    let text =
        format!("AccountName=me;AccountKey=c2VjcmV0cw==;BlobEndpoint=http://127.0.0.1:{port}/me");
    let variables = [("AZURE_STORAGE_CONNECTION_STRING", &*text)];
    let finished = upload(&scratch, "az://profiles/ci", &variables);
    assert_uploaded(&scratch, finished, "c2VjcmV0cw");
}

#[test]
fn azure_gets_a_new_token_from_its_command_line_when_one_expires() {
    let scratch = Scratch::new();
    let port = play(&scratch, |it| {
        it.header("authorization") == "Bearer eyJ.new"
    });
    let script =
        "#!/bin/sh\nif [ -e asked ]; then echo eyJ.new; else : > asked; echo eyJ.old; fi\n";
    fs::write(scratch.join("script"), script).unwrap();
    scratch.copy(scratch.join("script"), "bin/az");
    fs::create_dir(scratch.join(".azure")).unwrap();
    fs::write(
        scratch.join(".azure/azureProfile.json"),
        r#"{"subscriptions": [{}]}"#,
    )
    .unwrap();
    let (endpoint, path) = (format!("http://127.0.0.1:{port}"), scratch.join("bin"));
    let variables = [
        ("AZURE_STORAGE_ACCOUNT", "me"),
        ("AZURE_STORAGE_ENDPOINT", &endpoint),
        // Were the login passed over, this is where a managed identity would be asked for.
        ("IDENTITY_ENDPOINT", &endpoint),
        ("PATH", path.to_str().unwrap()),
    ];
    let finished = upload(&scratch, "az://profiles/ci", &variables);
    assert_uploaded(&scratch, finished, "eyJ");
}

#[test]
fn a_server_that_repeats_the_request_gets_no_secret_into_the_log() {
    let port = serve(|it| answer("403 Forbidden", &format!("<Code>Denied</Code>{}", it.head)));
    let endpoint = format!("http://127.0.0.1:{port}");
    let amazon = [
        ("AWS_ENDPOINT_URL", &*endpoint),
        ("AWS_ACCESS_KEY_ID", "hunter2-id"),
        ("AWS_SECRET_ACCESS_KEY", "hunter2-key"),
        ("AWS_SESSION_TOKEN", "hunter2-token"),
    ];
    let azure = [
        ("AZURE_STORAGE_ENDPOINT", &*endpoint),
        ("IDENTITY_ENDPOINT", &endpoint),
        ("AZURE_STORAGE_ACCOUNT", "me"),
        ("AZURE_STORAGE_SAS_TOKEN", "sv=1&sig=hunter2"),
    ];
    for (url, variables) in [("s3://profiles", amazon), ("az://profiles", azure)] {
        let finished = upload(&Scratch::new(), url, &variables).assert_code(125);
        let finished = finished.assert_stderr_has("403 Forbidden (Denied)");
        assert!(!finished.stderr.contains("hunter2"), "{finished}");
    }
}
