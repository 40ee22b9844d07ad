//! Adding up the builds of one compilation target. Each is evaluated on its own counters, so that
//! two programs' functions with one name stay apart.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexSet;

use super::correction::{Corrections, Marks};
use super::files::{Coverage, FileCoverage, add_lines};
use super::function::{Function, FunctionId, RegionCounts};
use super::input::Budget;
use super::instance::Instance;
use super::line_sum::LineSum;
use super::mapping::Mapping;
use crate::format::{CounterPlace, VersionWord};

/// Each counter and each bit belongs to one function, or to the few definitions of a weak one. A
/// mapping that has them read more often than this does not fit.
const READS_A_COUNTER: usize = 16;

/// One build, and the sum of its profiles. One that never ran has no places.
#[derive(Clone, Copy)]
pub(crate) struct Build<'a> {
    pub(crate) mapping: &'a Arc<Mapping>,
    pub(crate) version: VersionWord,
    pub(crate) places: &'a [CounterPlace],
    pub(crate) counters: &'a [u64],
    pub(crate) bitmap: &'a [u8],
    pub(crate) corrections: &'a Corrections,
}

#[derive(Default)]
pub(crate) struct Tally {
    files: IndexSet<PathBuf>,
    instances: Vec<Instance>,
    /// By [`Instance::name`].
    namesakes: HashMap<(u64, usize), Vec<usize>>,
    /// For each file, the instances that have any region in it.
    by_file: Vec<Vec<usize>>,
    /// Of the files that several builds have.
    sums: HashMap<usize, LineSum>,
}

impl Tally {
    /// `locate` says where a source file is now. Returns the functions that are left out because
    /// their counters do not fit their mapping.
    pub(crate) fn add<'a>(
        &mut self,
        build: Build<'a>,
        mut locate: impl FnMut(&Path) -> PathBuf,
    ) -> Vec<&'a Function> {
        let files: Vec<_> = (build.mapping.files.iter())
            .map(|path| self.files.insert_full(locate(path)).0)
            .collect();
        let mut places = HashMap::<_, Vec<_>>::new();
        for place in build.places {
            (places.entry((place.name_hash, place.hash)).or_default()).push(place);
        }
        let named: HashSet<_> = places.keys().map(|it| it.0).collect();
        let mut budget = Budget(READS_A_COUNTER * (build.counters.len() + 8 * build.bitmap.len()));
        let mut misfits = Vec::new();
        let (mut fitted, mut instances) = (HashSet::new(), Vec::new());
        for (index, function) in build.mapping.functions.iter().enumerate() {
            let FunctionId { name_hash, hash } = function.id;
            let own = match function.is_placeholder() {
                true => Some(Vec::new()),
                false => (places.remove(&(name_hash, hash)))
                    .or_else(|| (!named.contains(&name_hash)).then(Vec::new)),
            };
            let instance = own.and_then(|own| evaluate(build, index, own, &files, &mut budget));
            match instance {
                Some(instance) => {
                    fitted.extend((!function.is_placeholder()).then_some(function.id.name_hash));
                    instances.push(instance);
                }
                None => misfits.push(function),
            }
        }
        self.by_file.resize(self.files.len(), Vec::new());
        self.add_to_shared_files(&instances);
        instances.into_iter().for_each(|it| self.insert(it));
        misfits.retain(|it| !fitted.contains(&it.id.name_hash));
        misfits
    }

    /// Adds one build's lines to the files that an earlier build has too.
    fn add_to_shared_files(&mut self, instances: &[Instance]) {
        let emitted = instances
            .iter()
            .filter(|it| !it.function().is_placeholder());
        let emitted: HashSet<_> = emitted.map(Instance::name).collect();
        let is_replaced =
            |it: &Instance| it.function().is_placeholder() && emitted.contains(&it.name());
        let mut shared = HashMap::<_, Vec<_>>::new();
        for instance in instances.iter().filter(|it| !is_replaced(it)) {
            for &file in BTreeSet::from_iter(&instance.files) {
                if !self.by_file[file].is_empty() {
                    shared.entry(file).or_default().push(instance);
                }
            }
        }
        for (file, own) in shared {
            let mut sum = self.sums.remove(&file).unwrap_or_else(|| {
                let mut sum = LineSum::default();
                add_lines(&mut sum, file, &self.instances_in(file));
                sum
            });
            add_lines(&mut sum, file, &own);
            self.sums.insert(file, sum);
        }
    }

    fn instances_in(&self, file: usize) -> Vec<&Instance> {
        let all = self.by_file[file].iter().map(|&it| &self.instances[it]);
        all.filter(|it| !self.is_replaced(it)).collect()
    }

    fn insert(&mut self, new: Instance) {
        let is_placeholder = new.function().is_placeholder();
        let namesakes = self.namesakes.entry(new.name()).or_default();
        let same = namesakes.iter().copied().find(|&index| {
            let known = &self.instances[index];
            known.function().is_placeholder() == is_placeholder && known.has_shape_of(&new)
        });
        match same {
            Some(index) => self.instances[index].add(new),
            None => {
                namesakes.push(self.instances.len());
                for &file in BTreeSet::from_iter(&new.files) {
                    self.by_file[file].push(self.instances.len());
                }
                self.instances.push(new);
            }
        }
    }

    /// The coverage of the files that `is_wanted` accepts.
    pub(crate) fn finish(self, is_wanted: impl Fn(&Path) -> bool) -> Coverage {
        let wanted = self.files.iter().enumerate().filter(|it| is_wanted(it.1));
        let files = wanted.filter_map(|(file, path)| {
            let (instances, sum) = (self.instances_in(file), self.sums.get(&file));
            (!instances.is_empty()).then(|| FileCoverage::new(path.clone(), file, &instances, sum))
        });
        Coverage::of(files.collect())
    }

    /// Whether this is a placeholder for a function that some build has emitted.
    fn is_replaced(&self, instance: &Instance) -> bool {
        let is_real = |&index: &usize| !self.instances[index].function().is_placeholder();
        instance.function().is_placeholder() && self.namesakes[&instance.name()].iter().any(is_real)
    }
}

