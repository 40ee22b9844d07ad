//! Following constant addresses through straight-line code.
//!
//! From ROCm 6 an exported HIP function only jumps through a table, which other code fills at the
//! first call. Working out what that code stores finds the real function before it first runs.
//! Branches are ignored, so a result is a candidate, and the caller checks it.

use std::collections::HashMap;

use iced_x86::{Code, Instruction, Mnemonic, OpKind, Register};

use super::program::{Program, branch_target};

/// An exported function calls the table's getter, which calls what fills the table.
const MAX_DEPTH: usize = 2;
/// Filling a table of 500 functions takes about 1,000.
const MAX_STEPS: usize = 1 << 17;
/// rax, rcx, rdx, rsi, rdi and r8 to r11, by their numbers.
const CALL_CLOBBERED: [usize; 9] = [0, 1, 2, 6, 7, 8, 9, 10, 11];

/// The lower and the upper word of a register or of memory, where they are known.
type Words = [Option<u64>; 2];

pub(super) struct Constants<'a> {
    program: &'a Program<'a>,
    /// The general registers, then xmm0 to xmm15.
    registers: [Words; 32],
    stored: HashMap<u64, u64>,
    /// What each function that has been followed returns.
    results: HashMap<u64, Option<u64>>,
    steps: usize,
}

impl<'a> Constants<'a> {
    pub(super) fn new(program: &'a Program<'a>) -> Self {
        Self {
            program,
            registers: Default::default(),
            stored: HashMap::new(),
            results: HashMap::new(),
            steps: 0,
        }
    }

    pub(super) fn get(&self, register: Register) -> Option<u64> {
        self.registers[index_of(register)?][0]
    }

    /// Where the indirect jump that ends `function` leads.
    pub(super) fn jump_target(&mut self, function: &[Instruction]) -> Option<u64> {
        self.registers = Default::default();
        self.follow(function, 0)
    }

    /// What the function returns or jumps to. The path for a table that is filled already comes
    /// before the one that fills it, so there are two rounds.
    fn follow(&mut self, function: &[Instruction], depth: usize) -> Option<u64> {
        let arguments = self.registers;
        let mut outcome = None;
        for _ in 0..2 {
            self.registers = arguments;
            self.steps += function.len();
            for instruction in function {
                match (instruction.mnemonic(), branch_target(instruction)) {
                    (Mnemonic::Ret, _) if depth > 0 => {
                        outcome = self.get(Register::RAX).or(outcome);
                    }
                    (Mnemonic::Jmp, None) => outcome = self.operand(instruction, 0)[0].or(outcome),
                    (Mnemonic::Call, Some(callee)) if depth < MAX_DEPTH => {
                        let before = self.registers;
                        let result = self.call(callee, depth + 1);
                        self.registers = before;
                        self.step(instruction);
                        self.registers[0] = [result, None];
                    }
                    _ => self.step(instruction),
                }
            }
        }
        outcome
    }

    fn call(&mut self, callee: u64, depth: usize) -> Option<u64> {
        let callee = match self.program.slot_of_stub(callee) {
            Some(slot) => self.program.pointer_at(slot)?,
            None => callee,
        };
        if let Some(&known) = self.results.get(&callee) {
            return known;
        }
        let function = (self.steps < MAX_STEPS).then(|| self.program.function(callee));
        let result = function.flatten().and_then(|it| self.follow(&it, depth));
        self.results.insert(callee, result);
        result
    }

    /// Takes in the effect of one instruction.
    pub(super) fn step(&mut self, instruction: &Instruction) {
        use Mnemonic::*;
        let last = instruction.op_count().saturating_sub(1);
        let source = || self.operand(instruction, last);
        // The AVX form of an instruction names the register that keeps its lower word.
        let kept = |back| self.operand(instruction, last.saturating_sub(back))[0];
        let value = match instruction.mnemonic() {
            Call => {
                for index in CALL_CLOBBERED.into_iter().chain(16..32) {
                    self.registers[index] = [None; 2];
                }
                return;
            }
            // A `pop` belongs to a path that returns, and the code after it to one that does not.
            Cmp | Test | Push | Pop | Jmp | Nop => return,
            Lea => [self.address(instruction), None],
            Mov | Movq | Vmovq => [source()[0], None],
            Movaps | Movups | Movdqa | Movdqu | Vmovaps | Vmovups | Vmovdqa | Vmovdqu => source(),
            Movhps | Vmovhps if instruction.op0_kind() == OpKind::Memory => [source()[1], None],
            Movhps | Vmovhps | Punpcklqdq | Vpunpcklqdq | Movlhps => [kept(1), source()[0]],
            Pinsrq | Vpinsrq if instruction.immediate8() == 1 => [kept(2), kept(1)],
            _ => [None; 2],
        };
        match instruction.op0_kind() {
            OpKind::Register => {
                if let Some(index) = index_of(instruction.op0_register()) {
                    self.registers[index] = value;
                }
            }
            OpKind::Memory => {
                if let Some(address) = self.address(instruction) {
                    let words = [address, address.wrapping_add(8)].into_iter().zip(value);
                    (self.stored).extend(words.filter_map(|(at, word)| Some((at, word?))));
                }
            }
            _ => {}
        }
    }

    fn operand(&self, instruction: &Instruction, operand: u32) -> Words {
        let load = |at| (self.stored.get(&at).copied()).or_else(|| self.program.pointer_at(at));
        match instruction.op_kind(operand) {
            OpKind::Register => index_of(instruction.op_register(operand))
                .map_or([None; 2], |it| self.registers[it]),
            OpKind::Memory => (self.address(instruction))
                .map_or([None; 2], |at| [load(at), load(at.wrapping_add(8))]),
            // An executable that is not position-independent has its addresses as numbers.
            _ if matches!(
                instruction.code(),
                Code::Mov_r32_imm32 | Code::Mov_r64_imm64
            ) =>
            {
                [instruction.try_immediate(operand).ok(), None]
            }
            _ => [None; 2],
        }
    }

    fn address(&self, instruction: &Instruction) -> Option<u64> {
        if instruction.is_ip_rel_memory_operand() {
            return Some(instruction.ip_rel_memory_address());
        }
        let base = self.get(instruction.memory_base())?;
        (instruction.memory_index() == Register::None)
            .then(|| base.wrapping_add(instruction.memory_displacement64()))
    }
}

fn index_of(register: Register) -> Option<usize> {
    let families = [(Register::EAX, 0), (Register::RAX, 0), (Register::XMM0, 16)];
    families.into_iter().find_map(|(first, base)| {
        let number = (register as usize).checked_sub(first as usize)?;
        (number < 16).then_some(base + number)
    })
}
