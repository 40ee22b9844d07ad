//! Starting a command exactly as the agent's own parent would have.

use std::ffi::{CString, NulError, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, ptr};

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{ForkResult, Pid, fork};

use crate::text::Text;

const SIGNALS: i32 = 64;

/// What the agent was started with and changes for itself. Rust's runtime ignores SIGPIPE and
/// opens closed standard streams before `main`, so this is taken earlier still.
pub(crate) struct Inherited {
    mask: u64,
    ignored: u64,
    open_files: Option<(u64, u64)>,
    closed_streams: [bool; 3],
}

static INHERITED: OnceLock<Inherited> = OnceLock::new();

#[used]
// SAFETY: the function takes no arguments, and needs nothing that `main` sets up.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn take() {
        Inherited::get();
    }
    take
};

/// The kernel's `struct sigaction`. libc's calls pass over the signals that it reserves.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    rest: [u64; 3],
}

impl Inherited {
    pub(crate) fn get() -> &'static Self {
        INHERITED.get_or_init(|| {
            let (mut mask, mut ignored) = (0_u64, 0);
            // SAFETY: these calls change nothing, and write only to locals of the kernel's sizes.
            unsafe {
                libc::syscall(
                    libc::SYS_rt_sigprocmask,
                    libc::SIG_BLOCK,
                    0,
                    &raw mut mask,
                    8,
                );
                for signal in 1..=SIGNALS {
                    let mut action = Action::default();
                    libc::syscall(libc::SYS_rt_sigaction, signal, 0, &raw mut action, 8);
                    ignored |= u64::from(action.handler == libc::SIG_IGN) << (signal - 1);
                }
            }
            Self {
                mask,
                ignored,
                open_files: getrlimit(Resource::RLIMIT_NOFILE).ok(),
                // SAFETY: asking for a descriptor's flags has no effect.
                closed_streams: [0, 1, 2]
                    .map(|stream| unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0),
            }
        })
    }

    /// Whether the agent was started with this signal ignored, as under `nohup`.
    pub(crate) fn ignores(&self, signal: i32) -> bool {
        self.ignored >> (signal - 1) & 1 == 1
    }

    /// # Safety
    /// Only for a forked child that is about to exec.
    unsafe fn restore(&self) {
        // SAFETY: each call is async-signal-safe, and reads only live values of the kernel's sizes.
        unsafe {
            for signal in 1..=SIGNALS {
                let action = Action {
                    handler: if self.ignores(signal) {
                        libc::SIG_IGN
                    } else {
                        libc::SIG_DFL
                    },
                    ..Action::default()
                };
                libc::syscall(libc::SYS_rt_sigaction, signal, &raw const action, 0, 8);
            }
            if let Some((rlim_cur, rlim_max)) = self.open_files {
                libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur, rlim_max });
            }
            for (stream, closed) in (0..).zip(self.closed_streams) {
                if closed {
                    libc::close(stream);
                }
            }
            libc::syscall(
                libc::SYS_rt_sigprocmask,
                libc::SIG_SETMASK,
                &raw const self.mask,
                0,
                8,
            );
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error("{0}: command not found; check its name and the PATH, or give its path")]
    NotFound(String),
    #[error("cannot run {command}: {cause}; check that it is an executable file")]
    NotExecutable { command: String, cause: Errno },
}

impl LaunchError {
    /// The status that a shell gives.
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotExecutable { .. } => 126,
        }
    }
}

/// A child that has not yet run its command, so that nothing of the command can be missed.
/// Dropped before [`Self::start`], it ends without running it.
pub(crate) struct Suspended {
    pid: Pid,
    command: OsString,
    go: PipeWriter,
    failure: PipeReader,
}

impl Suspended {
    /// The child gets the agent's environment, with the name and value of `variable` set in it.
    pub(crate) fn fork(words: &[OsString], variable: Option<(&str, &str)>) -> io::Result<Self> {
        let arguments: Vec<CString> = words
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<_, _>>()?;
        let program = arguments.first().ok_or(Errno::EINVAL)?;
        let pointers = pointers_to(&arguments);
        let environment = variable.map(environment_with).transpose()?;
        let environment = environment.as_deref().map(pointers_to);
        let inherited = Inherited::get();
        let (mut wait, go) = io::pipe()?;
        let (failure, mut report) = io::pipe()?;
        // SAFETY: the child makes only async-signal-safe calls, and leaves by exec or `_exit`.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self {
                pid: child,
                command: words[0].clone(),
                go,
                failure,
            }),
            // SAFETY: as above; both lists end with null, and point into strings that are alive.
            ForkResult::Child => unsafe {
                libc::close(go.as_raw_fd());
                if wait.read_exact(&mut [0]).is_ok() {
                    inherited.restore();
                    match &environment {
                        Some(own) => {
                            libc::execvpe(program.as_ptr(), pointers.as_ptr(), own.as_ptr())
                        }
                        None => libc::execvp(program.as_ptr(), pointers.as_ptr()),
                    };
                    let _ = report.write_all(&Errno::last_raw().to_ne_bytes());
                }
                libc::_exit(127)
            },
        }
    }

    pub(crate) fn pid(&self) -> Pid {
        self.pid
    }

    /// The files that `execvp` may come to run.
    pub(crate) fn candidates(&self) -> Vec<PathBuf> {
        if self.command.as_bytes().contains(&b'/') {
            return vec![self.command.clone().into()];
        }
        let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        let paths = env::split_paths(&folders).map(|folder| folder.join(&self.command));
        paths.collect()
    }

    pub(crate) fn start(mut self) -> Started {
        // A child that was killed meanwhile shows that by its status.
        let _ = self.go.write_all(&[1]);
        Started {
            command: Text::of(&self.command).to_string(),
            failure: self.failure,
        }
    }
}

fn pointers_to(strings: &[CString]) -> Vec<*const libc::c_char> {
    let pointers = strings.iter().map(|it| it.as_ptr());
    pointers.chain([ptr::null()]).collect()
}

fn environment_with((name, value): (&str, &str)) -> Result<Vec<CString>, NulError> {
    let others = env::vars_os().filter(|(other, _)| other != name);
    (others.chain([(name.into(), value.into())]))
        .map(|(name, value)| CString::new([name.as_bytes(), b"=", value.as_bytes()].concat()))
        .collect()
}

pub(crate) struct Started {
    command: String,
    failure: PipeReader,
}

impl Started {
    /// Whether the exec failed. This waits for the exec, so a tracer asks after the child's end.
    pub(crate) fn failure(mut self) -> Option<LaunchError> {
        let mut number = [0; size_of::<i32>()];
        self.failure.read_exact(&mut number).ok()?;
        Some(match Errno::from_raw(i32::from_ne_bytes(number)) {
            Errno::ENOENT => LaunchError::NotFound(self.command),
            cause => LaunchError::NotExecutable {
                command: self.command,
                cause,
            },
        })
    }
}
