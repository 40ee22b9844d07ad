use fastrand::Rng;

use super::*;
use crate::reading::sample::damage;

const MANIFEST: &str = include_str!("../../../fuzz/seeds/manifest/killed.json");
const URIS: [&str; 2] = [
    include_str!("../../../fuzz/seeds/uri/file"),
    include_str!("../../../fuzz/seeds/uri/memory"),
];

const MAPPINGS: [&[u8]; 3] = [
    include_bytes!("../../../fuzz/seeds/mapping/clang18"),
    include_bytes!("../../../fuzz/seeds/mapping/clang22"),
    include_bytes!("../../../fuzz/seeds/mapping/rustc"),
];

const WINDOWS: [&[u8]; 2] = [
    include_bytes!("../../../fuzz/seeds/window/window"),
    include_bytes!("../../../fuzz/seeds/window/vtables"),
];

/// A test in which every input is refused, or none, would show little.
fn assert_both_outcomes(mut is_accepted: impl FnMut(&mut Rng) -> bool) {
    let mut random = Rng::with_seed(4);
    let accepted = (0..3000).filter(|_| is_accepted(&mut random)).count();
    assert!((150..2850).contains(&accepted), "{accepted} accepted");
}

/// Puts one of `pieces` in place of a few bytes.
fn splice(text: &str, pieces: &[&str], random: &mut Rng) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    let start = random.usize(..bytes.len());
    let end = bytes.len().min(start + random.usize(..4));
    bytes.splice(start..end, random.choice(pieces).unwrap().bytes());
    bytes
}

#[test]
fn any_list_ends_and_names_each_node_once() {
    assert_both_outcomes(|random| {
        let words: Vec<u64> = (0..64).map(|_| 8 * random.u64(..56)).collect();
        let mut bytes = bytemuck::cast_slice(&words).to_vec();
        for _ in 0..random.usize(..12) {
            bytes.resize(512, 0);
            damage(&mut bytes, 512, random);
        }
        list(&bytes)
    });
}

#[test]
fn any_uri_is_refused_or_can_be_spelled_again() {
    let pieces = [
        "",
        "%",
        "%00",
        "%zz",
        "#",
        "?",
        "&",
        "=",
        "0x",
        "-1",
        "é",
        "99999999999999999999",
    ];
    assert_both_outcomes(|random| uri(&splice(URIS[random.usize(..2)], &pieces, random)));
}

#[test]
fn any_manifest_is_refused_or_survives_a_rewrite() {
    let pieces = [
        "", "\"", "../", "/", "\\u0000", "-", "0", "99", "1e999", "null", "[", "\r\n",
    ];
    assert_both_outcomes(|random| manifest(&splice(MANIFEST, &pieces, random)));
}

#[test]
fn any_mapping_is_refused_or_gives_lines_in_order() {
    assert!(MAPPINGS.into_iter().all(mapping));
    assert_both_outcomes(|random| {
        let mut bytes = random.choice(MAPPINGS).unwrap().to_vec();
        for _ in 0..random.usize(1..5) {
            let at = random.usize(..bytes.len());
            bytes[at] = match random.u8(..3) {
                0 => random.u8(..),
                1 => random.u8(..8),
                _ => bytes[at] ^ 1 << random.u8(..8),
            };
        }
        mapping(&bytes)
    });
}

#[test]
fn any_window_or_profile_is_refused_or_survives_a_bucket() {
    assert!(WINDOWS.into_iter().all(window));
    assert_both_outcomes(|random| {
        let mut bytes = random.choice(WINDOWS).unwrap().to_vec();
        let len = bytes.len();
        damage(&mut bytes, len, random);
        window(&bytes)
    });
}

#[test]
fn a_manifest_may_name_any_signal() {
    assert!(manifest(
        MANIFEST
            .replace("\"signal\": 9", "\"signal\": 200")
            .as_bytes()
    ));
}

#[test]
fn a_program_without_instrumentation_has_no_profile() {
    assert!(!elf(&std::fs::read("/bin/true").unwrap()));
}
