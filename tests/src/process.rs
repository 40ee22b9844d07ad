//! Child processes that a test can talk to, and that never outlive it.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Instant;
use std::{fmt, mem, thread};

use nix::sys::signal::{self, Signal};
use nix::unistd::{Pid, setpgid};

use crate::deadline;

const STDOUT: usize = 0;
const STDERR: usize = 1;

/// Runs a [`Command`] with its three streams piped to the test.
pub trait Start {
    /// Any process of its user may trace it, even under Yama's `ptrace_scope` 1. That does not
    /// pass to its children, so `profdrain run` gains nothing by it.
    fn start(&mut self) -> Process;

    /// Like [`Self::start`], but Yama's rules apply to it as to any program.
    fn start_under_yama(&mut self) -> Process;

    /// Runs it to its end with empty input.
    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Runs it to its end with empty input, and fails the test unless it exits 0.
    #[track_caller]
    fn succeed(&mut self) -> Finished {
        self.finish().assert_code(0)
    }
}

impl Start for Command {
    #[track_caller]
    fn start(&mut self) -> Process {
        let allow_tracers = || {
            // SAFETY: the call takes no pointer. It fails only on a kernel without Yama.
            unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::PR_SET_PTRACER_ANY, 0, 0, 0) };
            Ok(())
        };
        // SAFETY: prctl is async-signal-safe.
        unsafe { self.pre_exec(allow_tracers) }.start_under_yama()
    }

    #[track_caller]
    fn start_under_yama(&mut self) -> Process {
        let lead_a_group = || {
            // It fails only if the test made the child lead a session, and so a group.
            let _ = setpgid(Pid::from_raw(0), Pid::from_raw(0));
            Ok(())
        };
        // SAFETY: setpgid is async-signal-safe.
        unsafe { self.pre_exec(lead_a_group) };
        let command = format!("{self:?}");
        let mut child = match self
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
        {
            Ok(child) => child,
            Err(error) => panic!("cannot start {command}: {error}"),
        };
        let (sender, events) = mpsc::channel();
        forward(STDOUT, child.stdout.take().unwrap(), sender.clone());
        forward(STDERR, child.stderr.take().unwrap(), sender.clone());
        watch(child.id(), sender);
        Process {
            command,
            child,
            events,
            streams: Default::default(),
            status: None,
        }
    }
}

enum Event {
    Output(usize, Vec<u8>),
    Closed(usize),
    Ended(ExitStatus),
}

fn forward(stream: usize, mut pipe: impl Read + Send + 'static, events: Sender<Event>) {
    thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            let _ = events.send(Event::Output(stream, buffer[..length].into()));
        }
        let _ = events.send(Event::Closed(stream));
    });
}

/// Reports the child's end without reaping it, so that its id stays ours until the guard drops.
fn watch(pid: u32, events: Sender<Event>) {
    thread::spawn(move || {
        // SAFETY: zeros are a valid siginfo_t, waitid writes only to it, and a successful call
        // sets the status member.
        let (code, status) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            if libc::waitid(libc::P_PID, pid, &mut info, libc::WEXITED | libc::WNOWAIT) != 0 {
                return;
            }
            (info.si_code, info.si_status())
        };
        let _ = events.send(Event::Ended(ExitStatus::from_raw(match code {
            libc::CLD_EXITED => status << 8,
            libc::CLD_DUMPED => status | 0x80,
            _ => status,
        })));
    });
}

#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// How far earlier waits have read.
    seen: usize,
    closed: bool,
}

impl Stream {
    fn next_line_with(&mut self, text: &str) -> Option<String> {
        while let Some(length) = self.bytes[self.seen..]
            .iter()
            .position(|&byte| byte == b'\n')
        {
            let line = String::from_utf8_lossy(&self.bytes[self.seen..][..length]);
            self.seen += length + 1;
            if line.contains(text) {
                return Some(line.into());
            }
        }
        None
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }
}

/// A running child, leading a process group of its own. Dropping it kills the group.
pub struct Process {
    command: String,
    child: Child,
    events: Receiver<Event>,
    streams: [Stream; 2],
    status: Option<ExitStatus>,
}

