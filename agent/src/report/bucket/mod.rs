//! From buckets to a few sums of their windows.

mod builds;
pub(super) mod contents;
mod reader;
mod sums;

pub(super) use reader::Reader;
pub(super) use sums::{Grain, Origin};
