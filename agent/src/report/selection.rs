//! Which of the folders' processes the user has chosen.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::time::SystemTime;

use globset::{Glob, GlobMatcher};
use jiff::{Timestamp, civil, tz::TimeZone};

use super::notes::Notes;
use crate::format::bucket::keys::{service_folder, service_of};
use crate::format::{
    Container, Detail, HOST, Identity, Manifest, ModuleEntry, ProfileEntry, Summands, short_hash,
};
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
    label: Vec<Words>,
    /// Only this service, as an upload names it
    #[arg(long, value_name = "GLOB")]
    service: Vec<Words>,
    /// Only what ran on this machine
    #[arg(long, value_name = "GLOB")]
    node: Vec<Words>,
    /// Only the pods of this Kubernetes namespace
    #[arg(long, value_name = "GLOB")]
    namespace: Vec<Words>,
    /// Only this Kubernetes pod
    #[arg(long, value_name = "GLOB")]
    pod: Vec<Words>,
    /// Only the containers of this name, in Kubernetes pods
    #[arg(long, value_name = "GLOB")]
    container: Vec<Words>,
    /// Only the containers of this image, in Kubernetes pods
    #[arg(long, value_name = "GLOB")]
    image: Vec<Words>,
    /// Only processes last read, and windows that ended, at or after this time, as in 2026-03-01,
    /// '2026-03-01 14:30' or '2h ago'
    #[arg(long, value_name = "TIME", value_parser = time)]
    after: Option<Time>,
    /// Only processes last read, and windows that ended, before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    before: Option<Time>,
}

/// A glob. Tests have brackets in their names, so the text itself always matches.
#[derive(Clone)]
struct Words(String, Option<GlobMatcher>);

impl From<&str> for Words {
    fn from(text: &str) -> Self {
        Self(
            text.into(),
            Glob::new(text).ok().map(|it| it.compile_matcher()),
        )
    }
}

#[derive(Clone, Copy)]
struct Time {
    at: SystemTime,
    is_from_now: bool,
}

impl Selection {
    pub(crate) fn is_set(&self) -> bool {
        let is_by_process =
            !(self.executable.is_empty() && self.build.is_empty() && self.node.is_empty());
        is_by_process || !self.is_by_module_alone() || self.before.is_some()
    }

    /// Whether one of the daemon's sums still has what the filters ask for.
    fn is_by_module_alone(&self) -> bool {
        let of_pods = [&self.namespace, &self.pod, &self.container, &self.image];
        (of_pods.into_iter().chain([&self.label, &self.service])).all(Vec::is_empty)
            && self.job.is_empty()
            && self.after.is_none()
    }

    /// Those of `--after` and `--before`.
    pub(super) fn times(&self) -> [Option<SystemTime>; 2] {
        [self.after, self.before].map(|time| Some(time?.at))
    }

    pub(super) fn depends_on_now(&self) -> bool {
        (self.after.iter().chain(&self.before)).any(|it| it.is_from_now)
    }

    /// The services, if each is given by its name and not by a glob.
    pub(super) fn named_services(&self) -> Option<BTreeSet<&str>> {
        let names: BTreeSet<_> = self.service.iter().map(|it| it.0.as_str()).collect();
        let is_name = |it: &&str| !it.contains(['*', '?', '[', '{', '\\']);
        (!names.is_empty() && names.iter().all(is_name)).then_some(names)
    }

    /// Stands for all but the times.
    pub(super) fn id(&self) -> String {
        let globs = [
            &self.label,
            &self.service,
            &self.node,
            &self.namespace,
            &self.pod,
            &self.container,
            &self.image,
        ];
        let all = (
            BTreeSet::from_iter(self.executable.iter().map(Pattern::text)),
            [&self.build, &self.job].map(BTreeSet::from_iter),
            globs.map(|all| BTreeSet::from_iter(all.iter().map(|it| &it.0))),
        );
        short_hash(&[&serde_json::to_vec(&all).expect("they are texts")])
    }

