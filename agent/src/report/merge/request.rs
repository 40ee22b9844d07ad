//! What the user has asked of a merge.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::SystemTime;

use super::places::place_of;
use crate::format::{Detail, MergeRecord, Shard, short_hash, timestamp};
use crate::report::selection::Selection;
use crate::report::survey::Input;

#[derive(clap::Args)]
pub(crate) struct MergeRequest {
    /// Output folders, with their subfolders, and buckets (s3://, gs://, az://, file://)
    #[arg(value_name = "DIR|URL", required = true)]
    pub(super) inputs: Vec<PathBuf>,
    /// The folder or bucket to write to, outside the inputs
    #[arg(short, long, value_name = "DIR|URL")]
    pub(super) output: PathBuf,
    /// Do only part I of N, counting from 0; all N may write to one output at once
    #[arg(
        long,
        value_name = "I/N",
        default_value = "0/1",
        hide_default_value = true
    )]
    pub(super) shard: Shard,
    /// Also sum the runs that differ in this: tests (labels and command lines), jobs, or both
    #[arg(
        long,
        value_name = "WHAT",
        value_enum,
        value_delimiter = ',',
        ignore_case = true,
        hide_possible_values = true
    )]
    forget: Vec<Forget>,
    #[command(flatten)]
    pub(super) selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Forget {
    Tests,
    Jobs,
}

impl MergeRequest {
    pub(super) fn forgotten(&self) -> BTreeSet<Detail> {
        let given = self.forget.iter().map(|it| match it {
            Forget::Tests => Detail::Test,
            Forget::Jobs => Detail::Job,
        });
        given.chain([Detail::Node, Detail::Pod]).collect()
    }

    /// The record, as far as the command line tells it.
    pub(super) fn record(&self, inputs: &[Input]) -> MergeRecord {
        let [after, before] = self
            .selection
            .times()
            .map(|it| it.map(|it| timestamp(it.max(SystemTime::UNIX_EPOCH))));
        let places = inputs
            .iter()
            .map(|it| place_of(it).join("/".as_ref()).into_vec());
        let mut parts = Vec::from_iter(BTreeSet::from_iter(places));
        let choice = self.selection.id();
        parts.push(format!("{choice} {after:?} {before:?}").into());
        let id = short_hash(&Vec::from_iter(parts.iter().map(Vec::as_slice)));
        let mut record = MergeRecord::new(id, self.shard);
        let services = self.selection.named_services().unwrap_or_default();
        record.services = services.into_iter().map(Into::into).collect();
        (record.choice, record.after, record.before) = (choice, after, before);
        record.made_at = timestamp(SystemTime::now());
        record
    }
}
