//! Summing the finished runs of each build into one file.
//!
//! No call replaces several files at once. So the sums are staged first, then a plan is written
//! that names them and the files that they replace, and only then is it carried out. A plan that
//! was cut short is finished before anything else is summed.

mod steps;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use tracing::{info, warn};

use self::steps::{Step, Steps};
use super::Folder;
use super::changes::Changes;
use super::profile_file::decode_own;
use super::runs::notes_of;
use crate::format::{End, Identity, Manifest, Name, ProfileEntry, SumPlan, profraw, short_hash};
use crate::process::is_known_to_be_gone;

/// How long a process must have been gone, if no manifest says so. Its last reading may be on its way.
const GRACE: Duration = Duration::from_secs(10);

/// A module's digest, its version word and its coverage mapping.
type Build = (String, String, Option<String>);

#[derive(Default)]
pub(super) struct Summer {
    gone_since: HashMap<String, Instant>,
    /// The modules that had a sum or a finished run at the last look.
    summable: HashSet<String>,
}

/// Stands in a manifest for all the runs of this machine that have been summed. Machines that share
/// a folder each sum their own.
fn summed_runs() -> anyhow::Result<Identity> {
    let host = crate::process::host_name()?;
    Ok(Identity {
        id: short_hash(&[host.as_bytes()]),
        name: "finished runs".into(),
        host,
        ..Identity::default()
    })
}

fn plan_name(runs: &Identity) -> Name {
    Name::staged(format_args!("plan.{}", runs.id))
}

fn build_of(entry: &ProfileEntry) -> Build {
    let module = &entry.module;
    (
        module.digest.clone(),
        entry.version_word.clone(),
        module.mapping.clone(),
    )
}

/// Finishes a sum that an earlier agent was killed in the middle of.
pub(crate) fn finish_interrupted_sum(folder: &Folder) -> anyhow::Result<()> {
    carry_out_plan(folder)
}

fn carry_out_plan(steps: &dyn Steps) -> anyhow::Result<()> {
    let name = plan_name(&summed_runs()?);
    let Some(bytes) = steps.folder().read(&name)? else {
        return Ok(());
    };
    let plan = SumPlan::parse(&name, &bytes)?;
    // Whoever merges the folder meanwhile misses counts, and gets none twice.
    for replaced in plan.remove.iter().filter_map(|text| Name::parse(text)) {
        steps.take(Step::Remove(replaced))?;
    }
    for sum in plan.install.iter().filter_map(|text| Name::parse(text)) {
        steps.take(Step::Install(sum))?;
    }
    Ok(steps.take(Step::Remove(name))?)
}

/// A profile's name up to its owner.
fn module_of(file: &str) -> Option<&str> {
    file.rsplitn(4, '.').nth(3)
}

impl Summer {
    /// Whether this profile looks as if it will take no room once its run is finished.
    pub(super) fn would_absorb(&self, name: &Name) -> bool {
        name.subfolder().is_none()
            && module_of(name.file()).is_some_and(|module| self.summable.contains(module))
    }

    pub(super) fn sum(&mut self, folder: &Folder, unsettled: &HashSet<Name>) -> anyhow::Result<()> {
        self.sum_finished_runs(folder, unsettled)
    }

    fn sum_finished_runs(
        &mut self,
        steps: &dyn Steps,
        unsettled: &HashSet<Name>,
    ) -> anyhow::Result<()> {
        let folder = steps.folder();
        let uploads = Changes::begin_if_uploaded(folder)?;
        carry_out_plan(steps)?;
        let owner = summed_runs()?;
        let own_name = Name::manifest(&owner);
        let mut summary = match folder.read(&own_name)? {
            Some(bytes) => Manifest::parse(&bytes).with_context(|| own_name.to_string())?,
            None => Manifest::new(owner.clone()),
        };
        summary.end = Some(End::Unknown);
        let mut runs = self.finished_runs(folder, &owner, unsettled)?;
        // In a sum, what has been uploaded of a run could not be told from the rest.
        let notes = uploads.as_ref().map_or(&[][..], Changes::notes);
        runs.retain(|run| notes_of(&run.process, notes).is_empty());

        let mut members: BTreeMap<Build, Vec<Arc<ProfileEntry>>> = BTreeMap::new();
        for entry in summary
            .profiles
            .iter()
            .chain(runs.iter().flat_map(|run| &run.profiles))
        {
            members
                .entry(build_of(entry))
                .or_default()
                .push(entry.clone());
        }
        self.summable = members
            .values()
            .filter_map(|entries| module_of(&entries[0].file))
            .map(Into::into)
            .collect();
        // A run that shares no build with another gains nothing, and keeps its own manifest.
        let (runs, alone): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| {
            run.profiles.is_empty()
                || run
                    .profiles
                    .iter()
                    .any(|entry| members[&build_of(entry)].len() > 1)
        });
        for entry in alone.iter().flat_map(|run| &run.profiles) {
            members.remove(&build_of(entry));
        }
        if runs.is_empty() {
            return Ok(());
        }

