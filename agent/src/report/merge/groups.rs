//! Which processes of folders are summed together: those that no question would tell apart.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use indexmap::IndexMap;

use crate::format::bucket::keys::service_of;
use crate::format::{Detail, End, Manifest, Merged, Summands};

pub(super) struct Groups {
    forget: BTreeSet<Detail>,
    is_by_day: bool,
    /// The manifests that the sums are to get, by what their processes have in common.
    all: IndexMap<Vec<u8>, Manifest>,
    /// The group of each manifest so far, which takes as long to find as the manifest has modules.
    known: HashMap<*const Manifest, usize>,
    /// Each process's id with each of its targets, since several folders may have one process.
    counted: HashSet<(String, String)>,
}

impl Groups {
    pub(super) fn new(forget: BTreeSet<Detail>, is_by_day: bool) -> Self {
        Self {
            forget,
            is_by_day,
            all: IndexMap::new(),
            known: HashMap::new(),
            counted: HashSet::new(),
        }
    }

    /// The index of the group of this process.
    pub(super) fn of(&mut self, run: &Arc<Manifest>) -> usize {
        if let Some(&index) = self.known.get(&Arc::as_ptr(run)) {
            return index;
        }
        let mut blank = self.blank(run);
        let modules = run.modules().map(|it| (&it.digest, &it.mapping, &it.path));
        let refused = run.refused.iter().map(|it| (&it.module.digest, &it.cause));
        let times = times_of(run);
        let days = (times.map(|it| it.map(|it| it.split('T').next()))).filter(|_| self.is_by_day);
        let key = (
            &blank,
            BTreeSet::from_iter(modules),
            BTreeSet::from_iter(refused),
            days,
        );
        let entry = (self.all).entry(serde_json::to_vec(&key).expect("it has only plain fields"));
        let index = entry.index();
        let group = entry.or_insert_with(|| {
            blank.process.name.clone_from(&run.process.name);
            blank.refused = run.refused.clone();
            blank
        });
        if let Some(times) = times {
            group.merged.get_or_insert_default().widen(times);
        }
        self.known.insert(Arc::as_ptr(run), index);
        index
    }

    /// Counts the process, or those that it stands for, in its group.
    pub(super) fn count(&mut self, run: &Arc<Manifest>) {
        let index = self.of(run);
        let merged = self.all[index].merged.get_or_insert_default();
        let processes: Vec<_> = match &run.merged {
            Some(earlier) => earlier.processes.iter().map(|it| (it.0, *it.1)).collect(),
            None => run
                .profiles
                .iter()
                .map(|it| (&it.module.target, 1))
                .collect(),
        };
        for (target, processes) in processes {
            if self
                .counted
                .insert((run.process.id.clone(), target.clone()))
            {
                merged.count(target, processes);
            }
        }
    }

    pub(super) fn into_manifests(self) -> Vec<Manifest> {
        self.all.into_values().collect()
    }

    fn blank(&self, run: &Manifest) -> Manifest {
        let mut merged = match &run.merged {
            Some(earlier) => Merged {
                times: None,
                processes: Default::default(),
                seams: Default::default(),
                clampings: Default::default(),
                ..Merged::clone(earlier)
            },
            None => Merged {
                of: run.summands(),
                service: service_of(&run.process),
                builds: (run.modules())
                    .flat_map(|it| it.build_id.iter().chain([&it.digest]).cloned())
                    .collect(),
                ..Merged::default()
            },
        };
        merged.forgot.extend(&self.forget);
        if merged.of == Summands::Sums {
            merged.forgot.extend([Detail::Test, Detail::Job]);
        }
        let mut process = run.process.without(&merged.forgot);
        // Threads and workers have names of their own, which only these two cases show.
        if process.executable.is_some() && run.device_loss.is_none() {
            process.name.clear();
        }
        let mut blank = Manifest::new(process);
        blank.end = Some(End::Unknown);
        blank.device_loss.clone_from(&run.device_loss);
        blank.merged = Some(merged.into());
        blank
    }
}

fn times_of(run: &Manifest) -> Option<[&str; 2]> {
    match &run.merged {
        Some(merged) => (merged.times.as_ref()).map(|it| it.each_ref().map(String::as_str)),
        None => (run.profiles.iter().map(|it| &it.read_at[..]).max()).map(|it| [it; 2]),
    }
}
