//! The objects that say what the counts of windows mean, each fetched once.

use std::collections::{HashMap, HashSet};

use indexmap::{IndexMap, IndexSet};

use crate::format::bucket::{Blank, BuildId, Part, keys};
use crate::format::{Name, PackedMapping};
use crate::report::notes::Notes;
use crate::text::Text;
use crate::upload::Bucket;

pub(in crate::report) struct Builds<'a> {
    buckets: &'a [Bucket],
    pub(in crate::report) blanks: HashMap<BuildId, Blank>,
    /// Each with the index of a bucket that lacks it.
    unusable: HashSet<(BuildId, usize)>,
    /// Mappings and code objects, with the buckets that should have them.
    files: IndexMap<Name, IndexSet<usize>>,
}

impl<'a> Builds<'a> {
    pub(super) fn new(buckets: &'a [Bucket]) -> Self {
        Self {
            buckets,
            blanks: HashMap::new(),
            unusable: HashSet::new(),
            files: IndexMap::new(),
        }
    }

    /// The build of a part from the bucket `home`. If there is none, that is noted.
    pub(super) fn of(&mut self, part: &Part, home: usize, notes: &mut Notes) -> Option<&Blank> {
        let id = part.build;
        if !self.blanks.contains_key(&id) && !self.unusable.contains(&(id, home)) {
            match fetch(&self.buckets[home], id) {
                Ok(blank) => _ = self.blanks.insert(id, blank),
                Err(cause) => {
                    let module = part.module.path.as_ref().unwrap_or(&part.module.uri);
                    notes.problem(format!("left out {}: {cause}", Text::of(module)));
                    self.unusable.insert((id, home));
                }
            }
        }
        let blank = self.blanks.get(&id)?;
        for name in part.files() {
            self.files.entry(name).or_default().insert(home);
        }
        Some(blank)
    }

    /// Gives `take` each mapping and code object that is there and whole.
    pub(in crate::report) fn each_file(
        &self,
        mut take: impl FnMut(Name, Vec<u8>) -> anyhow::Result<()>,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        for (name, homes) in &self.files {
            let mut found = homes
                .iter()
                .map(|&it| fetch_file(&self.buckets[it], name, notes));
            if let Some(bytes) = found.find_map(|it| it) {
                take(name.clone(), bytes)?;
            }
        }
        Ok(())
    }
}

fn fetch(bucket: &Bucket, id: BuildId) -> Result<Blank, String> {
    let (location, key) = (bucket.location(), keys::build(id));
    let object = bucket.get(&key).map_err(|cause| format!("{cause:#}"))?;
    let object = object.ok_or_else(|| {
        format!("{location}/{key} is missing; copy all of v1/builds, and let no rule expire it")
    })?;
    Blank::decode(id, &object).map_err(|cause| format!("cannot read {location}/{key}: {cause}"))
}

fn fetch_file(bucket: &Bucket, name: &Name, notes: &mut Notes) -> Option<Vec<u8>> {
    let key = keys::file(name);
    let shown = format!("{}/{}", bucket.location(), Text::of(&key));
    match bucket.get(&key) {
        Ok(Some(bytes)) => match name.is_mapping().then(|| PackedMapping::parse_file(&bytes)) {
            Some(Err(cause)) => notes.problem(format!("cannot read {shown}: {cause}")),
            _ => return Some(bytes),
        },
        // It is an error only if nothing can stand in, which the report finds out.
        Ok(None) => notes.remark(format!("{shown} is missing, so a report needs the binary")),
        Err(cause) => notes.problem(format!("{cause:#}")),
    }
    None
}
