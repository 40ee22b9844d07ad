//! What must hold for any coverage mapping.

use std::path::Path;
use std::sync::Arc;

use crate::coverage::{Build, Corrections, Coverage, Mapping, Tally};
use crate::format::profraw::name_hash;
use crate::format::{CounterPlace, PackedMapping, VersionWord};

const UNIT_HEADER_BYTES: usize = 16;
const FUNCTION_HEADER_BYTES: usize = 28;
/// For each function.
const COUNTERS: usize = 64;

/// As a stored file, and as a raw version in one byte, the length of `__llvm_covmap` in two, that
/// section, and `__llvm_covfun`.
pub fn mapping(bytes: &[u8]) -> bool {
    for packed in PackedMapping::parse_file(bytes).unwrap_or_default() {
        let _ = packed.unpack();
    }
    let [version, low, high, ref sections @ ..] = *bytes else {
        return false;
    };
    let (Ok(version), Some((units, functions))) = (
        VersionWord::try_from(u64::from(version)),
        sections.split_at_checked(u16::from_le_bytes([low, high]).into()),
    ) else {
        return false;
    };
    let mut functions = functions.to_vec();
    point_at_first_unit(&mut functions, units);
    let Ok(mapping) = Mapping::parse(units, &functions, bytes).map(Arc::new) else {
        return false;
    };
    let places = (mapping.functions.iter().enumerate()).map(|(index, function)| {
        let own = index * COUNTERS..(index + 1) * COUNTERS;
        CounterPlace {
            name_hash: function.id.name_hash,
            hash: function.id.hash,
            counters: own.clone(),
            bitmap: own,
        }
    });
    let places: Vec<_> = places.collect();
    let noise = bytes.iter().copied().cycle().take(places.len() * COUNTERS);
    let bitmap: Vec<_> = noise.collect();
    let count = |&byte: &u8| u64::from(byte % 4) << (byte / 4);
    let build = Build {
        mapping: &mapping,
        version,
        places: &places,
        counters: &bitmap.iter().map(count).collect::<Vec<_>>(),
        bitmap: &bitmap,
        corrections: &Corrections::default(),
    };
    let [once, twice] = [1, 2].map(|times| {
        let mut tally = Tally::default();
        for _ in 0..times {
            tally.add(build, Path::to_path_buf);
        }
        tally.finish(|_| true)
    });
    assert_in_order(&once);
    assert_eq!(once.totals, twice.totals);
    true
}

/// A function names its unit by a hash, which no fuzzer would hit.
fn point_at_first_unit(mut functions: &mut [u8], units: &[u8]) -> Option<()> {
    let length_at = |bytes: &[u8], at: usize| {
        Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    };
    let files = (units.get(UNIT_HEADER_BYTES..)?).get(..length_at(units, 4)?)?;
    let hash = name_hash(files).to_le_bytes();
    loop {
        let unit = FUNCTION_HEADER_BYTES - hash.len()..FUNCTION_HEADER_BYTES;
        functions.get_mut(unit)?.copy_from_slice(&hash);
        let len = FUNCTION_HEADER_BYTES + length_at(functions, 8)?;
        functions = functions.get_mut(len.next_multiple_of(8)..)?;
    }
}

fn assert_in_order(coverage: &Coverage) {
    for file in &coverage.files {
        assert!(file.segments.is_sorted_by_key(|it| it.start));
        assert!((file.runs.iter()).all(|run| (1..=run.last).contains(&run.first)));
        assert!(file.runs.is_sorted_by(|one, next| one.last < next.first));
        let summary = file.summary;
        let ratios = [
            summary.lines,
            summary.functions,
            summary.regions,
            summary.branches,
            summary.mcdc,
        ];
        assert!(ratios.iter().all(|it| it.covered <= it.count));
    }
}
