//! An exec: the call, which ends an image, and the stop at the start of the next.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracing::warn;

use crate::follow::collector::ExecCall;
use crate::follow::follower::Follower;
use crate::follow::life::{Life, Step};
use crate::format::Reason;
use crate::hold::{Call, Hold, Site, SiteKind, tracing_drops_privileges};
use crate::module::{FileCache, HostFile};
use crate::process::{
    Activity, Address, FileId, HostMemory, Process, Thread, gains_privileges, to_trace_anything,
};
use crate::text::Text;

/// The kernel's limit on `#!` interpreters, then a program and its dynamic linker.
const MAX_INTERPRETERS: usize = 7;
/// An exec that has not ended the other threads by then has failed.
const LONGEST_CALL: Duration = Duration::from_secs(1);

pub(in crate::follow) fn await_exec(follower: &mut Follower, candidates: Vec<PathBuf>) {
    if follower.is_traced() {
        return follower.take_step(Step::Borrow);
    }
    for program in candidates {
        arm_ahead(follower, follower.process().leader(), program);
    }
}

pub(super) fn on_exec_call(follower: &mut Follower, call: Call, hold: Hold, thread: Thread) {
    let is_borrowing = follower.life() == Life::Borrowing;
    let program = program_of(call, thread);
    match &program {
        Some(program) if !follower.is_traced() => arm_ahead(follower, thread, program.clone()),
        Some(program) if tracing_drops_privileges() && gains_privileges(thread, program) => {
            warn!(
                "{} is let go, since {} would lose its privileges if it were traced; to follow it, {}",
                follower.collector().who(),
                Text::of(program),
                to_trace_anything()
            );
            follower.ask_to_let_go(hold.clone());
            follower.take_step(Step::LetGo);
        }
        _ => {}
    }
    if !is_borrowing {
        follower.read_held(hold, Some(call), thread, Reason::Exec);
        note_reading(follower, program.filter(|_| call.kind == SiteKind::Exec));
    }
}

fn note_reading(follower: &mut Follower, path: Option<PathBuf>) {
    if let Some(program) = follower.collector().program_mut() {
        let at = Instant::now();
        program.exec_call = Some(ExecCall { at, path });
    }
}

fn last_call(follower: &mut Follower) -> Option<&ExecCall> {
    follower.collector().program()?.exec_call.as_ref()
}

/// Whether the call at which the old image was read has failed, and an unseen one has ended it.
fn was_read_too_early(follower: &mut Follower, thread: Thread) -> bool {
    let announced = last_call(follower).and_then(|call| call.path.as_ref());
    let started = || path_in(thread, thread.auxiliary_value(libc::AT_EXECFN).ok()?);
    announced.is_some_and(|announced| started().is_some_and(|it| it != *announced))
}

/// An exec ends the other threads before it drops the old memory. That catches one that no site has
/// announced, such as Go's.
pub(in crate::follow) fn on_ended_by_sibling(follower: &mut Follower, hold: Hold) {
    if follower.life() == Life::Running
        && last_call(follower).is_none_or(|call| call.at.elapsed() > LONGEST_CALL)
        && follower.collector().is_of_interest()
        && is_calling_exec(follower.process(), &hold)
    {
        let thread = follower.thread_of(&hold);
        follower.read_held(hold, None, thread, Reason::Exec);
        note_reading(follower, None);
    }
}

/// Each thread is about to come to rest: at its end, or in the exec, which waits for the others.
fn is_calling_exec(process: &Process, hold: &Hold) -> bool {
    let mut running = process.threads().unwrap_or_default();
    let mut is_found = false;
    while !(is_found || running.is_empty()) && hold.is_waiting() {
        running.retain(|thread| {
            let activity = thread.activity();
            is_found |= matches!(activity, Some(Activity::InCall(call)) if call.is_exec());
            activity == Some(Activity::Running)
        });
        std::thread::yield_now();
    }
    is_found
}

