//! From the inputs of a report to profiles in folders. Windows are summed into a temporary one.

use std::path::PathBuf;

use anyhow::Context;
use tempfile::TempDir;

use super::bucket::{Grain, Reader};
use super::counted::Counted;
use super::folders::Folders;
use super::notes::Notes;
use super::options::Sources;
use super::selection::Selection;
use super::sum_folder::SumFolder;
use super::survey::{Input, Survey};
use super::tools::Progress;
use crate::format::{Shard, Summands};
use crate::text::Text;

pub(super) struct Gathered {
    pub(super) survey: Survey,
    pub(super) folders: Folders,
    /// Whether there are windows, and a time has left out those before them.
    pub(super) lacks_earlier_windows: bool,
    temporary: Option<TempDir>,
}

impl Gathered {
    pub(super) fn read(
        inputs: &[PathBuf],
        sources: &Sources,
        progress: &Progress,
        notes: &mut Notes,
    ) -> anyhow::Result<Self> {
        let inputs: Vec<_> =
            (inputs.iter().map(|it| Input::parse(it))).collect::<Result<_, _>>()?;
        let selection = &sources.selection;
        let survey = Survey::of(&inputs, selection, notes);
        let mut folders = Folders::new(sources.is_by_test);
        survey.read_folders(&mut folders, selection, Shard::ONLY, |_, _| {}, notes);
        let mut gathered = Self {
            survey,
            folders,
            lacks_earlier_windows: false,
            temporary: None,
        };
        if !gathered.survey.buckets.is_empty() {
            gathered.add_windows(sources, progress, notes)?;
        }
        gathered.note_earlier_windows(selection, notes);
        Ok(gathered)
    }

    fn add_windows(
        &mut self,
        sources: &Sources,
        progress: &Progress,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let Survey {
            buckets,
            merges,
            counted,
            ..
        } = &mut self.survey;
        let grain = Grain::Report {
            is_by_test: sources.is_by_test,
        };
        let mut reader = Reader::new(buckets, &sources.selection, grain, progress);
        for failure in reader.read_all(merges, Shard::ONLY, counted, notes) {
            notes.problem(format!("{failure:#}"));
        }
        if reader.sums.is_empty() {
            return Ok(());
        }
        let temporary = TempDir::with_prefix("profdrain-")
            .context("cannot make a temporary folder; set TMPDIR")?;
        let mut sums = SumFolder::create(temporary.path(), false)?;
        (reader.builds).each_file(|name, bytes| sums.add_file(name, &[bytes.into()]), notes)?;
        reader.sums.write(&reader.builds, &mut sums)?;
        let (all, none) = (Selection::default(), Counted::default());
        (self.folders).read(temporary.path(), &all, Shard::ONLY, &none, notes);
        self.temporary = Some(temporary);
        Ok(())
    }

    fn note_earlier_windows(&mut self, selection: &Selection, notes: &mut Notes) {
        // Merges of one day after another have all windows if the first of them has.
        let merges = &self.survey.merges;
        let is_cut = selection.times()[0].is_some()
            || (!merges.is_empty() && merges.iter().all(|it| it.record.after.is_some()));
        let merged = self
            .folders
            .manifests
            .iter()
            .filter_map(|it| it.merged.as_ref());
        for windows in merged.filter(|it| is_cut && it.of == Summands::Windows) {
            self.lacks_earlier_windows = true;
            if windows.new_flags_only {
                notes.remark(
                    "a process has a single-byte counter or an MC/DC bit only in the first window in \
                     which it was set, so code that also ran before --after can show as not run",
                );
            }
        }
    }

    /// Messages have named the files of the temporary folder, which the user does not know.
    pub(super) fn hide_temporary_files(&self, notes: &mut Notes) {
        if let Some(folder) = &self.temporary {
            let urls = Vec::from_iter(
                self.survey
                    .buckets
                    .iter()
                    .map(|it| it.location().to_string()),
            );
            let folder = std::path::absolute(folder).unwrap_or(folder.path().into());
            let shown = format!("the sum of {} in ", urls.join(" and "));
            notes.replace(&format!("{}/", Text::of(&folder)), &shown);
        }
    }
}
