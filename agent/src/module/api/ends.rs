//! Finding the instructions at which a call of a function ends.
//!
//! The kernel's return probes would need none of this, but they replace the return address, which
//! breaks C++ exceptions, `pthread_cancel` and backtraces that pass through the frame.

use std::collections::{BTreeSet, HashSet};

use iced_x86::{Code, Mnemonic};

use super::constants::Constants;
use super::program::{Program, branch_target, slot_of};

/// A function's own parts and those that it ends by jumping to.
const MAX_PARTS: usize = 32;
const MAX_ENDS: usize = 256;

/// Each `ret` that a call of the function at `entry` can end at, and each jump into another file.
pub(super) fn of(program: &Program<'_>, constants: &mut Constants<'_>, entry: u64) -> Vec<u64> {
    let mut ends = BTreeSet::new();
    let mut seen = HashSet::new();
    let mut parts = vec![entry];
    while let Some(address) = parts.pop().filter(|_| seen.len() < MAX_PARTS) {
        let Some(part) = (program.start_of(address))
            .filter(|&start| seen.insert(start))
            .and_then(|start| program.function(start))
        else {
            continue;
        };
        let own = part[0].ip()..part[part.len() - 1].next_ip();
        let (mut returns, mut jumps_indirectly) = (false, false);
        for instruction in part.iter().filter(|it| it.mnemonic() != Mnemonic::Call) {
            let is_jump = instruction.mnemonic() == Mnemonic::Jmp;
            let target = branch_target(instruction).filter(|it| !own.contains(it));
            let slot = match target {
                Some(target) => program.slot_of_stub(target),
                None => slot_of(instruction).filter(|_| is_jump),
            };
            match (slot.map(|slot| program.pointer_at(slot)), target) {
                (Some(Some(target)), _) | (None, Some(target)) => parts.push(target),
                (Some(None), _) if is_jump => drop(ends.insert(instruction.ip())),
                _ if instruction.code() == Code::Retnq => {
                    returns = true;
                    ends.insert(instruction.ip());
                }
                _ => jumps_indirectly |= instruction.code() == Code::Jmp_rm64,
            }
        }
        if jumps_indirectly && (!returns || own.start == entry) {
            let target = constants.jump_target(&part);
            parts.extend(target.filter(|&it| program.start_of(it) == Some(it)));
        }
    }
    ends.into_iter().take(MAX_ENDS).collect()
}
