//! A process's file in `state/`: what a later agent needs in order to go on counting.
//!
//! The encoding is postcard's, which has no field names. Any change to the order or the types of
//! the fields here needs a new version. No other code uses these structs for its own work.

use anyhow::bail;
use serde::{Deserialize, Serialize, Serializer};

use super::profraw::{self, Seen, Values};

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Account<'a> {
    pub(crate) file: String,
    #[serde(borrow)]
    pub(crate) loads: Vec<Load<'a>>,
    pub(crate) unloaded: Option<Total<'a>>,
    /// Everything so far, where the profile holds only a part of it.
    pub(crate) total: Option<Total<'a>>,
    pub(crate) refusal: Option<String>,
    pub(crate) is_inherited: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Load<'a> {
    pub(crate) image: u64,
    pub(crate) bias: u64,
    /// The device and the inode.
    pub(crate) file: Option<(u64, u64)>,
    #[serde(borrow)]
    pub(crate) foreign_counts: Option<Counts<'a>>,
    pub(crate) foreign_flags: Option<Counts<'a>>,
    pub(crate) awaited: Option<Counts<'a>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Total<'a> {
    #[serde(borrow)]
    pub(crate) frame: Frame<'a>,
    pub(crate) counts: Counts<'a>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Frame<'a> {
    bias: u64,
    #[serde(serialize_with = "at_once")]
    records: &'a [u8],
    vtables: &'a [u8],
    is_settled: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Counts<'a> {
    #[serde(serialize_with = "at_once")]
    counters: &'a [u8],
    bitmap: &'a [u8],
    uniform: &'a [u8],
    /// Each site, with its values and their counts.
    values: Vec<(u32, Vec<(u64, u64)>)>,
    #[serde(borrow)]
    later_frame: Option<Frame<'a>>,
}

/// postcard gives the same bytes as for a sequence, which it would go through one by one.
fn at_once<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
    out.serialize_bytes(bytes)
}

pub(crate) fn encode(accounts: &[Account<'_>]) -> Vec<u8> {
    postcard::to_stdvec(&(VERSION, accounts)).expect("a state has only plain fields")
}

pub(crate) fn decode(bytes: &[u8]) -> anyhow::Result<Vec<Account<'_>>> {
    let (version, rest): (u32, _) = postcard::take_from_bytes(bytes)?;
    if version != VERSION {
        bail!("it has version {version}, and this profdrain reads {VERSION}; upgrade profdrain");
    }
    Ok(postcard::from_bytes(rest)?)
}

impl<'a> From<&'a profraw::Frame> for Frame<'a> {
    fn from(frame: &'a profraw::Frame) -> Self {
        Self {
            bias: frame.bias,
            records: &frame.records,
            vtables: &frame.vtables,
            is_settled: frame.is_settled,
        }
    }
}

impl From<Frame<'_>> for profraw::Frame {
    fn from(frame: Frame<'_>) -> Self {
        Self {
            bias: frame.bias,
            records: frame.records.to_vec().into(),
            vtables: frame.vtables.into(),
            is_settled: frame.is_settled,
        }
    }
}

impl<'a> From<&'a profraw::Counts> for Counts<'a> {
    fn from(counts: &'a profraw::Counts) -> Self {
        let pairs = |list: &[Seen]| list.iter().map(|it| (it.value, it.count)).collect();
        let sites = counts.values.within(0..u32::MAX);
        Self {
            counters: &counts.counters,
            bitmap: &counts.bitmap,
            uniform: &counts.uniform,
            values: sites.map(|(site, list)| (site, pairs(list))).collect(),
            later_frame: counts.later_frame.as_ref().map(Into::into),
        }
    }
}

impl From<Counts<'_>> for profraw::Counts {
    fn from(counts: Counts<'_>) -> Self {
        let mut values = Values::default();
        for (site, pairs) in counts.values {
            let list = pairs
                .into_iter()
                .map(|(value, count)| Seen { value, count });
            values.set(site, list.collect());
        }
        Self {
            counters: counts.counters.into(),
            bitmap: counts.bitmap.into(),
            uniform: counts.uniform.into(),
            values,
            later_frame: counts.later_frame.map(Into::into),
        }
    }
}
