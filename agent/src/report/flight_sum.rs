//! Adding up the calls in flight of any number of profiles, with the same result in any order.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use crate::format::{Flight, SourcePlace, StackFrame};

/// As many as the correction of a build tells apart.
const MAX_FRAMES: usize = 1 << 15;

/// An address, whether the frames were interrupted there, their source, and which way they weigh.
/// If those of a parent and of its child cancelled, the sum would lack a mark that each has.
type Place = (u64, bool, Arc<[SourcePlace]>, Ordering);

#[derive(Default)]
pub(super) struct FlightSum {
    /// How many were born and stopped. Emptied for good when there are too many.
    frames: HashMap<Place, [u64; 2]>,
    has_overflowed: bool,
    /// For the start and for the end.
    is_unseen: [bool; 2],
    has_frames: [bool; 2],
}

impl FlightSum {
    pub(super) fn add(&mut self, flight: &Flight) {
        self.is_unseen[0] |= flight.unseen_start;
        self.is_unseen[1] |= flight.unseen_end;
        for frame in &flight.frames {
            self.has_frames[0] |= frame.born != 0;
            self.has_frames[1] |= frame.stopped != 0;
            if self.has_overflowed {
                continue;
            }
            let way = frame.born.cmp(&frame.stopped);
            let place = (frame.address, frame.interrupted, frame.source.clone(), way);
            let [born, stopped] = self.frames.entry(place).or_default();
            *born = born.saturating_add(frame.born.into());
            *stopped = stopped.saturating_add(frame.stopped.into());
            if self.frames.len() > MAX_FRAMES {
                (self.frames, self.has_overflowed) = (HashMap::new(), true);
            }
        }
    }

    pub(super) fn to_flight(&self) -> Flight {
        let frame = |((address, interrupted, source, _), &[born, stopped]): (&Place, &[u64; 2])| {
            // Only their difference counts, and whether any was stopped.
            let common = match born.max(stopped) > u32::MAX.into() {
                true => born.min(stopped).saturating_sub(1),
                false => 0,
            };
            Some(StackFrame {
                address: *address,
                interrupted: *interrupted,
                born: (born - common).try_into().ok()?,
                stopped: (stopped - common).try_into().ok()?,
                source: source.clone(),
            })
        };
        let frames: Option<Vec<_>> = self.frames.iter().map(frame).collect();
        let is_lost = self.has_overflowed || frames.is_none();
        let [unseen_start, unseen_end] =
            [0, 1].map(|side| self.is_unseen[side] || (is_lost && self.has_frames[side]));
        let mut frames = frames.unwrap_or_default();
        frames.sort_by_key(|it| (it.address, it.interrupted, it.born, it.stopped));
        Flight {
            frames,
            unseen_start,
            unseen_end,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flight(address: u64, born: u32, stopped: u32) -> Flight {
        let frame = StackFrame {
            address,
            born,
            stopped,
            ..StackFrame::default()
        };
        Flight {
            frames: vec![frame],
            ..Flight::default()
        }
    }

    #[test]
    fn more_calls_than_a_frame_can_count_keep_their_difference() {
        let mut sum = FlightSum::default();
        (0..3).for_each(|_| sum.add(&flight(1, u32::MAX - 2, u32::MAX)));
        assert_eq!(sum.to_flight(), flight(1, 1, 7));
    }

    #[test]
    fn too_many_frames_leave_only_the_mark() {
        let mut sum = FlightSum::default();
        (0..MAX_FRAMES as u64 + 5).for_each(|address| sum.add(&flight(address, 0, 1)));
        assert_eq!(sum.to_flight(), Flight::UNSEEN_END);
    }
}
