//! Value profiles in a file: a `ValueProfData` for each function that has value sites.

use super::{Layout, Seen, Values, word_at};

pub(super) fn encode(layout: &Layout, values: &Values) -> Vec<u8> {
    let mut out = Vec::new();
    for function in layout.value_functions() {
        let start = out.len();
        out.extend([0; 4]);
        out.extend((function.kinds().count() as u32).to_le_bytes());
        for (kind, sites) in function.kinds() {
            out.extend((kind as u32).to_le_bytes());
            out.extend((sites.len() as u32).to_le_bytes());
            let lengths = out.len();
            out.resize(lengths + sites.len().next_multiple_of(8), 0);
            for (site, list) in values.within(sites.clone()) {
                out[lengths + (site - sites.start) as usize] = list.len() as u8;
                for seen in list {
                    out.extend(seen.value.to_le_bytes());
                    out.extend(seen.count.to_le_bytes());
                }
            }
        }
        let total = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&total.to_le_bytes());
    }
    out
}

pub(super) fn decode(layout: &Layout, mut bytes: &[u8]) -> Option<Values> {
    let mut values = Values::default();
    // A file made in continuous mode ends before its value profiles.
    if bytes.is_empty() {
        return Some(values);
    }
    for function in layout.value_functions() {
        // The total size and the number of kinds, which both follow from the record.
        bytes.split_off(..8)?;
        for (kind, sites) in function.kinds() {
            let expected = kind as u64 | (sites.len() as u64) << 32;
            if word_at(bytes.split_off(..8)?, 0) != expected {
                return None;
            }
            let lengths = bytes.split_off(..sites.len().next_multiple_of(8))?;
            for (site, &len) in sites.zip(lengths) {
                let pairs = bytes.split_off(..16 * usize::from(len))?.chunks_exact(16);
                let list = pairs.map(|pair| Seen {
                    value: word_at(pair, 0),
                    count: word_at(pair, 8),
                });
                values.set(site, list.collect());
            }
        }
    }
    Some(values)
}
