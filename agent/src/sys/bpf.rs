//! The calls that load and attach eBPF programs, which aya does not offer on their own.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use aya_obj::Function;
use aya_obj::generated::{
    BPF_F_SLEEPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_map_type, bpf_prog_type,
};
use nix::errno::Errno;
use nix::unistd::Pid;
use perf_event_open_sys::bindings::perf_event_attr;

use super::perf;

const MULTI_LINK: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
const FUNCTION_EXIT: u32 = bpf_attach_type::BPF_TRACE_FEXIT as u32;
const SECURITY_HOOK: u32 = bpf_attach_type::BPF_LSM_MAC as u32;

/// # Safety
/// `command` must create an object, and `fill` must store only pointers that are valid for it.
unsafe fn create(command: bpf_cmd, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    // SAFETY: zero is a value of every field, and the caller answers for the rest.
    unsafe {
        let mut attributes: bpf_attr = mem::zeroed();
        fill(&mut attributes);
        let size = size_of::<bpf_attr>();
        let descriptor = Errno::result(libc::syscall(
            libc::SYS_bpf,
            command as u32,
            &raw mut attributes,
            size,
        ))?;
        Ok(OwnedFd::from_raw_fd(descriptor as i32))
    }
}

pub(crate) fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer and the size describe `types`.
    unsafe {
        create(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = types.len() as u32;
        })
    }
}

/// An array of eight-byte values, with the ids of its key's and its value's type among `types`.
pub(crate) fn create_array_of_words(
    entries: u32,
    types: BorrowedFd<'_>,
    [key, value]: [u32; 2],
) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers.
    unsafe {
        create(bpf_cmd::BPF_MAP_CREATE, |attributes| {
            let map = &mut attributes.__bindgen_anon_1;
            map.map_type = bpf_map_type::BPF_MAP_TYPE_ARRAY as u32;
            (map.key_size, map.value_size, map.max_entries) = (4, 8, entries);
            map.btf_fd = types.as_raw_fd() as u32;
            (map.btf_key_type_id, map.btf_value_type_id) = (key, value);
        })
    }
}

/// Where a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Hook {
    MultiUprobe,
    PerfUprobe,
    SleepableTracepoint,
    Tracepoint,
    /// A sleepable hook of the security module `bpf`, by its function's id in the kernel's types.
    Security(u32),
    /// The return of one of the kernel's functions, by its id there.
    FunctionExit(u32),
}

/// # Safety
/// `fill` must store only pointers that are valid for a program's load.
unsafe fn load_at(hook: Hook, fill: impl FnOnce(&mut bpf_attr)) -> io::Result<OwnedFd> {
    use bpf_prog_type::{
        BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_LSM, BPF_PROG_TYPE_RAW_TRACEPOINT,
        BPF_PROG_TYPE_TRACING,
    };
    let (kind, attachment, flags) = match hook {
        Hook::MultiUprobe => (BPF_PROG_TYPE_KPROBE, MULTI_LINK, BPF_F_SLEEPABLE),
        Hook::PerfUprobe => (BPF_PROG_TYPE_KPROBE, 0, BPF_F_SLEEPABLE),
        Hook::SleepableTracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, BPF_F_SLEEPABLE),
        Hook::Tracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, 0),
        Hook::Security(_) => (BPF_PROG_TYPE_LSM, SECURITY_HOOK, BPF_F_SLEEPABLE),
        Hook::FunctionExit(_) => (BPF_PROG_TYPE_TRACING, FUNCTION_EXIT, 0),
    };
    // SAFETY: the caller answers for the pointers.
    unsafe {
        create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = kind as u32;
            load.expected_attach_type = attachment;
            load.prog_flags = flags;
            if let Hook::Security(function) | Hook::FunctionExit(function) = hook {
                load.attach_btf_id = function;
            }
            fill(attributes);
        })
    }
}

