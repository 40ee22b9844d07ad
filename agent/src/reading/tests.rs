use super::sample::*;
use super::*;
use crate::format::Counts;
use crate::format::profraw::encode;
use crate::process::Address;

const BIAS: u64 = 0x7000_0000;
const OTHER_BIAS: u64 = 0x9000_0000;

fn sample(flags: u64) -> Sample {
    Sample::new(10 | flags, BIAS)
}

fn list(counts: &Counts, site: u32) -> Vec<(u64, u64)> {
    let lists = counts.values.within(site..site + 1);
    let seen = lists.flat_map(|(_, list)| list);
    seen.map(|seen| (seen.value, seen.count)).collect()
}

fn words(counts: &Counts) -> Vec<u64> {
    counts.counter_values(&sample(0).layout()).collect()
}

#[test]
fn every_raw_version_is_read() {
    for raw in 8..=11 {
        let sample = Sample::new(raw, BIAS).with_counters([1, 2, 3, 4]);
        let counts = sample.with_values(1, &[(8, 5), (16, 1)]).counts();
        assert_eq!(words(&counts), [1, 2, 3, 4]);
        assert_eq!(list(&counts, 0), []);
        assert_eq!(list(&counts, 1), [(8, 5), (16, 1)]);
    }
}

#[test]
fn a_module_that_has_not_run_is_zero() {
    for flags in [0, BYTE_COUNTERS, TEMPORAL, BYTE_COUNTERS | TEMPORAL] {
        let (mut sample, layout) = (sample(flags), sample(flags).layout());
        assert!(sample.counts().is_zero(&layout));
        sample.image[COUNTERS as usize + 31] ^= 0xff;
        assert!(!sample.counts().is_zero(&layout));
    }
}

#[test]
fn records_of_another_module_are_a_contradiction() {
    let mut other = sample(0);
    other.put_words(RECORDS + 8, &[78]);
    let result = read_frame(&other, &sample(0).layout(), BIAS);
    assert!(matches!(result, Err(ReadError::Contradiction(_))));
    let result = read_frame(&other, &other.layout(), OTHER_BIAS);
    assert!(matches!(result, Err(ReadError::Unreadable(_))));
}

#[test]
fn a_list_that_loops_is_a_contradiction() {
    for node in [NODES, 0xe00] {
        let mut sample = sample(0);
        sample.put_words(HEADS, &[BIAS + node]);
        sample.put_words(node, &[1, 1, BIAS + node]);
        let result = read_counts(&sample, &sample.layout(), &sample.place(), &sample.frame());
        assert!(matches!(result, Err(ReadError::Contradiction(_))));
    }
}

#[test]
fn a_frame_read_before_relocation_still_gives_the_final_file() {
    let relocated = sample(IR_LEVEL).with_values(0, &[(BIAS + LEAF, 3)]);
    let mut early = sample(IR_LEVEL);
    early.put_words(RECORDS + 32, &[0, 0]);
    let (layout, frame) = (early.layout(), early.frame());
    let counts = read_counts(&relocated, &layout, &relocated.place(), &frame).unwrap();
    assert_eq!(encode(&layout, &frame, &counts).concat(), relocated.file());
}

#[test]
fn continuous_counters_are_read_where_they_are_mapped() {
    let mut sample = sample(0).with_counters([1, 0, 0, 2]);
    sample.put_words(0xe00, &[1, 2, 3, 4, 0b10]);
    sample.put(BITMAP, &[0b01]);
    let place = Place {
        bias: BIAS,
        counters: Some(Address::loaded(BIAS, 0xe00)),
        bitmap: Some(Address::loaded(BIAS, 0xe20)),
    };
    let counts = read_counts(&sample, &sample.layout(), &place, &sample.frame()).unwrap();
    assert_eq!(
        (words(&counts), counts.bitmap.clone()),
        (vec![1, 2, 3, 4], vec![3])
    );
}

