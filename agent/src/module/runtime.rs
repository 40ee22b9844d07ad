//! Recognising LLVM's profile runtime, and a C library's system calls, in a stripped file.

use collector_common::SiteKind;
use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};
use memchr::memmem;

use super::Function;
use super::code::{self, FunctionStarts};
use super::dynamic::Dynamic;
use super::elf::{Elf, string_in};
use super::runtime_use::Requests;
use crate::format::Region;
use crate::format::profraw::MAGIC;

/// `__llvm_profile_get_version` is among the three short functions that follow
/// `__llvm_profile_get_magic` in their object file.
const NEIGHBOURS: usize = 3;
const NEIGHBOURHOOD_BYTES: u64 = 192;
/// The runtime has about 40 kB of code, which linkers keep together.
const RUNTIME_REACH: u64 = 128 << 10;
/// More than any function that is looked for.
const MAX_FUNCTION_BYTES: u64 = 4096;
const MAX_WRAPPER_BYTES: u64 = 512;
/// How many places that look right are examined. Real files have a few, or some thousand for a
/// system call.
const MAX_CANDIDATES: usize = 1 << 14;

/// Part of an error message that only `__llvm_profile_merge_from_buffer` prints.
const MERGE_MESSAGE: &[u8] = b"not support profile merging at runtime";
/// Part of a warning that only `__llvm_profile_set_file_object` prints.
const FILE_OBJECT_MESSAGE: &[u8] = b"__llvm_profile_set_file_object(fd=";

const WRAPPED_CALLS: [i64; 4] = [
    libc::SYS_execve,
    libc::SYS_execveat,
    libc::SYS_exit_group,
    libc::SYS_prctl,
];

const ENDBR64: [u8; 4] = [0xf3, 0x0f, 0x1e, 0xfa];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// `__llvm_profile_get_version`.
struct VersionGetter {
    /// Its first load, which a landing pad or a frame set-up may precede.
    body: u64,
    /// None if the word is exported, as in a shared library before LLVM 17.
    variable: Option<u64>,
}

/// The value of `__llvm_profile_raw_version`.
pub(super) fn version_word(elf: &Elf<'_>) -> Option<u64> {
    elf.word_at(version_getter(elf)?.variable?)
}

/// Every address is a function's start according to the unwinder's index.
pub(super) fn functions(elf: &Elf<'_>) -> Vec<Function> {
    let Some(starts) = FunctionStarts::of(elf) else {
        return Vec::new();
    };
    let mut found = Vec::new();
    if let Some(getter) = version_getter(elf).and_then(|it| starts.onwards(it.body).next()) {
        let merge = merge(elf, &starts, getter.address).map(|it| (SiteKind::Merge, it));
        let reset = reset(elf, &starts, getter.address).map(|it| (SiteKind::Reset, it));
        let both = merge.into_iter().chain(reset);
        found.extend(both.map(|(kind, address)| Function { kind, address }));
    }
    if !Dynamic::of(elf).needs_libraries() {
        found.extend(system_call_wrappers(elf, &starts));
    }
    found.sort();
    found
}

/// Every address is a function's start according to the unwinder's index.
pub(super) fn requests(elf: &Elf<'_>) -> Option<Requests> {
    let starts = FunctionStarts::of(elf)?;
    let getter = starts.onwards(version_getter(elf)?.body).next()?.address;
    Some(Requests {
        merge: merge(elf, &starts, getter),
        set_file_object: set_file_object(elf, &starts, getter),
        set_value_sites: set_value_sites(elf, &starts, getter),
    })
}

/// glibc's dynamic linker has a `munmap` of its own, which does nothing but the system call.
pub(super) fn linker_unmap(elf: &Elf<'_>) -> Option<Function> {
    let (kind, address) = (SiteKind::Unmap, bare_system_call(elf, libc::SYS_munmap)?);
    Some(Function { kind, address })
}

/// The one function that starts by making this system call.
pub(super) fn bare_system_call(elf: &Elf<'_>, number: i64) -> Option<u64> {
    let body = [&[0xb8][..], &(number as u32).to_le_bytes(), &SYSCALL].concat();
    let [address] = code::find(elf, &body).take(2).collect::<Vec<_>>()[..] else {
        return None;
    };
    let start = FunctionStarts::of(elf)?.onwards(address).next()?.address;
    // Every process has a linker, and the decoder would first have to build its tables.
    let is_first = match address - start {
        0 => true,
        4 => elf.value_at(start) == Some(ENDBR64),
        _ => false,
    };
    is_first.then_some(address)
}

