//! Whatever runs out or fails in the agent, the target ends as it would alone, and each count is
//! right or said to be missing.

mod faults;
mod limits;
mod memory;
