//! Keeping every core busy.

use std::sync::Arc;
use std::thread;

/// One thread spins for each core, until this is dropped.
pub struct BusyCores(#[expect(dead_code, reason = "the threads watch it")] Arc<()>);

impl BusyCores {
    pub fn start() -> Self {
        let lasts = Arc::new(());
        for _ in 0..thread::available_parallelism().unwrap().get() {
            let lasts = Arc::downgrade(&lasts);
            thread::spawn(move || {
                while lasts.strong_count() > 0 {
                    std::hint::spin_loop();
                }
            });
        }
        Self(lasts)
    }
}
