//! Noticing that the agent itself ran short of descriptors or memory.
//!
//! A target may vanish at any time, so most who look at one take a failure for "it is not there" and
//! go on. After a shortage that would be a guess. So each access to a target passes its result through
//! [`noted`], and whoever draws a conclusion from several asks [`during`].

use std::cell::Cell;
use std::sync::OnceLock;
use std::{fmt, io};

use nix::errno::Errno;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shortage(Errno);

thread_local! {
    static FIRST: Cell<Option<Shortage>> = const { Cell::new(None) };
}

pub(crate) fn noted<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<T> {
    #[cfg(debug_assertions)]
    panic_for_a_test();
    result.map_err(Into::into).inspect_err(|cause| {
        let errno = cause.raw_os_error().map(Errno::from_raw);
        if let Some(errno @ (Errno::EMFILE | Errno::ENFILE | Errno::ENOMEM)) = errno {
            note(errno);
        }
    })
}

/// In a debug build, `PROFDRAIN_TEST_PANIC=N` makes the Nth access to a target panic.
#[cfg(debug_assertions)]
fn panic_for_a_test() {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicUsize, Ordering};
    static MADE: AtomicUsize = AtomicUsize::new(0);
    static FAILING: LazyLock<Option<usize>> =
        LazyLock::new(|| std::env::var("PROFDRAIN_TEST_PANIC").ok()?.parse().ok());
    let index = MADE.fetch_add(1, Ordering::Relaxed);
    assert!(*FAILING != Some(index), "a test has asked for this panic");
}

pub(crate) fn note(errno: Errno) {
    FIRST.set(FIRST.get().or(Some(Shortage(errno))));
}

/// Runs `work`, and also gives the first shortage in it. An enclosing call sees that too.
pub(crate) fn during<T>(work: impl FnOnce() -> T) -> (T, Option<Shortage>) {
    let earlier = FIRST.take();
    let result = work();
    (result, FIRST.replace(earlier.or(FIRST.get())))
}

/// For work that no count depends on.
pub(crate) fn ignored<T>(work: impl FnOnce() -> T) -> T {
    let earlier = FIRST.get();
    let result = work();
    FIRST.set(earlier);
    result
}

/// For work whose result would be a guess after a shortage.
pub(crate) fn or_fail<T>(work: impl FnOnce() -> T) -> Result<T, Shortage> {
    let (result, shortage) = during(work);
    shortage.map_or(Ok(result), Err)
}

/// Like `get_or_init`, but what was made during a shortage is not kept.
pub(crate) fn once<T: Clone>(kept: &OnceLock<T>, make: impl FnOnce() -> T) -> T {
    kept.get().cloned().unwrap_or_else(|| match during(make) {
        (made, None) => kept.get_or_init(|| made).clone(),
        (made, Some(_)) => made,
    })
}

impl From<Shortage> for io::Error {
    fn from(Shortage(errno): Shortage) -> Self {
        errno.into()
    }
}

impl std::error::Error for Shortage {}

impl fmt::Display for Shortage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self.0 {
            Errno::ENOMEM => "profdrain ran out of memory; see --memory-limit",
            Errno::EMFILE => "profdrain had too many open files; raise `ulimit -Hn`",
            _ => "the machine had too many open files",
        })
    }
}
