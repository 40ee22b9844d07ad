//! A function's basic blocks. All instructions of a block run equally often, whichever of them the
//! samples happen to fall on.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub(super) addresses: Range<u64>,
    /// Without padding, unless that is all there is.
    pub(super) instructions: Vec<u64>,
}

/// Blocks that cover the x86-64 `code` at `start`. A call does not end one. The target of a jump
/// table is seen only where no code falls through to it.
pub(super) fn split(code: &[u8], start: u64) -> Vec<Block> {
    let mut leaders = BTreeSet::from([start]);
    let mut instructions = Vec::new();
    for instruction in Decoder::with_ip(64, code, start, DecoderOptions::NONE) {
        if instruction.mnemonic() != Mnemonic::Nop {
            instructions.push(instruction.ip());
        }
        match instruction.flow_control() {
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall => {}
            FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch => {
                leaders.extend([instruction.next_ip(), instruction.near_branch_target()]);
            }
            _ => leaders.extend([instruction.next_ip()]),
        }
    }
    let end = start + code.len() as u64;
    let starts = leaders.range(start..end).copied();
    let first_from = |address| instructions.partition_point(|at| *at < address);
    (starts.clone().zip(starts.skip(1).chain([end])))
        .map(|(start, end)| Block {
            addresses: start..end,
            instructions: match &instructions[first_from(start)..first_from(end)] {
                [] => vec![start],
                found => found.into(),
            },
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
        let found: Vec<_> = blocks.map(|it| (it.addresses, it.instructions)).collect();
        let expected = [
            (100..104, vec![100]),
            (104..117, vec![104, 109, 115]),
            (117..118, vec![117]),
            (118..119, vec![118]),
        ];
        assert_eq!(found, expected);
    }
}
