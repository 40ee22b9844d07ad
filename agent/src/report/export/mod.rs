//! Writing coverage in the formats that other tools and browsers read.

pub(super) mod cobertura;
pub(super) mod column;
pub(super) mod html;
pub(super) mod lcov;
mod visible;