fn version_getter(elf: &Elf<'_>) -> Option<VersionGetter> {
    let return_magic = [&[0x48, 0xb8][..], &MAGIC.to_le_bytes()].concat();
    let mut candidates = code::find(elf, &return_magic).take(MAX_CANDIDATES);
    candidates.find_map(|address| {
        let mut functions = short_functions(elf, address);
        functions.next().filter(|get_magic| get_magic.len() == 1)?;
        (functions.take(NEIGHBOURS)).find_map(|function| as_getter(&function))
    })
}

/// The essence of each function from `start` on, up to its first return or jump.
fn short_functions(elf: &Elf<'_>, start: u64) -> impl Iterator<Item = Vec<Instruction>> {
    let (bytes, mut at) = (
        elf.bytes_from(start, NEIGHBOURHOOD_BYTES)
            .unwrap_or_default(),
        0,
    );
    let functions = std::iter::from_fn(move || {
        // mold 1 pads with zeros, which decode to instructions that can run into the next function.
        at += bytes[at..].iter().take_while(|&&byte| byte == 0).count();
        let address = start.wrapping_add(at as u64);
        let mut code = Vec::new();
        for instruction in Decoder::with_ip(64, &bytes[at..], address, DecoderOptions::NONE) {
            at += instruction.len();
            match instruction.mnemonic() {
                Mnemonic::INVALID => break,
                Mnemonic::Ret => return Some(essence(&code)),
                // A jump alone is gold's padding. A function that ends in one is no getter.
                Mnemonic::Jmp if essence(&code).is_empty() => return Some(Vec::new()),
                Mnemonic::Jmp => return Some(essence(&[&code[..], &[instruction]].concat())),
                _ => code.push(instruction),
            }
        }
        None
    });
    functions.filter(|function| !function.is_empty())
}

/// Recognises a function that returns a variable's value and does nothing else.
fn as_getter(function: &[Instruction]) -> Option<VersionGetter> {
    let is_direct = |it: &Instruction| is_load(it) && it.is_ip_rel_memory_operand();
    let variable = match function {
        [load] if is_direct(load) => Some(load.ip_rel_memory_address()),
        [take, load] if is_load(load) && load.memory_base() == take.op0_register() => {
            match is_direct(take) {
                true => None,
                false => Some(code::constant(take)?),
            }
        }
        _ => return None,
    };
    let body = function.first()?.ip();
    Some(VersionGetter { body, variable })
}

fn merge(elf: &Elf<'_>, starts: &FunctionStarts, get_version: u64) -> Option<u64> {
    let is_message = |address| {
        let text = elf.bytes_from(address, 256).unwrap_or_default();
        memmem::find(string_in(&text, 0, text.len()), MERGE_MESSAGE).is_some()
    };
    let calls = code::calls_near(elf, get_version, RUNTIME_REACH)?;
    let mut callers: Vec<_> = (calls.iter().filter_map(|&it| starts.onwards(it).next())).collect();
    callers.dedup();
    let merge = callers.into_iter().find(|&caller| {
        let code = instructions(elf, caller);
        let first_call = code.iter().find(|it| it.mnemonic() == Mnemonic::Call);
        first_call.is_some_and(|call| call.near_branch_target() == get_version)
            && code.iter().filter_map(code::constant).any(is_message)
    });
    merge.map(|function| function.address)
}

/// The function that takes the address of its warning, which has a prefix of some length.
fn set_file_object(elf: &Elf<'_>, starts: &FunctionStarts, get_version: u64) -> Option<u64> {
    const MAX_PREFIX: u64 = 32;
    let message = code::find_in(elf, |it| !it.writable, FILE_OBJECT_MESSAGE).next()?;
    let before = elf.bytes_at(message.checked_sub(MAX_PREFIX)?, MAX_PREFIX)?;
    let text = message - before.iter().rev().take_while(|&&it| it != 0).count() as u64;
    let (start, bytes) = code::near(elf, get_version, RUNTIME_REACH)?;
    let lea = memchr::memchr_iter(0x8d, &bytes).find_map(|at| {
        let distance = i32::from_le_bytes(*bytes.get(at + 2..)?.first_chunk()?);
        let address = start + at as u64;
        let target = address.wrapping_add(6).wrapping_add_signed(distance.into());
        (bytes[at + 1] & 0xc7 == 0x05 && (text..=message).contains(&target)).then_some(address)
    });
    Some(starts.onwards(lea?).next()?.address)
}

