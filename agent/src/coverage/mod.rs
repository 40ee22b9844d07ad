//! From counters to lines: LLVM's coverage mapping, and what it says of a set of counters. Values
//! go in and values come out. Every byte of a mapping is untrusted.
//!
//! A [`Mapping`] is one build's. A [`Tally`] adds up the builds of one compilation target, each
//! evaluated on its own counters, and ends as a [`Coverage`].

mod branches;
mod correction;
mod decision;
mod decode;
mod files;
mod flight;
mod function;
mod input;
mod instance;
mod line_sum;
mod lines;
mod mapping;
mod region;
mod segments;
mod summary;
mod tally;

pub(crate) use branches::Branch;
pub(crate) use correction::Corrections;
pub(crate) use files::{Coverage, FileCoverage};
pub(crate) use flight::{Clamping, Corrector};
pub(crate) use mapping::Mapping;
pub(crate) use summary::{Ratio, Summary};
pub(crate) use tally::{Build, Tally};
