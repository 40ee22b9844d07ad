//! What each vector opcode computes. Opcodes are numbered as in VOP3, where a VOP2 opcode is
//! 0x100 more and a VOP1 opcode 0x140 more.

use super::number::Type::{self, *};
use super::number::{Exact, first_one, leading_run, low_ones, sign_extend};
use crate::settings::Arch;

pub const VOP2: u32 = 0x100;
pub const VOP1: u32 = 0x140;
const VOP3: u32 = 0x1c0;

pub type IntegerFunction = fn(Exact, Exact, Exact) -> Exact;

#[derive(Clone, Copy)]
pub enum Function {
    Integer(IntegerFunction),
    /// Single precision is computed in double precision and then rounded.
    Float(fn(f64, f64, f64) -> f64),
    /// Holds when its mask has the bit for the outcome: less, equal, greater, unordered.
    Compare(u32),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Plain,
    /// The third source is the old value of the destination.
    Accumulates,
    /// Also writes a mask of the lanes whose result did not fit.
    Carries,
    /// Writes one half of the destination, and keeps the other.
    KeepsHalf,
    /// A comparison that also writes EXEC.
    WritesExec,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub result: Type,
    pub sources: [Type; 3],
    pub function: Function,
    pub form: Form,
}

fn operation(result: Type, given: &[Type], function: Function) -> Operation {
    let sources = [0, 1, 2].map(|index| given.get(index).copied().unwrap_or(Unused));
    Operation {
        result,
        sources,
        function,
        form: Form::Plain,
    }
}

fn int(result: Type, sources: &[Type], function: IntegerFunction) -> Operation {
    operation(result, sources, Function::Integer(function))
}

fn float(result: Type, sources: &[Type], function: fn(f64, f64, f64) -> f64) -> Operation {
    operation(result, sources, Function::Float(function))
}

impl Operation {
    fn with(self, form: Form) -> Self {
        Self { form, ..self }
    }
}

pub fn lookup(opcode: u32, arch: Arch) -> Option<Operation> {
    match opcode {
        ..VOP2 => comparison(opcode),
        VOP2..VOP1 => two_sources(opcode - VOP2, arch),
        VOP1..VOP3 => one_source(opcode - VOP1),
        VOP3.. => three_sources(opcode),
    }
}

fn comparison(opcode: u32) -> Option<Operation> {
    let (kind, outcomes) = match (opcode >> 5, opcode & 8 != 0) {
        (2, _) => (F32, opcode & 15),
        (3, _) => (F64, opcode & 15),
        (size @ 5..=7, false) => ([I16, I32, I64][size as usize - 5], opcode & 7),
        (size @ 5..=7, true) => ([U16, U32, U64][size as usize - 5], opcode & 7),
        _ => return None,
    };
    let form = if opcode & 16 != 0 {
        Form::WritesExec
    } else {
        Form::Plain
    };
    Some(operation(LaneBit, &[kind; 2], Function::Compare(outcomes)).with(form))
}

pub fn fused(a: f64, b: f64, c: f64) -> f64 {
    (a as f32).mul_add(b as f32, c as f32).into()
}

fn unfused(a: f64, b: f64, c: f64) -> f64 {
    f64::from((a * b) as f32) + c
}

fn median(a: Exact, b: Exact, c: Exact) -> Exact {
    c.clamp(a.min(b), a.max(b))
}

/// `v_perm_b32`: each byte of `selectors` picks a byte, a sign or a constant.
fn permute(high: Exact, low: Exact, selectors: Exact) -> Exact {
    let bytes = high << 32 | low;
    let pick = |selector: Exact| match selector {
        0..=7 => bytes >> (8 * selector) & 0xff,
        8..=11 => 0xff * (bytes >> (16 * (selector - 8) + 15) & 1),
        12 => 0,
        _ => 0xff,
    };
    [0, 8, 16, 24]
        .into_iter()
        .map(|shift| pick(selectors >> shift & 0xff) << shift)
        .sum()
}

/// The sum of `term` over the matching `width`-bit fields of two words.
pub fn sum_fields(a: Exact, b: Exact, width: Exact, term: impl Fn(Exact, Exact) -> Exact) -> Exact {
    let field = |word: Exact, index: Exact| word >> (index * width) & low_ones(width);
    (0..32 / width)
        .map(|index| term(field(a, index), field(b, index)))
        .sum()
}

pub fn signed_dot(a: Exact, b: Exact, width: Exact) -> Exact {
    sum_fields(a, b, width, |a, b| {
        sign_extend(a, width) * sign_extend(b, width)
    })
}

