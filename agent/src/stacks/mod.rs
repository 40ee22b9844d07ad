//! Which calls were under way when counters were read. There are three steps, of which a target
//! waits for the first alone: the stacks are copied, then unwound, and once the process is followed
//! no more their addresses are looked up in the line tables.

mod code;
mod copy;
mod files;
mod places;
mod unwind;

pub(crate) use copy::{Moment, Stacks};
pub(crate) use files::{CodeFile, CodeFiles};
