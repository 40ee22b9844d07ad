//! The ELF readers on a hand-made image. Real compilers' output is in the end-to-end tests.

use std::fs::File;
use std::io::Write;

use collector_common::SiteKind;
use object::elf::{EM_AMDGPU, EM_X86_64};

use super::elf::slice_reader;
use super::*;
use crate::format::profraw::VersionError;
use crate::format::{LayoutError, Region, Sections, function_names};
use crate::reading::sample::*;

const SYMBOLS: u64 = 0x800;
const HASH: u64 = 0x8c0;
const STRINGS: u64 = 0x900;
const DYNAMIC: u64 = 0xa80;
const WORD: u64 = 0xaf0;
const SECTIONS: u64 = 0xb00;
const CODE: u64 = 0x140;
const FRAME_INDEX: u64 = 0x100;

/// Makes a [`Sample`] an ELF file whose offsets are its addresses, with no `.symtab`. Only its code
/// gives the version word.
fn elf_file(word: u64, machine: u16) -> Vec<u8> {
    let mut file = Sample::new(word, 0);
    let Sections {
        records,
        counters,
        bitmap,
        names,
        ..
    } = file.sections;
    let mut strings = vec![0];
    let mut string = |text: &str| {
        strings.extend([text.as_bytes(), &[0]].concat());
        (strings.len() - text.len() - 1) as u64
    };
    let half = records.len / 2;
    let symbols = [
        ("exit", CODE, 0),
        ("__profd_main", RECORDS, half),
        ("__profd_leaf", RECORDS + half, half),
        ("__profc_main", COUNTERS, 32),
        ("__llvm_prf_nm", names.address, names.len),
    ];
    for ((name, address, len), index) in symbols.into_iter().zip(1..) {
        let global_function = 0x12 << 32 | 1 << 48;
        file.put_words(
            SYMBOLS + 24 * index,
            &[string(name) | global_function, address, len],
        );
    }
    file.put(HASH, bytemuck::cast_slice(&[1_u32, 6, 5, 0, 0, 1, 2, 3, 4]));
    let sections = [
        ("data", records),
        ("cnts", counters),
        ("bits", bitmap),
        ("names", names),
    ];
    for ((name, Region { address, len }), index) in sections.into_iter().zip(2..) {
        let name = string(&format!("__llvm_prf_{name}")) | 1 << 32;
        file.put_words(SECTIONS + 64 * index, &[name, 2, address, address, len]);
    }
    file.put_words(SECTIONS + 64, &[3 << 32, 0, 0, STRINGS, 0x180]);
    file.put(STRINGS, &strings);
    file.put_words(DYNAMIC, &[4, HASH, 5, STRINGS, 6, SYMBOLS, 10, 0x180]);
    file.put(names.address, NAMES);
    file.put_words(WORD, &[word]);

    // movabs rax, MAGIC; ret; mov rax, [rip + WORD]; ret
    file.put(CODE, b"\x48\xb8\x81rforpl\xff\xc3\x48\x8b\x05\0\0\0\0\xc3");
    file.put(CODE + 14, &((WORD - CODE - 18) as u32).to_le_bytes());
    file.put(
        FRAME_INDEX,
        bytemuck::cast_slice(&[0x3b03_1b01_u32, 0, 2, 0x40, 0, 0x4b, 0]),
    );

    file.put(0, b"\x7fELF\x02\x01\x01");
    let sizes = [0x3f | 64 << 32 | 56 << 48, 3 | 64 << 16 | 6 << 32 | 1 << 48];
    file.put_words(
        16,
        &[3 | u64::from(machine) << 16 | 1 << 32, 0, 64, SECTIONS],
    );
    file.put_words(48, &sizes);
    let segments = [
        (1 | 7 << 32, 0, SECTIONS),
        (2, DYNAMIC, 80),
        (0x6474_e550, FRAME_INDEX, 28),
    ];
    for ((kind, at, len), index) in segments.into_iter().zip(0..) {
        file.put_words(64 + 56 * index, &[kind, at, at, at, len, len]);
    }
    file.image
}

fn host(file: &[u8], stated: StatedVersion) -> Option<HostFile> {
    HostFile::analyse(&slice_reader(file), file.len() as u64, [0; 2], stated)
}

fn device(image: &[u8], source: Option<&[u8]>, stated: StatedVersion) -> Option<CodeObject> {
    CodeObject::analyse(&slice_reader(image), &|| source.map(Vec::from), stated)
}

fn stated(word: u64) -> StatedVersion {
    let word = word.try_into().ok();
    StatedVersion {
        host: word,
        device: word,
    }
}

fn host_word(file: &[u8], stated: StatedVersion) -> Result<u64, LayoutError> {
    let layout = host(file, stated).unwrap().layout.unwrap()?;
    Ok(layout.version.word())
}

#[test]
fn evidence_of_the_version_word_beats_a_stated_one() {
    for word in [8, 9 | IR_LEVEL, 10 | BYTE_COUNTERS, 11] {
        let mut file = elf_file(word, EM_X86_64);
        assert_eq!(host_word(&file, stated(10)), Ok(word));
        file[CODE as usize] = 0;
        assert_eq!(host_word(&file, stated(0)), Err(LayoutError::NoHostVersion));
        assert_eq!(host_word(&file, stated(word)), Ok(word));
    }
}

