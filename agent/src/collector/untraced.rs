//! Following a process without the tracer, and giving the tracer up where it would do harm.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use tracing::{debug, warn};

use super::follower::Follower;
use crate::advice::to_trace_anything;
use crate::hold::{Call, Hold, Site, SiteKind, tracing_drops_privileges};
use crate::process::{FileId, HostMemory, Thread, gains_privileges};
use crate::store::Reason;
use crate::text::Text;

/// The kernel's limit on `#!` interpreters, then a program and its dynamic linker.
const MAX_INTERPRETERS: usize = 7;

/// What a follower needs of the tracer, which only the main thread can ask.
pub(super) enum Request {
    /// Stop tracing the process, before this hold is released.
    LetGo(Hold),
    /// Start tracing the process.
    Trace,
    /// Watch its system calls for a leak check that no site would announce.
    Watch(Option<Hold>),
}

impl Follower {
    pub(super) fn await_exec(&mut self, candidates: Vec<PathBuf>) {
        self.is_borrower = self.is_traced;
        if !self.is_traced {
            for program in candidates {
                self.arm_ahead(self.process.leader(), program);
            }
        }
    }

    /// The entry of an exec.
    pub(super) fn on_exec_call(&mut self, call: Call, hold: Hold, thread: Thread) {
        let program = program_of(call, thread);
        let privileged = program.as_ref().filter(|program| {
            self.is_traced && tracing_drops_privileges() && gains_privileges(thread, program)
        });
        if let Some(program) = privileged {
            warn!(
                "{} is let go, since {} would lose its privileges if it were traced; to follow it, {}",
                self.ledger.who(),
                Text::of(program),
                to_trace_anything()
            );
            self.request = Some(Request::LetGo(hold.clone()));
            self.has_left = true;
        }
        if let Some(program) = program.filter(|_| !self.is_traced) {
            self.arm_ahead(thread, program);
        }
        if !self.is_borrower {
            self.read_all(hold, thread, Reason::Exec);
        }
    }

    pub(super) fn on_exit_call(&mut self, call: Call, hold: Hold, thread: Thread) {
        // In a static program this is the first hold since an exec that no tracer told of.
        if !self.is_traced && self.look(thread) {
            self.arm(thread);
        }
        let module = self
            .image
            .as_ref()
            .and_then(|image| image.host.at(call.address));
        self.is_exiting |= module.is_some_and(|module| module.defines(SiteKind::Exit));
        // The runtimes merge after this call, and before `_exit`.
        if call.kind == SiteKind::Exit {
            self.ledger.met_late.clear();
        }
        self.read_all(hold, thread, Reason::Exit);
    }

    /// For an exec whose entry was not seen.
    pub(super) fn report_lost_privileges(&self, thread: Thread) {
        if tracing_drops_privileges() && gains_privileges(thread, &thread.path("exe")) {
            warn!(
                "{} runs without its privileges, since its exec was not caught in time to let it go; start it outside profdrain, or {}",
                self.ledger.who(),
                to_trace_anything()
            );
        }
    }

    /// The tracer has let the process go, for LeakSanitizer to trace it. Probes go on working.
    pub(super) fn on_leak_check(&mut self, thread: Thread, hold: Hold, has_probes: bool) {
        debug!("{} is let go for its leak check", self.ledger.who());
        self.is_traced = false;
        self.traps
            .iter_mut()
            .for_each(|traps| traps.note_untraced());
        if has_probes {
            self.arm(thread);
        }
        self.read_all(hold, thread, Reason::Exit);
        self.has_left = !has_probes;
        if self.has_left && !self.is_exiting {
            let cause = "it was let go for a leak check, and may have run on";
            self.note_gap(cause);
            let keys: Vec<_> = self.ledger.loads().map(|(key, _)| key).collect();
            for key in keys {
                self.ledger.fall_short(key, cause);
            }
        }
    }

    /// Arms the first sites that the next image will come to, since no tracer will tell of it. A
    /// probe belongs to a file, so it needs no address.
    pub(super) fn arm_ahead(&mut self, thread: Thread, mut path: PathBuf) -> Option<()> {
        for _ in 0..MAX_INTERPRETERS {
            let opened = thread.open_program(&path).ok()?;
            let Some(file) = self.ledger.context.files.get(&opened).ok()? else {
                path = script_interpreter(&opened)?;
                continue;
            };
            if let Some(linker) = &file.interpreter {
                path = linker.clone();
                continue;
            }
            let found = opened.metadata().ok()?;
            let mut functions = file.functions.clone();
            if file.layout.is_some() {
                functions.extend(file.runtime_functions(&opened));
            }
            let is_early = |kind| {
                use SiteKind::{Exec, Exit, HostLoader, ImmediateExit};
                matches!(kind, HostLoader | Exit | ImmediateExit | Exec)
            };
            let sites = functions.iter().filter(|function| is_early(function.kind));
            let sites = sites.filter_map(|function| {
                Some(Site {
                    kind: function.kind,
                    address: function.address,
                    file: FileId {
                        device: found.dev(),
                        inode: found.ino(),
                    },
                    offset: file.file_offset(function.address)?,
                    needed: true,
                })
            });
            let sites: Vec<_> = sites.collect();
            let lacking = self.traps.as_mut()?.arm(&sites, &|_| opened.try_clone());
            let (_, cause) = lacking.first()?;
            warn!("{}: may miss its next program: {cause}", self.ledger.who());
            break;
        }
        None
    }
}

/// The program that an exec names, as the thread would find it.
fn program_of(call: Call, thread: Thread) -> Option<PathBuf> {
    let path_at = |address| {
        let bytes = HostMemory(thread).path_at(address).ok()?;
        Some(PathBuf::from(OsStr::from_bytes(&bytes)))
    };
    let [first, second] = call.arguments;
    if call.kind == SiteKind::Exec || first as i32 == libc::AT_FDCWD {
        return path_at(if call.kind == SiteKind::Exec {
            first
        } else {
            second
        });
    }
    let descriptor = thread.path(&format!("fd/{}", first as i32));
    match descriptor.is_dir() {
        true => Some(descriptor.join(path_at(second)?)),
        false => Some(descriptor),
    }
}

fn script_interpreter(script: &File) -> Option<PathBuf> {
    let mut start = [0; 256];
    let length = script.read_at(&mut start, 0).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
    let name = line.split(u8::is_ascii_whitespace).next()?;
    Some(Path::new(OsStr::from_bytes(name)).into())
}
