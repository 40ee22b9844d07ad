//! Summing folders and buckets into a smaller one, of which a report says the same.

mod bucket_output;
mod folder_output;
mod groups;
mod outcome;
mod output;
mod places;
mod profiles;
mod replacing;

use std::collections::{BTreeSet, HashSet};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, ensure};

use self::groups::Groups;
use self::outcome::{Outcome, Read};
use self::output::Output;
use self::places::{check_apart, place_of};
use self::profiles::{Total, batches};
use self::replacing::name_start;
use super::bucket::{Grain, Reader};
use super::counted::Held;
use super::folders::Folders;
use super::inputs::{self, Module, Target};
use super::notes::Notes;
use super::selection::Selection;
use super::stored;
use super::survey::{Input, Survey};
use super::tools::Progress;
use crate::format::{Detail, MergeRecord, Name, PackedMapping, Shard, short_hash, timestamp};
use crate::process::boot_id;
use crate::store::Folder;
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(clap::Args)]
pub(crate) struct MergeRequest {
    /// Output folders, with their subfolders, and buckets (s3://, gs://, az://, file://)
    #[arg(value_name = "DIR|URL", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder or bucket to write to, outside the inputs
    #[arg(short, long, value_name = "DIR|URL")]
    output: PathBuf,
    /// Do only part I of N, counting from 0; all N may write to one output at once
    #[arg(
        long,
        value_name = "I/N",
        default_value = "0/1",
        hide_default_value = true
    )]
    shard: Shard,
    /// Also sum the runs that differ in this, by which a report then cannot choose
    #[arg(
        long,
        value_name = "WHAT",
        value_enum,
        value_delimiter = ',',
        ignore_case = true
    )]
    forget: Vec<Forget>,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Forget {
    /// Labels and command lines
    Tests,
    /// Batch jobs
    Jobs,
}

impl MergeRequest {
    fn forgotten(&self) -> BTreeSet<Detail> {
        let given = self.forget.iter().map(|it| match it {
            Forget::Tests => Detail::Test,
            Forget::Jobs => Detail::Job,
        });
        given.chain([Detail::Node, Detail::Pod]).collect()
    }