/// It only stores its third argument in a record's array of two-byte numbers.
fn set_value_sites(elf: &Elf<'_>, starts: &FunctionStarts, get_version: u64) -> Option<u64> {
    const STORE_DX_INDEXED: [u8; 3] = [0x66, 0x89, 0x54];
    let is_setter = |function: &Region| {
        let code = instructions(elf, *function);
        let mut parts = code.split(|it| it.mnemonic() == Mnemonic::Ret).map(essence);
        matches!(parts.next().as_deref(), Some([_, store])
            if store.op1_register() == Register::DX
                && (store.memory_base(), store.memory_index_scale()) == (Register::RDI, 2))
    };
    let (start, bytes) = code::near(elf, get_version, RUNTIME_REACH)?;
    let stores = memmem::find_iter(&bytes, &STORE_DX_INDEXED).take(MAX_CANDIDATES);
    let holders = stores.filter_map(|at| starts.onwards(start + at as u64).next());
    let setters = holders.filter(is_setter).map(|it| it.address);
    setters.min_by_key(|address| address.abs_diff(get_version))
}

/// It follows `__llvm_profile_get_version` unless the linker dropped it. It asks for the bounds of
/// the counters and the records, then clears the count of each value node and moves to the next.
fn reset(elf: &Elf<'_>, starts: &FunctionStarts, get_version: u64) -> Option<u64> {
    let next = starts.onwards(get_version).nth(1)?;
    let code = instructions(elf, next);
    let calls = code.iter().filter(|it| it.mnemonic() == Mnemonic::Call);
    let clears_nodes = code.array_windows().any(|[clear, advance]| {
        clear.code() == Code::Mov_rm64_imm32
            && (clear.memory_displacement64(), code::constant(clear)) == (8, Some(0))
            && is_load(advance)
            && (advance.memory_base(), advance.memory_displacement64()) == (clear.memory_base(), 16)
    });
    (clears_nodes && calls.count() >= 4).then_some(next.address)
}

fn system_call_wrappers(elf: &Elf<'_>, starts: &FunctionStarts) -> Vec<Function> {
    let sites = code::find(elf, &SYSCALL).take(MAX_CANDIDATES);
    let mut holders: Vec<_> = sites.filter_map(|it| starts.onwards(it).next()).collect();
    holders.dedup();
    holders.retain(|function| function.len <= MAX_WRAPPER_BYTES);
    let wrapper = |function: Region| {
        let code = essence(&instructions(elf, function));
        let call = code
            .iter()
            .position(|it| it.mnemonic() == Mnemonic::Syscall)?;
        let is_straight = code[..call]
            .iter()
            .all(|it| it.mnemonic() != Mnemonic::Call);
        let number = code[..call]
            .iter()
            .rev()
            .filter_map(code::constant)
            .map(|it| it as i64);
        let number = number.take(2).find(|it| WRAPPED_CALLS.contains(it));
        let halts = code.iter().any(|it| it.mnemonic() == Mnemonic::Hlt);
        let kind = match number.filter(|_| is_straight)? {
            libc::SYS_execve if call == 1 => SiteKind::Exec,
            libc::SYS_execveat => SiteKind::ExecDescriptor,
            libc::SYS_prctl => SiteKind::Sandbox,
            libc::SYS_exit_group if halts => SiteKind::ImmediateExit,
            _ => return None,
        };
        let address = function.address;
        Some(Function { kind, address })
    };
    holders.into_iter().filter_map(wrapper).collect()
}

fn instructions(elf: &Elf<'_>, function: Region) -> Vec<Instruction> {
    code::decode(elf, function.address, function.len.min(MAX_FUNCTION_BYTES))
}

fn is_load(instruction: &Instruction) -> bool {
    instruction.code() == Code::Mov_r64_rm64 && instruction.op1_kind() == OpKind::Memory
}

/// A function without its padding, landing pad and frame pointer.
fn essence(function: &[Instruction]) -> Vec<Instruction> {
    let is_ceremony = |it: &&Instruction| {
        matches!(
            it.mnemonic(),
            Mnemonic::Nop | Mnemonic::Int3 | Mnemonic::Endbr64
        ) || it.op0_register() == Register::RBP
    };
    function
        .iter()
        .filter(|it| !is_ceremony(it))
        .copied()
        .collect()
}