        let mut plan = SumPlan::default();
        summary.profiles.clear();
        for entries in members.into_values() {
            if let [only] = &entries[..]
                && only.runs.is_some()
            {
                summary.profiles.push(only.clone());
            } else if let Some(sum) = stage_sum(steps, &owner, &entries, &mut plan)? {
                summary.profiles.push(Arc::new(sum));
            }
        }
        for run in &runs {
            plan.remove.extend(
                [Name::manifest(&run.process), Name::state(&run.process)]
                    .map(|name| name.to_string()),
            );
            summary.device_loss = summary.device_loss.take().or(run.device_loss.clone());
            for refused in &run.refused {
                if !summary
                    .refused
                    .iter()
                    .any(|known| known.module.digest == refused.module.digest)
                {
                    summary.refused.push(refused.clone());
                }
            }
        }
        steps.take(Step::Write(
            Name::staged(&own_name),
            vec![summary.to_bytes().into()],
        ))?;
        plan.install.push(own_name.to_string());
        steps.take(Step::Write(plan_name(&owner), vec![plan.to_bytes().into()]))?;
        carry_out_plan(steps)?;
        info!(
            "summed {} finished runs to stay within the size limit",
            runs.len()
        );
        Ok(())
    }

    fn finished_runs(
        &mut self,
        folder: &Folder,
        owner: &Identity,
        unsettled: &HashSet<Name>,
    ) -> anyhow::Result<Vec<Manifest>> {
        let gone_before = std::mem::take(&mut self.gone_since);
        let mut runs = Vec::new();
        for name in folder
            .list()?
            .into_iter()
            .filter(|name| name.is_manifest() && !unsettled.contains(name))
        {
            let Some(run) = folder
                .read(&name)
                .ok()
                .flatten()
                .and_then(|bytes| Manifest::parse(&bytes).ok())
            else {
                continue;
            };
            // Other processes may still count in a shared file, and a part of a run is not a run.
            let is_whole_and_its_own = |entry: &Arc<ProfileEntry>| {
                entry.since.is_none()
                    && Name::parse(&entry.file)
                        .is_some_and(|file| file.is_profile_of(run.process.pid))
            };
            if run.sampling.is_some()
                || run.process.host != owner.host
                || name != Name::manifest(&run.process)
                || !run.profiles.iter().all(is_whole_and_its_own)
            {
                continue;
            }
            if run.end.is_none() {
                if !is_known_to_be_gone(&run.process) {
                    continue;
                }
                let since = gone_before
                    .get(&run.process.id)
                    .copied()
                    .unwrap_or_else(Instant::now);
                self.gone_since.insert(run.process.id.clone(), since);
                if since.elapsed() < GRACE {
                    continue;
                }
            }
            runs.push(run);
        }
        Ok(runs)
    }
}

/// A file that cannot be read is left where it is.
fn stage_sum(
    steps: &dyn Steps,
    owner: &Identity,
    entries: &[Arc<ProfileEntry>],
    plan: &mut SumPlan,
) -> anyhow::Result<Option<ProfileEntry>> {
    let mut sum = None;
    for entry in entries {
        let Some(file) = Name::parse(&entry.file)
            .map(|name| steps.folder().read(&name))
            .transpose()?
            .flatten()
        else {
            continue;
        };
        match (&mut sum, decode_own(&file)) {
            (None, Some((layout, frame, counts))) => {
                let total = ProfileEntry {
                    runs: entry.runs.or(Some(1)),
                    ..ProfileEntry::clone(entry)
                };
                sum = Some((layout, frame, counts, total));
            }
            (Some((layout, frame, counts, total)), Some((_, its_frame, mut more)))
                if profraw::decode(layout, &file).is_some() =>
            {
                more.rebase(&its_frame, frame, layout);
                counts.add(&more, layout);
                total.absorb(entry);
            }
            _ => {
                ensure!(
                    entry.runs.is_none(),
                    "{} is damaged; take it out of the folder",
                    entry.file
                );
                warn!("{} is damaged, so it is not summed", entry.file);
                continue;
            }
        }
        if entry.runs.is_none() {
            plan.remove.push(entry.file.clone());
        }
    }
    let Some((layout, frame, counts, mut total)) = sum else {
        return Ok(None);
    };
    let parts = [&owner.id, &total.module.digest, &total.version_word];
    let parts = parts.into_iter().chain(&total.module.mapping);
    let id = short_hash(&parts.map(String::as_bytes).collect::<Vec<_>>());
    let label = total.file.split('.').nth(1).unwrap_or_default();
    let name = Name::profile(&total.module.target, label.as_bytes(), "sum", &id);
    let pieces = profraw::encode(&layout, &frame, &counts);
    steps.take(Step::Write(Name::staged(&name), pieces))?;
    total.file = name.to_string();
    plan.install.push(name.to_string());
    Ok(Some(total))
}
