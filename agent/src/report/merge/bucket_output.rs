//! A merge's output in a bucket: objects in a folder of their own, which count once its record is there.

use anyhow::{Context, ensure};

use super::outcome::Written;
use super::replacing::{name_start, replaced, unless_damaged};
use crate::format::bucket::{ObjectError, Window, keys};
use crate::format::{MergeRecord, MergedObject};
use crate::report::bucket::Origin;
use crate::report::bucket::contents::{MERGES, merge_folder, record_key, records};
use crate::text::Text;
use crate::upload::{Bucket, Location};

pub(super) struct BucketOutput {
    bucket: Bucket,
    name: String,
    objects: Vec<MergedObject>,
    sums: u64,
    bytes: u64,
}

impl BucketOutput {
    /// Also clears what killed runs of the same shard have left.
    pub(super) fn start(
        location: &Location,
        record: &MergeRecord,
        name: &str,
    ) -> anyhow::Result<Self> {
        let bucket = Bucket::open(location)?;
        for left in bucket.folders(MERGES)? {
            if left.starts_with(&name_start(record)) && bucket.get(&record_key(&left))?.is_none() {
                bucket.delete_folder(&merge_folder(&left))?;
            }
        }
        Ok(Self {
            bucket,
            name: name.into(),
            objects: Vec::new(),
            sums: 0,
            bytes: 0,
        })
    }

    /// For an object of `v1/builds`, which other shards and merges may have sent.
    pub(super) fn add_build(&mut self, key: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.bytes += bytes.len() as u64;
        match self.bucket.size_of(key) == Some(bytes.len() as u64) {
            true => Ok(()),
            false => self.bucket.put(key, bytes),
        }
    }

    pub(super) fn add_window(&mut self, origin: &Origin, mut window: Window) -> anyhow::Result<()> {
        let bytes = match window.encode() {
            Err(ObjectError::TooLarge(_)) if window.parts.len() > 1 => {
                let rest = window.split_off_half();
                return self
                    .add_window(origin, window)
                    .and_then(|()| self.add_window(origin, rest));
            }
            other => other.with_context(|| {
                format!("cannot store the sum of {}", Text::of(&origin.service))
            })?,
        };
        let day = keys::service_folder(origin.times[0].split('T').next().unwrap_or_default());
        let service = keys::service_folder(&origin.service);
        let file = format!("{service}.{day}.{}.window", self.objects.len());
        self.sums += window.parts.len() as u64;
        self.bytes += bytes.len() as u64;
        (self.bucket).put(&format!("{}/{file}", merge_folder(&self.name)), bytes)?;
        self.objects.push(MergedObject {
            file,
            service: origin.service.clone(),
            times: origin.times.clone(),
            forgot: origin.forgot.clone(),
        });
        Ok(())
    }

    pub(super) fn commit(self, record: &mut MergeRecord) -> anyhow::Result<Written> {
        let (bucket, name) = (&self.bucket, &self.name);
        let show = |name: &str| format!("{}/{}", bucket.location(), Text::of(&merge_folder(name)));
        let mut earlier = Vec::new();
        for (name, record) in records(bucket)? {
            if !matches!(record, Ok(None)) {
                earlier.push((name, unless_damaged(record)?));
            }
        }
        let replaced = replaced(record, &earlier, show).inspect_err(|_| {
            // No report reads what stays, and the next run clears it.
            let _ = bucket.delete_folder(&merge_folder(name));
        })?;
        let there: Vec<_> = bucket
            .list(&merge_folder(name))?
            .collect::<Result<_, _>>()?;
        ensure!(
            there.len() == self.objects.len(),
            "a later run of the same shard has cleared {}; let that one finish",
            show(name)
        );
        (record.groups, record.objects) = (self.objects.len() as u64, self.objects);
        let bytes = record.to_bytes();
        let total = self.bytes + bytes.len() as u64;
        bucket.put(&record_key(name), bytes)?;
        // Until they have gone, a report sees that the new output has all their counts.
        for old in &replaced {
            bucket.delete(&record_key(old))?;
            bucket.delete_folder(&merge_folder(old))?;
        }
        Ok(Written {
            path: show(name),
            sums: self.sums,
            bytes: total,
            replaced: replaced.into_iter().map(show).collect(),
        })
    }
}
