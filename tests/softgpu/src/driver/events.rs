//! KFD events: how a thread sleeps until the GPU, or another thread, changes an HSA signal.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use nix::errno::Errno;

/// Each event has a slot in the runtime's event page, which holds this many.
const SLOTS: u32 = 4096;
const FOREVER: u32 = u32::MAX;

struct Event {
    /// One more than the number of times it was set.
    age: u64,
    signalled: bool,
    auto_reset: bool,
    waiters: u32,
}

#[derive(Default)]
pub struct Events {
    table: Mutex<HashMap<u32, Event>>,
    changed: Condvar,
}

#[repr(C)]
pub struct NewEvent {
    page_offset: u64,
    trigger_data: u32,
    kind: u32,
    auto_reset: u32,
    node: u32,
    id: u32,
    slot: u32,
}

#[repr(C)]
pub struct Wait {
    entries: *mut WaitEntry,
    count: u32,
    for_all: u32,
    timeout_ms: u32,
    timed_out: u32,
}

#[repr(C)]
struct WaitEntry {
    /// The age that the caller saw last, or 0 if it keeps no ages.
    last_age: u64,
    exception_data: [u64; 4],
    id: u32,
}

impl Events {
    pub fn create(&self, new: &mut NewEvent) -> nix::Result<()> {
        let mut table = self.table.lock().unwrap();
        let id = (1..SLOTS)
            .find(|id| !table.contains_key(id))
            .ok_or(Errno::ENOSPC)?;
        table.insert(
            id,
            Event {
                age: 1,
                signalled: false,
                auto_reset: new.auto_reset != 0,
                waiters: 0,
            },
        );
        // The runtime brings its own page, and only tests that this offset is not zero.
        new.page_offset = 1 << 63;
        (new.id, new.slot, new.trigger_data) = (id, id, id);
        Ok(())
    }

    pub fn destroy(&self, id: u32) -> nix::Result<()> {
        self.table
            .lock()
            .unwrap()
            .remove(&id)
            .ok_or(Errno::EINVAL)?;
        self.changed.notify_all();
        Ok(())
    }

    pub fn set(&self, id: u32) -> nix::Result<()> {
        let mut table = self.table.lock().unwrap();
        let event = table.get_mut(&id).ok_or(Errno::EINVAL)?;
        event.age += 1;
        event.signalled = !event.auto_reset || event.waiters == 0;
        if event.waiters > 0 {
            self.changed.notify_all();
        }
        Ok(())
    }

    pub fn reset(&self, id: u32) -> nix::Result<()> {
        self.table
            .lock()
            .unwrap()
            .get_mut(&id)
            .ok_or(Errno::EINVAL)?
            .signalled = false;
        Ok(())
    }

    pub fn wait(&self, wait: &mut Wait) -> nix::Result<()> {
        if wait.entries.is_null() {
            return Err(Errno::EFAULT);
        }
        // SAFETY: the ioctl's caller gave `count` entries.
        let entries = unsafe { std::slice::from_raw_parts_mut(wait.entries, wait.count as usize) };
        let mut table = self.table.lock().unwrap();
        if entries.iter().any(|entry| !table.contains_key(&entry.id)) {
            return Err(Errno::EINVAL);
        }
        // An event has fired once its age differs from the one noted here. No age is 0.
        let mut noted = Vec::new();
        for entry in entries.iter() {
            let event = table.get_mut(&entry.id).expect("checked above");
            let age = if entry.last_age == 0 {
                event.age
            } else {
                entry.last_age
            };
            noted.push((entry.id, if event.signalled { 0 } else { age }));
            event.signalled &= !event.auto_reset;
            event.waiters += 1;
        }
        let pending = |table: &mut HashMap<u32, Event>| {
            let mut quiet = noted
                .iter()
                .map(|(id, age)| table.get(id).is_some_and(|event| event.age == *age));
            if wait.for_all != 0 {
                quiet.any(|quiet| quiet)
            } else {
                quiet.all(|quiet| quiet)
            }
        };
        let timeout = match wait.timeout_ms {
            FOREVER => Duration::MAX,
            milliseconds => Duration::from_millis(milliseconds.into()),
        };
        let (mut table, outcome) = self
            .changed
            .wait_timeout_while(table, timeout, pending)
            .unwrap();
        wait.timed_out = outcome.timed_out().into();
        let mut result = Ok(());
        for entry in entries {
            let Some(event) = table.get_mut(&entry.id) else {
                result = Err(Errno::EIO);
                continue;
            };
            event.waiters = event.waiters.saturating_sub(1);
            if entry.last_age != 0 && !outcome.timed_out() {
                entry.last_age = event.age;
            }
        }
        result
    }
}
