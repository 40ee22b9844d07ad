//! A held thread, as a value.

use std::any::{Any, TypeId};
use std::sync::{Arc, Weak};

use crate::process::{Standstill, Thread};

/// A thread that waits for the agent. It goes on when this and its clones are dropped, or when its
/// time is up.
#[derive(Clone)]
pub(crate) struct Hold(Arc<dyn Waiting>);

/// Tells whether a [`Hold`] lasts, and does not make it last.
pub(crate) struct WeakHold(Weak<dyn Waiting>);

pub(super) trait Waiting: Any + Send + Sync {
    /// Whether the thread has waited all the time until now.
    fn is_waiting(&self) -> bool;

    fn thread(&self) -> Option<Thread>;

    fn standstill(&self) -> Option<Standstill> {
        None
    }
}

impl Hold {
    pub(super) fn new(waiting: impl Waiting) -> Self {
        Self(Arc::new(waiting))
    }

    /// What is behind it, if that is a `T`.
    pub(super) fn downcast<T: Waiting>(&self) -> Option<Arc<T>> {
        let any: Arc<dyn Any + Send + Sync> = self.0.clone();
        any.downcast().ok()
    }

    /// Tells the holds of probes from those of the tracer.
    pub(crate) fn way(&self) -> TypeId {
        (&*self.0 as &dyn Any).type_id()
    }

    pub(crate) fn downgrade(&self) -> WeakHold {
        WeakHold(Arc::downgrade(&self.0))
    }

    /// The held thread, if its id in the agent's namespace is known.
    pub(crate) fn thread(&self) -> Option<Thread> {
        self.0.thread()
    }

    /// Whether the thread has waited all the time until now.
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.is_waiting()
    }

    /// Where the threads are, at the birth or the end of a process, or while all are held still. At
    /// the end this waits for the last of them to stop.
    pub(crate) fn standstill(&self) -> Option<Standstill> {
        self.0.standstill()
    }

    /// Lets the thread go. False means that it had gone on already, so that what was read since
    /// the hold began cannot be trusted.
    pub(crate) fn release(self) -> bool {
        self.0.is_waiting()
    }
}

impl WeakHold {
    pub(crate) fn is_waiting(&self) -> bool {
        self.0.upgrade().is_some_and(|it| it.is_waiting())
    }
}
