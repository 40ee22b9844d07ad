//! A headless Chromium, driven through its DevTools protocol. That runs over a pipe, so the browser
//! listens on no port, and it resolves no host's name.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use serde_json::{Value, json};

use crate::{Scratch, deadline};

const FLAGS: [&str; 10] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1280,800",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

/// One tab. An exception or an error in a page's console fails the test.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Value,
    calls: u64,
    /// Of the page that is shown, or is being loaded.
    url: Value,
    has_loaded: bool,
    _home: Scratch,
}

impl Browser {
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        let home = Scratch::new();
        let mut child = Command::new("sh")
            .args([
                "-c",
                r#"exec chromium "$@" 3<&0 4>&1 </dev/null >log 2>&1"#,
                "sh",
            ])
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", home.join("data").display()))
            // It does not start as root otherwise.
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .envs(["HOME", "TMPDIR"].map(|name| (name, home.path())))
            .current_dir(home.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (sender, messages) = mpsc::channel();
        let pipe = BufReader::new(child.stdout.take().unwrap());
        thread::spawn(move || {
            let mut messages = pipe
                .split(0)
                .map_while(|it| serde_json::from_slice(&it.ok()?).ok());
            messages.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self {
            child,
            messages,
            session: Value::Null,
            calls: 0,
            url: Value::Null,
            has_loaded: false,
            _home: home,
        };
        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let tab = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = browser.call("Target.attachToTarget", tab)["sessionId"].take();
        for domain in ["Page", "Runtime", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if !self.session.is_null() {
            request["sessionId"] = self.session.clone();
        }
        let pipe = self.child.stdin.as_mut().unwrap();
        pipe.write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{request}: {message}");
                return message["result"].take();
            }
        }
    }

    #[track_caller]
    fn receive(&mut self) -> Value {
        let message = (self.messages.recv_timeout(deadline())).expect("a message from Chromium");
        let is_error = message["method"] == "Runtime.exceptionThrown"
            || message["params"]["entry"]["level"] == "error";
        assert!(!is_error, "{message}");
        if message["method"] == "Page.frameNavigated" {
            (self.url, self.has_loaded) = (message["params"]["frame"]["url"].clone(), false);
        }
        self.has_loaded |= message["method"] == "Page.loadEventFired";
        message
    }

    /// Does something that leads to another page, and waits for that.
    #[track_caller]
    pub fn load(&mut self, action: impl FnOnce(&mut Self)) {
        self.has_loaded = false;
        action(self);
        while !self.has_loaded {
            self.receive();
        }
    }

    #[track_caller]
    pub fn open(&mut self, page: impl AsRef<Path>) {
        let url = format!("file://{}", page.as_ref().display());
        self.load(|it| drop(it.call("Page.navigate", json!({"url": url}))));
    }

    /// Waits until a redirect has led to `page`. A script that runs meanwhile can lose its page.
    #[track_caller]
    pub fn await_page(&mut self, page: impl AsRef<Path>) {
        let url = format!("file://{}", page.as_ref().display());
        while !(self.has_loaded && self.url == url) {
            self.receive();
        }
    }

    /// The value of a JavaScript expression, once it is settled.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let request =
            json!({"expression": expression, "returnByValue": true, "awaitPromise": true});
        let mut result = self.call("Runtime.evaluate", request);
        assert!(
            result["exceptionDetails"].is_null(),
            "{expression}: {result}"
        );
        result["result"]["value"].take()
    }

    /// The text of each element that matches and is not hidden.
    #[track_caller]
    pub fn texts(&mut self, selector: &str) -> Vec<String> {
        let matches = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            format!("{matches}.filter(it => it.checkVisibility()).map(it => it.textContent)");
        serde_json::from_value(self.evaluate(&texts)).unwrap()
    }

    /// Each of `keys` is a character, or a name such as `Enter`. Spaces separate them.
    #[track_caller]
    pub fn press(&mut self, keys: &str) {
        for key in keys.split(' ') {
            let (code, text) = match key {
                "Enter" => (13, "\r"),
                "Tab" => (9, ""),
                "Escape" => (27, ""),
                _ if key.len() == 1 => (0, key),
                _ => (0, ""),
            };
            let event =
                json!({"type": "keyDown", "key": key, "text": text, "windowsVirtualKeyCode": code});
            self.call("Input.dispatchKeyEvent", event);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.child.id() as i32), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}
