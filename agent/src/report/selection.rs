//! Which of the folders' processes the user has chosen.

use std::collections::HashSet;
use std::path::Path;
use std::time::SystemTime;

use globset::{Glob, GlobMatcher};
use jiff::{Timestamp, civil, tz::TimeZone};

use super::notes::Notes;
use crate::format::{HOST, Manifest, ModuleEntry, ProfileEntry};
use crate::pattern::Pattern;

/// A process must pass every kind of filter that is given, and passes one by matching any value.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Choosing runs (all but the times may be repeated)")]
pub(crate) struct Selection {
    /// Only executables whose path, or name if it has no slash, matches
    #[arg(long, value_name = "GLOB")]
    executable: Vec<Pattern>,
    /// Only processes that loaded a module whose build id or digest starts with this
    #[arg(long, value_name = "HEX", value_parser = hex_digits)]
    build: Vec<String>,
    /// Only the processes of this batch job
    #[arg(long, value_name = "ID")]
    job: Vec<String>,
    /// Only the runs whose label is this, or matches it
    #[arg(long, value_name = "GLOB")]
    label: Vec<Label>,
    /// Only processes last read at or after this time, as in 2026-03-01, '2026-03-01 14:30' or '2h ago'
    #[arg(long, value_name = "TIME", value_parser = time)]
    after: Option<SystemTime>,
    /// Only processes last read before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    before: Option<SystemTime>,
}

/// Tests have brackets in their names, so the text itself always matches.
#[derive(Clone)]
struct Label(String, Option<GlobMatcher>);

impl From<&str> for Label {
    fn from(text: &str) -> Self {
        Self(
            text.into(),
            Glob::new(text).ok().map(|it| it.compile_matcher()),
        )
    }
}

impl Selection {
    pub(crate) fn is_set(&self) -> bool {
        !(self.executable.is_empty() && self.build.is_empty() && self.is_by_module_alone())
            || self.before.is_some()
    }

    /// Whether a sum of many runs still has what the filters ask for.
    fn is_by_module_alone(&self) -> bool {
        self.job.is_empty() && self.label.is_empty() && self.after.is_none()
    }

    /// Whether to report this process. A process is taken whole, since its code objects would show
    /// as never launched without their profiles. Of the daemon's sums, some may be taken out.
    pub(super) fn choose(&self, manifest: &mut Manifest, notes: &mut Notes) -> bool {
        if !self.is_set() {
            return true;
        }
        if manifest.profiles.iter().any(|it| it.runs.is_some()) {
            return self.choose_sums(manifest, notes);
        }
        let process = &manifest.process;
        let read = manifest.profiles.iter().map(|it| &it.module);
        let modules = Vec::from_iter(read.chain(manifest.refused.iter().map(|it| &it.module)));
        let last_read = manifest.profiles.iter().filter_map(|it| read_at(it)).max();
        let is_label = |Label(text, glob): &Label| {
            let matches = |label| glob.as_ref().is_some_and(|glob| glob.is_match(label));
            (process.label.as_ref()).is_some_and(|label| label == text || matches(label))
        };
        self.has_executable(process.executable.as_ref())
            && passes(&self.build, |start| {
                modules.iter().any(|it| is_build(it, start))
            })
            && passes(&self.job, |job| process.job.as_ref() == Some(job))
            && passes(&self.label, is_label)
            && last_read.is_none_or(|time| self.has_time(time))
    }

    /// A sum is chosen by its own module, together with the code objects in the same file.
    fn choose_sums(&self, manifest: &mut Manifest, notes: &mut Notes) -> bool {
        let is_chosen = |sum: &ProfileEntry| {
            self.is_by_module_alone()
                && self.has_executable(sum.module.path.as_ref())
                && passes(&self.build, |start| is_build(&sum.module, start))
                && read_at(sum).is_none_or(|time| self.has_time(time))
        };
        let chosen = manifest.profiles.iter().filter(|it| is_chosen(it));
        let files: HashSet<_> = chosen.filter_map(|it| it.module.path.clone()).collect();
        let is_embedded = |it: &ModuleEntry| {
            it.target != HOST && it.path.as_ref().is_some_and(|path| files.contains(path))
        };
        let sums = manifest.profiles.len();
        (manifest.profiles).retain(|it| is_chosen(it) || is_embedded(&it.module));
        manifest.refused.retain(|it| is_embedded(&it.module));
        if manifest.profiles.len() < sums {
            notes.remark(
                "left out sums of finished runs, which may hold some of the chosen runs; the \
                 daemon's sums keep no label, job, time or executable of a run",
            );
        }
        !manifest.profiles.is_empty()
    }

    fn has_executable(&self, path: Option<&String>) -> bool {
        let path = path.map(|it| Path::new(it.trim_end_matches(" (deleted)")));
        passes(&self.executable, |glob| {
            path.is_some_and(|it| glob.matches(it))
        })
    }

    fn has_time(&self, time: SystemTime) -> bool {
        self.after.is_none_or(|after| after <= time) && self.before.is_none_or(|it| time < it)
    }
}

fn passes<T>(filter: &[T], matches: impl Fn(&T) -> bool) -> bool {
    filter.is_empty() || filter.iter().any(matches)
}

fn is_build(module: &ModuleEntry, start: &str) -> bool {
    (module.build_id.iter().chain([&module.digest])).any(|it| it.starts_with(start))
}

fn read_at(profile: &ProfileEntry) -> Option<SystemTime> {
    humantime::parse_rfc3339(&profile.read_at).ok()
}

fn hex_digits(text: &str) -> Result<String, &'static str> {
    let is_hex = !text.is_empty() && text.bytes().all(|it| it.is_ascii_hexdigit());
    (is_hex.then(|| text.to_ascii_lowercase())).ok_or("give hexadecimal digits, as in a manifest")
}

/// One without an offset is local.
fn time(text: &str) -> Result<SystemTime, &'static str> {
    let text = text.trim();
    let exact = || text.parse::<Timestamp>().ok()?.try_into().ok();
    let local = || {
        let time = text.parse::<civil::DateTime>().ok()?;
        TimeZone::system().to_timestamp(time).ok()?.try_into().ok()
    };
    let ago = || {
        let age = humantime::parse_duration(text.trim_end_matches("ago").trim_end()).ok()?;
        SystemTime::now().checked_sub(age)
    };
    (exact().or_else(local).or_else(ago))
        .ok_or("give a time such as 2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30Z or '2h ago'")
}
