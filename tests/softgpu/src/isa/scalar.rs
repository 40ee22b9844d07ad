//! Scalar arithmetic: the SOP2, SOP1, SOPK and SOPC encodings.

use super::Core;
use super::number::Type::{self, I32, I64, U32, U64, Unused};
use super::number::{Exact, first_one, leading_run, low_ones, sign_extend};
use super::wave::M0;
use crate::bits;
use crate::fault::{Result, unknown};

/// What an operation leaves in SCC.
#[derive(Clone, Copy)]
enum Flag {
    Kept,
    NonZero,
    /// The exact result did not fit: a carry, a borrow or a signed overflow.
    Overflow,
    Less,
    Greater,
}
use Flag::{Greater, Kept, Less, NonZero, Overflow};

/// The types of the result and the two sources, the flag, and a function of the sources and SCC.
struct Operation([Type; 3], Flag, fn(Exact, Exact, Exact) -> Exact);

/// The order in which both the plain and the `saveexec` opcodes run.
const LOGIC: [fn(Exact, Exact, Exact) -> Exact; 8] = [
    |a, b, _| a & b,
    |a, b, _| a | b,
    |a, b, _| a ^ b,
    |a, b, _| a & !b,
    |a, b, _| a | !b,
    |a, b, _| !(a & b),
    |a, b, _| !(a | b),
    |a, b, _| !(a ^ b),
];

/// Many operations have a 32-bit opcode that is even, and the 64-bit one next.
fn sized(opcode: u32) -> Type {
    if opcode.is_multiple_of(2) { U32 } else { U64 }
}

fn field_width(control: Exact) -> Exact {
    (control >> 16 & 127).min(64)
}

#[rustfmt::skip]
fn two_sources(opcode: u32) -> Option<Operation> {
    let size = sized(opcode);
    Some(match opcode {
        0 => Operation([U32; 3], Overflow, |a, b, _| a + b),                          // add_u32
        1 => Operation([U32; 3], Overflow, |a, b, _| a - b),                          // sub_u32
        2 => Operation([I32; 3], Overflow, |a, b, _| a + b),                          // add_i32
        3 => Operation([I32; 3], Overflow, |a, b, _| a - b),                          // sub_i32
        4 => Operation([U32; 3], Overflow, |a, b, scc| a + b + scc),                  // addc
        5 => Operation([U32; 3], Overflow, |a, b, scc| a - b - scc),                  // subb
        6 => Operation([I32; 3], Less, |a, b, _| a.min(b)),
        7 => Operation([U32; 3], Less, |a, b, _| a.min(b)),
        8 => Operation([I32; 3], Greater, |a, b, _| a.max(b)),
        9 => Operation([U32; 3], Greater, |a, b, _| a.max(b)),
        10 | 11 => Operation([size; 3], Kept, |a, b, scc| if scc == 1 { a } else { b }), // cselect
        12..=27 => Operation([size; 3], NonZero, LOGIC[(opcode as usize - 12) / 2]),
        28 => Operation([U32; 3], NonZero, |a, b, _| a << (b & 31)),
        29 => Operation([U64, U64, U32], NonZero, |a, b, _| a << (b & 63)),
        30 => Operation([U32; 3], NonZero, |a, b, _| a >> (b & 31)),
        31 => Operation([U64, U64, U32], NonZero, |a, b, _| a >> (b & 63)),
        32 => Operation([I32; 3], NonZero, |a, b, _| a >> (b & 31)),
        33 => Operation([I64, I64, U32], NonZero, |a, b, _| a >> (b & 63)),
        34 => Operation([U32; 3], Kept, |a, b, _| low_ones(a & 31) << (b & 31)),      // bfm
        35 => Operation([U64, U32, U32], Kept, |a, b, _| low_ones(a & 63) << (b & 63)),
        36 => Operation([I32; 3], Kept, |a, b, _| a * b),
        37 => Operation([U32; 3], NonZero, |a, b, _| a >> (b & 31) & low_ones(field_width(b))), // bfe
        38 => Operation([I32; 3], NonZero, |a, b, _| sign_extend(a >> (b & 31), field_width(b))),
        39 => Operation([U64, U64, U32], NonZero, |a, b, _| a >> (b & 63) & low_ones(field_width(b))),
        40 => Operation([I64, I64, U32], NonZero, |a, b, _| sign_extend(a >> (b & 63), field_width(b))),
        42 => Operation([I32; 3], NonZero, |a, b, _| sign_extend(a - b, 32).abs()),   // absdiff
        44 => Operation([U32; 3], Kept, |a, b, _| (a * b) >> 32),                     // mul_hi
        45 => Operation([I32; 3], Kept, |a, b, _| (a * b) >> 32),
        46 => Operation([U32; 3], Overflow, |a, b, _| (a << 1) + b),                  // lshl1_add
        47 => Operation([U32; 3], Overflow, |a, b, _| (a << 2) + b),
        48 => Operation([U32; 3], Overflow, |a, b, _| (a << 3) + b),
        49 => Operation([U32; 3], Overflow, |a, b, _| (a << 4) + b),
        50 => Operation([U32; 3], Kept, |a, b, _| a & 0xffff | b << 16),              // pack_ll
        51 => Operation([U32; 3], Kept, |a, b, _| a & 0xffff | b & !0xffff),          // pack_lh
        52 => Operation([U32; 3], Kept, |a, b, _| a >> 16 | b & !0xffff),             // pack_hh
        _ => return None,
    })
}

