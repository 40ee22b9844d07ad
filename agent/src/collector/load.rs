//! One load of an instrumented module, on the host or on a GPU, and the copying of its counters.

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::parking::Parked;
use super::tally::Tally;
use crate::module::Layout;
use crate::process::FileId;
use crate::reading::{self, Counts, Frame, Memory, Place, ReadError};

/// Names a load in a way that another agent would too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct LoadKey {
    /// Changes with each exec.
    pub(super) image: u64,
    pub(super) bias: u64,
    /// `None` for a code object.
    pub(super) file: Option<FileId>,
}

impl LoadKey {
    pub(super) fn is_on_device(self) -> bool {
        self.file.is_none()
    }
}

pub(super) struct Load {
    pub(super) layout: Arc<Layout>,
    pub(super) place: Place,
    /// Under `%c`, where the header is that this load wrote.
    pub(super) own_header: Option<u64>,
    pub(super) tally: Tally,
    pub(super) frame: Option<Arc<Frame>>,
    pub(super) parked: Option<Parked>,
}

/// The bytes of one reading, before anything is worked out from them.
pub(super) struct Copied {
    pub(super) counters: Counts,
    pub(super) frame: Arc<Frame>,
    pub(super) began: Instant,
    pub(super) time: SystemTime,
}

impl Load {
    pub(super) fn new(layout: Arc<Layout>, bias: u64) -> Self {
        Self {
            layout,
            place: Place {
                bias,
                ..Place::default()
            },
            own_header: None,
            tally: Tally::default(),
            frame: None,
            parked: None,
        }
    }

    /// Whether only its account's file has its last reading.
    pub(super) fn is_in_file(&self) -> bool {
        matches!(self.parked, Some(Parked::InFile))
    }

    pub(super) fn read_frame(&self, memory: &dyn Memory) -> Result<Arc<Frame>, ReadError> {
        let frame = reading::read_frame(memory, &self.layout, self.place.bias)?;
        Ok(match &self.frame {
            Some(known) if **known == frame => known.clone(),
            _ => Arc::new(frame),
        })
    }

    /// Freed GPU memory can read as zeros, so there the records are read after the counters, each
    /// time: if they are still whole, the counters were too.
    pub(super) fn copy(
        &self,
        memory: &dyn Memory,
        is_on_device: bool,
    ) -> Result<Copied, ReadError> {
        let (began, time) = (Instant::now(), SystemTime::now());
        let mut frame = match &self.frame {
            Some(frame) if frame.is_settled || is_on_device => frame.clone(),
            _ => self.read_frame(memory)?,
        };
        let counters = reading::read_counts(memory, &self.layout, &self.place, &frame)?;
        if is_on_device || self.layout.frame_changes() {
            frame = self.read_frame(memory)?;
        }
        Ok(Copied {
            counters,
            frame,
            began,
            time,
        })
    }
}
