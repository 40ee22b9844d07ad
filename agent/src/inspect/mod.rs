//! What is instrumented in a file, a process or a folder, and how.

mod file;
mod folder;
mod process;
mod show;

use std::path::Path;

use serde::Serialize;

use crate::module::{Layout, Refusal};
use crate::process::Identity;
use crate::store::{End, SampleProfile};

const JSON_VERSION: u32 = 1;

#[derive(Serialize)]
pub(crate) struct Inspection {
    version: u32,
    #[serde(flatten)]
    subject: Subject,
    pub(crate) errors: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum Subject {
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
struct Contents {
    modules: Vec<Module>,
    /// The GPU of each embedded code object that has no counters.
    uninstrumented_code_objects: Vec<String>,
}

#[derive(Serialize)]
struct Running {
    process: Identity,
    gpu_runtime: bool,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize)]
struct Collected {
    process: Identity,
    end: Option<End>,
    /// What `sample` wrote.
    samples: Vec<SampleProfile>,
    modules: Vec<Module>,
}

/// An instrumented module. What its subject does not tell is `None`.
#[derive(Default, Serialize)]
struct Module {
    target: String,
    path: Option<String>,
    digest: Option<String>,
    build_id: Option<String>,
    raw_version: Option<u32>,
    mode: Vec<String>,
    /// Zero under correlation.
    functions: Option<usize>,
    counters: Option<usize>,
    coverage_mapping: Option<bool>,
    /// In a process: HIP loads an embedded code object at its first launch.
    loaded: Option<bool>,
    /// Why it cannot be collected.
    refused: Option<String>,
    /// In a folder: its file, and why that lacks the last counts.
    profile: Option<String>,
    incomplete: Option<String>,
}

impl Module {
    fn of(target: &str, path: Option<&Path>, layout: Result<&Layout, &Refusal>) -> Self {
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
            refused: layout.err().map(Refusal::to_string),
            ..Self::default()
        }
    }
}

impl Inspection {
    fn new(subject: Subject, errors: Vec<String>) -> Self {
        Self {
            version: JSON_VERSION,
            subject,
            errors,
        }
    }
}
