//! The ioctls of /dev/kfd. Numbers and layouts are those of Linux's `kfd_ioctl.h`.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, slice, thread};

use nix::errno::Errno;

use super::{Driver, Request, runtime};
use crate::fault::fail;
use crate::memory::DOORBELL_BYTES;
use crate::queue::{Engine, Queue, Ring};
use crate::settings::NO_DEBUGGER_VARIABLE;
use crate::shared::{AQL_QUEUE, NAP};
use crate::topology::{
    APERTURE_MASK, GLOBAL_APERTURE, LDS_APERTURE, MEMORY_BYTES, PRIVATE_APERTURE, gpu_id,
};

const GET_VERSION: u32 = 0x01;
const CREATE_QUEUE: u32 = 0x02;
const DESTROY_QUEUE: u32 = 0x03;
const SET_MEMORY_POLICY: u32 = 0x04;
const GET_CLOCK_COUNTERS: u32 = 0x05;
const UPDATE_QUEUE: u32 = 0x07;
const CREATE_EVENT: u32 = 0x08;
const DESTROY_EVENT: u32 = 0x09;
const SET_EVENT: u32 = 0x0a;
const RESET_EVENT: u32 = 0x0b;
const WAIT_EVENTS: u32 = 0x0c;
const SET_SCRATCH_BACKING_VA: u32 = 0x11;
const GET_TILE_CONFIG: u32 = 0x12;
const SET_TRAP_HANDLER: u32 = 0x13;
const GET_PROCESS_APERTURES_NEW: u32 = 0x14;
const ACQUIRE_VM: u32 = 0x15;
const ALLOC_MEMORY_OF_GPU: u32 = 0x16;
const FREE_MEMORY_OF_GPU: u32 = 0x17;
const MAP_MEMORY_TO_GPU: u32 = 0x18;
const UNMAP_MEMORY_FROM_GPU: u32 = 0x19;
const SET_CU_MASK: u32 = 0x1a;
const SVM: u32 = 0x20;
const SET_XNACK_MODE: u32 = 0x21;
const AVAILABLE_MEMORY: u32 = 0x23;
const RUNTIME_ENABLE: u32 = 0x25;
const DBG_TRAP: u32 = 0x26;
/// Only AMD's out-of-tree driver had this one.
const OLD_DBG_TRAP: u32 = 0x82;

/// The first version with event ages, without which ROCm spins when two threads wait.
const VERSION: [u32; 2] = [1, 14];
/// That of Linux 6.1.
const VERSION_WITHOUT_DEBUGGER: [u32; 2] = [1, 11];

pub fn answer(driver: &'static Driver, mut request: Request) -> nix::Result<c_int> {
    let lacks_debugger = || env::var_os(NO_DEBUGGER_VARIABLE).is_some();
    match request.number() {
        GET_VERSION if lacks_debugger() => *request.argument()? = VERSION_WITHOUT_DEBUGGER,
        RUNTIME_ENABLE | DBG_TRAP if lacks_debugger() => return Err(Errno::EINVAL),
        RUNTIME_ENABLE => runtime::change(&driver.shared, request.argument()?)?,
        DBG_TRAP => return driver.sessions.answer(driver.machine, request),
        GET_VERSION => *request.argument()? = VERSION,
        GET_CLOCK_COUNTERS => {
            let now = crate::clock();
            *request.argument()? = [now, now, now, 1_000_000_000];
        }
        GET_PROCESS_APERTURES_NEW => list_apertures(driver, request.argument()?),
        // Asked for images, which these GPUs lack: both tables are empty.
        GET_TILE_CONFIG => request.argument::<[u64; 3]>()?[2] = 0,
        AVAILABLE_MEMORY => *request.argument()? = MEMORY_BYTES,
        ALLOC_MEMORY_OF_GPU => allocate(driver, request.argument()?)?,
        FREE_MEMORY_OF_GPU => driver.memory.free(*request.argument()?)?,
        // Every GPU sees a buffer from its allocation until it is freed.
        MAP_MEMORY_TO_GPU | UNMAP_MEMORY_FROM_GPU => {
            let mapping: &mut Mapping = request.argument()?;
            mapping.successes = mapping.devices;
        }
        CREATE_QUEUE => create_queue(driver, request.argument()?)?,
        DESTROY_QUEUE => destroy_queue(driver, *request.argument()?)?,
        CREATE_EVENT => driver.events.create(request.argument()?)?,
        DESTROY_EVENT => driver.events.destroy(*request.argument()?)?,
        SET_EVENT => driver.events.set(*request.argument()?)?,
        RESET_EVENT => driver.events.reset(*request.argument()?)?,
        WAIT_EVENTS => {
            // A thread that goes to sleep has probably just queued work.
            driver.queues.lock().unwrap().values().for_each(Queue::wake);
            driver.events.wait(request.argument()?)?;
        }
        // There is no paging: XNACK stays off, and ROCm registers host memory itself.
        SET_XNACK_MODE => match request.argument::<i32>()? {
            1.. => return Err(Errno::EPERM),
            mode => *mode = 0,
        },
        SVM => return Err(Errno::EPERM),
        // ROCm 5 asks, and goes on when a mainline kernel answers so.
        OLD_DBG_TRAP => return Err(Errno::EINVAL),
        // These concern cache policies, scheduling and traps, none of which exists here.
        SET_MEMORY_POLICY
        | UPDATE_QUEUE
        | SET_SCRATCH_BACKING_VA
        | SET_TRAP_HANDLER
        | ACQUIRE_VM
        | SET_CU_MASK => {}
        _ => request.unknown("KFD"),
    }
    Ok(0)
}