    /// The record, as far as the command line tells it.
    fn record(&self, inputs: &[Input]) -> MergeRecord {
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

pub(crate) fn merge(request: &MergeRequest, shows_progress: bool) -> anyhow::Result<Outcome> {
    let MergeRequest {
        shard, selection, ..
    } = request;
    ensure!(
        shard.count == 1 || !selection.depends_on_now(),
        "each shard would take another time for now; with --shard, give --after and --before as \
         dates, such as 2026-03-01T00:00Z"
    );
    let place = Input::parse(&request.output)?;
    let inputs: Vec<_> =
        (request.inputs.iter().map(|it| Input::parse(it))).collect::<Result<_, _>>()?;
    for input in &inputs {
        check_apart(input, &place)?;
        if let Input::Folder(path) = input {
            Folder::open(path)?;
        }
    }
    let progress = Progress::start(shows_progress);
    let mut outcome = Outcome {
        version: JSON_VERSION,
        shard: *shard,
        read: Read::default(),
        written: None,
        notes: Notes::default(),
    };
    if let Err(cause) = run(request, &inputs, &place, &progress, &mut outcome) {
        outcome.notes.problem(format!("{cause:#}"));
    }
    Ok(outcome)
}

fn run(
    request: &MergeRequest,
    inputs: &[Input],
    place: &Input,
    progress: &Progress,
    outcome: &mut Outcome,
) -> anyhow::Result<()> {
    let (
        Outcome { read, notes, .. },
        &MergeRequest {
            shard,
            ref selection,
            ..
        },
    ) = (&mut *outcome, request);
    let mut survey = Survey::of(inputs, selection, notes);
    ensure!(
        !survey.lacks_an_input,
        "merged nothing, since an input cannot be used"
    );
    let (forget, is_by_day) = (request.forgotten(), matches!(place, Input::Bucket(_)));
    let mut folders = Folders::new(!forget.contains(&Detail::Test));
    let mut held = Held::default();
    survey.read_folders(
        &mut folders,
        selection,
        shard,
        |record, taken| held.add_merge(record, taken),
        notes,
    );
    let mut targets = inputs::targets(&mut folders, |_| true, notes);

    let grain = Grain::Merge {
        forget: forget.clone(),
        is_by_day,
    };
    let mut windows = Reader::new(&survey.buckets, selection, grain, progress);
    windows.held = held;
    let failures = windows.read_all(&survey.merges, shard, &mut survey.counted, notes);
    if let Some(failure) = failures.into_iter().next() {
        return Err(failure.context("merged nothing"));
    }
    (read.windows, read.bytes) = (windows.objects, windows.bytes);
    // A shard with no share must still say that it has run. It cannot tell whether another has one,
    // unless it has listed all the windows.
    let may_be_others =
        windows.left_to_others != 0 || survey.has_folders() || !survey.merges.is_empty();
    let is_empty = folders.manifests.is_empty() && targets.is_empty() && windows.sums.is_empty();
    if is_empty && !(shard.count > 1 && may_be_others) {
        if notes.errors.is_empty() {
            notes.problem(survey.why_empty(selection, "merge"));
        }
        return Ok(());
    }

    let mut record = request.record(inputs);
    let unique = format!("{} {} {}", record.made_at, boot_id(), std::process::id());
    let name = name_start(&record) + &short_hash(&[unique.as_bytes()]);
    let mut held = std::mem::take(&mut windows.held);
    let mut output = Output::start(place, &record, &name, windows)?;
    let mut groups = Groups::new(forget, is_by_day);
    stored::attach(&mut targets, &[], |_| false, &mut Notes::default());
    let modules = Vec::from_iter(targets.iter().flat_map(|it: &Target| &it.modules));
    let sums = Vec::from_iter(modules.iter().flat_map(|it| batches(it, &mut groups)));
    (folders.manifests.iter()).for_each(|it| groups.count(it));
    let mut groups = groups.into_manifests();
    for (group, profiles) in sums {
        progress.step(format!("adding up {}", Text::of(&profiles[0].file)));
        if let Some(total) = Total::of(&profiles, &mut held.whole, read, notes) {
            output.add_sum(&mut groups[group], total)?;
        }
    }
    for module in modules {
        copy_files(module, &mut output, notes)?;
    }
    for group in groups {
        output.add_group(group)?;
    }
    let mut sampled = HashSet::new();
    for manifest in &folders.manifests {
        let first = manifest
            .samples
            .first()
            .and_then(|it| Name::parse(&it.file));
        if let Some(file) = first.and_then(|it| folders.sample_profiles.get(&it))
            && sampled.insert(file)
        {
            output.add_samples(manifest, file.parent().context("it is in a folder")?, notes)?;
        }
    }
    if held.has_parts_of_merges {
        record.choice.clone_from(&record.merge);
    }
    (record.whole, record.partly) = (held.whole, held.partly);
    outcome.written = Some(output.commit(&mut record, notes)?);
    Ok(())
}

/// Its mapping and its code object, as far as its folders have them.
fn copy_files(module: &Module, output: &mut Output<'_>, notes: &mut Notes) -> anyhow::Result<()> {
    let mapping = module.entry.mapping.as_deref().and_then(Name::parse);
    if let Some(name) = mapping.filter(Name::is_mapping) {
        output.add_file(name, |name| {
            stored::read(name, &[module], notes).map(|it| PackedMapping::encode_file(&it))
        })?;
    }
    for profile in &module.profiles {
        let copy = profile.entry.module.object.as_deref().and_then(Name::parse);
        if let Some(name) = copy.filter(|it| it.subfolder() == Some("objects")) {
            output.add_file(name, |name| {
                Folder::open(profile.folder()).ok()?.read(name).ok()?
            })?;
        }
    }
    Ok(())
}
