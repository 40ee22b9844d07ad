//! From a copy of a stack to its frames, by the call frame information in `.eh_frame`.

use std::mem::offset_of;

use gimli::{CfaRule, RegisterRule, UnwindContext, X86_64};

use super::files::CodeFile;
use crate::counts::LoadKey;
use crate::module::UnwindTables;
use crate::process::{Address, Registers};

/// The processor's exceptions that an instruction causes itself: a division, an invalid opcode, a
/// protection fault and a page fault.
const FAULTS: [u64; 4] = [0, 6, 13, 14];

pub(super) struct Stack {
    pub(super) registers: Registers,
    /// From the stack pointer upwards.
    pub(super) bytes: Vec<u8>,
    /// They reach to the end of their mapping.
    pub(super) is_whole: bool,
}

pub(super) struct Frame {
    pub(super) load: LoadKey,
    /// That of link time.
    pub(super) address: u64,
    pub(super) is_interrupted: bool,
}

/// Why a stack may have more frames than were found.
#[derive(Clone, Copy)]
pub(super) enum Stuck {
    /// Nothing describes this frame, as in the vDSO or in generated code.
    At(Registers),
    /// They go on elsewhere, as after a handler with a stack of its own.
    OffTheCopy,
}

enum Caller {
    At(Registers),
    /// The frame is where its thread began.
    None,
}

impl Stack {
    /// All that may be the address of `frame`, or of a frame that it was called from.
    pub(super) fn words_from(&self, frame: Registers) -> impl Iterator<Item = Address> {
        let rest = (self.bytes).get(frame.stack.offset_from(self.registers.stack) as usize..);
        let words = rest.unwrap_or_default().as_chunks().0.iter();
        (words.map(|&word| Address::new(u64::from_le_bytes(word)))).chain([frame.instruction])
    }

    fn word_at(&self, address: Address) -> Option<Address> {
        let rest = (self.bytes).get(address.offset_from(self.registers.stack) as usize..)?;
        Some(Address::new(u64::from_le_bytes(*rest.first_chunk()?)))
    }
}

/// Adds the frames of `stack`, the innermost first.
pub(super) fn walk<'a>(
    stack: &Stack,
    module_at: impl Fn(Address) -> Option<(LoadKey, &'a CodeFile)>,
    frames: &mut Vec<Frame>,
) -> Result<(), Stuck> {
    let mut context = UnwindContext::new();
    let mut registers = stack.registers;
    loop {
        let stuck = Stuck::At(registers);
        let (load, file) = module_at(registers.instruction).ok_or(stuck)?;
        let address = registers.instruction.linked(load.bias);
        let caller = caller_of(
            registers,
            address,
            stack,
            file.tables().ok_or(stuck)?,
            &mut context,
        );
        let Caller::At(caller) = caller.ok_or(stuck)? else {
            return Ok(());
        };
        frames.push(Frame {
            load,
            address,
            is_interrupted: registers.is_interrupted,
        });
        // Each frame has its return address at the least, so this ends with the copy.
        if caller.stack < registers.stack + 8 || stack.word_at(caller.stack).is_none() {
            return Err(Stuck::OffTheCopy);
        }
        registers = caller;
    }
}

fn caller_of(
    own: Registers,
    address: u64,
    stack: &Stack,
    tables: &UnwindTables,
    context: &mut UnwindContext<usize>,
) -> Option<Caller> {
    let (section, bases) = tables.section();
    let entry = tables.entry_at(address)?;
    if entry.is_signal_trampoline() {
        return interrupted_by_signal(own, stack).map(Caller::At);
    }
    let row = (entry.unwind_info_for_address(&section, &bases, context, address)).ok()?;
    let top = match *row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => match register {
            X86_64::RSP => own.stack + offset.cast_unsigned(),
            X86_64::RBP => own.frame_pointer + offset.cast_unsigned(),
            _ => return None,
        },
        CfaRule::Expression(_) => return None,
    };
    let saved = |offset: i64| stack.word_at(top + offset.cast_unsigned());
    let returns_to = match row.register(X86_64::RA) {
        Some(RegisterRule::Undefined) => return Some(Caller::None),
        Some(RegisterRule::Offset(offset)) => saved(offset)?,
        _ => return None,
    };
    let frame_pointer = match row.register(X86_64::RBP) {
        // An epilogue has popped it, and its rule stays.
        Some(RegisterRule::Offset(offset)) if top + offset.cast_unsigned() < own.stack => {
            own.frame_pointer
        }
        Some(RegisterRule::Offset(offset)) => saved(offset)?,
        None | Some(RegisterRule::SameValue) => own.frame_pointer,
        _ => Address::NULL,
    };
    Some(Caller::At(Registers {
        // The call may be the last instruction of its function, or of its line.
        instruction: Address::new(returns_to.get().checked_sub(1)?),
        stack: top,
        frame_pointer,
        is_interrupted: false,
    }))
}

/// A handler returns to a trampoline, whose stack starts with the registers that the kernel saved.
fn interrupted_by_signal(trampoline: Registers, stack: &Stack) -> Option<Registers> {
    let all = trampoline.stack + offset_of!(libc::ucontext_t, uc_mcontext.gregs) as u64;
    let saved = |register: i32| stack.word_at(all + 8 * register as u64);
    let (instruction, trap) = (saved(libc::REG_RIP)?, saved(libc::REG_TRAPNO)?);
    // The number is that of the thread's last exception, however long ago, and starts at zero. The
    // processor sets the resume flag for a fault, and clears it after any instruction.
    let is_resuming = saved(libc::REG_EFL)?.get() & 1 << 16 != 0;
    Some(Registers {
        instruction,
        stack: saved(libc::REG_RSP)?,
        frame_pointer: saved(libc::REG_RBP)?,
        is_interrupted: !(is_resuming && FAULTS.contains(&trap.get())),
    })
}