    /// Whether to report this process. A process is taken whole, since its code objects would show
    /// as never launched without their profiles. Of sums, some may be taken out.
    pub(super) fn choose(&self, manifest: &mut Manifest, notes: &mut Notes) -> bool {
        if !self.is_set() {
            return true;
        }
        if manifest.summands() == Summands::Sums {
            return self.choose_sums(manifest, notes);
        }
        if let Some(merged) = manifest.merged.clone() {
            let has_build = match merged.of {
                Summands::Windows => self.keep_builds(manifest),
                _ => passes(&self.build, |start| {
                    merged.builds.iter().any(|it| it.starts_with(start))
                }),
            };
            return has_build
                && self.has_service(&merged.service)
                && self.has_origin(&manifest.process, &merged.forgot)
                && self.has_sum(merged.times.as_ref(), &merged.forgot, notes);
        }
        let last_read = manifest.profiles.iter().filter_map(|it| read_at(it)).max();
        self.has_origin(&manifest.process, &BTreeSet::new())
            && passes(&self.build, |start| {
                manifest.modules().any(|it| is_build(it, start))
            })
            && (self.service.is_empty() || self.has_service(&service_of(&manifest.process)))
            && last_read.is_none_or(|time| self.has_time(time))
    }

    pub(super) fn has_service(&self, service: &str) -> bool {
        matches(&self.service, Some(service))
            || matches(&self.service, Some(&service_folder(service)))
    }

    /// Whether a bucket's folder of this name may have a chosen service.
    pub(super) fn has_service_folder(&self, folder: &str) -> bool {
        // Such a name may stand for other characters, or for more of them.
        let may_be_changed =
            folder.contains('_') || service_folder(&format!("{folder}-")) == folder;
        self.has_service(folder)
            || (self.service.iter()).any(|it| service_folder(&it.0) == folder)
            || may_be_changed && self.named_services().is_none()
    }

    /// Whether runs like this one pass, as far as can be told without what a sum `forgot`.
    pub(super) fn has_origin(&self, run: &Identity, forgot: &BTreeSet<Detail>) -> bool {
        let lacks = |detail| forgot.contains(&detail);
        let in_pod = |filter, part: fn(&Container) -> &str| {
            matches(filter, run.kubernetes.as_ref().map(part))
        };
        self.has_executable(run.executable.as_ref())
            && (lacks(Detail::Job) || passes(&self.job, |job| run.job.as_ref() == Some(job)))
            && (lacks(Detail::Test) || matches(&self.label, run.label.as_deref()))
            && (lacks(Detail::Node) || matches(&self.node, Some(&run.host)))
            && ((lacks(Detail::Pod) && run.kubernetes.is_some()) || in_pod(&self.pod, |it| &it.pod))
            && in_pod(&self.namespace, |it| &it.namespace)
            && in_pod(&self.container, |it| &it.container)
            // As for the daemon, the last part of an image's name will do.
            && (in_pod(&self.image, |it| &it.image) || in_pod(&self.image, |it| it.image.rsplit('/').next().unwrap_or_default()))
    }

    /// Whether all the runs in one of `merge`'s sums pass the times and the filters on what it
    /// `forgot`. If only some of them may, the user is told.
    pub(super) fn has_sum(
        &self,
        times: Option<&[String; 2]>,
        forgot: &BTreeSet<Detail>,
        notes: &mut Notes,
    ) -> bool {
        if times.is_some_and(|it| !self.meets_sum(it)) {
            return false;
        }
        let asked = forgot.iter().find_map(|detail| match detail {
            Detail::Node => (!self.node.is_empty()).then_some("--node"),
            Detail::Pod => (!self.pod.is_empty()).then_some("--pod"),
            Detail::Test => (!self.label.is_empty()).then_some("--label"),
            Detail::Job => (!self.job.is_empty()).then_some("--job"),
        });
        if let Some(flag) = asked {
            notes.problem(format!(
                "left out merged sums, which {flag} cannot choose from; give what they were merged \
                 from, or give {flag} to `profdrain merge`"
            ));
            return false;
        }
        let is_inside =
            (times.into_iter().flatten().filter_map(|it| parsed(it))).all(|it| self.has_time(it));
        if !is_inside {
            notes.problem(
                "left out merged sums that have runs on both sides of --after or --before; a merged \
                 bucket can be chosen by whole days in UTC, as in 2026-03-01T00:00Z",
            );
        }
        is_inside
    }