/// The second source is the old value of the destination.
#[rustfmt::skip]
fn one_source(opcode: u32) -> Option<Operation> {
    let size = sized(opcode);
    Some(match opcode {
        0 | 1 => Operation([size, size, Unused], Kept, |a, _, _| a),                  // mov
        2 | 3 => Operation([size; 3], Kept, |a, old, scc| if scc == 1 { a } else { old }), // cmov
        4 | 5 => Operation([size, size, Unused], NonZero, |a, _, _| !a),
        8 => Operation([U32, U32, Unused], Kept, |a, _, _| a.reverse_bits() >> 96),
        9 => Operation([U64, U64, Unused], Kept, |a, _, _| a.reverse_bits() >> 64),
        10 => Operation([U32, U32, Unused], NonZero, |a, _, _| (a as u32).count_zeros().into()),
        11 => Operation([U32, U64, Unused], NonZero, |a, _, _| (a as u64).count_zeros().into()),
        12 | 13 => Operation([U32, size, Unused], NonZero, |a, _, _| a.count_ones().into()),
        14 => Operation([U32, I32, Unused], Kept, |a, _, _| first_one(!a)),           // ff0
        15 => Operation([U32, I64, Unused], Kept, |a, _, _| first_one(!a)),
        16 | 17 => Operation([U32, size, Unused], Kept, |a, _, _| first_one(a)),      // ff1
        18 => Operation([U32, U32, Unused], Kept, |a, _, _| leading_run(a, 32)),      // flbit
        19 => Operation([U32, U64, Unused], Kept, |a, _, _| leading_run(a, 64)),
        20 => Operation([U32, I32, Unused], Kept, |a, _, _| leading_run(a, 32)),
        21 => Operation([U32, I64, Unused], Kept, |a, _, _| leading_run(a, 64)),
        22 => Operation([U32, U32, Unused], Kept, |a, _, _| sign_extend(a, 8)),
        23 => Operation([U32, U32, Unused], Kept, |a, _, _| sign_extend(a, 16)),
        24 => Operation([U32; 3], Kept, |a, old, _| old & !(1 << (a & 31))),          // bitset0
        25 => Operation([U64, U32, U64], Kept, |a, old, _| old & !(1 << (a & 63))),
        26 => Operation([U32; 3], Kept, |a, old, _| old | 1 << (a & 31)),             // bitset1
        27 => Operation([U64, U32, U64], Kept, |a, old, _| old | 1 << (a & 63)),
        48 => Operation([I32, I32, Unused], NonZero, |a, _, _| a.abs()),
        _ => return None,
    })
}

/// SOPC and SOPK list the six comparisons in this order, signed and then unsigned.
fn comparison(index: u32) -> (Type, fn(&Exact, &Exact) -> bool) {
    let tests = [
        Exact::eq,
        Exact::ne,
        Exact::gt,
        Exact::ge,
        Exact::lt,
        Exact::le,
    ];
    (if index < 6 { I32 } else { U32 }, tests[index as usize % 6])
}

