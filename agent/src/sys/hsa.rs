//! As much of the HSA runtime as it takes to run one kernel. The names, numbers and layouts are
//! those of `hsa.h`.

use std::ffi::{CStr, c_char, c_void};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice;
use std::sync::atomic::{AtomicU32, Ordering};

use libloading::Library;

/// An agent, a region, an executable, a symbol, a signal or a reader.
type Handle = u64;
type Status = u32;
type Visitor = extern "C" fn(Handle, *mut Vec<Handle>) -> Status;

const AGENT_NAME: u32 = 0;
const AGENT_PROFILE: u32 = 4;
const AGENT_DEVICE: u32 = 17;
const AGENT_PRODUCT_NAME: u32 = 0xa009;
const DEVICE_GPU: u32 = 1;
const REGION_SEGMENT: u32 = 0;
const REGION_GLOBAL_FLAGS: u32 = 1;
const SEGMENT_GLOBAL: u32 = 0;
const FLAG_KERNARG: u32 = 1;
const SYMBOL_KERNARG_SIZE: u32 = 11;
const SYMBOL_GROUP_SIZE: u32 = 13;
const SYMBOL_PRIVATE_SIZE: u32 = 14;
const SYMBOL_KERNEL_OBJECT: u32 = 22;
const DEFAULT_ROUNDING: u32 = 0;
const QUEUE_SINGLE: u32 = 1;
const QUEUE_PACKETS: u32 = 64;
const CONDITION_EQUAL: u32 = 0;
const WAIT_BLOCKED: u32 = 0;
/// A kernel dispatch in one dimension, which acquires and releases at system scope.
const DISPATCH_HEADER: u32 = 2 | 2 << 9 | 2 << 11 | 1 << 16;