pub(in crate::follow) fn on_exec(follower: &mut Follower, by_leader: bool, hold: Hold) {
    follower.arming().with_traps(|traps| {
        if !by_leader {
            traps.note_leader_gone();
        }
        traps.note_exec();
    });
    follower.take_step(Step::Exec);
    let thread = follower.thread_of(&hold);
    if was_read_too_early(follower, thread) {
        (follower.collector().profiles_mut()).update(|ledger| ledger.resume_counting(|_| true));
    }
    follower.collector().forget_image_unless_of(thread);
    follower.collector().look(thread);
    if follower.is_turned_down(thread) {
        return follower.ask_to_let_go(hold);
    }
    if let Some(image) = follower.collector().image_mut() {
        image.linker_mut().set_starting(true);
    }
    follower.arm_during(thread, Some(&hold));
    if !follower.collector().release(hold, &Reason::Exec) {
        follower.note_late_arming();
    }
    if tracing_drops_privileges() && gains_privileges(thread, &thread.path("exe")) {
        warn!(
            "{} runs without its privileges, since its exec was not caught in time to let it go; start it outside profdrain, or {}",
            follower.collector().who(),
            to_trace_anything()
        );
    }
}

/// Arms the first sites that the next image will come to, since no tracer will tell of it. A probe
/// belongs to a file, so it needs no address.
fn arm_ahead(follower: &mut Follower, thread: Thread, program: PathBuf) {
    use SiteKind::{Exec, Exit, HostLoader, ImmediateExit};
    let files = follower.collector().context().files();
    let Some((opened, file)) = first_to_run(files, thread, program) else {
        return;
    };
    let Ok(found) = opened.metadata() else {
        return;
    };
    let id = FileId {
        device: found.dev(),
        inode: found.ino(),
    };
    let mut functions = file.functions.clone();
    if file.layout.is_some() {
        functions.extend(file.runtime_functions(&opened));
    }
    functions.retain(|it| matches!(it.kind, HostLoader | Exit | ImmediateExit | Exec));
    let sites = functions.iter().filter_map(|function| {
        Some(Site {
            kind: function.kind,
            address: Address::NULL,
            file: id,
            offset: file.file_offset(function.address)?,
            needed: true,
        })
    });
    let sites: Vec<_> = sites.collect();
    let lacking = (follower.arming()).with_traps(|it| it.arm(&sites, &opened, None));
    if let Some((_, cause)) = lacking.iter().flatten().next() {
        warn!(
            "{}: may miss its next program: {cause}",
            follower.collector().who()
        );
    }
}

/// The dynamic linker or the static executable that an exec of `path` starts in.
fn first_to_run(
    files: &FileCache,
    thread: Thread,
    mut path: PathBuf,
) -> Option<(File, Arc<HostFile>)> {
    for _ in 0..MAX_INTERPRETERS {
        let opened = thread.open_program(&path).ok()?;
        path = match files.get(&opened).ok()? {
            Some(file) => match &file.interpreter {
                Some(linker) => linker.clone(),
                None => return Some((opened, file)),
            },
            None => script_interpreter(&opened)?,
        };
    }
    None
}

/// The program that an exec names, as the thread would find it.
fn program_of(call: Call, thread: Thread) -> Option<PathBuf> {
    let path_at = |address| path_in(thread, address);
    let [first, second] = call.arguments;
    if call.kind == SiteKind::Exec {
        return path_at(first);
    }
    if first as i32 == libc::AT_FDCWD {
        return path_at(second);
    }
    let descriptor = thread.path(&format!("fd/{}", first as i32));
    match descriptor.is_dir() {
        true => Some(descriptor.join(path_at(second)?)),
        false => Some(descriptor),
    }
}

fn path_in(thread: Thread, address: u64) -> Option<PathBuf> {
    let bytes = HostMemory(thread).path_at(Address::new(address)).ok()?;
    Some(OsStr::from_bytes(&bytes).into())
}

fn script_interpreter(script: &File) -> Option<PathBuf> {
    let mut start = [0; 256];
    let length = script.read_at(&mut start, 0).ok()?;
    let line = start[..length].strip_prefix(b"#!")?.trim_ascii_start();
    let name = line.split(u8::is_ascii_whitespace).next()?;
    Some(Path::new(OsStr::from_bytes(name)).into())
}
