//! What `probes/src/resume.rs` needs of its loader, and aya cannot give it: a map whose values the kernel
//! knows for task works, and a call of one of the kernel's own functions.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use aya_obj::generated::{BPF_PSEUDO_KFUNC_CALL, bpf_insn};
use collector_common::watch::SCHEDULE_TASK_WORK;

use crate::sys::bpf;

pub(super) const MAP: &str = "WATCH_WORKS";
pub(super) const MAP_OF_NOTES: &str = "WATCH_NOTES";
pub(super) const FUNCTION: &str = "bpf_task_work_schedule_resume";

const CALL: u8 = 0x85;
const INTEGER: u32 = 1 << 24;
const STRUCTURE_OF_ONE: u32 = 4 << 24 | 1;

pub(super) fn create_map(entries: u32) -> io::Result<OwnedFd> {
    let names = b"\0word\0bpf_task_work\0";
    let [word, work] = [1, 6];
    let [key_id, word_id, work_id, value_id] = [1, 2, 3, 4];
    let types = [
        &[word, INTEGER, 4, 32][..],
        &[word, INTEGER, 8, 64],
        &[work, STRUCTURE_OF_ONE, 8, word, word_id, 0],
        &[word, STRUCTURE_OF_ONE, 8, word, work_id, 0],
    ]
    .concat();
    let length = 4 * types.len() as u32;
    let header = [0x0001_eb9f, 24, 0, length, length, names.len() as u32];
    let parts: [&[u8]; 3] = [
        bytemuck::cast_slice(&header),
        bytemuck::cast_slice(&types),
        names,
    ];
    let types = bpf::load_types(&parts.concat())?;
    bpf::create_array_of_words(entries, types.as_fd(), [key_id, value_id])
}

/// `function` is the id of [`FUNCTION`] in the kernel's types.
pub(super) fn link_calls(instructions: &mut [bpf_insn], function: u32) {
    let is_stand_in = |it: &&mut bpf_insn| it.code == CALL && it.imm == SCHEDULE_TASK_WORK;
    for call in instructions.iter_mut().filter(is_stand_in) {
        call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
        call.imm = function.cast_signed();
    }
}
