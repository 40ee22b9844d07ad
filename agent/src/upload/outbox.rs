//! The sealed windows in a folder's `upload/`, which wait for the bucket.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use tracing::{info, warn};

use crate::format::Name;
use crate::format::bucket::keys::{self, WindowKey};
use crate::format::bucket::{BuildId, ObjectError, Window};
use crate::store::{Changes, Folder, random_number};
use crate::table::counted;
use crate::text::Text;

pub(super) struct Waiting {
    pub(super) key: WindowKey,
    /// The bucket may have it, so it must never change.
    pub(super) was_tried: bool,
}

impl Waiting {
    /// The oldest first, if `notes` are sorted.
    pub(super) fn among(notes: &[Name]) -> impl Iterator<Item = Self> {
        notes.iter().filter_map(|name| {
            let tried = name.stem(".tried");
            let mut fields = tried.or(name.stem(".sealed"))?.splitn(4, '.');
            let seconds: u32 = fields.next()?.parse().ok()?;
            let key = WindowKey {
                end: UNIX_EPOCH + Duration::from_secs(seconds.into()),
                stream: fields.next()?.into(),
                sequence: fields.next()?.parse().ok()?,
                service: fields.next()?.into(),
            };
            let was_tried = tried.is_some();
            Some(Self { key, was_tried }).filter(|it| it.name() == *name)
        })
    }

    pub(super) fn name(&self) -> Name {
        let WindowKey {
            stream, sequence, ..
        } = &self.key;
        let since = self.key.end.duration_since(UNIX_EPOCH).unwrap_or_default();
        let seconds = since.as_secs().min(u32::MAX.into());
        let service = keys::service_folder(&self.key.service);
        let state = if self.was_tried { "tried" } else { "sealed" };
        Name::in_upload(format_args!(
            "{seconds:010}.{stream}.{sequence:06}.{service}.{state}"
        ))
    }
}

/// For a daemon that will not send them.
pub(crate) fn warn_of_unsent_windows(folder: &Folder) {
    let notes = folder.list_in(Name::UPLOAD).unwrap_or_default();
    if let count @ 1.. = Waiting::among(&notes).count() {
        let windows = counted(count, "window waits", "windows wait");
        warn!(
            "{windows} in {} until it is given --upload again",
            Text::of(folder.path())
        );
    }
}

pub(super) fn build_name(id: BuildId) -> Name {
    Name::in_upload(format_args!("{id}.build"))
}

/// Gives out keys. Each start of an agent has a stream of its own, so neither a clock nor a folder
/// that was copied or put back can make two windows share a key.
pub(super) struct Stream {
    id: String,
    /// By the service's folder.
    sequences: HashMap<String, u64>,
}

impl Stream {
    pub(super) fn new() -> Self {
        Self {
            id: format!("{:016x}{:016x}", random_number(), random_number()),
            sequences: HashMap::new(),
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.id
    }

    /// A window that is too large for one object becomes several.
    pub(super) fn add(&mut self, mut window: Window, changes: &mut Changes) -> anyhow::Result<()> {
        let Some(end) = window.end() else {
            return Ok(());
        };
        let object = match window.encode() {
            Err(ObjectError::TooLarge(_)) if window.parts.len() > 1 => {
                let half = window.split_off_half();
                return [window, half]
                    .into_iter()
                    .try_for_each(|it| self.add(it, changes));
            }
            encoded => encoded.context("a window cannot be an object")?,
        };
        let service = keys::service_folder(&window.service);
        let next = self.sequences.entry(service.clone()).or_default();
        let key = WindowKey {
            service,
            end,
            stream: self.id.clone(),
            sequence: std::mem::replace(next, *next + 1),
        };
        let was_tried = false;
        Ok(changes.write(&Waiting { key, was_tried }.name(), &object)?)
    }
}

/// If the outbox has more than `room` bytes, neighbouring windows of a service and a day are added
/// in pairs. No count is lost, only some of when it was counted.
pub(super) fn shrink(folder: &Folder, room: u64) -> anyhow::Result<()> {
    let mut changes = Changes::begin(folder)?;
    let waiting: Vec<_> = Waiting::among(changes.notes()).collect();
    let bytes: u64 = waiting.iter().map(|it| folder.size_of(&it.name())).sum();
    if bytes <= room {
        return Ok(());
    }
    let mut days = BTreeMap::<_, Vec<Name>>::new();
    for window in waiting.into_iter().filter(|it| !it.was_tried) {
        let day = (window.key.service.clone(), keys::day(window.key.end));
        days.entry(day).or_default().push(window.name());
    }
    let read = |name| Window::decode(&folder.read(name).ok()??).ok();
    let mut pairs = 0;
    for [earlier, later] in days.values().flat_map(|it| it.as_chunks().0) {
        if let Some((mut sum, more)) = read(earlier).zip(read(later))
            && sum.service == more.service
        {
            sum.parts.extend(more.parts);
            sum.losses.extend(more.losses);
            sum.add_up_parts();
            if let Ok(object) = sum.encode() {
                changes.write(later, &object)?;
                changes.remove(earlier);
                pairs += 1;
            }
        }
    }
    changes.commit()?;
    if pairs > 0 {
        info!(
            "made {} unsent windows into {pairs} to stay within the size limit",
            2 * pairs
        );
    }
    Ok(())
}