#[rustfmt::skip]
fn two_sources(opcode: u32, arch: Arch) -> Option<Operation> {
    use Form::{Accumulates, Carries};
    Some(match opcode {
        0 => int(U32, &[U32, U32, LaneBit], |a, b, c| if c == 1 { b } else { a }), // cndmask
        1 => float(F32, &[F32; 2], |a, b, _| a + b),
        2 => float(F32, &[F32; 2], |a, b, _| a - b),
        3 => float(F32, &[F32; 2], |a, b, _| b - a),
        4 => float(F64, &[F64; 3], f64::mul_add).with(Accumulates),                // fmac_f64
        5 => float(F32, &[F32; 2], |a, b, _| a * b),
        6 => int(I32, &[I24; 2], |a, b, _| a * b),
        7 => int(I32, &[I24; 2], |a, b, _| (a * b) >> 32),
        8 => int(U32, &[U24; 2], |a, b, _| a * b),
        9 => int(U32, &[U24; 2], |a, b, _| (a * b) >> 32),
        10 => float(F32, &[F32; 2], |a, b, _| a.min(b)),
        11 => float(F32, &[F32; 2], |a, b, _| a.max(b)),
        12 => int(I32, &[I32; 2], |a, b, _| a.min(b)),
        13 => int(I32, &[I32; 2], |a, b, _| a.max(b)),
        14 => int(U32, &[U32; 2], |a, b, _| a.min(b)),
        15 => int(U32, &[U32; 2], |a, b, _| a.max(b)),
        16 => int(U32, &[U32; 2], |a, b, _| b >> (a & 31)),                        // lshrrev
        17 => int(I32, &[I32; 2], |a, b, _| b >> (a & 31)),                        // ashrrev
        18 => int(U32, &[U32; 2], |a, b, _| b << (a & 31)),                        // lshlrev
        19 => int(U32, &[U32; 2], |a, b, _| a & b),
        20 => int(U32, &[U32; 2], |a, b, _| a | b),
        21 => int(U32, &[U32; 2], |a, b, _| a ^ b),
        22 => float(F32, &[F32; 3], unfused).with(Accumulates),                    // mac
        23 | 24 if arch == Arch::Gfx90a => float(F32, &[F32; 3], unfused),         // madmk, madak
        23 | 24 => float(F32, &[F32; 3], fused),                                   // fmamk, fmaak
        25 => int(U32, &[U32; 2], |a, b, _| a + b).with(Carries),                  // add_co
        26 => int(U32, &[U32; 2], |a, b, _| a - b).with(Carries),
        27 => int(U32, &[U32; 2], |a, b, _| b - a).with(Carries),
        28 => int(U32, &[U32, U32, LaneBit], |a, b, c| a + b + c).with(Carries),   // addc_co
        29 => int(U32, &[U32, U32, LaneBit], |a, b, c| a - b - c).with(Carries),
        30 => int(U32, &[U32, U32, LaneBit], |a, b, c| b - a - c).with(Carries),
        38 => int(U16, &[U16; 2], |a, b, _| a + b),
        39 => int(U16, &[U16; 2], |a, b, _| a - b),
        40 => int(U16, &[U16; 2], |a, b, _| b - a),
        41 => int(U16, &[U16; 2], |a, b, _| a * b),
        42 => int(U16, &[U16; 2], |a, b, _| b << (a & 15)),
        43 => int(U16, &[U16; 2], |a, b, _| b >> (a & 15)),
        44 => int(I16, &[I16; 2], |a, b, _| b >> (a & 15)),
        47 => int(U16, &[U16; 2], |a, b, _| a.max(b)),
        48 => int(I16, &[I16; 2], |a, b, _| a.max(b)),
        49 => int(U16, &[U16; 2], |a, b, _| a.min(b)),
        50 => int(I16, &[I16; 2], |a, b, _| a.min(b)),
        52 => int(U32, &[U32; 2], |a, b, _| a + b),
        53 => int(U32, &[U32; 2], |a, b, _| a - b),
        54 => int(U32, &[U32; 2], |a, b, _| b - a),
        56 => int(I32, &[I32; 3], |a, b, c| signed_dot(a, b, 16) + c).with(Accumulates), // dot2c
        57 => int(I32, &[I32; 3], |a, b, c| signed_dot(a, b, 8) + c).with(Accumulates),
        58 => int(I32, &[I32; 3], |a, b, c| signed_dot(a, b, 4) + c).with(Accumulates),
        59 => float(F32, &[F32; 3], fused).with(Accumulates),                      // fmac
        61 => int(U32, &[U32; 2], |a, b, _| !(a ^ b)),
        _ => return None,
    })
}

