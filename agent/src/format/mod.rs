//! The bytes of each stored format, and the types that they stand for. Nothing here reads or writes
//! a file.

pub(crate) mod bucket;
mod flight;
mod identity;
mod manifest;
mod mapping;
mod merge_record;
mod merged;
mod names;
pub(crate) mod profraw;
mod provenance;
mod samples;
pub(crate) mod state;
mod sum_plan;

pub(crate) use flight::{Flight, LineAndColumn, SourcePlace, StackFrame};
pub(crate) use identity::{Container, Identity, PidSpace};
pub(crate) use manifest::{
    End, Manifest, ModuleEntry, NON_ATOMIC, ProfileEntry, Reason, RefusedModule, timestamp,
};
pub(crate) use mapping::{ModuleMapping, PackedMapping};
pub(crate) use merge_record::{MergeRecord, MergeRecordError, MergedObject, Shard};
pub(crate) use merged::{Detail, Merged, Summands};
pub(crate) use names::{HOST, Name, short_hash};
pub(crate) use profraw::{
    Contents, CounterPlace, Counts, Format, Frame, Layout, LayoutError, NamedFunction, Region,
    Sections, VersionWord, function_names, word_at,
};
pub(crate) use provenance::{Provenance, Stretch};
pub(crate) use samples::{COUNT_OF_A_SAMPLE, Clock, SampleProfile, Sampling, SkippedBinary};
pub(crate) use sum_plan::SumPlan;
