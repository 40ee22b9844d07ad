//! DBG_TRAP: a debugger's requests about another process. The rules are those of Linux's
//! `kfd_chardev.c` and `kfd_debug.c`, and the stricter one where its releases differ.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, slice, thread};

use nix::errno::Errno;
use nix::sys::signal::{Signal, raise};
use nix::unistd::gettid;

use super::Request;
use super::debuggee::{Debuggee, Task};
use super::snapshots::{self, Snapshot};
use crate::fault::fail;
use crate::settings::{HANG_AT_VARIABLE, STOP_AFTER_VARIABLE};
use crate::shared::{AQL_QUEUE, QUEUE_IS_NEW, QueueState, RUNTIME_CHANGED, Shared};
use crate::topology::Machine;

const ENABLE: u32 = 0;
const DISABLE: u32 = 1;
const SEND_RUNTIME_EVENT: u32 = 2;
const SET_EXCEPTIONS_ENABLED: u32 = 3;
const SET_WAVE_LAUNCH_OVERRIDE: u32 = 4;
const SET_WAVE_LAUNCH_MODE: u32 = 5;
const SUSPEND_QUEUES: u32 = 6;
const RESUME_QUEUES: u32 = 7;
const SET_FLAGS: u32 = 10;
const QUERY_DEBUG_EVENT: u32 = 11;
const GET_QUEUE_SNAPSHOT: u32 = 13;
const GET_DEVICE_SNAPSHOT: u32 = 14;

/// Marks the id of a queue that a request has passed over.
const INVALID_QUEUE: u32 = 1 << 31;

#[repr(C)]
struct Arguments<T> {
    pid: i32,
    operation: u32,
    details: T,
}

#[repr(C)]
struct Enable {
    wanted_exceptions: u64,
    runtime: *mut u8,
    runtime_size: u32,
    notifier: c_int,
}

#[repr(C)]
struct QueueList {
    ids: *mut u32,
    count: u32,
}

#[repr(C)]
struct Suspend {
    exceptions_to_clear: u64,
    queues: QueueList,
}

/// The processes that this one debugs, by their ids.
#[derive(Default)]
pub struct Sessions(Mutex<HashMap<i32, Debuggee>>);

fn details<T>(request: &mut Request) -> nix::Result<&mut T> {
    Ok(&mut request.argument::<Arguments<T>>()?.details)
}

impl Sessions {
    pub fn answer(&self, machine: Machine, mut request: Request) -> nix::Result<c_int> {
        let &mut Arguments { pid, operation, .. } = request.argument::<Arguments<()>>()?;
        let is_named_by = |variable| env::var(variable).is_ok_and(|it| it.parse() == Ok(operation));
        while is_named_by(HANG_AT_VARIABLE) {
            thread::park();
        }
        let result = self.carry_out(machine, pid, operation, request);
        if is_named_by(STOP_AFTER_VARIABLE) {
            raise(Signal::SIGSTOP)?;
        }
        result
    }

    fn carry_out(
        &self,
        machine: Machine,
        pid: i32,
        operation: u32,
        mut request: Request,
    ) -> nix::Result<c_int> {
        let task = Some(Task::get(pid)?)
            .filter(|it| it.has_memory)
            .ok_or(Errno::ESRCH)?;
        let leader = Task::get(task.process)?;
        let mut sessions = self.0.lock().unwrap();
        if operation == DISABLE
            && let Some(debuggee) = sessions.remove(&task.process)
        {
            for (_, queue) in debuggee.shared.existing_queues() {
                queue.is_suspended.store(false, SeqCst);
                queue.exceptions.store(0, SeqCst);
            }
            debuggee.shared.is_orphaned.store(false, SeqCst);
            return Ok(0);
        }
        if leader.tracer != gettid().as_raw() {
            return Err(Errno::EPERM);
        }
        if operation == ENABLE {
            if !leader.has_memory {
                return Err(Errno::EINVAL);
            }
            let debuggee = Debuggee::of(&task)?;
            let enabled = enable(&debuggee.shared, details(&mut request)?);
            // The driver notes the caller as the process's debugger before it refuses.
            if enabled == Err(Errno::EALREADY) && !sessions.contains_key(&task.process) {
                debuggee.shared.is_orphaned.store(true, SeqCst);
            }
            enabled?;
            sessions.insert(task.process, debuggee);
            return Ok(0);
        }
        // The tracer is obeyed in another's session too.
        let foreign;
        let debuggee = match sessions.get(&task.process) {
            Some(own) => own,
            None => {
                foreign = Debuggee::of(&task)?;
                (foreign.shared.is_in_session().then_some(&foreign)).ok_or(Errno::EINVAL)?
            }
        };
        let needs_runtime = (SET_WAVE_LAUNCH_OVERRIDE..=SET_FLAGS).contains(&operation);
        if needs_runtime && !debuggee.shared.is_runtime_enabled.load(SeqCst) {
            return Err(Errno::EPERM);
        }
        in_session(machine, debuggee, operation, request)
    }
}

