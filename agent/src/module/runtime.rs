//! Recognising LLVM's profile runtime in a stripped file.

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::elf::Elf;
use super::{Function, Layout, code};
use crate::profraw::MAGIC;

/// `__llvm_profile_get_version` is at most three short functions after `__llvm_profile_get_magic`.
const NEIGHBOURHOOD_BYTES: u64 = 192;

/// The word that `__llvm_profile_get_version` loads.
pub(super) fn version_word(elf: &Elf<'_>) -> Option<u64> {
    let return_magic = [&[0x48, 0xb8][..], &MAGIC.to_le_bytes()].concat();
    code::find(elf, &return_magic).find_map(|address| {
        let code = code::decode(elf, address, NEIGHBOURHOOD_BYTES);
        let mut functions = code.split(|it| it.mnemonic() == Mnemonic::Ret);
        functions
            .next()
            .filter(|get_magic| essence(get_magic).len() == 1)?;
        elf.word_at(functions.take(3).find_map(loaded_address)?)
    })
}

pub(super) fn functions(_elf: &Elf<'_>, _layout: &Layout) -> Vec<Function> {
    Vec::new()
}

/// The variable whose value a function returns, if it does nothing else.
fn loaded_address(function: &[Instruction]) -> Option<u64> {
    let is_load =
        |it: &Instruction| it.code() == Code::Mov_r64_rm64 && it.op1_kind() == OpKind::Memory;
    match essence(function)[..] {
        [load] if is_load(&load) && load.is_ip_rel_memory_operand() => {
            Some(load.ip_rel_memory_address())
        }
        [take, load] if is_load(&load) && load.memory_base() == take.op0_register() => {
            match take.code() {
                Code::Lea_r64_m => Some(take.ip_rel_memory_address()),
                Code::Mov_rm64_imm32 | Code::Mov_r32_imm32 => take.try_immediate(1).ok(),
                _ => None,
            }
        }
        _ => None,
    }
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
