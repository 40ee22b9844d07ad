//! A real S3 server on loopback: SeaweedFS, with access keys.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{array, thread};

use nix::sys::prctl::set_pdeathsig;
use serde_json::json;

use crate::{Bucket, Scratch, Signal, Start, Toolchain, deadline, prefix};

/// The master, the volume server, the filer and the gateway each have one for HTTP and one for gRPC.
const SERVERS: [&str; 4] = ["master", "volume", "filer", "s3"];
/// Below those that the kernel hands out, so that nothing takes one while the server is down.
const PORTS: std::ops::Range<u16> = 12000..32000;

/// It has one bucket, and ends when it is dropped or the thread that started it ends.
pub struct S3 {
    data: Scratch,
    ports: [[u16; 2]; 4],
    master: Option<Child>,
    server: Option<Child>,
}

impl S3 {
    pub const BUCKET: &str = "profiles";
    /// A key's id and its secret, with every right.
    pub const ADMIN: (&str, &str) = ("AKIATESTADMIN0000001", "admin/Secret+0f9c2b7d41e6a8");
    /// The same with the right to write objects, and no other.
    pub const WRITER: (&str, &str) = ("AKIATESTWRITER000002", "writer/Secret+7a3e51c08d9b2f");

    /// Returns once it takes objects.
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        let mut taken = Vec::new();
        let mut free_port = || loop {
            let port = fastrand::u16(PORTS);
            if let Ok(listener) = TcpListener::bind(("127.0.0.1", port)) {
                taken.push(listener);
                break port;
            }
        };
        let ports = array::from_fn(|_| array::from_fn(|_| free_port()));
        drop(taken);
        let identity = |(id, secret), actions: &[&str]| {
            let credentials = json!([{"accessKey": id, "secretKey": secret}]);
            json!({"name": id, "credentials": credentials, "actions": actions})
        };
        let identities = [
            identity(Self::ADMIN, &["Admin", "Read", "Write", "List"]),
            identity(Self::WRITER, &["Write"]),
        ];
        let data = Scratch::new();
        let keys = json!({"identities": identities}).to_string();
        fs::write(data.join("keys.json"), keys).unwrap();
        let mut s3 = Self {
            data,
            ports,
            master: None,
            server: None,
        };
        s3.start_master();
        s3.start();
        s3.wait_for(&["-X", "PUT"], "");
        s3.wait_until_ready();
        s3
    }

    fn weed(&self, subcommand: &str) -> Command {
        let weed = prefix(Toolchain::Seaweedfs).join("bin/weed");
        let mut command = self.data.command(weed);
        command.args(["-logtostderr=true", subcommand]);
        command.args(["-ip=127.0.0.1", "-ip.bind=127.0.0.1"]);
        let log = File::create(self.data.join(format!("{subcommand}.log"))).unwrap();
        command.env_clear().env("HOME", self.data.path());
        command.stdin(Stdio::null()).stdout(Stdio::null());
        command.stderr(log);
        // SAFETY: prctl is async-signal-safe.
        unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
        command
    }

    fn start_master(&mut self) {
        let [http, grpc] = self.ports[0];
        let mut command = self.weed("master");
        command.args(["-mdir=master", "-telemetry=false"]);
        command.args([format!("-port={http}"), format!("-port.grpc={grpc}")]);
        self.master = Some(command.arg("-volumeSizeLimitMB=256").spawn().unwrap());
    }

    /// Starts it again after [`Self::kill`], with its objects and on its port. This does not wait.
    pub fn start(&mut self) {
        let [http, grpc] = self.ports[0];
        let mut command = self.weed("server");
        command.args(["-dir=.", "-master=false", "-filer", "-s3"]);
        command.arg(format!("-master.peers=127.0.0.1:{http}.{grpc}"));
        command.args(["-master.telemetry=false", "-s3.port.iceberg=0"]);
        command.args(["-s3.config=keys.json", "-volume.minFreeSpace=0"]);
        command.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        for (server, [http, grpc]) in SERVERS.into_iter().zip(self.ports) {
            command.arg(format!("-{server}.port={http}"));
            command.arg(format!("-{server}.port.grpc={grpc}"));
        }
        self.server = Some(command.arg("-volume.max=100").spawn().unwrap());
    }

    /// Waits until it has taken an object, outside of every prefix.
    pub fn wait_until_ready(&self) {
        self.wait_for(&["-X", "PUT", "--data", "x"], "/ready");
    }

    /// Sends SIGKILL to the process that takes requests and holds the objects. The master, which only
    /// hands out places, stays: after a restart it would hand out none for 15 s.
    pub fn kill(&mut self) {
        end(self.server.take());
    }

    /// The gateway's, on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.ports[3][0]
    }

    /// `s3://profiles/PREFIX`.
    pub fn url(&self, prefix: &str) -> String {
        format!("s3://{}/{prefix}", Self::BUCKET)
    }

    pub fn bucket(&self, prefix: &str) -> Bucket {
        Bucket {
            url: self.url(prefix),
            environment: self.environment(),
        }
    }

    /// The variables that lead a client here, with every right.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        Self::environment_for(self.port(), Self::ADMIN)
    }

    /// The same with another key, or through a test's proxy.
    pub fn environment_for(port: u16, (id, secret): (&str, &str)) -> Vec<(&'static str, String)> {
        let endpoint = format!("http://127.0.0.1:{port}");
        vec![
            ("AWS_ENDPOINT_URL", endpoint.clone()),
            ("AWS_ENDPOINT_URL_S3", endpoint),
            ("AWS_ACCESS_KEY_ID", id.into()),
            ("AWS_SECRET_ACCESS_KEY", secret.into()),
            ("AWS_SESSION_TOKEN", String::new()),
            ("AWS_CONFIG_FILE", "/dev/null".into()),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null".into()),
            // A client that found no key would otherwise ask a cloud's address for a role.
            ("AWS_METADATA_ENDPOINT", format!("http://127.0.0.1:{port}")),
            ("NO_PROXY", "127.0.0.1".into()),
        ]
    }

    /// The first thousand keys that start with `prefix`, as curl lists them.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let query = format!("?list-type=2&prefix={}", prefix.replace('/', "%2F"));
        let listing = self.curl(&[], &query).succeed().stdout;
        let keys = listing.split("<Key>").skip(1);
        (keys.map(|it| it.split_once("</Key>").unwrap().0.into())).collect()
    }

    fn curl(&self, options: &[&str], path: &str) -> Command {
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "--silent",
            "--fail",
            "--noproxy",
            "*",
            "--max-time",
            "10",
        ])
        .args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user"])
        .arg(format!("{}:{}", Self::ADMIN.0, Self::ADMIN.1))
        .args(["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD"])
        .args(options)
        .arg(format!(
            "http://127.0.0.1:{}/{}{path}",
            self.port(),
            Self::BUCKET
        ));
        curl
    }

    /// The server says nothing when its parts have found each other.
    fn wait_for(&self, options: &[&str], path: &str) {
        let end = Instant::now() + deadline();
        while !self.curl(options, path).finish().status.success() {
            let log = self.data.join("server.log");
            assert!(Instant::now() < end, "no answer; see {}", log.display());
            thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.kill();
        end(self.master.take());
        for (server, [_, grpc]) in SERVERS.into_iter().zip(self.ports) {
            let _ = fs::remove_file(format!("/tmp/seaweedfs-{server}-grpc-{grpc}.sock"));
        }
    }
}

fn end(process: Option<Child>) {
    if let Some(mut process) = process {
        process.kill().unwrap();
        process.wait().unwrap();
    }
}
