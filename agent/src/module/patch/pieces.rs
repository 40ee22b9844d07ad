//! Instructions that can stand at any address, and laying them out in whatever room there is.

use iced_x86::{ConstantOffsets, Decoder, DecoderOptions, Instruction, Mnemonic};

use super::{Edit, NoPatch};

/// The bytes of a jump or a call that reaches all of a file.
pub(super) const JUMP_BYTES: usize = 5;

pub(super) struct Decoded<'a> {
    pub(super) instruction: Instruction,
    pub(super) bytes: &'a [u8],
    offsets: ConstantOffsets,
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Address(u64),
    /// By its index among those that are laid out together.
    Piece(usize),
}

#[derive(Clone)]
pub(super) struct Piece {
    bytes: Vec<u8>,
    /// Where the bytes hold a distance from the instruction's end, and to what.
    link: Option<(usize, Target)>,
}

impl<'a> Decoded<'a> {
    /// Up to the first invalid instruction.
    pub(super) fn all(bytes: &'a [u8], address: u64) -> Vec<Self> {
        let mut decoder = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE);
        let next = || {
            let start = decoder.position();
            let instruction = decoder.decode();
            (!instruction.is_invalid()).then(|| Self {
                bytes: &bytes[start..decoder.position()],
                offsets: decoder.get_constant_offsets(&instruction),
                instruction,
            })
        };
        std::iter::from_fn(next).collect()
    }

    pub(super) fn is_padding(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }

    /// A short branch becomes a long one, since its target may end up far away.
    pub(super) fn to_piece(&self, target_at: impl Fn(u64) -> Target) -> Piece {
        let it = &self.instruction;
        let branch = |opcode: &[u8]| Piece::linked(opcode, target_at(it.near_branch_target()));
        if it.is_jmp_short_or_near() {
            branch(&[Piece::JUMP])
        } else if it.is_jcc_short_or_near() {
            let opcode = self.bytes[self.offsets.immediate_offset() - 1];
            branch(&[0x0f, 0x80 | opcode & 0xf])
        } else {
            let link = it.is_ip_rel_memory_operand().then(|| {
                let target = target_at(it.ip_rel_memory_address());
                (self.offsets.displacement_offset(), target)
            });
            let bytes = self.bytes.into();
            Piece { bytes, link }
        }
    }
}

impl Piece {
    pub(super) const CALL: u8 = 0xe8;
    pub(super) const JUMP: u8 = 0xe9;

    pub(super) fn plain(bytes: &[u8]) -> Self {
        Self {
            bytes: bytes.into(),
            link: None,
        }
    }

    /// An opcode that is followed by the distance to `target`.
    pub(super) fn linked(opcode: &[u8], target: Target) -> Self {
        Self {
            bytes: [opcode, &[0; 4]].concat(),
            link: Some((opcode.len(), target)),
        }
    }

    pub(super) fn jump(target: u64) -> Self {
        Self::linked(&[Self::JUMP], Target::Address(target))
    }

    /// Its bytes at `address`, with its fellow pieces at `addresses`.
    pub(super) fn encode(&self, address: u64, addresses: &[u64]) -> Result<Vec<u8>, NoPatch> {
        let mut bytes = self.bytes.clone();
        if let Some((offset, target)) = self.link {
            let target = match target {
                Target::Address(target) => target,
                Target::Piece(index) => addresses[index],
            };
            let distance = target
                .wrapping_sub(address)
                .wrapping_sub(bytes.len() as u64);
            let distance = i32::try_from(distance as i64).map_err(|_| NoPatch::NoRoom)?;
            bytes[offset..][..4].copy_from_slice(&distance.to_le_bytes());
        }
        Ok(bytes)
    }
}

/// Executable bytes that nothing runs or reads.
pub(super) struct Room {
    pub(super) address: u64,
    pub(super) bytes: Vec<u8>,
}

/// Puts pieces one after another, with a jump wherever a room is full. More pieces never change
/// what earlier ones came to.
pub(super) struct Assembler<Rooms> {
    unseen: Rooms,
    too_small: Vec<Room>,
    /// The last has space left for a jump.
    used: Vec<Edit>,
}

impl<Rooms: Iterator<Item = Room>> Assembler<Rooms> {
    pub(super) fn new(rooms: Rooms) -> Self {
        Self {
            unseen: rooms,
            too_small: Vec::new(),
            used: Vec::new(),
        }
    }

    /// Returns the address of the first piece.
    pub(super) fn add(&mut self, pieces: &[Piece]) -> Result<u64, NoPatch> {
        let places = pieces.iter().map(|piece| self.reserve(piece.bytes.len()));
        let places = places.collect::<Result<Vec<_>, _>>()?;
        let address = |&(room, offset): &(usize, usize)| self.used[room].address + offset as u64;
        let addresses: Vec<_> = places.iter().map(address).collect();
        for ((piece, (room, offset)), &address) in pieces.iter().zip(places).zip(&addresses) {
            let bytes = piece.encode(address, &addresses)?;
            self.used[room].patched[offset..][..bytes.len()].copy_from_slice(&bytes);
        }
        Ok(addresses[0])
    }

    fn reserve(&mut self, len: usize) -> Result<(usize, usize), NoPatch> {
        let needed = len + JUMP_BYTES;
        if (self.used.last()).is_none_or(|it| it.original.len() - it.patched.len() < needed) {
            let room = self.room_for(needed).ok_or(NoPatch::NoRoom)?;
            if let Some(full) = self.used.last_mut() {
                let end = full.address + full.patched.len() as u64;
                (full.patched).extend(Piece::jump(room.address).encode(end, &[])?);
            }
            self.used.push(Edit {
                address: room.address,
                original: room.bytes,
                patched: Vec::new(),
            });
        }
        let room = self.used.len() - 1;
        let patched = &mut self.used[room].patched;
        let offset = patched.len();
        patched.resize(offset + len, 0);
        Ok((room, offset))
    }

    fn room_for(&mut self, len: usize) -> Option<Room> {
        if let Some(index) = self.too_small.iter().position(|it| it.bytes.len() >= len) {
            return Some(self.too_small.remove(index));
        }
        loop {
            let room = self.unseen.next()?;
            if room.bytes.len() >= len {
                return Some(room);
            }
            self.too_small.push(room);
        }
    }

    /// The edits, and the bytes that one more piece would change, as an edit that changes nothing.
    pub(super) fn finish(mut self) -> (Vec<Edit>, Option<Edit>) {
        let beyond = self.used.last().map(|last| {
            let bytes = &last.original[last.patched.len()..][..JUMP_BYTES];
            Edit {
                address: last.address + last.patched.len() as u64,
                original: bytes.into(),
                patched: bytes.into(),
            }
        });
        for edit in &mut self.used {
            edit.original.truncate(edit.patched.len());
        }
        (self.used, beyond)
    }
}

/// Whether the next instruction is never reached from this one.
pub(super) fn is_terminator(instruction: &Instruction) -> bool {
    use iced_x86::FlowControl::{IndirectBranch, Return, UnconditionalBranch};
    matches!(
        instruction.flow_control(),
        Return | UnconditionalBranch | IndirectBranch
    )
}