/// None if the counters at `places` are not those that the function's mapping needs.
fn evaluate(
    build: Build<'_>,
    index: usize,
    mut places: Vec<&CounterPlace>,
    files: &[usize],
    budget: &mut Budget,
) -> Option<Instance> {
    let function = &build.mapping.functions[index];
    // The copies of a weak function may have counters of their own, or share them.
    places.sort_by_key(|place| place.counters.start);
    places.dedup_by_key(|place| place.counters.start);
    let mut counters = Vec::new();
    let mut executed = vec![BTreeSet::new(); function.decisions.len()];
    for place in places {
        let own = (build.counters.get(place.counters.clone())?).get(..function.counters)?;
        budget.spend(own.len()).ok()?;
        counters.resize(own.len(), 0_u64);
        for (sum, count) in counters.iter_mut().zip(own) {
            *sum = sum.saturating_add(*count);
        }
        for (decision, executed) in function.decisions.iter().zip(&mut executed) {
            let bitmap = build.bitmap.get(place.bitmap.clone())?;
            decision.read(bitmap, build.version.raw_version(), executed, budget)?;
        }
    }
    let mut counts = function.evaluate(&counters);
    let marks = match function.is_placeholder() {
        true => Marks::default(),
        false => build.corrections.apply(function.id, &mut counts),
    };
    let has_byte_counters = build.version.has_byte_counters();
    let most = if has_byte_counters { 1 } else { i64::MAX };
    let bounded = |counts: RegionCounts| counts.map(|count| count.clamp(0, most) as u64);
    Some(Instance {
        mapping: build.mapping.clone(),
        index,
        files: (function.files.iter().map(|&it| files[it as usize])).collect(),
        counts: counts.into_iter().map(bounded).collect(),
        executed,
        marks,
        raw_version: build.version.raw_version(),
        has_byte_counters,
    })
}
