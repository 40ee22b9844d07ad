//! A running program that takes orders, as `tests/programs/bench/orders.h` describes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

pub struct Target {
    child: RefCell<Child>,
    answers: RefCell<BufReader<ChildStdout>>,
    totals: RefCell<HashMap<&'static str, u64>>,
}

pub struct Answer {
    pub value: u64,
    pub stops: u64,
}

impl Answer {
    pub fn time(&self) -> Duration {
        Duration::from_nanos(self.value)
    }
}

/// The last core that this thread may use, and the others.
fn split_cores() -> Result<[CpuSet; 2]> {
    let mut others = sched_getaffinity(THIS_THREAD)?;
    let core = (0..CpuSet::count()).rfind(|&core| others.is_set(core) == Ok(true));
    let (core, mut last) = (core.context("no core")?, CpuSet::new());
    last.set(core)?;
    others.unset(core)?;
    Ok([last, others])
}

fn on_cores<T>(cores: &CpuSet, act: impl FnOnce() -> Result<T>) -> Result<T> {
    let all = sched_getaffinity(THIS_THREAD)?;
    sched_setaffinity(THIS_THREAD, cores).context("this row needs two cores")?;
    let result = act();
    sched_setaffinity(THIS_THREAD, &all)?;
    result
}

/// What `start` starts stays on one core, and always the same, since cores differ in speed.
pub fn on_one_core<T>(start: impl FnOnce() -> Result<T>) -> Result<T> {
    on_cores(&split_cores()?[0], start)
}

impl Target {
    /// Returns once the program takes orders.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut child = (command.stdin(Stdio::piped()).stdout(Stdio::piped())).spawn()?;
        let target = Self {
            answers: BufReader::new(child.stdout.take().context("no stdout")?).into(),
            child: child.into(),
            totals: RefCell::default(),
        };
        target.ask("nothing", 0)?;
        Ok(target)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.borrow().id().cast_signed())
    }

    pub fn ask(&self, order: &'static str, number: u64) -> Result<Answer> {
        let mut child = self.child.borrow_mut();
        let input = child.stdin.as_mut().context("no stdin")?;
        input.write_all(format!("{order} {number}\n").as_bytes())?;
        *self.totals.borrow_mut().entry(order).or_default() += number;
        self.answer()?.context("the target ended early")
    }

    pub fn time(&self, order: &'static str, number: u64) -> Result<Duration> {
        Ok(self.ask(order, number)?.time())
    }

    /// `None` once its output is closed.
    pub fn answer(&self) -> Result<Option<Answer>> {
        let mut line = String::new();
        self.answers.borrow_mut().read_line(&mut line)?;
        let Some((value, stops)) = line.trim().split_once(' ') else {
            return Ok(None);
        };
        Ok(Some(Answer {
            value: value.parse()?,
            stops: stops.parse()?,
        }))
    }

    /// The sum of the numbers that an order was given with.
    pub fn total(&self, order: &str) -> u64 {
        self.totals.borrow().get(order).copied().unwrap_or(0)
    }

    /// Has it spin during `act`, and gives the longest time for which it did not run. It gets a core
    /// to itself, so that waiting for one does not count.
    pub fn longest_gap<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<(Answer, T)> {
        let [own, others] = split_cores()?;
        sched_setaffinity(self.pid(), &own)?;
        let result = on_cores(&others, || self.ask("spin", 0).and_then(|_| act()));
        let gap = self.ask("nothing", 0)?;
        self.answer()?;
        self.answer()?;
        Ok((gap, result?))
    }

    pub fn finish(self) -> Result<()> {
        let status = self.child.borrow_mut().wait()?;
        ensure!(status.success(), "the target failed ({status})");
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}