#[test]
fn a_word_that_is_unknown_or_contradicts_the_sections_is_refused() {
    let with_word = |word| {
        let mut file = elf_file(10, EM_X86_64);
        file[WORD as usize] = word;
        host_word(&file, stated(10)).unwrap_err()
    };
    assert_eq!(with_word(12), VersionError::UnknownVersion(12).into());
    assert!(matches!(with_word(8), LayoutError::MisfitSection { .. }));
    assert!(matches!(with_word(11), LayoutError::MisfitSection { .. }));
}

#[test]
fn a_record_that_points_outside_the_counters_is_refused() {
    let mut sample = Sample::new(10, 0);
    sample.sections.counters.len -= 8;
    let stray = sample.try_layout().unwrap_err();
    assert!(matches!(stray, LayoutError::StrayRecord { index: 1, .. }));
}

#[test]
fn exported_functions_are_found_by_either_hash_table() {
    let kinds = |file: &HostFile| file.functions.iter().map(|it| it.kind).collect::<Vec<_>>();
    let file = host(&elf_file(10, EM_X86_64), stated(0)).unwrap();
    assert_eq!(kinds(&file), [SiteKind::Exit]);

    let cache = FileCache::new(stated(0));
    let open = |path: &std::path::Path| cache.get(&File::open(path).unwrap()).unwrap().unwrap();
    let own = open("/proc/self/exe".as_ref());
    let linker = open(own.interpreter.as_ref().unwrap());
    assert!(linker.layout.is_none() && linker.host_list.is_some());
    assert!(kinds(&linker).contains(&SiteKind::HostLoader));
}

#[test]
fn a_changed_file_is_analysed_again() {
    let cache = FileCache::new(stated(0));
    let mut file = tempfile::tempfile().unwrap();
    assert!(cache.get(&file).unwrap().is_none());
    file.write_all(&elf_file(10, EM_X86_64)).unwrap();
    let [first, second] = [(); 2].map(|()| cache.get(&file).unwrap().unwrap());
    assert!(std::sync::Arc::ptr_eq(&first, &second));
}

#[test]
fn builds_that_differ_only_in_code_have_different_digests() {
    let mut file = elf_file(10, EM_X86_64);
    let digest = |file: &[u8]| host(file, stated(0)).unwrap().digest;
    let before = digest(&file);
    file[LEAF as usize] ^= 1;
    assert_ne!(digest(&file), before);
}

#[test]
fn a_code_object_is_the_same_without_its_file() {
    let file = elf_file(10, EM_AMDGPU);
    let image = &file[..SECTIONS as usize];
    let with_file = device(image, Some(&file), stated(0)).unwrap();
    assert_eq!(with_file.target, "gfx90a");
    assert_eq!(with_file.file.as_ref(), Some(&file));
    let mut changed = file.clone();
    changed[0x204] ^= 1;
    for source in [None, Some(&changed[..]), Some(image), Some(&[0; 4096])] {
        let without = device(image, source, stated(0)).unwrap();
        assert_eq!((without.digest, without.file), (with_file.digest, None));
        assert_eq!(without.layout.unwrap(), with_file.layout.clone().unwrap());
    }
}

#[test]
fn a_code_object_without_evidence_needs_a_stated_word() {
    let image = elf_file(11, EM_AMDGPU);
    let layout = |word| device(&image, None, stated(word)).unwrap().layout;
    assert_eq!(layout(0), Err(LayoutError::NoDeviceVersion));
    assert_eq!(layout(11).unwrap().functions(), 2);
}

#[test]
fn damaged_elf_files_are_analysed_or_refused() {
    let mut random = fastrand::Rng::with_seed(3);
    let mut outcomes = [0; 2];
    for round in 0..8000 {
        let sound = elf_file(10, [EM_X86_64, EM_AMDGPU][round % 2]);
        let mut file = sound.clone();
        let parts = [
            (0, 0x160),
            (RECORDS, 128),
            (SYMBOLS, 0x1a0),
            (DYNAMIC, 0x200),
        ];
        let (start, len) = parts[random.usize(..parts.len())];
        let mut tail = file.split_off(start as usize);
        damage(&mut tail, len, &mut random);
        file.extend(tail);

        let read_at = slice_reader(&file);
        if let Some(elf) = elf::Elf::open(&read_at, elf::Form::File(file.len() as u64), EM_X86_64) {
            runtime::functions(&elf);
        }
        let layouts = [
            host(&file, stated(0)).and_then(|it| it.layout),
            device(&file, None, stated(0)).map(|it| it.layout),
            device(&sound, Some(&file), stated(0)).map(|it| it.layout),
        ];
        for layout in layouts.into_iter().flatten() {
            outcomes[usize::from(layout.is_ok())] += 1;
            for function in layout.iter().flat_map(|it| function_names(it)) {
                assert!(function.counters.end <= layout.as_ref().unwrap().counters());
            }
        }
    }
    assert!(outcomes.iter().all(|&count| count > 300), "{outcomes:?}");
}
