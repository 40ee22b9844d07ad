//! What one profile has gained since its baseline.

use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3Default;

use crate::format::bucket::{Baseline, Blank, Executions, Marks, Part, Source};
use crate::format::{Flight, ProfileEntry, Reason};
use crate::store::{decode_own, random_number};

const FELL: &str = "its counters fell without a reset that profdrain saw, so what it runs is missing \
    until they pass their earlier values";
const FORGOTTEN: &str = "the note of what had been sent of it is gone or damaged, so what it ran \
    since the last window is left out";
const ENDED_UNSEEN: &str = "it ended while no agent followed it";

/// What a folder tells of the windows that a profile has been in.
pub(super) enum Past {
    Nothing,
    Known(Box<Baseline>),
    /// Some of it has been sent, and nothing tells how much.
    Forgotten,
}

/// A profile as it is at a window's end.
pub(super) struct Reading<'a> {
    pub(super) file: &'a [u8],
    pub(super) entry: &'a ProfileEntry,
    pub(super) source: Source,
    /// It will not change any more.
    pub(super) is_last: bool,
    /// Its process is gone, and no agent saw it go.
    pub(super) was_abandoned: bool,
}

/// The span of time of the window that is being sealed.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) start: SystemTime,
    pub(super) end: SystemTime,
    /// No window has come just before it, so the folder may have counts of any age.
    pub(super) follows_gap: bool,
}

pub(super) enum Difference {
    Unchanged,
    Damaged,
    Changed(Box<Change>),
}

pub(super) struct Change {
    pub(super) baseline: Baseline,
    /// None if there is nothing to tell.
    pub(super) part: Option<(Blank, Part)>,
}

impl Reading<'_> {
    fn fingerprint(&self) -> u128 {
        let mut hash = Xxh3Default::new();
        hash.update(self.file);
        hash.update(&[self.is_last, self.entry.incomplete.is_some()].map(u8::from));
        hash.digest128()
    }

    pub(super) fn since(self, past: Past, span: Span) -> Difference {
        let fingerprint = self.fingerprint();
        if matches!(&past, Past::Known(it) if it.fingerprint == fingerprint) {
            return Difference::Unchanged;
        }
        let Some((blank, now)) = decode_own(self.file).and_then(Blank::split) else {
            return Difference::Damaged;
        };
        let entry = self.entry;
        let (start, end) = self.span(&past, span);
        let runs = match past {
            Past::Nothing => entry.runs.unwrap_or(1),
            Past::Known(_) | Past::Forgotten => 0,
        };
        let (mut highest, earlier_seam, was_incomplete, mut lack) = match past {
            Past::Nothing => (Executions::default(), 0, false, None),
            Past::Known(it) => (it.highest, it.seam, it.was_incomplete, None),
            Past::Forgotten => (now.clone(), random_seam(), false, Some(FORGOTTEN)),
        };
        let was_running = matches!(
            entry.reason,
            Reason::Interval | Reason::Attach | Reason::Detach | Reason::Snapshot
        );
        lack = lack.or(now.has_fallen_from(&highest).then_some(FELL));
        lack = lack.or((self.was_abandoned && was_running).then_some(ENDED_UNSEEN));
        let incomplete = entry.incomplete.clone().or(lack.map(Into::into));
        let ended = match self.is_last {
            true => entry.flight.clone(),
            false => Flight::default(),
        };
        let executions = now.beyond(&highest);
        let has_news = !executions.is_empty()
            || incomplete.is_some() && !was_incomplete
            || self.is_last && earlier_seam != 0
            || runs != 0;
        let seam = match (self.is_last, has_news) {
            (true, _) => 0,
            (false, true) => random_seam(),
            (false, false) => earlier_seam,
        };
        let new_flags_only = highest.has_flags();
        highest.raise_to(&now);
        let baseline = Baseline {
            fingerprint,
            end,
            seam,
            was_incomplete: incomplete.is_some(),
            highest,
        };
        let part = Part {
            build: blank.id(),
            module: entry.module.clone(),
            source: self.source,
            start,
            end,
            runs,
            marks: Marks {
                clamping: None,
                may_lag: entry.may_lag,
                inherited_counts: entry.inherited_counts && runs != 0,
                incomplete,
                new_flags_only,
                ended,
                seam: seam.wrapping_sub(earlier_seam),
            },
            executions,
        };
        let part = has_news.then_some((blank, part));
        Difference::Changed(Box::new(Change { baseline, part }))
    }

    fn span(&self, past: &Past, span: Span) -> (Option<SystemTime>, SystemTime) {
        let (entry, time) = (self.entry, |text| humantime::parse_rfc3339(text).ok());
        let is_old = |read_at: &SystemTime| span.follows_gap && *read_at < span.start;
        let end = time(&entry.read_at).filter(is_old).unwrap_or(span.end);
        let is_met_late = matches!(entry.reasons[..], [Reason::Attach | Reason::Snapshot, ..]);
        let start = match past {
            Past::Known(baseline) if span.follows_gap => Some(baseline.end),
            Past::Nothing if entry.since.is_some() => entry.since.as_deref().and_then(time),
            Past::Nothing if is_met_late || end != span.end => None,
            _ => Some(span.start),
        };
        // The clock may have been set back.
        (start.map(|it| it.min(end)), end)
    }
}

fn random_seam() -> u64 {
    random_number().max(1)
}