#[rustfmt::skip]
fn one_source(opcode: u32) -> Option<Operation> {
    let convert = |result, source| float(result, &[source], |a, _, _| a);
    Some(match opcode {
        1 => int(U32, &[U32], |a, _, _| a),                                        // mov
        3 => convert(I32, F64),
        4 => convert(F64, I32),
        5 => convert(F32, I32),
        6 => convert(F32, U32),
        7 => convert(U32, F32),
        8 => convert(I32, F32),
        15 => convert(F32, F64),
        16 => convert(F64, F32),
        17 => float(F32, &[U32], |a, _, _| (a as u32 & 0xff).into()),              // cvt_f32_ubyte0
        18 => float(F32, &[U32], |a, _, _| (a as u32 >> 8 & 0xff).into()),
        19 => float(F32, &[U32], |a, _, _| (a as u32 >> 16 & 0xff).into()),
        20 => float(F32, &[U32], |a, _, _| (a as u32 >> 24).into()),
        21 => convert(U32, F64),
        22 => convert(F64, U32),
        23 => float(F64, &[F64], |a, _, _| a.trunc()),
        24 => float(F64, &[F64], |a, _, _| a.ceil()),
        25 => float(F64, &[F64], |a, _, _| a.round_ties_even()),
        26 => float(F64, &[F64], |a, _, _| a.floor()),
        28 => float(F32, &[F32], |a, _, _| a.trunc()),
        29 => float(F32, &[F32], |a, _, _| a.ceil()),
        30 => float(F32, &[F32], |a, _, _| a.round_ties_even()),
        31 => float(F32, &[F32], |a, _, _| a.floor()),
        32 => float(F32, &[F32], |a, _, _| a.exp2()),                              // exp
        34 | 35 => float(F32, &[F32], |a, _, _| a.recip()),                        // rcp, rcp_iflag
        37 => float(F64, &[F64], |a, _, _| a.recip()),
        43 => int(U32, &[U32], |a, _, _| !a),
        44 => int(U32, &[U32], |a, _, _| a.reverse_bits() >> 96),
        45 => int(U32, &[U32], |a, _, _| leading_run(a, 32)),                      // ffbh_u32
        46 => int(U32, &[U32], |a, _, _| first_one(a)),                            // ffbl
        47 => int(U32, &[I32], |a, _, _| leading_run(a, 32)),                      // ffbh_i32
        56 => int(U64, &[U64], |a, _, _| a),                                       // mov_b64
        _ => return None,
    })
}

