//! The instrumented loads of an image, on the host or on a GPU, and the copying of their counters.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use crate::counts::{LoadKey, Reading};
use crate::format::{Counts, Frame, Layout};
use crate::process::{Address, HostMemory, Memory};
use crate::reading::{self, Place, ReadError};

struct Load {
    layout: Arc<Layout>,
    place: Place,
    /// As it was last read, so that it need not be read during a hold.
    frame: Option<Arc<Frame>>,
}

impl Load {
    fn read_frame(&self, memory: &dyn Memory) -> Result<Arc<Frame>, ReadError> {
        let frame = reading::read_frame(memory, &self.layout, self.place.bias)?;
        Ok(match &self.frame {
            Some(known) if **known == frame => known.clone(),
            _ => Arc::new(frame),
        })
    }

    fn read_on_host(
        &self,
        memory: &dyn Memory,
        may_change_records: bool,
    ) -> Result<(Counts, Arc<Frame>), ReadError> {
        let frame = match &self.frame {
            Some(frame) if frame.is_settled && !may_change_records => frame.clone(),
            _ => self.read_frame(memory)?,
        };
        let counters = reading::read_counts(memory, &self.layout, &self.place, &frame)?;
        match self.layout.frame_changes() {
            true => Ok((counters, self.read_frame(memory)?)),
            false => Ok((counters, frame)),
        }
    }

    /// Whether its records are the one copy that all loads of the file share.
    fn shares(&self, frame: &Frame) -> bool {
        (self.layout.unrelocated_records()).is_some_and(|it| Arc::ptr_eq(it, &frame.records))
    }
}

#[derive(Default)]
pub(crate) struct Loads {
    by_key: HashMap<LoadKey, Load>,
    /// The host loads that have come since [`Self::read_frames_ahead`].
    new: HashSet<LoadKey>,
}

impl Loads {
    pub(super) fn add(&mut self, key: LoadKey, layout: Arc<Layout>) {
        let place = Place {
            bias: key.bias,
            ..Place::default()
        };
        let frame = None;
        (self.by_key).insert(
            key,
            Load {
                layout,
                place,
                frame,
            },
        );
        self.new.extend((!key.is_on_device()).then_some(key));
    }

    pub(crate) fn remove(&mut self, key: LoadKey) {
        self.by_key.remove(&key);
        self.new.remove(&key);
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::default();
    }

    pub(crate) fn layout(&self, key: LoadKey) -> Option<&Arc<Layout>> {
        Some(&self.by_key.get(&key)?.layout)
    }

    pub(crate) fn layouts(&self) -> impl Iterator<Item = &Arc<Layout>> {
        self.by_key.values().map(|load| &load.layout)
    }

    /// Whether its counters are in its own section, and not in a file (`%c`).
    pub(crate) fn counts_in_memory(&self, key: LoadKey) -> bool {
        (self.by_key.get(&key)).is_some_and(|load| load.place.counters.is_none())
    }

    pub(super) fn move_counters(&mut self, key: LoadKey, counters: Address, bitmap: Address) {
        if let Some(Load { place, .. }) = self.by_key.get_mut(&key) {
            (place.counters, place.bitmap) = (Some(counters), Some(bitmap));
        }
    }

    pub(super) fn read(
        &self,
        key: LoadKey,
        memory: &dyn Memory,
        may_change_records: bool,
    ) -> Result<Reading, ReadError> {
        let load = self.by_key.get(&key).ok_or_else(ReadError::gone)?;
        let (began, time) = (Instant::now(), SystemTime::now());
        let (counters, frame) = match key.is_on_device() {
            true => {
                reading::read_code_object(memory, &load.layout, &load.place, load.frame.as_ref())?
            }
            false => load.read_on_host(memory, may_change_records)?,
        };
        Ok(Reading {
            counters,
            frame,
            began,
            time,
            is_flushed: false,
        })
    }

    /// For a reading of a load that was there all the while.
    pub(crate) fn keep_frame(&mut self, key: LoadKey, reading: &Reading) {
        if let Some(load) = self.by_key.get_mut(&key) {
            load.frame = Some(reading.frame.clone());
        }
    }

    /// Frees the frames that take memory of their own. A GPU's stay, since they are slow to read.
    pub(crate) fn free_frames(&mut self, is_wanted: impl Fn(LoadKey) -> bool) {
        for (&key, load) in &mut self.by_key {
            let is_own = load.frame.as_ref().is_some_and(|it| !load.shares(it));
            if is_own && !key.is_on_device() && is_wanted(key) {
                load.frame = None;
            }
        }
    }

    /// Reads the records of the new host loads. Those that have addresses in them take a copy for
    /// each process, and are whole only once they are relocated.
    pub(crate) fn read_frames_ahead(&mut self, memory: HostMemory, also_with_addresses: bool) {
        for key in std::mem::take(&mut self.new) {
            let load = self.by_key.get_mut(&key).expect("a new load is a load");
            let may_be_shared = load.layout.unrelocated_records().is_some()
                && load.layout.sections().vtables.len == 0;
            if !load.frame.as_ref().is_some_and(|frame| frame.is_settled)
                && (also_with_addresses || may_be_shared)
                && let Ok(frame) = load.read_frame(&memory)
                && (also_with_addresses || load.shares(&frame))
            {
                load.frame = Some(frame);
            }
        }
    }
}
