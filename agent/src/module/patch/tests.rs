//! Patched functions are run here, with no tracer, and must do what they did before.

use std::fs::File;

use fastrand::Rng;
use memmap2::{Mmap, MmapMut};
use nix::sys::signal::{SigSet, Signal};

use super::detour::PAGE;
use super::*;
use crate::module::{FileCache, StatedVersion};
use crate::sys::stub::call;

/// Where [`random_function`] keeps a constant, and a function that adds 7.
const CONSTANT: usize = 0x100;
const HELPER: usize = 0x110;
const UNUSED: usize = 0x200;

fn at(address: u64) -> Function {
    Function {
        kind: SiteKind::Exit,
        address,
    }
}

fn window(code: &[u8]) -> Option<u64> {
    let detour = Detour::within(code, 0x1000)?;
    Some(detour.replaced[0].address - 0x1000)
}

/// It computes something of its arguments through the flags, the red zone and scratch registers.
fn random_function(random: &mut Rng) -> Vec<u8> {
    let mut code = random
        .choice([&b""[..], b"\xf3\x0f\x1e\xfa"])
        .unwrap()
        .to_vec();
    code.extend(b"\x48\x89\xf8"); // mov rax, rdi
    let mut epilogue = vec![0xc3];
    for _ in 0..random.usize(1..8) {
        let to = |target: usize, len: usize| ((target - code.len() - len) as u32).to_le_bytes();
        let (step, undo): (Vec<u8>, &[u8]) = match random.u8(..9) {
            // push rbx; pop rbx
            0 => (b"\x53".into(), b"\x5b"),
            // sub rsp, 24; add rsp, 24
            1 => (b"\x48\x83\xec\x18".into(), b"\x48\x83\xc4\x18"),
            // add rax, [rip + CONSTANT]
            2 => ([&b"\x48\x03\x05"[..], &to(CONSTANT, 7)].concat(), b""),
            // cmp rdi, rsi; adc rax, rax
            3 => (b"\x48\x39\xf7\x48\x11\xc0".into(), b""),
            // mov [rsp - 128], rsi; add rax, [rsp - 128]
            4 => (b"\x48\x89\x74\x24\x80\x48\x03\x44\x24\x80".into(), b""),
            // test edi, esi; jz +3; xor rax, rsi
            5 => (b"\x85\xf7\x74\x03\x48\x31\xf0".into(), b""),
            6 => ([&b"\xe8"[..], &to(HELPER, 5)].concat(), b""),
            // mov R, rsi; add rax, R, for one of rcx, rdx and r8 to r11
            _ => match random.u8(..6) {
                low @ 0..2 => (
                    vec![0x48, 0x89, 0xf1 + low, 0x48, 0x01, 0xc8 + 8 * low],
                    b"",
                ),
                high => (
                    vec![0x49, 0x89, 0xee + high, 0x4c, 0x01, 0xb0 + 8 * high],
                    b"",
                ),
            },
        };
        code.extend(step);
        epilogue.splice(..0, undo.iter().copied());
    }
    code.extend(epilogue);
    code.resize(CONSTANT, 0xcc);
    code.extend(random.u64(..).to_le_bytes());
    code.resize(HELPER, 0xcc);
    code.extend(b"\x48\x83\xc0\x07\xc3");
    code.resize(PAGE as usize, 0xcc);
    code
}

fn scattered_rooms(random: &mut Rng) -> Vec<Room> {
    let starts = (UNUSED as u64..PAGE).step_by(16);
    let room = |address| Room {
        address,
        bytes: vec![0xcc; random.usize(6..16)],
    };
    starts.map(room).collect()
}

fn load(code: &[u8], edits: &[&Edit]) -> Mmap {
    let mut page = MmapMut::map_anon(code.len()).unwrap();
    page.copy_from_slice(code);
    for edit in edits {
        let bytes = &mut page[edit.address as usize..][..edit.patched.len()];
        assert_eq!(bytes, edit.original);
        bytes.copy_from_slice(&edit.patched);
    }
    page.make_exec().unwrap()
}

