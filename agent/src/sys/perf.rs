//! Perf events, as descriptors.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};

use nix::errno::Errno;
use nix::unistd::Pid;
use perf_event::events::Software;
use perf_event::{Builder, Counter};
use perf_event_open_sys::bindings::perf_event_attr;
use perf_event_open_sys::ioctls;

/// With no `thread` the event is for all, and with no `cpu` it goes where its thread does.
pub(crate) fn open_counter(
    attributes: perf_event_attr,
    thread: Option<Pid>,
    cpu: Option<usize>,
) -> Result<Counter, Errno> {
    let mut builder = Builder::new(Software::DUMMY);
    *builder.attrs_mut() = attributes;
    builder.attrs_mut().size = size_of::<perf_event_attr>() as u32;
    match thread {
        Some(thread) => builder.observe_pid(thread.as_raw()),
        None => builder.any_pid(),
    };
    match cpu {
        Some(cpu) => builder.one_cpu(cpu),
        None => builder.any_cpu(),
    };
    let built = builder.build();
    built.map_err(|cause| cause.raw_os_error().map_or(Errno::E2BIG, Errno::from_raw))
}

/// The same, for an event that is only read, polled or passed on.
pub(crate) fn open(
    attributes: perf_event_attr,
    thread: Option<Pid>,
    cpu: Option<usize>,
) -> Result<File, Errno> {
    let descriptor = open_counter(attributes, thread, cpu)?.into_raw_fd();
    // SAFETY: the counter has just given its descriptor up.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

pub(crate) fn descriptor_of(counter: &Counter) -> BorrowedFd<'_> {
    // SAFETY: a counter's descriptor is open for as long as the counter lives.
    unsafe { BorrowedFd::borrow_raw(counter.as_raw_fd()) }
}

/// Sends the records of `event` to the ring of `owner`.
pub(crate) fn share_ring(event: &File, owner: BorrowedFd<'_>) -> nix::Result<()> {
    // SAFETY: both descriptors are open, and the call touches no memory.
    Errno::result(unsafe { ioctls::SET_OUTPUT(event.as_raw_fd(), owner.as_raw_fd()) }).map(drop)
}

/// Enables `event`, each hit of which then sends `signal` to `thread`.
pub(crate) fn enable_with_signal(event: &File, thread: Pid, signal: i32) -> nix::Result<()> {
    const F_SETSIG: i32 = 10;
    const F_SETOWN_EX: i32 = 15;
    const F_OWNER_TID: i32 = 0;
    let (event, owner) = (event.as_raw_fd(), [F_OWNER_TID, thread.as_raw()]);
    // SAFETY: the owner has the kernel's layout and outlives the call. The rest are integers.
    unsafe {
        Errno::result(libc::fcntl(event, F_SETOWN_EX, owner.as_ptr()))?;
        Errno::result(libc::fcntl(event, F_SETSIG, signal))?;
        Errno::result(libc::fcntl(event, libc::F_SETFL, libc::O_ASYNC))?;
        Errno::result(ioctls::ENABLE(event, 0)).map(drop)
    }
}
