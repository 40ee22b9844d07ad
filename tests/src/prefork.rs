//! `life/prefork.c`, a server whose workers come and go.

use std::process::Command;
use std::thread::yield_now;
use std::time::Instant;

use crate::{Build, Compiler, Process, Start, deadline};

/// Without instrumentation flags yet.
pub fn prefork_build() -> Build {
    Build::new(Compiler::Clang22, "life/prefork.c")
}

pub struct Prefork(pub Process);

impl Prefork {
    /// Returns once it has warmed up and has its workers.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.start();
        process.wait_for_stdout("up");
        Self(process)
    }

    pub fn pid(&self) -> i32 {
        self.0.pid()
    }

    /// Gives the orders in turn, which are separated by spaces.
    #[track_caller]
    pub fn order(&mut self, orders: &str) {
        for order in orders.split(' ') {
            self.0.write_line(order);
            self.0.wait_for_stdout("done");
        }
    }

    pub fn workers(&self) -> Vec<i32> {
        let master = procfs::process::Process::new(self.pid()).unwrap();
        let children = master.task_main_thread().unwrap().children().unwrap();
        children.into_iter().map(u32::cast_signed).collect()
    }

    /// Waits until each of its processes waits for input.
    #[track_caller]
    pub fn await_rest(&self) {
        let began = Instant::now();
        for pid in self.workers().into_iter().chain([self.pid()]) {
            let process = procfs::process::Process::new(pid).unwrap();
            while process.stat().unwrap().state != 'S' {
                assert!(began.elapsed() < deadline(), "{pid} does not come to rest");
                yield_now();
            }
        }
    }
}