fn enable(shared: &Shared, enable: &mut Enable) -> nix::Result<()> {
    // SAFETY: the request only asks whether the descriptor is open.
    Errno::result(unsafe { libc::fcntl(enable.notifier, libc::F_GETFD) })?;
    if enable.runtime.is_null() && enable.runtime_size != 0 {
        return Err(Errno::EFAULT);
    }
    shared.begin_session()?;
    shared
        .wanted_exceptions
        .store(enable.wanted_exceptions, SeqCst);
    let flags = [&shared.is_runtime_enabled, &shared.has_trap_temporaries];
    let runtime = snapshots::bytes(
        &[shared.r_debug.load(SeqCst)],
        &flags.map(|it| it.load(SeqCst).into()),
    );
    let size = runtime.len().min(enable.runtime_size as usize);
    // SAFETY: the ioctl's caller gave room for `runtime_size` bytes.
    unsafe { enable.runtime.copy_from(runtime.as_ptr(), size) };
    enable.runtime_size = runtime.len() as u32;
    Ok(())
}

fn in_session(
    machine: Machine,
    debuggee: &Debuggee,
    operation: u32,
    mut request: Request,
) -> nix::Result<c_int> {
    let (shared, request) = (&debuggee.shared, &mut request);
    match operation {
        SUSPEND_QUEUES => return suspend(debuggee, details(request)?),
        RESUME_QUEUES => {
            let resumed = choose(shared, details(request)?, |_| true)?;
            resumed
                .iter()
                .for_each(|queue| queue.is_suspended.store(false, SeqCst));
            return Ok(resumed.len() as c_int);
        }
        GET_QUEUE_SNAPSHOT => details::<Snapshot>(request)?.of_queues(shared)?,
        GET_DEVICE_SNAPSHOT => details::<Snapshot>(request)?.of_devices(machine)?,
        SEND_RUNTIME_EVENT if *details::<u64>(request)? == RUNTIME_CHANGED => {
            shared.answers.fetch_add(1, SeqCst);
        }
        SET_EXCEPTIONS_ENABLED => shared.wanted_exceptions.store(*details(request)?, SeqCst),
        QUERY_DEBUG_EVENT => {
            let [mask, source] = details::<[u64; 2]>(request)?;
            if shared.exceptions.load(SeqCst) & shared.wanted_exceptions.load(SeqCst) == 0 {
                return Err(Errno::EAGAIN);
            }
            (*mask, *source) = (shared.exceptions.fetch_and(!*mask, SeqCst), 0);
        }
        // Waves start in one way only, and no trap is on offer.
        SET_WAVE_LAUNCH_OVERRIDE if *details::<[u32; 3]>(request)? == [0; 3] => {}
        SET_WAVE_LAUNCH_MODE | SET_FLAGS if *details::<u32>(request)? == 0 => {}
        _ => fail(format_args!(
            "unknown DBG_TRAP operation {operation}, or use of it"
        )),
    }
    Ok(0)
}

/// The listed queues that exist and are fit. The ids of the others are marked.
fn choose<'a>(
    shared: &'a Shared,
    list: &mut QueueList,
    is_fit: impl Fn(&QueueState) -> bool,
) -> nix::Result<Vec<&'a QueueState>> {
    if list.ids.is_null() {
        return Err(Errno::EFAULT);
    }
    let mut chosen = Vec::new();
    // SAFETY: the ioctl's caller gave `count` ids.
    for id in unsafe { slice::from_raw_parts_mut(list.ids, list.count as usize) } {
        match (shared.queues.get(*id as usize)).filter(|it| it.exists.load(SeqCst) && is_fit(it)) {
            Some(queue) => chosen.push(queue),
            None => *id |= INVALID_QUEUE,
        }
    }
    Ok(chosen)
}

fn suspend(debuggee: &Debuggee, request: &mut Suspend) -> nix::Result<c_int> {
    let shared = &debuggee.shared;
    let chosen = choose(shared, &mut request.queues, |queue| {
        queue.exceptions.load(SeqCst) & QUEUE_IS_NEW == 0 && !queue.is_being_destroyed.load(SeqCst)
    })?;
    for queue in &chosen {
        queue.is_suspended.store(true, SeqCst);
        queue
            .exceptions
            .fetch_and(!request.exceptions_to_clear, SeqCst);
    }
    chosen.iter().for_each(|queue| debuggee.await_rest(queue));
    // The GPUs share one cache here, so a debugger must not get it for the queues of just one.
    let is_compute = |queue: &QueueState| queue.kind.load(SeqCst) == AQL_QUEUE;
    let is_settled = |queue: &QueueState| {
        !is_compute(queue)
            || queue.is_suspended.load(SeqCst)
            || queue.exceptions.load(SeqCst) & QUEUE_IS_NEW != 0
    };
    if chosen.iter().any(|queue| is_compute(queue))
        && shared.existing_queues().all(|(_, queue)| is_settled(queue))
    {
        debuggee.write_back()?;
    }
    Ok(chosen.len() as c_int)
}
