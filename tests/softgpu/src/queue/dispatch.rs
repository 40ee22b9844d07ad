//! A kernel dispatch: sets up waves as LLVM's AMDGPUUsage describes ("Initial Kernel Execution
//! State"), and gives them turns until all have ended.

use std::time::Duration;

use super::Processor;
use crate::fault::{Fault, Result};
use crate::isa::{self, LANES, PRIVATE_BUFFER_FLAGS, State, Wave};
use crate::memory::{Memory, Segment};
use crate::settings::Arch;
use crate::{bit, bits};

/// Workgroups that run side by side, so that one can wait for another.
const RESIDENT_GROUPS: usize = 32;
const LARGEST_GROUP: u64 = 1024;
/// How long the queue sleeps when every wave is only waiting for memory to change.
const POLLING_NAP: Duration = Duration::from_millis(2);
/// The offset of `read_dispatch_id` in `amd_queue_t`.
const READ_INDEX_IN_QUEUE: u64 = 128;
/// Firmware that puts arguments in registers skips the code for firmware that cannot. HIP builds
/// its own fill and copy kernels that way for gfx942.
const PRELOAD_HEADER_BYTES: u64 = 256;

struct Launch {
    arch: Arch,
    group_size: [u32; 3],
    grid_size: [u32; 3],
    lds_size: u32,
    private_size: u32,
    entry: u64,
    /// The descriptor's `compute_pgm_rsrc1`, `2` and `3`.
    resources: [u32; 3],
    user_registers: Vec<u32>,
}

struct Workgroup {
    waves: Vec<Wave>,
    lds: Segment,
}

pub fn run(queue: &mut Processor, packet: u64, index: u64) -> Result {
    let launch = Launch::read(queue, packet, index)?;
    let [nx, ny, nz] =
        [0, 1, 2].map(|axis| launch.grid_size[axis].div_ceil(launch.group_size[axis]));
    let mut ids = (0..nz).flat_map(|z| (0..ny).flat_map(move |y| (0..nx).map(move |x| [x, y, z])));
    let mut resident = Vec::new();
    loop {
        let room = RESIDENT_GROUPS - resident.len();
        resident.extend(ids.by_ref().take(room).map(|id| launch.workgroup(id)));
        if resident.is_empty() {
            return Ok(());
        }
        let mut progressed = false;
        for group in &mut resident {
            queue.checkpoint()?;
            progressed |= group.take_turn(&mut queue.memory)?;
        }
        resident.retain(|group| !group.waves.is_empty());
        if !progressed {
            queue.nap(POLLING_NAP);
        }
    }
}

impl Workgroup {
    /// Runs each wave for a while, and tells whether any did more than poll.
    fn take_turn(&mut self, memory: &mut Memory) -> Result<bool> {
        let mut progressed = false;
        for wave in self
            .waves
            .iter_mut()
            .filter(|wave| wave.state != State::AtBarrier)
        {
            isa::run(wave, memory, &mut self.lds)?;
            progressed |= wave.state != State::Polling;
        }
        self.waves.retain(|wave| wave.state != State::Ended);
        if self.waves.iter().all(|wave| wave.state == State::AtBarrier) {
            self.waves
                .iter_mut()
                .for_each(|wave| wave.state = State::Running);
        }
        Ok(progressed)
    }
}

impl Launch {
    fn read(queue: &mut Processor, packet: u64, index: u64) -> Result<Self> {
        let memory = &mut queue.memory;
        let sizes = memory.load64(packet + 4)?;
        let group_size = [0, 16, 32].map(|shift| u32::from((sizes >> shift) as u16));
        if !(1..=LARGEST_GROUP).contains(&group_size.map(u64::from).iter().product()) {
            return Err(Fault::WorkgroupSize(group_size));
        }
        let private_size = memory.load32(packet + 24)?;
        let descriptor = memory.load64(packet + 32)?;
        let arguments = memory.load64(packet + 40)?;
        let pair = |value: u64| [value as u32, (value >> 32) as u32];
        // Each lane has private memory of its own here, so the scratch bases are all zero.
        let offered: [&[u32]; 7] = [
            &[0, 0, u32::MAX, PRIVATE_BUFFER_FLAGS],
            &pair(packet),
            &pair(queue.ring.read_pointer - READ_INDEX_IN_QUEUE),
            &pair(arguments),
            &pair(index),
            &pair(0),
            &[private_size],
        ];
        let wanted = memory.load32(descriptor + 56)?;
        let chosen = offered
            .into_iter()
            .zip(0..)
            .filter(|&(_, index)| bit(wanted, index));
        let mut user_registers: Vec<u32> = chosen
            .flat_map(|(registers, _)| registers)
            .copied()
            .collect();
        let mut entry = descriptor.wrapping_add(memory.load64(descriptor + 16)?);
        let (preloaded, first_preloaded) = (bits(wanted, 16, 7), bits(wanted, 23, 9));
        for word in first_preloaded..first_preloaded + preloaded {
            user_registers.push(memory.load32(arguments + 4 * u64::from(word))?);
        }
        if preloaded != 0 {
            entry += PRELOAD_HEADER_BYTES;
        }
        Ok(Self {
            arch: queue.driver.machine.arch,
            group_size,
            grid_size: [
                memory.load32(packet + 12)?,
                memory.load32(packet + 16)?,
                memory.load32(packet + 20)?,
            ],
            // Hardware hands these out in whole granules too.
            lds_size: memory.load32(packet + 28)?.next_multiple_of(512),
            private_size: private_size.next_multiple_of(16),
            entry,
            resources: [
                memory.load32(descriptor + 48)?,
                memory.load32(descriptor + 52)?,
                memory.load32(descriptor + 44)?,
            ],
            user_registers,
        })
    }

    fn workgroup(&self, id: [u32; 3]) -> Workgroup {
        // The last group along an axis may be partial.
        let size = [0, 1, 2].map(|axis| {
            self.group_size[axis].min(self.grid_size[axis] - id[axis] * self.group_size[axis])
        });
        let packed_ids: Vec<u32> = (0..size.iter().product())
            .map(|item| {
                (item % size[0])
                    | (item / size[0] % size[1]) << 10
                    | (item / size[0] / size[1]) << 20
            })
            .collect();
        let waves = packed_ids
            .chunks(LANES)
            .map(|items| self.wave(id, items))
            .collect();
        Workgroup {
            waves,
            lds: Segment::new("LDS", self.lds_size),
        }
    }

    fn wave(&self, group_id: [u32; 3], packed_ids: &[u32]) -> Wave {
        let [rsrc1, rsrc2, rsrc3] = self.resources;
        let vector_registers = (bits(rsrc1, 0, 6) + 1) * 8;
        let first_accumulator = (bits(rsrc3, 0, 6) + 1) * 4;
        let mut wave = Wave::new(
            self.arch,
            self.entry,
            vector_registers,
            first_accumulator,
            self.private_size,
        );
        wave.scalars[..self.user_registers.len()].copy_from_slice(&self.user_registers);
        let enabled_ids = group_id
            .into_iter()
            .zip(7..)
            .filter(|&(_, index)| bit(rsrc2, index));
        for ((id, _), register) in enabled_ids.zip(bits(rsrc2, 1, 5) as usize..) {
            wave.scalars[register] = id;
        }
        wave.vectors[0][..packed_ids.len()].copy_from_slice(packed_ids);
        wave.set_exec(u64::MAX >> (LANES - packed_ids.len()));
        wave
    }
}
