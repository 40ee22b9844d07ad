//! A function's basic blocks. All instructions of a block run equally often, whichever of them the
//! samples happen to fall on.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

pub(super) struct Block {
    pub(super) addresses: Range<u64>,
    /// Without padding.
    pub(super) instructions: Vec<u64>,
    /// None after a return or an indirect jump.
    pub(super) successors: Vec<u64>,
}

/// Blocks that cover the x86-64 `code` at `start`. A call does not end one. The target of a jump
/// table is seen only where no code falls through to it.
pub(super) fn split(code: &[u8], start: u64) -> Vec<Block> {
    let mut instructions = Vec::new();
    // Where each jump, return or trap may lead, by the address after it.
    let mut jumps = BTreeMap::new();
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        if instruction.mnemonic() != Mnemonic::Nop {
            instructions.push(instruction.ip());
        }
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let successors = match instruction.flow_control() {
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => continue,
            FlowControl::ConditionalBranch => vec![next, target],
            FlowControl::UnconditionalBranch => vec![target],
            _ => Vec::new(),
        };
        jumps.insert(next, successors);
    }
    let end = start + code.len() as u64;
    let leaders: BTreeSet<_> = (jumps
        .keys()
        .chain(jumps.values().flatten())
        .copied()
        .chain([start]))
    .collect();
    let starts = leaders.range(start..end).copied();
    let first_from = |address| instructions.partition_point(|at| *at < address);
    (starts.clone().zip(starts.skip(1).chain([end])))
        .map(|(start, end)| Block {
            addresses: start..end,
            instructions: instructions[first_from(start)..first_from(end)].into(),
            successors: jumps.remove(&end).unwrap_or_else(|| vec![end]),
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn branches_and_their_targets_split_blocks_and_calls_do_not() {
        let code = [
            &[0x31, 0xc0][..],                     // 100: xor eax, eax
            &[0x66, 0x90],                         // 102: nop
            &[0xe8, 0, 1, 0, 0],                   // 104: call
            &[0x62, 0xf1, 0x7c, 0x48, 0x58, 0xc1], // 109: vaddps zmm0, zmm0, zmm1
            &[0x75, 0xf3],                         // 115: jne 104
            &[0xc3],                               // 117: ret
            &[0x90],                               // 118: nop
        ];
        let blocks = split(&code.concat(), 100).into_iter();
        let found: Vec<_> = blocks
            .map(|it| (it.addresses, it.instructions, it.successors))
            .collect();
        let expected = [
            (100..104, vec![100], vec![104]),
            (104..117, vec![104, 109, 115], vec![117, 104]),
            (117..118, vec![117], vec![]),
            (118..119, vec![], vec![119]),
        ];
        assert_eq!(found, expected);
    }
}