impl Core<'_> {
    fn integer(&mut self, code: u32, kind: Type) -> Result<Exact> {
        Ok(kind.integer(self.scalar(code, kind)?))
    }

    fn apply(&mut self, operation: Operation, target: u32, sources: [u32; 2]) -> Result {
        let Operation([kind, first, second], flag, function) = operation;
        let (a, b) = (
            self.integer(sources[0], first)?,
            self.integer(sources[1], second)?,
        );
        let exact = function(a, b, self.wave.scc.into());
        self.wave.set_scalar(target, kind, kind.wrap(exact));
        self.wave.scc = match flag {
            Kept => self.wave.scc,
            NonZero => kind.wrap(exact) != 0,
            Overflow => kind.saturate(exact) != exact,
            Less => a < b,
            Greater => a > b,
        };
        Ok(())
    }

    pub(super) fn sop2(&mut self, word: u32) -> Result {
        let opcode = bits(word, 23, 7);
        let Some(operation) = two_sources(opcode) else {
            return unknown("SOP2 opcode", opcode);
        };
        self.apply(
            operation,
            bits(word, 16, 7),
            [bits(word, 0, 8), bits(word, 8, 8)],
        )
    }

    pub(super) fn sop1(&mut self, word: u32) -> Result {
        let (opcode, target, source) = (bits(word, 8, 8), bits(word, 16, 7), bits(word, 0, 8));
        if let Some(operation) = one_source(opcode) {
            return self.apply(operation, target, [source, target]);
        }
        let m0 = self.wave.scalars[M0 as usize];
        let mov = || one_source(opcode % 2).expect("s_mov is in the table");
        match opcode {
            28 => self.wave.set_scalar(target, U64, self.wave.pc), // getpc
            29 => self.wave.pc = self.scalar(source, U64)?,        // setpc
            30 => {
                // swappc
                let callee = self.scalar(source, U64)?;
                self.wave.set_scalar(target, U64, self.wave.pc);
                self.wave.pc = callee;
            }
            32..=39 => self.save_exec(LOGIC[opcode as usize - 32], target, source)?,
            42 | 43 => self.apply(mov(), target, [source + m0, 0])?, // movrels
            44 | 45 => self.apply(mov(), target + m0, [source, 0])?, // movreld
            51 => self.save_exec(|a, exec, _| !a & exec, target, source)?,
            52 => self.save_exec(|a, exec, _| !a | exec, target, source)?,
            _ => return unknown("SOP1 opcode", opcode),
        }
        Ok(())
    }

    fn save_exec(
        &mut self,
        logic: fn(Exact, Exact, Exact) -> Exact,
        target: u32,
        source: u32,
    ) -> Result {
        let old = self.wave.exec();
        let new = logic(self.integer(source, U64)?, old.into(), 0) as u64;
        self.wave.set_scalar(target, U64, old);
        self.wave.set_exec(new);
        self.wave.scc = new != 0;
        Ok(())
    }

    pub(super) fn sopk(&mut self, word: u32) -> Result {
        let (opcode, register) = (bits(word, 23, 5), bits(word, 16, 7));
        let (signed, unsigned) = (Exact::from(word as i16), Exact::from(word as u16));
        let old = self.integer(register, I32)?;
        let new = match opcode {
            0 => signed,                  // movk
            1 if self.wave.scc => signed, // cmovk
            1 => old,
            2..=13 => {
                let (kind, test) = comparison(opcode - 2);
                self.wave.scc = test(
                    &kind.integer(old as u64),
                    if kind == I32 { &signed } else { &unsigned },
                );
                old
            }
            14 => {
                self.wave.scc = I32.saturate(old + signed) != old + signed;
                old + signed
            }
            15 => old * signed,
            _ => return unknown("SOPK opcode", opcode),
        };
        self.wave.set_scalar(register, I32, new as u64);
        Ok(())
    }

    pub(super) fn sopc(&mut self, word: u32) -> Result {
        let (opcode, first, second) = (bits(word, 16, 7), bits(word, 0, 8), bits(word, 8, 8));
        self.wave.scc = match opcode {
            0..=11 => {
                let (kind, test) = comparison(opcode);
                test(&self.integer(first, kind)?, &self.integer(second, kind)?)
            }
            12..=15 => {
                // bitcmp0 and bitcmp1
                let kind = if opcode < 14 { U32 } else { U64 };
                let (value, index) = (self.scalar(first, kind)?, self.scalar(second, U32)? as u32);
                value >> (index % kind.width()) & 1 == u64::from(opcode % 2)
            }
            17 => {
                // set_gpr_idx_on
                let index = self.scalar(first, U32)? as u32;
                let m0 = &mut self.wave.scalars[M0 as usize];
                *m0 = *m0 & !0xf0ff | index & 0xff | (second & 0xf) << 12;
                self.wave.indexing = true;
                self.wave.scc
            }
            18 => self.scalar(first, U64)? == self.scalar(second, U64)?,
            19 => self.scalar(first, U64)? != self.scalar(second, U64)?,
            _ => return unknown("SOPC opcode", opcode),
        };
        Ok(())
    }
}