#[rustfmt::skip]
fn three_sources(opcode: u32) -> Option<Operation> {
    use Form::{Carries, KeepsHalf};
    Some(match opcode {
        449 => float(F32, &[F32; 3], unfused),                                     // mad
        450 => int(I32, &[I24, I24, I32], |a, b, c| a * b + c),
        451 => int(U32, &[U24, U24, U32], |a, b, c| a * b + c),
        456 => int(U32, &[U32; 3], |a, b, c| a >> (b & 31) & low_ones(c & 31)),    // bfe
        457 => int(I32, &[I32; 3], |a, b, c| sign_extend(a >> (b & 31), c & 31)),
        458 => int(U32, &[U32; 3], |a, b, c| a & b | !a & c),                      // bfi
        459 => float(F32, &[F32; 3], fused),
        460 => float(F64, &[F64; 3], f64::mul_add),
        462 => int(U32, &[U32; 3], |a, b, c| (a << 32 | b) >> (c & 31)),           // alignbit
        463 => int(U32, &[U32; 3], |a, b, c| (a << 32 | b) >> (8 * (c & 3))),      // alignbyte
        464 => float(F32, &[F32; 3], |a, b, c| a.min(b).min(c)),
        465 => int(I32, &[I32; 3], |a, b, c| a.min(b).min(c)),
        466 => int(U32, &[U32; 3], |a, b, c| a.min(b).min(c)),
        467 => float(F32, &[F32; 3], |a, b, c| a.max(b).max(c)),
        468 => int(I32, &[I32; 3], |a, b, c| a.max(b).max(c)),
        469 => int(U32, &[U32; 3], |a, b, c| a.max(b).max(c)),
        471 => int(I32, &[I32; 3], median),
        472 => int(U32, &[U32; 3], median),
        473 => int(U32, &[U32; 3], |a, b, c| sum_fields(a, b, 8, |a, b| (a - b).abs()) + c), // sad
        475 => int(U32, &[U32; 3], |a, b, c| sum_fields(a, b, 16, |a, b| (a - b).abs()) + c),
        476 => int(U32, &[U32; 3], |a, b, c| (a - b).abs() + c),
        // Float division is scale, refine, fix up. The last step is given both operands, and
        // divides exactly, so nothing needs scaling.
        478 => float(F32, &[F32; 3], |_, b, c| c / b),                             // div_fixup
        479 => float(F64, &[F64; 3], |_, b, c| c / b),
        480 => float(F32, &[F32], |a, _, _| a).with(Carries),                      // div_scale
        481 => float(F64, &[F64], |a, _, _| a).with(Carries),
        482 => float(F32, &[F32; 3], fused),                                       // div_fmas
        483 => float(F64, &[F64; 3], f64::mul_add),
        488 => int(U64, &[U32, U32, U64], |a, b, c| a * b + c).with(Carries),
        489 => int(I64, &[I32, I32, I64], |a, b, c| a * b + c).with(Carries),
        491 => int(U16, &[U16; 3], |a, b, c| a * b + c),                           // mad_legacy
        492 => int(I16, &[I16; 3], |a, b, c| a * b + c),
        493 => int(U32, &[U32; 3], permute),
        497 => int(U32, &[U16, U16, U32], |a, b, c| a * b + c),
        498 => int(I32, &[I16, I16, I32], |a, b, c| a * b + c),
        499 => int(U32, &[U32; 3], |a, b, c| (a ^ b) + c),                         // xad
        501 => int(I16, &[I16; 3], |a, b, c| a.min(b).min(c)).with(KeepsHalf),
        502 => int(U16, &[U16; 3], |a, b, c| a.min(b).min(c)).with(KeepsHalf),
        504 => int(I16, &[I16; 3], |a, b, c| a.max(b).max(c)).with(KeepsHalf),
        505 => int(U16, &[U16; 3], |a, b, c| a.max(b).max(c)).with(KeepsHalf),
        507 => int(I16, &[I16; 3], median).with(KeepsHalf),
        508 => int(U16, &[U16; 3], median).with(KeepsHalf),
        509 => int(U32, &[U32; 3], |a, b, c| (a << (b & 31)) + c),                 // lshl_add
        510 => int(U32, &[U32; 3], |a, b, c| (a + b) << (c & 31)),                 // add_lshl
        511 => int(U32, &[U32; 3], |a, b, c| a + b + c),
        512 => int(U32, &[U32; 3], |a, b, c| a << (b & 31) | c),                   // lshl_or
        513 => int(U32, &[U32; 3], |a, b, c| a & b | c),
        514 => int(U32, &[U32; 3], |a, b, c| a | b | c),
        516 => int(U16, &[U16; 3], |a, b, c| a * b + c).with(KeepsHalf),
        517 => int(I16, &[I16; 3], |a, b, c| a * b + c).with(KeepsHalf),
        520 => int(U64, &[U64, U32, U64], |a, b, c| (a << (b & 7)) + c),           // lshl_add_u64
        640 => float(F64, &[F64; 2], |a, b, _| a + b),
        641 => float(F64, &[F64; 2], |a, b, _| a * b),
        642 => float(F64, &[F64; 2], |a, b, _| a.min(b)),
        643 => float(F64, &[F64; 2], |a, b, _| a.max(b)),
        644 => float(F64, &[F64, I32], |a, b, _| a * b.exp2()),                    // ldexp
        645 => int(U32, &[U32; 2], |a, b, _| a * b),
        646 => int(U32, &[U32; 2], |a, b, _| (a * b) >> 32),
        647 => int(I32, &[I32; 2], |a, b, _| (a * b) >> 32),
        648 => float(F32, &[F32, I32], |a, b, _| a * b.exp2()),
        651 => int(U32, &[U32; 2], |a, b, _| Exact::from(a.count_ones()) + b),     // bcnt
        652 => int(U32, &[U32, U32, LaneIndex], |a, b, lane| {                     // mbcnt_lo
            Exact::from((a & low_ones(lane)).count_ones()) + b
        }),
        653 => int(U32, &[U32, U32, LaneIndex], |a, b, lane| {                     // mbcnt_hi
            Exact::from((a << 32 & low_ones(lane)).count_ones()) + b
        }),
        655 => int(U64, &[U32, U64], |a, b, _| b << (a & 63)),                     // lshlrev_b64
        656 => int(U64, &[U32, U64], |a, b, _| b >> (a & 63)),
        657 => int(I64, &[U32, I64], |a, b, _| b >> (a & 63)),
        659 => int(U32, &[U32; 2], |a, b, _| low_ones(a & 31) << (b & 31)),        // bfm
        663 => int(U32, &[U32; 2], |a, b, _| U16.saturate(a) | U16.saturate(b) << 16), // cvt_pk
        664 => int(U32, &[I32; 2], |a, b, _| I16.saturate(a) & 0xffff | I16.saturate(b) << 16),
        668 => int(I32, &[I32; 2], |a, b, _| a + b),
        669 => int(I32, &[I32; 2], |a, b, _| a - b),
        670 => int(I16, &[I16; 2], |a, b, _| a + b).with(KeepsHalf),
        671 => int(I16, &[I16; 2], |a, b, _| a - b).with(KeepsHalf),
        _ => return None,
    })
}
