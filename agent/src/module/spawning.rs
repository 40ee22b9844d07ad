//! How a file's code can make a process or call exec, which a thread must be traced for.

use std::cell::LazyCell;

use collector_common::SiteKind;
use object::{LittleEndian as LE, elf};

use super::dynamic::Dynamic;
use super::elf::Elf;
use super::{Function, code, raw_exec};

/// Each way of glibc's to a new process passes one of these, or its [`FORK`].
const SPAWNERS: [(&str, SiteKind); 7] = [
    ("vfork", SiteKind::Spawn),
    ("posix_spawn", SiteKind::Spawn),
    ("posix_spawnp", SiteKind::Spawn),
    ("pidfd_spawn", SiteKind::Spawn),
    ("pidfd_spawnp", SiteKind::Spawn),
    ("system", SiteKind::Spawn),
    ("clone", SiteKind::Clone),
];
/// From glibc 2.34 the second calls the first, after the program's own handlers.
const FORK: [&str; 2] = ["_Fork", "fork"];
const GLIBC: &str = "gnu_get_libc_version";
const CALLS: [i64; 6] = [
    libc::SYS_clone,
    libc::SYS_clone3,
    libc::SYS_fork,
    libc::SYS_vfork,
    libc::SYS_execve,
    libc::SYS_execveat,
];
/// The byte before the constant in a `mov` to `eax`, `edi`, `rax` and `rdi`.
const MOVES: [u8; 4] = [0xb8, 0xbf, 0xc0, 0xc7];
const MAX_SEARCHED_BYTES: u64 = 1 << 30;

#[derive(Debug)]
pub(crate) enum Spawning {
    /// It is glibc, and these are its functions for a new process.
    Glibc(Vec<Function>),
    /// It leaves that to glibc, as far as the constants in its code show.
    ThroughGlibc,
    /// It has such system calls of its own, as Go's runtime does, or that cannot be ruled out.
    ByItself,
}

impl Spawning {
    pub(super) fn of(elf: &Elf<'_>) -> Self {
        let dynamic = Dynamic::of(elf);
        if !dynamic.lookup(GLIBC).is_empty() {
            return Self::Glibc(spawners(&dynamic));
        }
        let code = elf.segments.iter().filter(|it| it.executable);
        let bytes = code.map(|it| it.file_len).fold(0, u64::saturating_add);
        match bytes > MAX_SEARCHED_BYTES || makes_calls(elf, &dynamic) {
            true => Self::ByItself,
            false => Self::ThroughGlibc,
        }
    }
}

fn spawners(dynamic: &Dynamic<'_>) -> Vec<Function> {
    let fork = FORK.into_iter().find(|it| !dynamic.lookup(it).is_empty());
    let names = SPAWNERS
        .into_iter()
        .chain(fork.map(|it| (it, SiteKind::Spawn)));
    let versions = names.flat_map(|(name, kind)| {
        let functions =
            (dynamic.lookup(name).into_iter()).filter(|it| it.st_type() == elf::STT_FUNC);
        functions.map(move |symbol| Function {
            kind,
            address: symbol.st_value.get(LE),
        })
    });
    versions.collect()
}

fn makes_calls(elf: &Elf<'_>, dynamic: &Dynamic<'_>) -> bool {
    let slots = LazyCell::new(|| dynamic.slots_of("syscall"));
    let numbers = CALLS.map(|it| (it as u32).to_le_bytes());
    code::windows(elf, |it| it.executable, 4).any(|(start, bytes)| {
        let places = (numbers.iter()).flat_map(|it| memchr::memmem::find_iter(&bytes, it));
        let mut moves = places.filter(|&at| at > 0 && MOVES.contains(&bytes[at - 1]));
        moves.any(|at| {
            raw_exec::leads_to_system_call(elf, start.wrapping_add(at as u64 + 4), &slots)
        })
    })
}
