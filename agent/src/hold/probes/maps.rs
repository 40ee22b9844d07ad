//! eBPF maps that several threads use.

use std::sync::{Mutex, MutexGuard};

pub(super) fn lock<T>(map: &Mutex<T>) -> MutexGuard<'_, T> {
    map.lock().expect("no holder panics")
}
