//! A table of numbers, most of which are zero.

use std::cmp::Ordering;

/// Sorted by place, each place once, and without zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Sparse<P = u32>(Vec<(P, u64)>);

impl<P> Default for Sparse<P> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// What tells a table's numbers apart.
pub(super) trait Place: Copy + Ord + Default {
    fn write(self, previous: Self, out: &mut Vec<u8>);

    fn read(previous: Self, bytes: &mut &[u8]) -> Option<Self>;
}

pub(super) fn write_number(number: u64, out: &mut Vec<u8>) {
    leb128::write::unsigned(out, number).expect("a vector can be written");
}

pub(super) fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    leb128::read::unsigned(bytes).ok()
}

impl Place for u32 {
    fn write(self, previous: Self, out: &mut Vec<u8>) {
        write_number((self - previous).into(), out);
    }

    fn read(previous: Self, bytes: &mut &[u8]) -> Option<Self> {
        previous.checked_add(read_number(bytes)?.try_into().ok()?)
    }
}

/// A value site, and a value that it has seen.
impl Place for (u32, u64) {
    fn write(self, previous: Self, out: &mut Vec<u8>) {
        self.0.write(previous.0, out);
        write_number(self.1, out);
    }

    fn read(previous: Self, bytes: &mut &[u8]) -> Option<Self> {
        Some((u32::read(previous.0, bytes)?, read_number(bytes)?))
    }
}

impl<P: Place> FromIterator<(P, u64)> for Sparse<P> {
    /// Numbers at one place are added.
    fn from_iter<T: IntoIterator<Item = (P, u64)>>(numbers: T) -> Self {
        let mut numbers: Vec<_> = numbers.into_iter().filter(|it| it.1 != 0).collect();
        numbers.sort_by_key(|it| it.0);
        numbers.dedup_by(|later, kept| {
            let is_same = later.0 == kept.0;
            if is_same {
                kept.1 = kept.1.saturating_add(later.1);
            }
            is_same
        });
        Self(numbers)
    }
}

impl<P: Place> Sparse<P> {
    pub(super) fn numbers(&self) -> &[(P, u64)] {
        &self.0
    }

    /// Each place gets what `combine` makes of its two numbers.
    pub(super) fn combined(&self, other: &Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        let mut both = Vec::with_capacity(self.0.len().max(other.0.len()));
        let (mut own, mut others) = (&self.0[..], &other.0[..]);
        loop {
            let (order, place) = match (own.first(), others.first()) {
                (Some(a), Some(b)) => (a.0.cmp(&b.0), a.0.min(b.0)),
                (Some(a), None) => (Ordering::Less, a.0),
                (None, Some(b)) => (Ordering::Greater, b.0),
                (None, None) => return Self(both),
            };
            let take = |list: &mut &[(P, u64)], is_there: bool| match is_there {
                true => list.split_off_first().map_or(0, |it| it.1),
                false => 0,
            };
            let number = combine(
                take(&mut own, order.is_le()),
                take(&mut others, order.is_ge()),
            );
            if number != 0 {
                both.push((place, number));
            }
        }
    }

    pub(super) fn write(&self, out: &mut Vec<u8>) {
        write_number(self.0.len() as u64, out);
        let mut previous = P::default();
        for &(place, number) in &self.0 {
            place.write(previous, out);
            write_number(number, out);
            previous = place;
        }
    }

    pub(super) fn read(bytes: &mut &[u8]) -> Option<Self> {
        let len = read_number(bytes).filter(|&len| len <= bytes.len() as u64 / 2)?;
        let mut numbers: Vec<(P, u64)> = Vec::with_capacity(len as usize);
        for _ in 0..len {
            let previous = numbers.last().map(|it| it.0);
            let place = P::read(previous.unwrap_or_default(), bytes)?;
            let number = read_number(bytes)?;
            if number == 0 || previous >= Some(place) {
                return None;
            }
            numbers.push((place, number));
        }
        Some(Self(numbers))
    }
}
