//! A small process that owns the links.
//!
//! Closing a link takes the kernel tens of milliseconds, and a dying process closes its
//! descriptors one by one before its tracees are set free. So the agent owns none. The keeper sees
//! the agent go, however it goes, lets every waiting thread go at once, and then closes the links
//! side by side.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{self, IoSlice, PipeReader};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use aya::maps::{Array, Map, MapData};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{
    AddressFamily, ControlMessage, MsgFlags, SockFlag, SockType, sendmsg, socketpair,
};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::truce::Activity;
use crate::sys::companion;
use crate::sys::descriptors::{self, MAX_PASSED};

/// Threads that close links. They share one wait for the kernel's grace period.
const CLOSERS: usize = 256;
/// A link that can wait is closed once nothing has been held for this long.
const LULL: Duration = Duration::from_secs(1);
/// Once the agent is gone, the keeper waits this long for lulls.
const LONGEST_STAY: Duration = Duration::from_secs(30);
/// With more links than this waiting, they are closed between any two holds, and with twice as
/// many regardless.
const MAX_BACKLOG: usize = 1024;
const LOOK_EVERY_MS: u8 = 20;
const LONGEST_CLOSING_MS: u16 = 10_000;

/// What a message asks for. With it come an id and descriptors: the links to keep, or what to close
/// after the links.
const KEEP: u64 = 0;
const KEEP_LEASED: u64 = 1;
const CLOSE: u64 = 2;
const CLOSE_IN_A_LULL: u64 = 3;

/// Names links that were handed over together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LinkId(u64);

pub(super) struct Keeper {
    socket: OwnedFd,
    pid: i32,
    next_id: AtomicU64,
}

/// A file that nobody can open for writing until the keeper has closed the links in it.
pub(super) struct Leased<'a>(&'a File);

fn has_input(descriptor: BorrowedFd<'_>) -> bool {
    let mut asked = [PollFd::new(descriptor, PollFlags::POLLIN)];
    poll(&mut asked, PollTimeout::ZERO) == Ok(1)
}

/// Tells when the keeper has closed leased links of its own accord.
pub(super) struct LeaseEnd(PipeReader);

impl LeaseEnd {
    pub(super) fn has_come(&self) -> bool {
        has_input(self.0.as_fd())
    }
}

/// Links that the keeper is closing.
#[must_use]
pub(super) struct Closing(Option<PipeReader>);

impl Closing {
    /// Returns when they are closed, or after [`LONGEST_CLOSING_MS`].
    pub(super) fn wait(self) {
        if let Some(end) = self.0 {
            let mut closed = [PollFd::new(end.as_fd(), PollFlags::POLLIN)];
            let _ = poll(&mut closed, LONGEST_CLOSING_MS);
        }
    }
}

