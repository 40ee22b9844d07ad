//! A small process that owns the links.
//!
//! Closing a link takes the kernel tens of milliseconds, and a dying process closes its
//! descriptors one by one before its tracees are set free. So the agent owns none. The keeper sees
//! the agent go, however it goes, lets every waiting thread go at once, and then closes the links
//! side by side.

use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicU64, Ordering};

use aya::maps::{Array, Map, MapData};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, recvmsg,
    sendmsg, socketpair,
};

use crate::process::companion;

/// Threads that close links. They share one wait for the kernel's grace period.
const CLOSERS: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct LinkId(u64);

pub(super) struct Keeper {
    socket: OwnedFd,
    next_id: AtomicU64,
}

impl Keeper {
    pub(super) fn start(patience: BorrowedFd<'_>) -> io::Result<Self> {
        let (socket, theirs) = socketpair(
            AddressFamily::Unix,
            SockType::SeqPacket,
            None,
            SockFlag::SOCK_CLOEXEC,
        )?;
        // Its own process group keeps Ctrl-C and Ctrl-Z from it.
        companion("profdrain", "keep-links")
            .process_group(0)
            .stdin(theirs)
            .spawn()?;
        let keeper = Self {
            socket,
            next_id: AtomicU64::new(1),
        };
        keeper.send(LinkId(0), Some(patience))?;
        Ok(keeper)
    }

    pub(super) fn keep(&self, link: OwnedFd) -> io::Result<LinkId> {
        let id = LinkId(self.next_id.fetch_add(1, Ordering::Relaxed));
        self.send(id, Some(link.as_fd()))?;
        Ok(id)
    }

    pub(super) fn close(&self, id: LinkId) {
        // A keeper that is gone has closed it.
        let _ = self.send(id, None);
    }

    pub(super) fn is_gone(&self) -> bool {
        poll(
            &mut [PollFd::new(self.socket.as_fd(), PollFlags::POLLIN)],
            PollTimeout::ZERO,
        ) == Ok(1)
    }

    fn send(&self, id: LinkId, descriptor: Option<BorrowedFd<'_>>) -> io::Result<()> {
        let descriptors = descriptor.map(|descriptor| [descriptor.as_raw_fd()]);
        let rights = descriptors
            .as_ref()
            .map(|descriptors| ControlMessage::ScmRights(descriptors));
        let message = id.0.to_ne_bytes();
        let socket = self.socket.as_raw_fd();
        sendmsg::<()>(
            socket,
            &[IoSlice::new(&message)],
            rights.as_slice(),
            MsgFlags::MSG_NOSIGNAL,
            None,
        )?;
        Ok(())
    }
}

/// The keeper's main function. A message with a descriptor keeps it, and one without closes it.
pub(crate) fn keep_links() -> anyhow::Result<()> {
    let Some((_, Some(patience))) = receive() else {
        anyhow::bail!("this command is for profdrain's own use");
    };
    let mut patience: Array<_, u64> = Map::Array(MapData::from_fd(patience)?).try_into()?;
    let closers = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(CLOSERS)
        .build()?;
    let close = |link: OwnedFd| closers.spawn_blocking(move || drop(link));

    let mut links = HashMap::new();
    while let Some((id, link)) = receive() {
        match link {
            Some(link) => links.insert(id, link),
            None => links.remove(&id),
        }
        .map(close);
    }
    patience.set(0, 0, 0)?;
    let closing: Vec<_> = links.into_values().map(close).collect();
    closing
        .into_iter()
        .try_for_each(|closed| closers.block_on(closed))?;
    Ok(())
}

/// `None` once the agent is gone.
fn receive() -> Option<(u64, Option<OwnedFd>)> {
    let mut id = [0; 8];
    let mut space = nix::cmsg_space!(i32);
    let descriptor = loop {
        let mut into = [IoSliceMut::new(&mut id)];
        let message = match recvmsg::<()>(0, &mut into, Some(&mut space), MsgFlags::empty()) {
            Err(Errno::EINTR) => continue,
            received => received.ok().filter(|message| message.bytes > 0)?,
        };
        break message.cmsgs().ok()?.find_map(|control| match control {
            ControlMessageOwned::ScmRights(rights) => {
                // SAFETY: the kernel has just given this process the descriptor.
                Some(unsafe { OwnedFd::from_raw_fd(*rights.first()?) })
            }
            _ => None,
        });
    };
    Some((u64::from_ne_bytes(id), descriptor))
}
