//! A note in a folder's `upload/`: how much of a profile has gone into windows.
//!
//! The encoding is postcard's, which has no field names. Any change to the order or the types of
//! the fields here needs a new version.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::Executions;
use super::envelope::{Envelope, ObjectError};

const ENVELOPE: Envelope = Envelope {
    magic: *b"PDNOTED\n",
    max_bytes: 1 << 30,
};

#[derive(Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// Of the profile and of what its manifest said, to tell that nothing has changed.
    pub(crate) fingerprint: u128,
    /// The end of the last window in which it had changed.
    pub(crate) end: SystemTime,
    /// What the last part of a process that goes on has added to [`super::Marks::seam`].
    pub(crate) seam: u64,
    /// Whether a window has said that counts are missing.
    pub(crate) was_incomplete: bool,
    /// Each counter's highest value.
    #[serde(skip)]
    pub(crate) highest: Executions,
}

impl Baseline {
    pub(crate) fn encode(&self) -> Result<Vec<u8>, ObjectError> {
        let mut content = postcard::to_stdvec(self).map_err(|_| ObjectError::Damaged)?;
        self.highest.write(&mut content);
        ENVELOPE.pack(&content)
    }

    pub(crate) fn decode(note: &[u8]) -> Result<Self, ObjectError> {
        let content = ENVELOPE.unpack(note)?;
        let (baseline, mut rest): (Self, _) =
            postcard::take_from_bytes(&content).map_err(|_| ObjectError::Damaged)?;
        let highest = Executions::read(&mut rest).ok_or(ObjectError::Damaged)?;
        Ok(Self {
            highest,
            ..baseline
        })
    }
}