impl Keeper {
    /// It keeps `needed_by_links` open until it has closed those.
    pub(super) fn start(
        patience: BorrowedFd<'_>,
        needed_by_links: Option<BorrowedFd<'_>>,
    ) -> io::Result<Self> {
        let (socket, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        // Its own process group keeps Ctrl-C and Ctrl-Z from it.
        let child = companion("profdrain", "keep-links")
            .process_group(0)
            .stdin(theirs)
            .spawn()?;
        let keeper = Self {
            socket,
            pid: child.id() as i32,
            next_id: AtomicU64::new(1),
        };
        let first = needed_by_links
            .iter()
            .chain([&patience])
            .map(AsRawFd::as_raw_fd);
        keeper.send(KEEP, LinkId(0), &Vec::from_iter(first))?;
        Ok(keeper)
    }

    fn new_id(&self) -> LinkId {
        LinkId(self.next_id.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn keep(&self, links: Vec<OwnedFd>) -> io::Result<LinkId> {
        let id = self.new_id();
        let links: Vec<_> = links.iter().map(AsRawFd::as_raw_fd).collect();
        (links.chunks(MAX_PASSED))
            .try_for_each(|some| self.send(KEEP, id, some))
            .inspect_err(|_| self.close(id))?;
        Ok(id)
    }

    /// Takes a read lease, whose break is signalled to the keeper. It lasts until every copy of the
    /// descriptor is closed.
    pub(super) fn lease<'a>(&self, file: &'a File) -> io::Result<Leased<'a>> {
        descriptors::take_read_lease(file, self.pid)?;
        Ok(Leased(file))
    }

    /// Keeps links until they are closed or somebody wants to write to their file.
    pub(super) fn keep_leased(
        &self,
        file: Leased<'_>,
        links: Vec<OwnedFd>,
    ) -> io::Result<(LinkId, LeaseEnd)> {
        let (end, open_end) = io::pipe()?;
        // A killed keeper's descriptors are released from the highest down, so the links go first.
        let mut all = vec![file.0.as_raw_fd(), open_end.as_raw_fd()];
        all.extend(links.iter().map(AsRawFd::as_raw_fd));
        let id = self.new_id();
        self.send(KEEP_LEASED, id, &all)?;
        Ok((id, LeaseEnd(end)))
    }

    pub(super) fn close(&self, id: LinkId) {
        // A keeper that is gone has closed it.
        let _ = self.send(CLOSE, id, &[]);
    }

    pub(super) fn close_all(&self, ids: impl Iterator<Item = LinkId>) -> Closing {
        let pipe = io::pipe().ok();
        let receipt = Vec::from_iter(pipe.iter().map(|(_, open_end)| open_end.as_raw_fd()));
        ids.for_each(|id| _ = self.send(CLOSE, id, &receipt));
        Closing(pipe.map(|(end, _)| end))
    }

    /// Perf events must not be closed while a thread is held (`truce.rs`), so they go `in_a_lull`.
    pub(super) fn close_soon(&self, id: LinkId, in_a_lull: bool) {
        let _ = self.send(if in_a_lull { CLOSE_IN_A_LULL } else { CLOSE }, id, &[]);
    }

    pub(super) fn is_gone(&self) -> bool {
        has_input(self.socket.as_fd())
    }

    fn send(&self, order: u64, id: LinkId, descriptors: &[i32]) -> io::Result<()> {
        let rights = (!descriptors.is_empty()).then_some(ControlMessage::ScmRights(descriptors));
        sendmsg::<()>(
            self.socket.as_raw_fd(),
            &[IoSlice::new(bytemuck::bytes_of(&[order, id.0]))],
            rights.as_slice(),
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }
}

/// The fields are dropped in their order, so the lease outlasts the links.
struct LeasedLinks {
    _links: Vec<OwnedFd>,
    file: OwnedFd,
}

impl LeasedLinks {
    fn is_wanted_for_writing(&self) -> bool {
        !descriptors::has_read_lease(self.file.as_fd())
    }
}

/// What the keeper's process owns.
struct Kept {
    links: HashMap<u64, Vec<OwnedFd>>,
    leased: HashMap<u64, LeasedLinks>,
    backlog: VecDeque<OwnedFd>,
    last_held: Instant,
    closers: Runtime,
    /// The one link of the backlog that is being closed.
    closing: Option<JoinHandle<()>>,
}

impl Kept {
    fn close(&self, kept: impl Send + 'static) -> JoinHandle<()> {
        self.closers.spawn_blocking(move || drop(kept))
    }

    fn obey(&mut self, [order, id]: [u64; 2], mut descriptors: Vec<OwnedFd>) {
        match order {
            KEEP => {
                self.links.entry(id).or_default().extend(descriptors);
                self.last_held = Instant::now();
            }
            KEEP_LEASED if !descriptors.is_empty() => {
                let file = descriptors.remove(0);
                let _links = descriptors;
                self.leased.insert(id, LeasedLinks { _links, file });
                // The signal may have come before the message.
                self.yield_to_writers();
            }
            CLOSE_IN_A_LULL => self
                .backlog
                .extend(self.links.remove(&id).into_iter().flatten()),
            _ => {
                let receipt = Arc::new(descriptors);
                for link in self.links.remove(&id).into_iter().flatten() {
                    self.close((link, receipt.clone()));
                }
                if let Some(leased) = self.leased.remove(&id) {
                    self.close(leased);
                }
            }
        }
    }

    fn yield_to_writers(&mut self) {
        let wanted = self.leased.extract_if(|_, it| it.is_wanted_for_writing());
        for (_, leased) in wanted.collect::<Vec<_>>() {
            self.close(leased);
        }
    }

    fn work_off_backlog(&mut self) {
        if self.backlog.is_empty() || self.closing.as_ref().is_some_and(|it| !it.is_finished()) {
            return;
        }
        let is_urgent = self.backlog.len() > MAX_BACKLOG;
        // It is announced before the question, so that an agent and a keeper never both go ahead.
        let announced = Activity::Closing.announce();
        if Activity::Holding.is_under_way() {
            self.last_held = Instant::now();
            if self.backlog.len() < 2 * MAX_BACKLOG {
                return;
            }
        }
        if is_urgent || self.last_held.elapsed() > LULL {
            self.closing = (self.backlog.pop_front()).map(|link| self.close((link, announced)));
        }
    }

    /// Links that were in use may be in a process that runs on, and so do not wait for a lull.
    fn close_all(mut self) -> anyhow::Result<()> {
        let links: Vec<_> = self.links.drain().flat_map(|(_, links)| links).collect();
        let leased = std::mem::take(&mut self.leased).into_values();
        let mut closing: Vec<_> = leased.map(|leased| self.close(leased)).collect();
        closing.extend(links.into_iter().map(|link| self.close(link)));
        let started = Instant::now();
        while !self.backlog.is_empty() && started.elapsed() < LONGEST_STAY {
            self.work_off_backlog();
            std::thread::sleep(Duration::from_millis(LOOK_EVERY_MS.into()));
        }
        let backlog = std::mem::take(&mut self.backlog);
        closing.extend(backlog.into_iter().map(|link| self.close(link)));
        closing.extend(self.closing.take());
        (closing.into_iter()).try_for_each(|closed| self.closers.block_on(closed))?;
        Ok(())
    }
}

/// The keeper's main function.
pub(crate) fn keep_links() -> anyhow::Result<()> {
    let (_, mut needed_by_links) = receive().unwrap_or_default();
    let Some(patience) = needed_by_links.pop() else {
        anyhow::bail!("this command is for profdrain's own use");
    };
    let mut patience: Array<_, u64> = Map::Array(MapData::from_fd(patience)?).try_into()?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let breaks = SignalFd::with_flags(&SigSet::from(Signal::SIGIO), SfdFlags::SFD_NONBLOCK)?;
    let mut kept = Kept {
        links: HashMap::new(),
        leased: HashMap::new(),
        backlog: VecDeque::new(),
        last_held: Instant::now(),
        closers: tokio::runtime::Builder::new_current_thread()
            .max_blocking_threads(CLOSERS)
            .build()?,
        closing: None,
    };

    let agent = io::stdin();
    let mut ready = [agent.as_fd(), breaks.as_fd()].map(|it| PollFd::new(it, PollFlags::POLLIN));
    loop {
        let timeout = (!kept.backlog.is_empty()).then_some(LOOK_EVERY_MS);
        if poll(&mut ready, timeout).is_err() {
            continue;
        }
        if ready[1].any() != Some(false) && breaks.read_signal().is_ok() {
            kept.yield_to_writers();
        }
        if ready[0].any() != Some(false) {
            let Some((message, descriptors)) = receive() else {
                break;
            };
            kept.obey(message, descriptors);
        }
        kept.work_off_backlog();
    }
    patience.set(0, 0, 0)?;
    kept.close_all()
}

/// `None` once the agent is gone, or if descriptors were lost, which the agent must come to know.
fn receive() -> Option<([u64; 2], Vec<OwnedFd>)> {
    let mut words = [0_u64; 2];
    let descriptors =
        descriptors::receive(io::stdin().as_fd(), bytemuck::bytes_of_mut(&mut words))?;
    Some((words, descriptors))
}
