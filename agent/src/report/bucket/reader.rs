//! Fetching the chosen windows while they are listed, and adding each to the sums as it comes.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::time::Duration;

use anyhow::ensure;
use indicatif::HumanCount;

use super::builds::Builds;
use super::contents::{REQUESTS_AT_ONCE, merge_folder, window_folders};
use super::sums::{Grain, Origin, WindowSums, identity};
use crate::format::bucket::keys::{self, WindowKey};
use crate::format::bucket::{ObjectError, Part, Source, Window};
use crate::format::{HOST, MergeRecord, ModuleEntry, Shard, Stretch, timestamp};
use crate::report::counted::{Counted, Held, Taken};
use crate::report::notes::Notes;
use crate::report::processes::file_name;
use crate::report::selection::Selection;
use crate::report::shards::{Place, ShardOutput};
use crate::report::tools::Progress;
use crate::text::Text;
use crate::upload::Bucket;

/// Further objects that cannot be used are only counted.
const MAX_NAMED_OBJECTS: u64 = 20;
/// After so many failed requests the server or the rights are at fault, and no one object.
const MAX_FAILED_REQUESTS: u64 = 10;
/// A window that began longer before `--after` has more than its share of earlier counts.
const USUAL_WINDOW: Duration = Duration::from_secs(3600);

pub(in crate::report) struct Reader<'a> {
    buckets: &'a [Bucket],
    selection: &'a Selection,
    progress: &'a Progress,
    pub(in crate::report) builds: Builds<'a>,
    pub(in crate::report) sums: WindowSums,
    /// What the sums have. It grows with the number of nodes, so a report keeps it only if a later
    /// bucket could have the same windows.
    pub(in crate::report) held: Held,
    is_merge: bool,
    /// The windows that were fetched and their bytes, and those that are for other shards.
    pub(in crate::report) objects: u64,
    pub(in crate::report) bytes: u64,
    pub(in crate::report) left_to_others: u64,
    unusable: u64,
    failed_requests: u64,
}

fn stretch_of(key: &WindowKey) -> Stretch {
    let name = format!("{}/{}", key.service, key.stream);
    Stretch::of(&name, key.sequence..key.sequence.saturating_add(1))
}

impl<'a> Reader<'a> {
    pub(in crate::report) fn new(
        buckets: &'a [Bucket],
        selection: &'a Selection,
        grain: Grain,
        progress: &'a Progress,
    ) -> Self {
        Self {
            buckets,
            selection,
            progress,
            builds: Builds::new(buckets),
            is_merge: matches!(grain, Grain::Merge { .. }),
            sums: WindowSums::new(grain),
            held: Held::default(),
            objects: 0,
            bytes: 0,
            left_to_others: 0,
            unusable: 0,
            failed_requests: 0,
        }
    }

    /// Reads `shard`'s part of the buckets. Returns why any could not be read to its end.
    pub(in crate::report) fn read_all(
        &mut self,
        merges: &[ShardOutput],
        shard: Shard,
        counted: &mut Counted,
        notes: &mut Notes,
    ) -> Vec<anyhow::Error> {
        let mut failures = Vec::new();
        for home in 0..self.buckets.len() {
            self.failed_requests = 0;
            let mut read = || {
                for output in merges.iter().filter(|it| it.is_for(shard)) {
                    if let Place::Bucket(bucket, name) = &output.place
                        && *bucket == home
                    {
                        self.read_merged(home, name, &output.record, notes)?;
                    }
                }
                self.read_windows(home, shard, counted, notes)
            };
            failures.extend(read().err());
        }
        if self.unusable > MAX_NAMED_OBJECTS {
            let more = HumanCount(self.unusable - MAX_NAMED_OBJECTS);
            notes.problem(format!("left out {more} more objects that cannot be used"));
        }
        self.sums.keep_builds(self.selection);
        failures
    }

    fn read_merged(
        &mut self,
        home: usize,
        name: &str,
        record: &MergeRecord,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let (selection, mut taken) = (self.selection, Taken::OF_NOTHING);
        let mut chosen = Vec::from_iter(record.objects.iter().filter(|it| {
            // What is in the object may yet rule it out, and then the user need not be told.
            let is_chosen = selection.has_service(&it.service) && selection.meets_sum(&it.times);
            taken.all &= is_chosen;
            is_chosen
        }));
        let keys = Vec::from_iter(
            chosen
                .iter()
                .map(|it| format!("{}/{}", merge_folder(name), it.file)),
        );
        chosen.reverse();
        self.buckets[home].get_each(keys, REQUESTS_AT_ONCE, |key, object| {
            let listed = chosen
                .pop()
                .expect("the objects come in the order of their keys");
            let origin = Origin {
                service: listed.service.clone(),
                times: listed.times.clone(),
                forgot: listed.forgot.clone(),
            };
            let window = self.decode(home, key, object, notes)?;
            let own = window.map(|it| self.add(home, key, it, &origin, notes));
            taken.any |= own.is_some_and(|it| it.any);
            taken.all &= own.is_some_and(|it| it.all);
            anyhow::Ok(())
        })?;
        if self.is_merge {
            self.held.add_merge(record, taken);
        }
        Ok(())
    }