/// A program that only returns, whose refusal is that of the hook or of the agent's rights.
pub(crate) fn load_empty_program(hook: Hook) -> io::Result<OwnedFd> {
    /// `r0 = 0` and `exit`.
    static INSTRUCTIONS: [u64; 2] = [0xb7, 0x95];
    // SAFETY: the count is that of the instructions, and the licence is terminated.
    unsafe {
        load_at(hook, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.insns = INSTRUCTIONS.as_ptr() as u64;
            load.insn_cnt = INSTRUCTIONS.len() as u32;
            load.license = c"".as_ptr() as u64;
        })
    }
}

/// The verifier writes to `log`, unless that is empty.
pub(crate) fn load_program(
    name: &str,
    function: &Function,
    license: &CStr,
    types: BorrowedFd<'_>,
    hook: Hook,
    log: &mut [u8],
) -> io::Result<OwnedFd> {
    // The verifier accepts a loop's callback only with its type.
    let function_types = function.func_info.func_info_bytes();
    // SAFETY: each pointer comes with the count of the buffer that it points to.
    unsafe {
        load_at(hook, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            if !log.is_empty() {
                load.log_level = 1;
                load.log_buf = log.as_mut_ptr() as u64;
                load.log_size = log.len() as u32;
            }
            load.insns = function.instructions.as_ptr() as u64;
            load.insn_cnt = function.instructions.len() as u32;
            load.license = license.as_ptr() as u64;
            load.prog_btf_fd = types.as_raw_fd() as u32;
            load.func_info = function_types.as_ptr() as u64;
            load.func_info_cnt = function.func_info.len() as u32;
            load.func_info_rec_size = function.func_info_rec_size as u32;
            for (to, from) in load.prog_name.iter_mut().zip(name.bytes().take(15)) {
                *to = from as _;
            }
        })
    }
}

/// With no `tracepoint`, at the hook that the program was loaded for.
pub(crate) fn attach(program: &OwnedFd, tracepoint: Option<&CStr>) -> io::Result<OwnedFd> {
    // SAFETY: the name is terminated.
    unsafe {
        create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            attributes.raw_tracepoint.name = tracepoint.map_or(0, |name| name.as_ptr() as u64);
            attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        })
    }
}

/// Puts `program` at offsets of a file, each with its cookie. A `pid` of 0 means every process.
pub(crate) fn multi_link(
    program: &OwnedFd,
    path: &CStr,
    places: &[(u64, u64)],
    pid: i32,
) -> io::Result<OwnedFd> {
    let (offsets, cookies): (Vec<u64>, Vec<u64>) = places.iter().copied().unzip();
    // SAFETY: both arrays have `cnt` elements, and the path is terminated.
    unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.attach_type = MULTI_LINK;
            let multi = &mut link.__bindgen_anon_3.uprobe_multi;
            multi.path = path.as_ptr() as u64;
            multi.offsets = offsets.as_ptr() as u64;
            multi.cookies = cookies.as_ptr() as u64;
            multi.cnt = places.len() as u32;
            multi.pid = pid as u32;
        })
    }
}

/// A uprobe in the memory that a thread has, or with `None` in every process.
pub(crate) fn open_uprobe(
    event_type: u32,
    path: &CStr,
    offset: u64,
    tid: Option<i32>,
) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr::default();
    attributes.type_ = event_type;
    attributes.uprobe_path = path.as_ptr() as u64;
    attributes.probe_offset = offset;
    // An event needs a thread or a CPU, but its program runs on every CPU.
    let cpu = tid.is_none().then_some(0);
    Ok(perf::open(attributes, tid.map(Pid::from_raw), cpu)?.into())
}

/// The link keeps the event open.
pub(crate) fn perf_link(program: &OwnedFd, event: &OwnedFd, cookie: u64) -> io::Result<OwnedFd> {
    // SAFETY: there are no pointers.
    unsafe {
        create(bpf_cmd::BPF_LINK_CREATE, |attributes| {
            let link = &mut attributes.link_create;
            link.__bindgen_anon_1.prog_fd = program.as_raw_fd() as u32;
            link.__bindgen_anon_2.target_fd = event.as_raw_fd() as u32;
            link.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
            link.__bindgen_anon_3.perf_event.bpf_cookie = cookie;
        })
    }
}
