//! The `bpf` calls that aya does not offer on their own.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{io, mem};

use aya_obj::Function;
use aya_obj::generated::{BPF_F_SLEEPABLE, bpf_attach_type, bpf_attr, bpf_cmd, bpf_prog_type};
use nix::errno::Errno;
use nix::unistd::Pid;

const MULTI_LINK: u32 = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;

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

pub(super) fn load_types(types: &[u8]) -> io::Result<OwnedFd> {
    // SAFETY: the pointer and the size describe `types`.
    unsafe {
        create(bpf_cmd::BPF_BTF_LOAD, |attributes| {
            attributes.__bindgen_anon_7.btf = types.as_ptr() as u64;
            attributes.__bindgen_anon_7.btf_size = types.len() as u32;
        })
    }
}

/// Where a program runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Hook {
    Uprobe,
    SleepableTracepoint,
    Tracepoint,
}

pub(super) fn load_program(
    name: &str,
    function: &Function,
    license: &CStr,
    types: BorrowedFd<'_>,
    hook: Hook,
) -> io::Result<OwnedFd> {
    use bpf_prog_type::{BPF_PROG_TYPE_KPROBE, BPF_PROG_TYPE_RAW_TRACEPOINT};
    let (kind, attachment, flags) = match hook {
        Hook::Uprobe => (BPF_PROG_TYPE_KPROBE, MULTI_LINK, BPF_F_SLEEPABLE),
        Hook::SleepableTracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, BPF_F_SLEEPABLE),
        Hook::Tracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, 0),
    };
    // The verifier accepts a loop's callback only with its type.
    let function_types = function.func_info.func_info_bytes();
    // SAFETY: each pointer comes with the count of the buffer that it points to.
    unsafe {
        create(bpf_cmd::BPF_PROG_LOAD, |attributes| {
            let load = &mut attributes.__bindgen_anon_3;
            load.prog_type = kind as u32;
            load.expected_attach_type = attachment;
            load.prog_flags = flags;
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

/// Puts `program` at offsets of `file`, each with its cookie, in one process or in all.
pub(super) fn link(
    program: &OwnedFd,
    file: &File,
    places: &[(u64, u64)],
    process: Option<Pid>,
) -> io::Result<OwnedFd> {
    let path = CString::new(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    link_path(program, &path, places, process.map_or(0, Pid::as_raw))
}

pub(super) fn attach(program: &OwnedFd, tracepoint: &CStr) -> io::Result<OwnedFd> {
    // SAFETY: the name is terminated.
    unsafe {
        create(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, |attributes| {
            attributes.raw_tracepoint.name = tracepoint.as_ptr() as u64;
            attributes.raw_tracepoint.prog_fd = program.as_raw_fd() as u32;
        })
    }
}

fn link_path(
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

/// At first a link's pid meant one thread. The change that made it mean the process also began to
/// refuse a negative pid before it looks at the path, which shows it whatever the version says.
pub(super) fn links_filter_by_process(program: &OwnedFd) -> bool {
    let refusal = |pid| {
        link_path(program, c"/", &[(0, 0)], pid)
            .err()?
            .raw_os_error()
    };
    refusal(0) == Some(libc::EBADF) && refusal(-1) == Some(libc::EINVAL)
}
