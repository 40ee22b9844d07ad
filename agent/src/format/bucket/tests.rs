use std::time::{Duration, SystemTime};

use super::keys::{self, WindowKey};
use super::*;
use crate::format::{Flight, Identity, ModuleEntry, profraw};
use crate::reading::sample::{BITMAP, BYTE_COUNTERS, COUNTERS, IR_LEVEL, LEAF, Sample, TEMPORAL};

fn split(sample: &Sample) -> (Blank, Executions) {
    Blank::split(profraw::decode_file(&sample.file()).unwrap()).unwrap()
}

fn calls_leaf(word: u64, bias: u64, times: u64) -> Sample {
    let sample = Sample::new(word, bias).with_counters([times, 0, 0, 2 * times]);
    let sample = sample.with_values(0, &[(bias + LEAF, times), (0x7777_0000, 1)]);
    sample.with_values(1, &[(24, times)])
}

fn part(sample: &Sample) -> Part {
    let (blank, executions) = split(sample);
    let module = r#"{"target": "host", "uri": "file:///a", "digest": "d"}"#;
    Part {
        build: blank.id(),
        module: serde_json::from_str::<ModuleEntry>(module).unwrap(),
        source: Source::default(),
        start: None,
        end: SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000),
        runs: 1,
        marks: Marks::default(),
        executions,
    }
}

#[test]
fn loads_at_different_addresses_have_one_build_and_add_up() {
    for word in (8..=11).map(|raw| raw | IR_LEVEL) {
        let (blank, mut sum) = split(&calls_leaf(word, 0x10000, 3));
        let (other, more) = split(&calls_leaf(word, 0x7f00_0000, 40));
        assert_eq!(blank.encode(), other.encode());
        sum.add(&more);
        let blank = Blank::decode(other.id(), &blank.encode().unwrap()).unwrap();
        let (layout, frame, counts) = profraw::decode_file(&blank.profile(&sum).unwrap()).unwrap();
        assert!(counts.counter_values(&layout).eq([43, 0, 0, 86]));
        let shape = layout.record_shape();
        let leaf = shape.function(&frame.records[shape.bytes..]);
        let values: Vec<Vec<_>> = (counts.values.within(0..2))
            .map(|(_, list)| list.iter().map(|it| (it.value, it.count)).collect())
            .collect();
        assert_eq!(values, [vec![(0, 2), (leaf, 43)], vec![(24, 43)]]);
    }
}

#[test]
fn a_counter_that_falls_is_not_counted_again() {
    let (mut highest, mut sum) = (Executions::default(), Executions::default());
    let reading = |times| split(&Sample::new(10, 0).with_counters([times, 1, 0, 0])).1;
    for times in [5, 9, 7, 8, 12] {
        sum.add(&reading(times).beyond(&highest));
        highest.raise_to(&reading(times));
    }
    assert_eq!(sum, reading(12));
}

#[test]
fn a_flag_is_only_in_the_first_difference_that_has_it() {
    let reading = |covered: &[u64], bits: u8| {
        let mut sample = Sample::new(10 | BYTE_COUNTERS | TEMPORAL, 0);
        (covered.iter()).for_each(|index| sample.put(COUNTERS + 8 + index, &[0]));
        sample.put(BITMAP, &[bits]);
        sample
    };
    let (mut first, mut second) = (reading(&[0], 0b01), reading(&[0, 3], 0b11));
    first.put_words(COUNTERS, &[7]);
    second.put_words(COUNTERS, &[7]);
    let ((blank, first), (_, all)) = (split(&first), split(&second));
    let mut later = all.beyond(&first);
    assert_eq!(later, split(&reading(&[3], 0b10)).1);
    later.add(&first);
    let (_, _, counts) = profraw::decode_file(&blank.profile(&later).unwrap()).unwrap();
    assert_eq!(counts, second.counts());
}

#[test]
fn a_window_comes_back_whole_or_not_at_all() {
    let window = Window {
        service: "shop".into(),
        parts: vec![
            part(&calls_leaf(10, 0, 3)),
            part(&calls_leaf(8, 0, 1 << 40)),
        ],
        losses: Vec::new(),
    };
    let object = window.encode().unwrap();
    assert_eq!(Window::decode(&object), Ok(window));
    for at in 0..object.len() {
        let mut damaged = object.clone();
        damaged[at] ^= 4;
        assert!(Window::decode(&damaged).is_err() && Window::decode(&object[..at]).is_err());
    }
}

#[test]
fn an_object_that_would_unpack_to_much_is_refused_unread() {
    let mut object = Window::default().encode().unwrap();
    object.truncate(object.len() - 4);
    object[12..16].copy_from_slice(&u32::MAX.to_le_bytes());
    object.extend(crc32fast::hash(&object).to_le_bytes());
    let refusal = Window::decode(&object).unwrap_err();
    assert_eq!(refusal, ObjectError::TooLarge(128 << 20));
}

#[test]
fn a_build_takes_neither_the_name_nor_the_counts_of_another() {
    let (words, counted) = split(&calls_leaf(10, 0, 1));
    let (bytes, _) = split(&Sample::new(10 | BYTE_COUNTERS, 0));
    assert!(Blank::decode(words.id(), &bytes.encode().unwrap()).is_err());
    assert_eq!(bytes.profile(&counted), Err(ObjectError::Misfit));
    assert!(words.fits(&counted) && !bytes.fits(&counted));
}

#[test]
fn calls_in_flight_are_known_once_a_sum_has_both_sides_of_each_cut() {
    let (mut earlier, mut later) = (part(&Sample::new(10, 0)), part(&Sample::new(10, 0)));
    (earlier.marks.seam, later.marks.seam) = (77, 77_u64.wrapping_neg());
    assert_eq!(later.marks.flight(), Flight::UNSEEN);
    later.add(&earlier);
    assert_eq!(later.marks.flight(), Flight::default());
}

#[test]
fn a_service_stays_one_plain_part_of_a_key() {
    let key = WindowKey {
        service: "../a b/%2e\n".into(),
        end: humantime::parse_rfc3339("2027-03-09T14:05:59.7Z").unwrap(),
        stream: "0f".into(),
        sequence: 12,
    };
    let text = "v1/windows/_._a_b__2e_/2027-03-09/140559.0f.12.window";
    assert_eq!(key.to_string(), text);
    assert_eq!(WindowKey::parse(text).unwrap().to_string(), text);
    assert_eq!(WindowKey::parse(&text.replace(".12.", ".012.")), None);
}

#[test]
fn a_service_is_the_unit_or_else_the_executable() {
    for (cgroup, service) in [
        ("/system.slice/shop@2.service/workers", "shop"),
        ("/user.slice/user@1000.service/app.slice/a.scope", "sh"),
        ("/user.slice/user@1000.service/app.slice/b.service", "b"),
        ("/", "sh"),
    ] {
        let process = Identity {
            cgroup: Some(cgroup.into()),
            executable: Some("/bin/sh (deleted)".into()),
            ..Identity::default()
        };
        assert_eq!(keys::service_of(&process), service);
    }
}