#[test]
fn adding_sums_counters_and_values_and_joins_bitmaps() {
    let mut one = sample(0).with_counters([1, 2, 3, 4]);
    let mut other = sample(0).with_counters([10, 0, 30, 0]);
    one.put(BITMAP, &[0b011]);
    other.put(BITMAP, &[0b110]);
    let mut sum = one.with_values(1, &[(8, 1), (9, 2)]).counts();
    let more = other.with_values(1, &[(7, 5), (8, 5)]).counts();
    sum.add(&more, &sample(0).layout());
    assert_eq!(words(&sum), [11, 2, 33, 4]);
    assert_eq!(sum.bitmap, [0b111]);
    assert_eq!(list(&sum, 1), [(8, 6), (9, 2), (7, 5)]);
}

#[test]
fn a_difference_is_refused_when_a_counter_fell() {
    let layout = sample(0).layout();
    let before = sample(0).with_counters([1, 2, 3, 4]);
    let before = before.with_values(1, &[(8, 2), (9, 4), (10, 9)]).counts();
    let now = sample(0).with_counters([5, 2, 3, 9]);
    let now = now
        .with_values(1, &[(8, 5), (9, 4), (10, 1), (11, 1)])
        .counts();
    let difference = now.since(&before, &layout).unwrap();
    assert_eq!(words(&difference), [4, 0, 0, 5]);
    assert_eq!(list(&difference, 1), [(8, 3), (11, 1)]);
    assert_eq!(before.since(&now, &layout), None);
}

#[test]
fn timestamps_are_neither_summed_nor_subtracted() {
    let layout = sample(TEMPORAL).layout();
    let counts = |counters| sample(TEMPORAL).with_counters(counters).counts();
    let mut sum = counts([5, 1, 0, 0]);
    sum.add(&counts([2, 3, 7, 1]), &layout);
    assert_eq!(words(&sum), [2, 4, 7, 1]);
    let difference = sum.since(&counts([5, 1, 7, 1]), &layout).unwrap();
    assert_eq!(words(&difference), [2, 3, 7, 0]);
}

#[test]
fn covered_bytes_merge_and_can_be_taken_out_again() {
    let layout = sample(BYTE_COUNTERS).layout();
    let counts = |word| {
        let counters = [word, u64::MAX, u64::MAX, u64::MAX];
        sample(BYTE_COUNTERS).with_counters(counters).counts()
    };
    let (own, pool) = (counts(!0x00_ffff), counts(!0xff_ff00));
    let mut merged = own.clone();
    merged.add(&pool, &layout);
    assert_eq!(merged, counts(!0xff_ffff));
    assert_eq!(own.since(&merged, &layout), Some(own.clone()));
    let foreign = pool.new_flags(&own, &layout);
    assert_eq!(foreign, counts(!0xff_0000));
    merged.without_flags(&foreign, &layout);
    assert_eq!(merged, own);
}

#[test]
fn rebasing_moves_call_targets_but_not_sizes() {
    let (from, to) = (sample(IR_LEVEL), Sample::new(10 | IR_LEVEL, OTHER_BIAS));
    // The second target is in another module, which the new load has replaced.
    let from = from.with_values(0, &[(BIAS + LEAF, 3), (OTHER_BIAS + LEAF, 4)]);
    let from = from.with_values(1, &[(BIAS + LEAF, 1)]);
    let mut counts = from.counts();
    counts.rebase(&from.frame(), &to.frame(), &from.layout());
    assert_eq!(list(&counts, 0), [(OTHER_BIAS + LEAF, 3), (0, 4)]);
    assert_eq!(list(&counts, 1), [(BIAS + LEAF, 1)]);
}

#[test]
fn damaged_memory_is_read_or_refused() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut outcomes = [0; 2];
    for round in 0..4000 {
        let sample = Sample::new(8 + round % 4, BIAS).with_values(0, &[(1, 1), (2, 2)]);
        let (mut sample, layout) = (sample, Sample::new(8 + round % 4, BIAS).layout());
        let mut tail = sample.image.split_off(RECORDS as usize);
        damage(&mut tail, (NODES + 48 - RECORDS) as usize, &mut random);
        sample.image.extend(tail);
        let reading = read_frame(&sample, &layout, BIAS).and_then(|frame| {
            let counts = read_counts(&sample, &layout, &sample.place(), &frame)?;
            let file = encode(&layout, &frame, &counts).concat();
            assert!(counts.fits(&layout) && file.len().is_multiple_of(8));
            Ok(())
        });
        outcomes[usize::from(reading.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?}");
}