#[repr(C)]
struct Mapping {
    handle: u64,
    device_ids: u64,
    devices: u32,
    successes: u32,
}

#[repr(C)]
struct ApertureList {
    entries: *mut Apertures,
    count: u32,
}

/// Each range is its first and last address.
#[repr(C)]
struct Apertures {
    lds: [u64; 2],
    private: [u64; 2],
    global: [u64; 2],
    gpu_id: u32,
}

fn list_apertures(driver: &Driver, list: &mut ApertureList) {
    if list.count == 0 {
        list.count = driver.machine.gpus;
        return;
    }
    list.count = list.count.min(driver.machine.gpus);
    // SAFETY: the ioctl's caller gave room for at least `count` entries.
    let entries = unsafe { slice::from_raw_parts_mut(list.entries, list.count as usize) };
    for (entry, node) in entries.iter_mut().zip(1..) {
        *entry = Apertures {
            lds: [LDS_APERTURE, LDS_APERTURE | APERTURE_MASK],
            private: [PRIVATE_APERTURE, PRIVATE_APERTURE | APERTURE_MASK],
            global: GLOBAL_APERTURE,
            gpu_id: gpu_id(node),
        };
    }
}

#[repr(C)]
struct Allocation {
    address: u64,
    size: u64,
    handle: u64,
    /// On the way in, the host address of memory to register.
    mmap_offset: u64,
    gpu_id: u32,
    flags: u32,
}

fn allocate(driver: &Driver, allocation: &mut Allocation) -> nix::Result<()> {
    const VRAM: u32 = 1;
    const USER_POINTER: u32 = 1 << 2;
    const UNCACHED: u32 = 1 << 25;
    const COHERENT: u32 = 1 << 26;
    const FOR_THE_HOST_TOO: u32 = 1 << 29;
    let Allocation { address, size, .. } = *allocation;
    if address == 0 {
        fail(
            "ALLOC_MEMORY_OF_GPU without an address (virtual memory management) is not implemented",
        );
    }
    if size > MEMORY_BYTES {
        return Err(Errno::ENOMEM);
    }
    if allocation.flags & USER_POINTER != 0 {
        // SAFETY: ROCm keeps registered memory mapped while work that uses it is queued.
        unsafe {
            driver
                .memory
                .register(address, size, allocation.mmap_offset as usize);
        };
    } else {
        let is_cached = allocation.flags & (VRAM | UNCACHED | COHERENT | FOR_THE_HOST_TOO) == VRAM;
        allocation.mmap_offset = driver.memory.allocate(address, size, is_cached)?;
    }
    allocation.handle = address;
    Ok(())
}

#[repr(C)]
struct NewQueue {
    ring: u64,
    write_pointer: u64,
    read_pointer: u64,
    doorbell_offset: u64,
    ring_size: u32,
    gpu_id: u32,
    kind: u32,
    percentage: u32,
    priority: u32,
    id: u32,
    end_of_pipe_buffer: [u64; 2],
    save_area: u64,
    save_area_size: u32,
}

fn create_queue(driver: &'static Driver, new: &mut NewQueue) -> nix::Result<()> {
    let engine = match new.kind {
        AQL_QUEUE => Engine::Compute,
        1 | 3 | 4 => Engine::Copy,
        kind => fail(format_args!("unknown queue type {kind}")),
    };
    let ring = Ring {
        base: new.ring,
        size: new.ring_size.into(),
        read_pointer: new.read_pointer,
        write_pointer: new.write_pointer,
    };
    let state;
    (new.id, state) = driver.shared.take_queue()?;
    let addresses = [new.ring, new.write_pointer, new.read_pointer, new.save_area];
    for (field, address) in state.addresses.iter().zip(addresses) {
        field.store(address, SeqCst);
    }
    state.kind.store(new.kind, SeqCst);
    state.gpu_id.store(new.gpu_id, SeqCst);
    state.ring_size.store(new.ring_size, SeqCst);
    state.save_area_size.store(new.save_area_size, SeqCst);
    // Nothing reads the doorbells: a queue watches its write pointer.
    new.doorbell_offset = u64::from(new.id) * 8 % DOORBELL_BYTES;
    let queue = Queue::start(driver, engine, ring, state).inspect_err(|_| state.free())?;
    driver.queues.lock().unwrap().insert(new.id, queue);
    state.exists.store(true, SeqCst);
    Ok(())
}

/// The driver takes a queue off the GPU in the same way as it suspends one.
fn destroy_queue(driver: &Driver, id: u32) -> nix::Result<()> {
    let queue = driver.queues.lock().unwrap().remove(&id);
    let (queue, state) = (
        queue.ok_or(Errno::EINVAL)?,
        &driver.shared.queues[id as usize],
    );
    state.is_being_destroyed.store(true, SeqCst);
    while driver.shared.keeps_suspended(state) {
        thread::sleep(NAP);
    }
    queue.destroy();
    if state.kind.load(SeqCst) == AQL_QUEUE {
        driver.memory.write_back();
    }
    state.free();
    Ok(())
}