    /// Whether a sum with these times may have a chosen run.
    pub(super) fn meets_sum(&self, [first, last]: &[String; 2]) -> bool {
        self.meets(parsed(first), parsed(last))
    }

    /// Whether any time from `first` to `last` is chosen. None is no limit.
    pub(super) fn meets(&self, first: Option<SystemTime>, last: Option<SystemTime>) -> bool {
        let [after, before] = self.times();
        after.zip(last).is_none_or(|(after, last)| after <= last)
            && first
                .zip(before)
                .is_none_or(|(first, before)| first < before)
    }

    pub(super) fn has_build(&self, module: &ModuleEntry) -> bool {
        passes(&self.build, |start| is_build(module, start))
    }

    /// Windows have an old build beside a new one, and do not tell which libraries went with which.
    /// So of their `modules`, those are kept that are chosen, and the code objects in their files.
    pub(super) fn own_builds(
        &self,
        modules: Vec<&ModuleEntry>,
    ) -> impl Fn(&ModuleEntry) -> bool + use<'_> {
        let file_of = |it: &ModuleEntry| it.mapping.clone().or(it.path.clone());
        let files: HashSet<_> = (modules
            .into_iter()
            .filter(|it| self.has_build(it))
            .filter_map(file_of))
        .collect();
        move |it| {
            self.has_build(it)
                || (it.target != HOST && file_of(it).is_some_and(|it| files.contains(&it)))
        }
    }

    /// Returns whether anything is left.
    fn keep_builds(&self, manifest: &mut Manifest) -> bool {
        let is_kept = self.own_builds(manifest.modules().collect());
        manifest.profiles.retain(|it| is_kept(&it.module));
        manifest.refused.retain(|it| is_kept(&it.module));
        self.build.is_empty() || manifest.modules().next().is_some()
    }

    /// A sum is chosen by its own module, together with the code objects in the same file.
    fn choose_sums(&self, manifest: &mut Manifest, notes: &mut Notes) -> bool {
        if manifest.merged.is_none() && !matches(&self.node, Some(&manifest.process.host)) {
            return false;
        }
        let is_chosen = |sum: &ProfileEntry| {
            self.is_by_module_alone()
                && (self.node.is_empty() || manifest.merged.is_none())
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
                 daemon's sums keep no label, job, service, pod, time or executable of a run",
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

    pub(super) fn has_time(&self, time: SystemTime) -> bool {
        self.meets(Some(time), Some(time))
    }
}

fn matches(filter: &[Words], value: Option<&str>) -> bool {
    passes(filter, |Words(text, glob)| {
        value.is_some_and(|it| it == text || glob.as_ref().is_some_and(|glob| glob.is_match(it)))
    })
}

fn passes<T>(filter: &[T], matches: impl Fn(&T) -> bool) -> bool {
    filter.is_empty() || filter.iter().any(matches)
}

fn is_build(module: &ModuleEntry, start: &str) -> bool {
    (module.build_id.iter().chain([&module.digest])).any(|it| it.starts_with(start))
}

fn read_at(profile: &ProfileEntry) -> Option<SystemTime> {
    parsed(&profile.read_at)
}

fn parsed(time: &str) -> Option<SystemTime> {
    humantime::parse_rfc3339(time).ok()
}

fn hex_digits(text: &str) -> Result<String, &'static str> {
    let is_hex = !text.is_empty() && text.bytes().all(|it| it.is_ascii_hexdigit());
    (is_hex.then(|| text.to_ascii_lowercase())).ok_or("give hexadecimal digits, as in a manifest")
}

/// One without an offset is local.
fn time(text: &str) -> Result<Time, &'static str> {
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
    let fixed: Option<SystemTime> = exact().or_else(local);
    let is_from_now = fixed.is_none();
    (fixed.or_else(ago).map(|at| Time { at, is_from_now }))
        .ok_or("give a time such as 2026-03-01, '2026-03-01 14:30', 2026-03-01T14:30Z or '2h ago'")
}
