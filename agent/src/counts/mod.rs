//! Counting each execution once. A [`Ledger`] takes the [`Event`]s of one process, and gives each
//! profile's content, or the reason why there can be none.
//!
//! For each build of a module, a profile holds
//!
//! ```text
//! what its unloaded loads ran  +  for each present load (its counters − its foreign counts)
//! ```
//!
//! Nothing here touches the system, not even the clock: times come with the events.

mod account;
mod cause;
mod event;
mod falls;
mod flights;
mod ledger;
mod packable;
mod tally;
#[cfg(test)]
mod tests;
mod total;

pub(crate) use account::{Account, SavedAccount};
pub(crate) use cause::{Incomplete, Refusal};
pub(crate) use event::{Event, LoadKey, Reading, Taken};
pub(crate) use ledger::{Ledger, Notice};
pub(crate) use packable::Packable;
pub(crate) use tally::{Foreign, RESET_TIME};
pub(crate) use total::Total;