impl Process {
    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// The next line of stdout that contains `text`. Lines before it are passed over.
    #[track_caller]
    pub fn wait_for_stdout(&mut self, text: &str) -> String {
        self.wait_for_line(STDOUT, text)
    }

    /// The next line of stderr that contains `text`. Lines before it are passed over.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, text: &str) -> String {
        self.wait_for_line(STDERR, text)
    }

    #[track_caller]
    pub fn write_line(&mut self, line: &str) {
        let stdin = self.child.stdin.as_mut().expect("stdin is open");
        if let Err(error) = stdin.write_all(format!("{line}\n").as_bytes()) {
            panic!("cannot write {line:?}: {error}\n{self}");
        }
    }

    /// Like [`Self::write_line`], for a child that may have ended.
    pub fn offer_line(&mut self, line: &str) {
        let _ = writeln!(self.child.stdin.as_mut().expect("stdin is open"), "{line}");
    }

    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    pub fn signal(&self, signal: Signal) {
        signal::kill(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// Signals the child and its descendants, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        signal::killpg(Pid::from_raw(self.pid()), signal).unwrap();
    }

    /// Waits for the child alone; its descendants may go on using the streams.
    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        self.wait_until("it to end", |process| process.status)
    }

    /// Waits, with stdin still open, until the child has ended and all its output is in.
    #[track_caller]
    pub fn wait(mut self) -> Finished {
        let status = self.wait_for_exit();
        self.wait_until("its descendants to close its output", |process| {
            process
                .streams
                .iter()
                .all(|stream| stream.closed)
                .then_some(())
        });
        Finished {
            command: mem::take(&mut self.command),
            status,
            stdout: self.streams[STDOUT].text(),
            stderr: self.streams[STDERR].text(),
        }
    }

    /// Closes stdin, then waits.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.close_stdin();
        self.wait()
    }

    #[track_caller]
    fn wait_for_line(&mut self, stream: usize, text: &str) -> String {
        let awaited = format!("a line with {text:?} on {}", ["stdout", "stderr"][stream]);
        self.wait_until(&awaited, |process| {
            process.streams[stream].next_line_with(text)
        })
    }

    /// Fails at the deadline, or as soon as the child has ended and closed both streams.
    #[track_caller]
    fn wait_until<T>(&mut self, awaited: &str, mut found: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + deadline();
        loop {
            if let Some(value) = found(self) {
                return value;
            }
            let left = deadline.checked_duration_since(Instant::now());
            match left.and_then(|left| self.events.recv_timeout(left).ok()) {
                Some(Event::Output(stream, bytes)) => self.streams[stream].bytes.extend(bytes),
                Some(Event::Closed(stream)) => self.streams[stream].closed = true,
                Some(Event::Ended(status)) => self.status = Some(status),
                None => panic!("waited in vain for {awaited}\n{self}"),
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = signal::killpg(Pid::from_raw(self.pid()), Signal::SIGKILL);
        let _ = self.child.kill();
        // A tracer can keep the child from being reaped, and its own guard may drop after this one.
        if self.status.is_some() {
            let _ = self.child.wait();
        } else {
            let pid = Pid::from_raw(self.pid());
            thread::spawn(move || nix::sys::wait::waitpid(pid, None));
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let status = self
            .status
            .map_or("running".into(), |status| status.to_string());
        let [stdout, stderr] = self.streams.each_ref().map(Stream::text);
        write!(
            f,
            "{}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}",
            self.command
        )
    }
}

/// A child that has ended. Its `Display` shows everything, for an assertion's message.
#[derive(Debug)]
pub struct Finished {
    command: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    #[track_caller]
    pub fn assert_code(self, code: i32) -> Self {
        assert!(
            self.status.code() == Some(code),
            "expected exit status {code} from\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn assert_stderr_has(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text),
            "expected {text:?} on the stderr of\n{self}"
        );
        self
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            command,
            status,
            stdout,
            stderr,
        } = self;
        write!(
            f,
            "{command}\n{status}\n--- stdout\n{stdout}--- stderr\n{stderr}"
        )
    }
}
