//! Keeping the registers of the threads that the end of their process cuts short. Only the tracer's
//! thread can read them, and the threads come to their last stops one by one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use libc::user_regs_struct;

use crate::process::{Address, Registers, Standstill};

/// A process is not gone before all its threads are, so waiting for them delays nobody.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Gathering {
    state: Mutex<State>,
    is_complete: Condvar,
}

#[derive(Default)]
struct State {
    known: Standstill,
    /// How many threads have yet to stop.
    awaited: usize,
}

impl Gathering {
    /// For a thread that is its process's only one.
    pub(super) fn of_one(registers: &user_regs_struct) -> Self {
        let gathering = Self::default();
        gathering.add(Some(position(registers, false)));
        gathering
    }

    /// None for a thread that has ended unseen.
    pub(super) fn add(&self, thread: Option<Registers>) {
        self.state().known.add(thread);
    }

    pub(super) fn await_threads(&self, count: usize) {
        self.state().awaited = count;
        if count == 0 {
            self.is_complete.notify_all();
        }
    }

    pub(super) fn wait(&self) -> Standstill {
        let waited =
            (self.is_complete).wait_timeout_while(self.state(), LONGEST_WAIT, |it| it.awaited > 0);
        let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
        let mut known = state.known.clone();
        known.is_partial |= state.awaited > 0;
        known
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) fn position(registers: &user_regs_struct, has_faulted: bool) -> Registers {
    let pointers = [registers.rip, registers.rsp, registers.rbp].map(Address::new);
    Registers::of_stopped(pointers, registers.orig_rax.cast_signed() >= 0, has_faulted)
}
