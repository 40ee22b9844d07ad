//! The names of a file's HIP kernels, by the handles that the host code launches them with.

use std::collections::HashMap;

use iced_x86::Register;
use object::{LittleEndian as LE, elf};

use super::constants::Constants;
use super::program::Program;
use crate::module::dynamic::{Dynamic, is_defined};
use crate::module::elf::{Elf, string_in};

pub(super) const REGISTER: &str = "__hipRegisterFunction";

/// The address of the name for each handle.
///
/// The file's constructor calls `__hipRegisterFunction(module, handle, name, name, ...)` for each
/// kernel, which `strip` cannot remove. A handle that the linker has copied into an executable
/// is not registered there, but is a dynamic symbol with the kernel's name.
pub(super) fn of(program: &Program<'_>, dynamic: &Dynamic<'_>) -> HashMap<u64, u64> {
    let strings = dynamic.strings().unwrap_or_default().address;
    let symbols = dynamic.symbols().unwrap_or_default().into_iter();
    let mut names: HashMap<_, _> = symbols
        .filter(|it| is_defined(it) && it.st_type() == elf::STT_OBJECT && it.st_size.get(LE) == 8)
        .map(|it| {
            (
                it.st_value.get(LE),
                strings.wrapping_add(it.st_name.get(LE).into()),
            )
        })
        .collect();

    let mut calls = program
        .calls_of(REGISTER)
        .into_iter()
        .map(|site| site.call)
        .peekable();
    while let Some(&first) = calls.peek() {
        let mut constants = Constants::new(program);
        for instruction in program.function(first).unwrap_or_default() {
            if calls.next_if_eq(&instruction.ip()).is_some() {
                names.extend(
                    constants
                        .get(Register::RSI)
                        .zip(constants.get(Register::RCX)),
                );
            }
            constants.step(&instruction);
        }
        calls.next_if_eq(&first);
    }
    names
}

pub(super) fn name_at(elf: &Elf<'_>, address: u64) -> Option<Vec<u8>> {
    const MAX_NAME_BYTES: u64 = 64 << 10;
    let bytes = elf.bytes_from(address, MAX_NAME_BYTES)?;
    Some(string_in(&bytes, 0, bytes.len()).into())
}