#[test]
fn a_patched_function_computes_the_same_and_keeps_the_signal_mask() {
    let mut random = Rng::with_seed(12);
    let mut patched = 0;
    for _ in 0..500 {
        let code = random_function(&mut random);
        let plan = PatchPlan::new(scattered_rooms(&mut random).into_iter(), &[at(0)], |_| {
            Detour::within(&code[..CONSTANT], 0)
        });
        let Ok(jumps) = plan.jumps_of(at(0)) else {
            continue;
        };
        patched += 1;
        let edits: Vec<_> = plan.stubs.iter().chain(jumps).collect();
        let (before, after) = (load(&code, &[]), load(&code, &edits));
        for blocked in [Signal::SIGURG, Signal::SIGUSR1] {
            let mask = SigSet::from(blocked);
            mask.thread_set_mask().unwrap();
            let arguments = [random.u64(..4), random.u64(..4)];
            assert_eq!(call(&after, arguments), call(&before, arguments));
            let now = SigSet::thread_get_mask().unwrap();
            assert!(now.iter().eq([blocked]));
        }
    }
    assert!(patched > 450, "{patched}");
}

#[test]
fn a_jump_spares_the_first_instruction_and_every_branch_target() {
    // push rbx; mov eax, 59; ret
    assert_eq!(window(b"\x53\xb8\x3b\0\0\0\xc3"), Some(1));
    // The same, and a loop that starts within the five bytes after the push.
    assert_eq!(window(b"\x53\x31\xc0\xff\xc0\x39\xf8\x75\xfa\xc3"), None);
    // An argument that has been overwritten could not be read at the hold.
    assert_eq!(window(b"\x31\xff\xb8\x3b\0\0\0\xc3"), None);
}

#[test]
fn a_short_function_is_patched_only_if_padding_follows() {
    assert_eq!(window(b"\xc3\xcc\xcc\xcc\xcc\xcc"), Some(0));
    assert_eq!(window(b"\xf3\x0f\x1e\xfa\xc3\x0f\x1f\x40\x00"), Some(4));
    assert_eq!(window(b"\xc3\x53\xb8\x3b\0\0\0\xc3"), None);
}

#[test]
fn no_jump_lies_across_two_pages() {
    let code = b"\x53\xb8\x3b\0\0\0\xb9\x3b\0\0\0\xc3";
    let detour = Detour::within(code, PAGE - 3).unwrap();
    assert_eq!(detour.replaced[0].address, PAGE + 3);
}

#[test]
fn an_empty_function_is_patched_at_all_its_callers_or_at_none() {
    let mut segment = vec![0xcc; 0x200];
    segment[..10].copy_from_slice(b"\xe8\xfb\0\0\0\xe9\xf6\0\0\0");
    segment[0x100] = 0xc3;
    let callers = |segment: &[u8]| {
        let replaced = Detour::at_callers(segment, 0x1000, 0x1100)?.replaced;
        Some(Vec::from_iter(replaced.iter().map(|it| it.address)))
    };
    assert_eq!(callers(&segment), Some(vec![0x1000, 0x1005]));
    segment[0xf0..][..2].copy_from_slice(b"\xeb\x0e");
    assert_eq!(callers(&segment), None);
}

#[test]
fn a_longer_plan_starts_with_the_shorter_one() {
    let plan = |functions: &[Function]| {
        let rooms = scattered_rooms(&mut Rng::with_seed(1));
        PatchPlan::new(rooms.into_iter(), functions, |function| {
            Detour::within(b"\x53\xb8\x3b\0\0\0\xc3", function.address)
        })
    };
    let (short, long) = (plan(&[at(0)]), plan(&[at(0), at(16)]));
    assert_eq!(short.jumps[0], long.jumps[0]);
    assert!(long.jumps_of(at(16)).is_ok());
    for (short, long) in short.stubs.iter().zip(&long.stubs) {
        assert!(short.address == long.address && long.patched.starts_with(&short.patched));
    }
}

#[test]
fn too_little_room_is_a_refusal() {
    let mut code = vec![0xcc; 400];
    code[0] = 0xc3;
    let plan = PatchPlan::of_code(&code, at(0));
    assert_eq!(plan.jumps_of(at(0)), Err(NoPatch::NoRoom));
}

#[test]
fn each_site_of_this_machines_libc_and_linker_can_be_patched() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    for name in ["/libc.so", "/ld-linux"] {
        let line = maps.lines().find(|line| line.contains(name)).unwrap();
        let opened = File::open(&line[line.find('/').unwrap()..]).unwrap();
        let file = FileCache::new(StatedVersion::default()).get(&opened);
        let plan = file.unwrap().unwrap().patch_plan(&opened, None).unwrap();
        assert!(!plan.jumps.is_empty());
        for (function, jumps) in &plan.jumps {
            assert!(jumps.is_ok(), "{name}: {function:?}");
        }
    }
}
