//! A build's object: its profile with nothing counted, which is the same from every process.

use super::envelope::{Envelope, ObjectError};
use super::{BuildId, Executions, Part};
use crate::format::profraw::{self, Counts, Frame, Layout};
use crate::format::{ProfileEntry, Reason, timestamp};

const ENVELOPE: Envelope = Envelope {
    magic: *b"PDBUILD\n",
    max_bytes: 1 << 30,
};

pub(crate) struct Blank {
    id: BuildId,
    layout: Layout,
    frame: Frame,
}

impl Blank {
    /// Takes apart what [`profraw::decode_file`] gave.
    pub(crate) fn split(profile: (Layout, Frame, Counts)) -> Option<(Self, Executions)> {
        let (layout, frame, mut counts) = profile;
        let blank = Self::of_file(&profraw::blank_file(&layout, &frame)?)?;
        counts.rebase(&frame, &blank.frame, &layout);
        Some((blank, Executions::of(&counts, &frame, &layout)))
    }

    fn of_file(file: &[u8]) -> Option<Self> {
        let (layout, frame, _) = profraw::decode_file(file)?;
        let id = BuildId::of(file);
        Some(Self { id, layout, frame })
    }

    pub(crate) fn id(&self) -> BuildId {
        self.id
    }

    pub(crate) fn encode(&self) -> Result<Vec<u8>, ObjectError> {
        let file = profraw::blank_file(&self.layout, &self.frame);
        ENVELOPE.pack(&file.ok_or(ObjectError::Damaged)?)
    }

    pub(crate) fn decode(id: BuildId, object: &[u8]) -> Result<Self, ObjectError> {
        let blank = Self::of_file(&ENVELOPE.unpack(object)?);
        blank.filter(|it| it.id == id).ok_or(ObjectError::Damaged)
    }

    /// Whether [`Self::profile`] takes them, at a cost that does not follow the build's size.
    pub(crate) fn fits(&self, executions: &Executions) -> bool {
        executions.fit(&self.layout)
    }

    /// The bytes of a `.profraw`.
    pub(crate) fn profile(&self, executions: &Executions) -> Result<Vec<u8>, ObjectError> {
        let filled = executions.to_counts(&self.frame, &self.layout);
        let (frame, counts) = filled.ok_or(ObjectError::Misfit)?;
        Ok(profraw::encode(&self.layout, &frame, &counts).concat())
    }

    /// What a manifest says of the profile of `part`, if that is called `file`.
    pub(crate) fn entry(&self, part: &Part, file: String) -> ProfileEntry {
        let version = self.layout.version;
        ProfileEntry {
            file,
            module: part.module.clone(),
            raw_version: version.raw_version(),
            version_word: version.to_string(),
            mode: version.mode_names().into_iter().map(Into::into).collect(),
            functions: self.layout.functions(),
            counters: self.layout.counters(),
            read_at: timestamp(part.end),
            reason: Reason::Interval,
            reasons: vec![Reason::Interval],
            may_lag: part.marks.may_lag,
            inherited_counts: part.marks.inherited_counts,
            incomplete: part.marks.incomplete.clone(),
            since: part.start.map(timestamp),
            runs: Some(part.runs.max(1)),
            flight: match version.is_ir_level() {
                true => Default::default(),
                false => part.marks.flight(),
            },
        }
    }
}
