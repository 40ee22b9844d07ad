//! Pausing a process, and telling which bytes of its code its threads have yet to run.

use std::collections::HashSet;
use std::time::Duration;

use crate::hold::Hold;
use crate::hold::tracer::{Pauser, Position, SignalPlaces, Stillness, with_stillness};
use crate::module::Edit;
use crate::process::shortage::{self, Shortage};
use crate::process::{Address, Process, StackReader, SystemCall, Thread};

/// How often the process is paused for bytes that a thread is in the middle of.
const ATTEMPTS: u32 = 20;
const BETWEEN_ATTEMPTS: Duration = Duration::from_micros(200);
/// How much of each stack is searched for signal frames.
const STACK_BYTES: usize = 128 << 10;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Unfinished {
    #[error("its threads did not all stop for a patch within --hold-timeout")]
    NotPaused,
    #[error("a thread kept running the very bytes that a patch replaces")]
    Busy,
    /// What went unseen could be a thread that a stop or a write would harm.
    #[error(transparent)]
    Short(#[from] Shortage),
}

/// Pauses the process for `write`, again and again until that returns true. A `hold` of its only thread
/// is the first pause.
pub(super) fn while_paused(
    process: &Process,
    pauser: &Pauser,
    hold: Option<&Hold>,
    mut write: impl FnMut(&InUse) -> bool,
) -> Result<(), Unfinished> {
    match with_stillness(hold, |it| write_in(it, Vec::new(), &mut write)) {
        None | Some(Ok(false) | Err(Unfinished::NotPaused)) => {}
        Some(outcome) => return outcome.map(drop),
    }
    for attempt in 0..ATTEMPTS {
        std::thread::sleep(BETWEEN_ATTEMPTS * attempt);
        // A thread that never sleeps for long must be stopped in the end.
        let transfers: Vec<_> = shortage::or_fail(|| {
            let threads = process.threads().ok().filter(|_| attempt < ATTEMPTS / 2);
            (threads.into_iter().flatten().filter_map(Transfer::of)).collect()
        })?;
        let spared = transfers.iter().map(|it| it.position.thread).collect();
        let stillness = (pauser.pause(process.pid(), spared)).ok_or(Unfinished::NotPaused)?;
        if write_in(&stillness, transfers, &mut write)? {
            return Ok(());
        }
    }
    Err(Unfinished::Busy)
}

/// Runs `write` only if `hold` is of a process's only thread, and lasts.
pub(super) fn while_held(hold: &Hold, write: impl FnOnce(&InUse) -> bool) -> bool {
    let outcome = with_stillness(Some(hold), |it| write_in(it, Vec::new(), write));
    matches!(outcome, Some(Ok(true)))
}

fn write_in(
    stillness: &Stillness,
    transfers: Vec<Transfer>,
    write: impl FnOnce(&InUse) -> bool,
) -> Result<bool, Unfinished> {
    let in_use = shortage::or_fail(|| InUse::by(stillness, transfers))?;
    (stillness.pause.while_it_lasts(|| write(&in_use))).ok_or(Unfinished::NotPaused)
}

/// Pauses the process once for `write`, unless that would cut a transfer short.
pub(super) fn if_paused_easily(
    process: &Process,
    pauser: &Pauser,
    write: impl FnOnce(&InUse) -> bool,
) -> bool {
    let attempt = || {
        let has_transfer =
            |threads: Vec<Thread>| threads.into_iter().any(|it| Transfer::of(it).is_some());
        (!shortage::or_fail(|| process.threads().map(has_transfer))
            .ok()?
            .ok()?)
        .then_some(())?;
        let stillness = pauser.pause(process.pid(), HashSet::new())?;
        let in_use = shortage::or_fail(|| InUse::by(&stillness, Vec::new())).ok()?;
        stillness.pause.while_it_lasts(|| write(&in_use))
    };
    attempt().unwrap_or(false)
}

/// A thread that sleeps in a system call which a stop would cut short. It is left to sleep.
struct Transfer {
    position: Position,
    call: SystemCall,
}

impl Transfer {
    fn of(thread: Thread) -> Option<Self> {
        let call = thread.system_call()?;
        let [_, _, third, fourth, ..] = call.arguments;
        let waits_for_all = |flags: u64| flags & libc::MSG_WAITALL as u64 != 0;
        let is_transfer = match call.number {
            libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => true,
            libc::SYS_sendfile => true,
            libc::SYS_recvfrom => waits_for_all(fourth),
            libc::SYS_recvmsg => waits_for_all(third),
            _ => false,
        };
        let position = Position {
            thread,
            instruction: call.instruction,
            stack: call.stack,
            registers: None,
        };
        is_transfer.then_some(Self { position, call })
    }

    fn goes_on(&self) -> bool {
        Self::of(self.position.thread).is_some_and(|now| now.call == self.call)
    }
}

pub(super) struct InUse {
    /// The instructions that threads will go on with, now or after a signal handler.
    addresses: Vec<Address>,
    transfers: Vec<Transfer>,
    signalled_at: SignalPlaces,
}

impl InUse {
    fn by(stillness: &Stillness, transfers: Vec<Transfer>) -> Self {
        let signalled_at = stillness.signalled_at.clone();
        let mut addresses = Vec::new();
        let mut reader = None;
        for position in stillness
            .positions
            .iter()
            .chain(transfers.iter().map(|it| &it.position))
        {
            addresses.push(position.instruction);
            if signalled_at.are_known_to_be_none() {
                continue;
            }
            let reader = reader.get_or_insert_with(|| StackReader::new(position.thread));
            let (bytes, _) = reader.read(Address::new(position.stack.get() & !7), STACK_BYTES);
            addresses.extend(interrupted_addresses(&bytemuck::pod_collect_to_vec(&bytes)));
        }
        Self {
            addresses,
            transfers,
            signalled_at,
        }
    }

    /// Whether no thread that was left to sleep has woken. Ask just before each write.
    pub(super) fn is_still(&self) -> bool {
        self.transfers.iter().all(Transfer::goes_on)
    }

    /// A thread just after a jump's bytes counts too: the kernel steps back to restart a call.
    pub(super) fn is_amid(&self, bias: u64, jump: &Edit) -> bool {
        let is_amid = |&address: &Address| offset_in(jump, bias, address).is_some_and(|it| it > 0);
        self.addresses.iter().any(is_amid)
    }

    pub(super) fn is_in(&self, bias: u64, stub: &Edit) -> bool {
        self.runs(bias, stub)
            || (self.signalled_at).may_have(|it| offset_in(stub, bias, it).is_some())
    }

    /// The same, as far as the threads' registers and stacks show.
    pub(super) fn runs(&self, bias: u64, stub: &Edit) -> bool {
        (self.addresses.iter()).any(|&address| offset_in(stub, bias, address).is_some())
    }

    /// Whether a thread has yet to go beyond the first `len` bytes of a function.
    pub(super) fn is_near(&self, function: Address, len: u64) -> bool {
        (self.addresses.iter()).any(|address| address.offset_from(function) <= len)
    }
}

fn offset_in(edit: &Edit, bias: u64, address: Address) -> Option<u64> {
    let offset = address.offset_from(Address::loaded(bias, edit.address));
    (offset <= edit.patched.len() as u64).then_some(offset)
}

/// A signal frame has the interrupted address, then the flags, then the code segment.
fn interrupted_addresses(stack: &[u64]) -> impl Iterator<Item = Address> {
    const CODE_SEGMENT_64: u16 = 0x33;
    let frames = stack
        .array_windows()
        .filter(|[_, _, it]| *it as u16 == CODE_SEGMENT_64);
    frames.map(|&[address, _, _]| Address::new(address))
}
