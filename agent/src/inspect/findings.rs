//! What is found, in the shape of the JSON.

use crate::format::{End, Identity, Layout, LayoutError, SampleProfile};
use serde::Serialize;
use std::path::Path;

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Inspection {
    pub(super) version: u32,
    #[serde(flatten)]
    pub(super) subject: Subject,
    pub(crate) errors: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum Subject {
    File {
        path: String,
        #[serde(flatten)]
        contents: Contents,
    },
    Process(Box<Running>),
    Folder {
        path: String,
        processes: Vec<Collected>,
    },
    Machine {
        processes: Vec<Running>,
        /// Processes that the agent has no right to look at.
        denied: usize,
    },
}

#[derive(Default, Serialize)]
pub(super) struct Contents {
    pub(super) modules: Vec<Module>,
    /// The GPU of each embedded code object that has no counters.
    pub(super) uninstrumented_code_objects: Vec<String>,
    /// Why no module is found, where that is not for want of a compiler flag.
    pub(super) unsupported: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Running {
    pub(super) process: Identity,
    pub(super) gpu_runtime: bool,
    #[serde(flatten)]
    pub(super) contents: Contents,
}

#[derive(Serialize)]
pub(super) struct Collected {
    pub(super) process: Identity,
    pub(super) end: Option<End>,
    /// What `sample` wrote.
    pub(super) samples: Vec<SampleProfile>,
    pub(super) modules: Vec<Module>,
}

/// An instrumented module. What its subject does not tell is `None`.
#[derive(Default, Serialize)]
pub(super) struct Module {
    pub(super) target: String,
    pub(super) path: Option<String>,
    pub(super) digest: Option<String>,
    pub(super) build_id: Option<String>,
    pub(super) raw_version: Option<u32>,
    pub(super) mode: Vec<String>,
    /// Zero under correlation.
    pub(super) functions: Option<usize>,
    pub(super) counters: Option<usize>,
    pub(super) coverage_mapping: Option<bool>,
    /// A code object that was built without `-fprofile-update=atomic`.
    pub(super) non_atomic: bool,
    /// In a process: HIP loads an embedded code object at its first launch.
    pub(super) loaded: Option<bool>,
    /// Why it cannot be collected.
    pub(super) refused: Option<String>,
    /// In a folder: its file, and why that lacks the last counts.
    pub(super) profile: Option<String>,
    pub(super) incomplete: Option<String>,
}

impl Module {
    pub(super) fn of(
        target: &str,
        path: Option<&Path>,
        layout: Result<&Layout, &LayoutError>,
    ) -> Self {
        let known = layout.ok();
        let mode = known.into_iter().flat_map(|it| it.version.mode_names());
        Self {
            target: target.into(),
            path: path.map(|path| path.to_string_lossy().into_owned()),
            build_id: known.and_then(Layout::build_id).map(hex::encode),
            raw_version: known.map(|it| it.version.raw_version()),
            mode: mode.map(Into::into).collect(),
            functions: known.map(Layout::functions),
            counters: known.map(Layout::counters),
            refused: layout.err().map(LayoutError::to_string),
            ..Self::default()
        }
    }
}

impl Inspection {
    pub(super) fn new(subject: Subject, errors: Vec<String>) -> Self {
        Self {
            version: JSON_VERSION,
            subject,
            errors,
        }
    }
}
