//! Summing folders and buckets into a smaller one, of which a report says the same.

mod bucket_output;
mod folder_output;
mod from_folders;
mod groups;
mod outcome;
mod output;
mod places;
mod profiles;
mod replacing;
mod request;

use anyhow::ensure;

use self::from_folders::FromFolders;
use self::groups::Groups;
use self::outcome::{Outcome, Read};
use self::output::Output;
use self::places::check_apart;
use self::replacing::new_name;
pub(crate) use self::request::MergeRequest;
use super::bucket::{Grain, Reader};
use super::counted::Held;
use super::folders::Folders;
use super::notes::Notes;
use super::shards;
use super::survey::{Input, Survey};
use super::tools::Progress;
use crate::format::Detail;
use crate::store::Folder;

const JSON_VERSION: u32 = 1;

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
    let (shard, selection, notes) = (request.shard, &request.selection, &mut outcome.notes);
    let mut survey = Survey::of(inputs, selection, notes);
    ensure!(
        !survey.lacks_an_input,
        "merged nothing, since an input cannot be used"
    );
    let (forget, is_by_day) = (request.forgotten(), matches!(place, Input::Bucket(_)));
    let (mut folders, mut held) = (
        Folders::new(!forget.contains(&Detail::Test)),
        Held::default(),
    );
    survey.read_folders(
        &mut folders,
        selection,
        shard,
        |record, taken| held.add_merge(record, taken),
        notes,
    );
    let profiles = FromFolders::new(folders, notes);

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
    (outcome.read.windows, outcome.read.bytes) = (windows.objects, windows.bytes);
    // A shard with no share must still say that it has run. Only of windows has it seen the others'.
    let may_be_others = shard.count > 1
        && (windows.left_to_others != 0 || survey.has_folders() || !survey.merges.is_empty());
    if profiles.is_empty() && windows.sums.is_empty() && !may_be_others {
        if notes.errors.is_empty() {
            notes.problem(survey.why_empty(selection, "merge"));
        }
        return Ok(());
    }

    let (mut record, mut held) = (request.record(inputs), std::mem::take(&mut windows.held));
    record.of_merges = shards::id_of(&survey.merges);
    let mut output = Output::start(place, &record, &new_name(&record), windows)?;
    let groups = Groups::new(forget, is_by_day);
    profiles.write(
        groups,
        &mut output,
        &mut held.whole,
        &mut outcome.read,
        progress,
        notes,
    )?;
    if held.has_parts_of_merges {
        record.choice.clone_from(&record.merge);
    }
    (record.whole, record.partly) = (held.whole, held.partly);
    outcome.written = Some(output.commit(&mut record, notes)?);
    Ok(())
}
