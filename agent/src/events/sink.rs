//! Turning the events that pass the filter into lines.

use std::sync::Arc;

use serde::Serialize;

use super::kind::{Filter, Kind, Source};
use super::line::{self, Stamp};
use super::output::Output;

pub(super) struct Sink {
    pub(super) filter: Filter,
    pub(super) output: Arc<Output>,
}

impl Sink {
    pub(super) fn emit(
        &self,
        source: Source,
        kind: Kind,
        ending: &str,
        stamp: Stamp,
        details: &impl Serialize,
    ) {
        if self.filter.passes(source, kind, Some(ending)) {
            let event = [kind.stem(), ending].concat();
            self.output
                .put(line::encode(&event, source, stamp, details));
        }
    }
}
