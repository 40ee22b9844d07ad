//! Errors and warnings, gathered to be shown at the end.

use indexmap::IndexSet;
use serde::Serialize;
use std::fmt::Display;
use tracing::{error, warn};

/// What the user must be told, each thing once.
#[derive(Default, Serialize)]
pub(crate) struct Notes {
    /// Something that was asked for is missing from the report.
    pub(crate) errors: IndexSet<String>,
    pub(crate) warnings: IndexSet<String>,
    /// Those of the warnings that hold for any sum of these counts too.
    #[serde(skip)]
    pub(super) doubts: IndexSet<String>,
}

impl Notes {
    pub(super) fn problem(&mut self, text: impl Display) {
        self.errors.insert(text.to_string());
    }

    pub(super) fn remark(&mut self, text: impl Display) {
        self.warnings.insert(text.to_string());
    }

    /// For something that may be counted twice.
    pub(super) fn doubt(&mut self, text: impl Display) {
        self.remark(&text);
        self.doubts.insert(text.to_string());
    }

    pub(super) fn replace(&mut self, text: &str, with: &str) {
        for notes in [&mut self.errors, &mut self.warnings] {
            *notes = notes.iter().map(|it| it.replace(text, with)).collect();
        }
    }

    pub(crate) fn tell(&self) {
        self.warnings.iter().for_each(|note| warn!("{note}"));
        self.errors.iter().for_each(|note| error!("{note}"));
    }
}
