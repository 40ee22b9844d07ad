//! Having every process read, from another thread.

use std::collections::HashMap;
use std::sync::mpsc::{self, Receiver, Sender};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::hold::ProcessKey;

/// Nothing is sent through it. Whoever waits learns when the last one has been dropped.
pub(super) type Token = Sender<()>;

pub(crate) struct Readings(UnboundedSender<Token>);

impl Readings {
    /// The receiver is disconnected once each process has been read, and the store has its files.
    pub(crate) fn read_all(&self) -> Receiver<()> {
        let (token, done) = mpsc::channel();
        let _ = self.0.send(token);
        done
    }
}

pub(super) struct Requests {
    sender: UnboundedSender<Token>,
    receiver: UnboundedReceiver<Token>,
    /// For the processes whose turn has yet to come.
    pub(super) tokens: HashMap<ProcessKey, Token>,
}

impl Requests {
    pub(super) fn new() -> Self {
        let (sender, receiver) = unbounded_channel();
        Self {
            sender,
            receiver,
            tokens: HashMap::new(),
        }
    }

    pub(super) fn readings(&self) -> Readings {
        Readings(self.sender.clone())
    }

    /// Nothing is lost if the future is dropped.
    pub(super) async fn next(&mut self) -> Token {
        self.receiver.recv().await.expect("this keeps a sender")
    }
}
