use super::*;
use crate::reading::sample::*;

const BIAS: u64 = 0x7000_0000;

fn busy(word: u64, bias: u64) -> Sample {
    let sample = Sample::new(word, bias).with_counters([1, 2, 3, 4]);
    sample.with_values(1, &[(8, 5), (16, 1)])
}

#[test]
fn each_version_has_its_own_header() {
    let (counters, bitmap) = (-0x100_i64 as u64, -0x80_i64 as u64);
    let names = BIAS + 0x200;
    let ends: [&[u64]; 4] = [
        &[11, counters, names, 1],
        &[1, 7, 11, counters, bitmap, names, 1],
        &[1, 7, 11, counters, bitmap, names, 0, 0, 2],
        &[1, 7, 0, 0, 0, 11, counters, bitmap, names, 0, 0, 2],
    ];
    for (raw, end) in (8..).zip(ends) {
        let sample = busy(raw, BIAS);
        let words = |words: &[u64]| bytemuck::cast_slice(words).to_vec();
        let expected = [
            words(&[0xff6c_7072_6f66_7281, raw, 16, 2, 0, 4, 0]),
            words(end),
            b"\x05\0\0\0\0\0\0\0build\0\0\0".into(),
            sample.records().into(),
            words(&[1, 2, 3, 4]),
            vec![0; if raw > 8 { 8 } else { 0 }],
            [NAMES, &[0; 5]].concat(),
            words(&[72 | 2 << 32, 1 << 32, 0, 1 | 1 << 32, 2, 8, 5, 16, 1]),
        ];
        assert_eq!(sample.file(), expected.concat(), "raw version {raw}");
    }
}

#[test]
fn a_file_decodes_to_what_was_encoded() {
    for word in [8, 9, 10, 11, 10 | IR_LEVEL | BYTE_COUNTERS | TEMPORAL] {
        let sample = busy(word, BIAS);
        let file = sample.file();
        assert_eq!(decode(&sample.layout(), &file), Some(sample.counts()));
        let (layout, frame, counts) = decode_file(&file).unwrap();
        assert_eq!(encode(&layout, &frame, &counts).concat(), file);
        let names = function_names(&layout).into_iter().map(|it| it.name);
        assert_eq!(names.collect::<Vec<_>>(), [b"main", b"leaf"]);
    }
}

#[test]
fn the_file_of_llvms_device_drain_is_encoded_again() {
    let file = std::fs::read("../tests/reference/classify.llvm23.gfx942.profraw").unwrap();
    let (layout, frame, counts) = decode_file(&file).unwrap();
    let values: Vec<_> = counts.counter_values(&layout).collect();
    assert_eq!(values, [128, 28, 34]);
    assert_eq!(function_names(&layout)[0].name, b"_Z8classifyPii");
    assert_eq!(encode(&layout, &frame, &counts).concat(), file);
}

#[test]
fn a_pool_of_another_build_is_not_decoded() {
    let layout = busy(10, BIAS).layout();
    let mut changed = busy(10, BIAS);
    changed.put_words(RECORDS + 8, &[78]);
    for other in [changed, busy(9, BIAS), busy(10 | IR_LEVEL, BIAS)] {
        assert_eq!(decode(&layout, &other.file()), None);
    }
    let file = busy(10, BIAS).file();
    assert_eq!(decode(&layout, &file[..file.len() - 8]), None);
}

#[test]
fn a_continuous_file_is_recognised_whichever_process_made_it() {
    let sample = busy(10, BIAS);
    let (layout, file) = (sample.layout(), sample.file());
    let own = Continuous {
        counters_offset: 128 + 16 + 128,
        bitmap_offset: 128 + 16 + 128 + 32,
        same_load: true,
    };
    assert_eq!(continuous_offsets(&layout, BIAS, &file), Some(own));
    let pool = continuous_offsets(&layout, 2 * BIAS, &file).unwrap();
    assert!(!pool.same_load && pool.counters_offset == own.counters_offset);
    let mut look_alike = busy(10, BIAS);
    look_alike.put_words(RECORDS, &[1]);
    assert_eq!(continuous_offsets(&look_alike.layout(), BIAS, &file), None);
}

#[test]
fn version_words_are_parsed_and_named() {
    let word: VersionWord = " 0X030000000000000A".parse().unwrap();
    assert_eq!(word.raw_version(), 10);
    assert_eq!(word.mode_names(), ["ir", "context-sensitive"]);
    let parse = str::parse::<VersionWord>;
    assert_eq!(parse("8").unwrap().mode_names(), ["front-end"]);
    assert_eq!(parse("12"), Err(VersionError::UnknownVersion(12)));
    assert_eq!(parse("ten"), Err(VersionError::NotANumber));
    let unknown = VersionError::UnknownFlags(0x1_0000_000a);
    assert_eq!(parse("0x10000000a"), Err(unknown));
}

#[test]
fn a_damaged_file_is_decoded_or_refused() {
    let mut random = fastrand::Rng::with_seed(2);
    let mut outcomes = [0; 2];
    for word in [8, 9, 10, 11, 11 | TEMPORAL, 10 | TEMPORAL | BYTE_COUNTERS] {
        let (own, sound) = (busy(word, BIAS).layout(), busy(word, BIAS).file());
        for _ in 0..2000 {
            let mut file = sound.clone();
            damage(&mut file, usize::MAX, &mut random);
            continuous_offsets(&own, BIAS, &file);
            assert!(decode(&own, &file).is_none_or(|counts| counts.fits(&own)));
            let decoded = decode_file(&file);
            outcomes[usize::from(decoded.is_some())] += 1;
            let Some((layout, frame, counts)) = decoded else {
                continue;
            };
            function_names(&layout);
            counts.clone().add(&counts, &layout);
            assert!(counts.since(&counts, &layout).is_some());
            let again = encode(&layout, &frame, &counts).concat();
            assert!(again.len() >= counts.counters.len() + frame.records.len());
        }
    }
    assert!(outcomes.iter().all(|&count| count > 1000), "{outcomes:?}");
}