    fn read_windows(
        &mut self,
        home: usize,
        shard: Shard,
        counted: &mut Counted,
        notes: &mut Notes,
    ) -> anyhow::Result<()> {
        let (bucket, selection) = (&self.buckets[home], self.selection);
        let (shown, has_later) = (bucket.location().to_string(), home + 1 < self.buckets.len());
        let mut fresh = Held::default();
        let mut result = Ok(());
        for folder in window_folders(bucket, selection)? {
            let (state, mut failure) = (RefCell::new((&mut *self, &mut *notes)), None);
            let listed = bucket
                .list(&folder)?
                .map_while(|it| it.map_err(|it| failure = Some(it)).ok());
            let keys = listed.filter(|key| {
                let (reader, notes) = &mut *state.borrow_mut();
                let key = reader.parse(home, key, notes);
                key.is_some_and(|it| {
                    reader.wants(&it, shard) && counted.lacks(&stretch_of(&it), &shown, notes)
                })
            });
            result = bucket.get_each(keys, REQUESTS_AT_ONCE, |text, object| {
                let (reader, notes) = &mut *state.borrow_mut();
                let Some(window) = reader.decode(home, text, object, notes)? else {
                    return Ok(());
                };
                let key = WindowKey::parse(text).expect("it has been parsed before");
                let origin = Origin {
                    service: window.service.clone(),
                    times: [key.end; 2].map(timestamp),
                    forgot: BTreeSet::new(),
                };
                let taken = reader.add(home, text, window, &origin, notes);
                if reader.is_merge || has_later {
                    fresh.add(stretch_of(&key), taken);
                }
                Ok(())
            });
            result = result.and(failure.map_or(Ok(()), Err));
            if result.is_err() {
                break;
            }
        }
        // The same choice would take the same part from a copy.
        if has_later {
            counted.insert(&fresh.whole);
            counted.insert(&fresh.partly);
        }
        self.held.whole.add(&fresh.whole);
        self.held.partly.add(&fresh.partly);
        result
    }

    /// Tools leave files of their own in a bucket, which are no windows.
    fn parse(&mut self, home: usize, key: &str, notes: &mut Notes) -> Option<WindowKey> {
        let parsed = WindowKey::parse(key);
        if parsed.is_none() && key.ends_with(".window") {
            self.reject(home, key, "no window has such a name", notes);
        }
        parsed
    }

    fn wants(&mut self, key: &WindowKey, shard: Shard) -> bool {
        let is_chosen = self.selection.has_time(key.end);
        // A stream's windows stay together, so that a record can list them as one stretch.
        let is_own = shard.has(&format!("{}.{}", key.stream, keys::day(key.end)));
        self.left_to_others += u64::from(is_chosen && !is_own);
        is_chosen && is_own
    }

    fn reject(&mut self, home: usize, key: &str, cause: impl Display, notes: &mut Notes) {
        self.unusable += 1;
        if self.unusable <= MAX_NAMED_OBJECTS {
            let location = self.buckets[home].location();
            notes.problem(format!("left out {location}/{}: {cause}", Text::of(key)));
        }
    }

    /// None if it cannot be used, which is noted.
    fn decode(
        &mut self,
        home: usize,
        key: &str,
        object: anyhow::Result<Option<Vec<u8>>>,
        notes: &mut Notes,
    ) -> anyhow::Result<Option<Window>> {
        match object {
            Ok(Some(bytes)) => {
                self.objects += 1;
                self.bytes += bytes.len() as u64;
                self.progress
                    .step(format!("adding up windows, {}", HumanCount(self.objects)));
                let window = Window::decode(&bytes);
                return Ok(window
                    .map_err(|cause| self.reject(home, key, cause, notes))
                    .ok());
            }
            Ok(None) => self.reject(home, key, "it is missing", notes),
            Err(cause) => {
                notes.problem(format!("{cause:#}"));
                self.failed_requests += 1;
                ensure!(
                    self.failed_requests < MAX_FAILED_REQUESTS,
                    "gave up on {} after {MAX_FAILED_REQUESTS} objects that could not be fetched",
                    self.buckets[home].location()
                );
            }
        }
        Ok(None)
    }

    fn add(
        &mut self,
        home: usize,
        key: &str,
        window: Window,
        origin: &Origin,
        notes: &mut Notes,
    ) -> Taken {
        let (selection, mut taken) = (self.selection, Taken::OF_NOTHING);
        let is_chosen = |source: &Source, module: Option<&ModuleEntry>, notes: &mut Notes| {
            !selection.is_set()
                || (selection.has_service(&origin.service)
                    && module.is_none_or(|it| it.target != HOST || selection.has_build(it))
                    && selection.has_origin(&identity(source), &origin.forgot)
                    && selection.has_sum(Some(&origin.times), &origin.forgot, notes))
        };
        for part in window.parts {
            let is_added = is_chosen(&part.source, Some(&part.module), notes)
                && self.can_add(home, key, &part, notes);
            taken.any |= is_added;
            taken.all &= is_added && selection.has_build(&part.module);
            if is_added {
                self.sums.add_part(origin, part);
            }
        }
        for loss in window.losses {
            let is_added = is_chosen(&loss.source, loss.module.as_ref(), notes);
            taken.any |= is_added;
            taken.all &= is_added;
            if is_added {
                self.sums.add_loss(origin, loss);
            }
        }
        taken
    }

    fn can_add(&mut self, home: usize, key: &str, part: &Part, notes: &mut Notes) -> bool {
        match self
            .builds
            .of(part, home, notes)
            .map(|it| it.fits(&part.executions))
        {
            Some(true) => {}
            Some(false) => {
                self.reject(home, key, ObjectError::Misfit, notes);
                return false;
            }
            None => return false,
        }
        if let [Some(after), _] = self.selection.times()
            && part.start.is_none_or(|start| start + USUAL_WINDOW < after)
        {
            notes.remark(format!(
                "some counts of {} may be from long before --after, since a window also has what ran \
                 before the daemon came or while it was stopped",
                Text::of(file_name(part.module.path.as_ref().unwrap_or(&part.module.digest)))
            ));
        }
        true
    }
}