#[derive(Debug, thiserror::Error)]
pub(crate) enum HsaError {
    #[error(transparent)]
    Library(#[from] libloading::Error),
    #[error("{function} failed: {cause}")]
    Call {
        function: &'static str,
        cause: String,
    },
    #[error("the GPU can reach no memory for kernel arguments")]
    NoRegion,
}

#[repr(C)]
struct Queue {
    kind: u32,
    features: u32,
    packets: *mut DispatchPacket,
    doorbell: Handle,
}

#[repr(C)]
struct DispatchPacket {
    header: u32,
    workgroup_size: [u16; 4],
    grid_size: [u32; 3],
    private_bytes: u32,
    group_bytes: u32,
    kernel_object: u64,
    arguments: *const AtomicU32,
    reserved: u64,
    completion: Handle,
}

/// Calls a function of the runtime, whose signature is taken from the arguments' types.
macro_rules! call {
    ($runtime:expr, $name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {
        $runtime.0.get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes())?(
            $($value),*
        )
    };
    ($runtime:expr, $name:ident($($value:expr => $kind:ty),*)) => {
        $runtime.check(stringify!($name), call!($runtime, $name($($value => $kind),*) -> Status))
    };
}

/// The library stays loaded for good, because it has threads and exit handlers.
pub(crate) struct Runtime(&'static Library);

pub(crate) struct Gpu {
    agent: Handle,
    /// Such as `gfx90a`.
    pub(crate) target: String,
    pub(crate) product: String,
}

pub(crate) struct Kernel {
    agent: Handle,
    executable: Handle,
    symbol: Handle,
}

pub(crate) struct Launch {
    queue: *mut Queue,
    completion: Handle,
}

extern "C" fn collect(handle: Handle, all: *mut Vec<Handle>) -> Status {
    // SAFETY: it is the vector that was given to the iterating function, which is still running.
    unsafe { (*all).push(handle) };
    0
}

impl Runtime {
    pub(crate) fn start(library: &Path) -> Result<Self, HsaError> {
        // SAFETY: the library is the HSA runtime, and here and below each signature is its own.
        unsafe {
            let runtime = Self(Box::leak(Box::new(Library::new(library)?)));
            call!(runtime, hsa_init())?;
            Ok(runtime)
        }
    }

    fn check(&self, function: &'static str, status: Status) -> Result<(), HsaError> {
        if status == 0 {
            return Ok(());
        }
        let mut text = null();
        // SAFETY: the runtime gives a static string, or leaves the pointer as it is.
        let cause = unsafe {
            call!(self, hsa_status_string(status => Status, &mut text => *mut *const c_char) -> Status);
            match text.is_null() {
                true => format!("status {status:#x}"),
                false => CStr::from_ptr(text).to_string_lossy().into_owned(),
            }
        };
        Err(HsaError::Call { function, cause })
    }

    /// Calls one of the `get_info` functions. No attribute of those above has more than 64 bytes.
    fn info(&self, function: &'static str, of: Handle, key: u32) -> Result<[u64; 8], HsaError> {
        type GetInfo = unsafe extern "C" fn(Handle, u32, *mut [u64; 8]) -> Status;
        let mut value = [0; 8];
        // SAFETY: they all have this signature, and the buffer is large enough.
        let status = unsafe { self.0.get::<GetInfo>(function.as_bytes())?(of, key, &mut value) };
        self.check(function, status).map(|()| value)
    }

    pub(crate) fn gpus(&self) -> Result<Vec<Gpu>, HsaError> {
        let (mut agents, mut gpus) = (Vec::new(), Vec::new());
        // SAFETY: the visitor gets the vector that it expects.
        unsafe {
            call!(self, hsa_iterate_agents(collect => Visitor, &mut agents => *mut Vec<Handle>))?;
        };
        for agent in agents {
            let info = |key| self.info("hsa_agent_get_info", agent, key);
            let text = |value: [u64; 8]| {
                let text = CStr::from_bytes_until_nul(bytemuck::bytes_of(&value));
                text.unwrap_or_default().to_string_lossy().into_owned()
            };
            if info(AGENT_DEVICE)?[0] as u32 == DEVICE_GPU {
                gpus.push(Gpu {
                    agent,
                    target: text(info(AGENT_NAME)?),
                    product: info(AGENT_PRODUCT_NAME).map(text).unwrap_or_default(),
                });
            }
        }
        Ok(gpus)
    }

    /// Zeroed host memory that a running kernel and this process both see.
    pub(crate) fn share(&self, gpu: &Gpu, words: usize) -> Result<&[AtomicU32], HsaError> {
        self.allocate(gpu.agent, words)
    }

    fn allocate(&self, agent: Handle, words: usize) -> Result<&[AtomicU32], HsaError> {
        let mut regions = Vec::new();
        // SAFETY: the visitor gets the vector that it expects.
        unsafe {
            call!(self, hsa_agent_iterate_regions(agent => Handle, collect => Visitor, &mut regions => *mut Vec<Handle>))?;
        }
        let is_for_arguments = |&region: &Handle| {
            let info = |key| Some(self.info("hsa_region_get_info", region, key).ok()?[0] as u32);
            info(REGION_SEGMENT) == Some(SEGMENT_GLOBAL)
                && info(REGION_GLOBAL_FLAGS).is_some_and(|flags| flags & FLAG_KERNARG != 0)
        };
        let region = (regions.into_iter().find(is_for_arguments)).ok_or(HsaError::NoRegion)?;
        let mut memory = null_mut();
        // SAFETY: the memory is aligned to a page, and lasts until the runtime is shut down.
        unsafe {
            call!(self, hsa_memory_allocate(region => Handle, 4 * words => usize, &mut memory => *mut *mut AtomicU32))?;
            memory.write_bytes(0, words);
            Ok(slice::from_raw_parts(memory, words))
        }
    }

    /// `symbol` names the kernel's descriptor.
    pub(crate) fn load(
        &self,
        gpu: &Gpu,
        object: Vec<u8>,
        symbol: &CStr,
    ) -> Result<Kernel, HsaError> {
        let (agent, object) = (gpu.agent, object.leak());
        let profile = self.info("hsa_agent_get_info", agent, AGENT_PROFILE)?[0] as u32;
        let (mut reader, mut executable, mut found) = (0, 0, 0);
        // SAFETY: each pointer is valid for its call, and the code object's for good.
        unsafe {
            call!(self, hsa_code_object_reader_create_from_memory(
                object.as_ptr() => *const u8, object.len() => usize, &mut reader => *mut Handle
            ))?;
            call!(self, hsa_executable_create_alt(
                profile => u32, DEFAULT_ROUNDING => u32, null() => *const c_char,
                &mut executable => *mut Handle
            ))?;
            call!(self, hsa_executable_load_agent_code_object(
                executable => Handle, agent => Handle, reader => Handle, null() => *const c_char,
                null_mut() => *mut Handle
            ))?;
            call!(self, hsa_executable_freeze(executable => Handle, null() => *const c_char))?;
            call!(self, hsa_executable_get_symbol_by_name(
                executable => Handle, symbol.as_ptr() => *const c_char, &agent => *const Handle,
                &mut found => *mut Handle
            ))?;
        }
        Ok(Kernel {
            agent,
            executable,
            symbol: found,
        })
    }

    /// Starts a kernel whose one argument is the address of `shared`. The caller vouches for the
    /// kernel as for any other code of this process.
    pub(crate) fn launch(
        &self,
        kernel: &Kernel,
        shared: &[AtomicU32],
        groups: u32,
        group_size: u16,
    ) -> Result<Launch, HsaError> {
        let info = |key| {
            Ok::<_, HsaError>(self.info("hsa_executable_symbol_get_info", kernel.symbol, key)?[0])
        };
        let words = (info(SYMBOL_KERNARG_SIZE)? as usize).div_ceil(4);
        let arguments = self.allocate(kernel.agent, words.max(2))?;
        let address = shared.as_ptr().expose_provenance();
        arguments[0].store(address as u32, Ordering::Relaxed);
        arguments[1].store((address >> 32) as u32, Ordering::Relaxed);
        let (mut queue, mut completion) = (null_mut(), 0);
        // SAFETY: the queue is new, so its first packet is free, and the GPU reads it only once
        // the header makes it valid.
        unsafe {
            call!(self, hsa_queue_create(
                kernel.agent => Handle, QUEUE_PACKETS => u32, QUEUE_SINGLE => u32,
                null() => *const c_void, null() => *const c_void, u32::MAX => u32, u32::MAX => u32,
                &mut queue => *mut *mut Queue
            ))?;
            call!(self, hsa_signal_create(1 => i64, 0 => u32, null() => *const Handle, &mut completion => *mut Handle))?;
            let packet = (*queue).packets;
            packet.write(DispatchPacket {
                header: (*packet).header,
                workgroup_size: [group_size, 1, 1, 0],
                grid_size: [groups * u32::from(group_size), 1, 1],
                private_bytes: info(SYMBOL_PRIVATE_SIZE)? as u32,
                group_bytes: info(SYMBOL_GROUP_SIZE)? as u32,
                kernel_object: info(SYMBOL_KERNEL_OBJECT)?,
                arguments: arguments.as_ptr(),
                reserved: 0,
                completion,
            });
            AtomicU32::from_ptr(&raw mut (*packet).header)
                .store(DISPATCH_HEADER, Ordering::Release);
            let index = call!(self, hsa_queue_add_write_index_screlease(queue => *mut Queue, 1 => u64) -> i64);
            call!(self, hsa_signal_store_screlease((*queue).doorbell => Handle, index => i64) -> ());
        }
        Ok(Launch { queue, completion })
    }

    /// Waits for the kernel's end.
    pub(crate) fn wait(&self, launch: Launch) -> Result<(), HsaError> {
        // SAFETY: the handles are this runtime's, and all are used up here.
        unsafe {
            while call!(self, hsa_signal_wait_scacquire(
                launch.completion => Handle, CONDITION_EQUAL => u32, 0 => i64, u64::MAX => u64,
                WAIT_BLOCKED => u32
            ) -> i64)
                != 0
            {}
            call!(self, hsa_signal_destroy(launch.completion => Handle))?;
            call!(self, hsa_queue_destroy(launch.queue => *mut Queue))
        }
    }

    /// Unloads the kernel and shuts down, as a HIP program does.
    pub(crate) fn finish(self, kernel: Kernel) -> Result<(), HsaError> {
        // SAFETY: the handle is this runtime's, and is used up here.
        unsafe {
            call!(self, hsa_executable_destroy(kernel.executable => Handle))?;
            call!(self, hsa_shut_down())
        }
    }
}

const _: () = assert!(size_of::<DispatchPacket>() == 64);
