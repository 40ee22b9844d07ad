//! The libc functions through which ROCm and libdrm reach the kernel driver.
//!
//! A call that is not about the GPU goes on to libc without locking or allocating. `mmap` needs
//! no replacement, because the device descriptors refer to the file that holds GPU memory.
//! `open` and `ioctl` are variadic in C; on x86-64 and AArch64 Linux their last argument arrives
//! where a fixed one would.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_ulong, c_void};
use std::io::Write;
use std::os::fd::IntoRawFd;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libc::{DIR, FILE, dirent64, mode_t, off_t};
use nix::errno::Errno;

use crate::driver::{self, Driver};
use crate::outside_reads;
use crate::topology::{self, Machine};

/// The definition of `$name` that this library hides.
macro_rules! next {
    ($name:ident: $signature:ty) => {{
        static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(null_mut());
        if ADDRESS.load(Relaxed).is_null() {
            let name = concat!(stringify!($name), "\0");
            ADDRESS.store(libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast()), Relaxed);
        }
        std::mem::transmute::<*mut c_void, $signature>(ADDRESS.load(Relaxed))
    }};
}

/// # Safety
/// `path` is null or a C string that outlives the result.
unsafe fn text<'a>(path: *const c_char) -> &'a str {
    if path.is_null() {
        return "";
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(path) }.to_str().unwrap_or_default()
}

fn c_result(result: nix::Result<c_int>) -> c_int {
    result.unwrap_or_else(|errno| {
        errno.set();
        -1
    })
}

fn open_device(path: &str) -> Option<nix::Result<c_int>> {
    if let Some(minor) = path.strip_prefix("/dev/dri/renderD") {
        if !minor
            .parse()
            .is_ok_and(|minor| Machine::get().has_render_node(minor))
        {
            return Some(Err(Errno::ENOENT));
        }
    } else if path != "/dev/kfd" {
        return None;
    }
    Some(Driver::open().map(IntoRawFd::into_raw_fd))
}

fn open_topology_file(path: &str) -> *mut FILE {
    let Some(contents) = Machine::get().file(path) else {
        Errno::ENOENT.set();
        return null_mut();
    };
    // SAFETY: with no buffer given, the stream owns one; it is used only if it was created.
    unsafe {
        let stream = libc::fmemopen(null_mut(), contents.len() + 1, c"w+".as_ptr());
        if !stream.is_null() {
            libc::fwrite(contents.as_ptr().cast(), 1, contents.len(), stream);
            libc::rewind(stream);
        }
        stream
    }
}

thread_local! {
    /// The stream that stands for the folder of nodes, and how many nodes it has listed.
    static LISTING: Cell<(*mut DIR, u32)> = const { Cell::new((null_mut(), 0)) };
    static ENTRY: Cell<dirent64> = const {
        Cell::new(dirent64 { d_ino: 1, d_off: 0, d_reclen: 0, d_type: libc::DT_DIR, d_name: [0; 256] })
    };
}

fn next_node(stream: *mut DIR) -> Option<*mut dirent64> {
    let (listing, node) = LISTING.get();
    if listing != stream {
        return None;
    }
    if node > Machine::get().gpus {
        return Some(null_mut());
    }
    LISTING.set((listing, node + 1));
    let mut name = [0; 256];
    write!(&mut name[..], "{node}").expect("a number fits in a file name");
    ENTRY.set(dirent64 {
        d_name: name.map(|byte| byte as c_char),
        ..ENTRY.get()
    });
    Some(ENTRY.with(Cell::as_ptr))
}

macro_rules! with_large_file_alias {
    ($open:ident, $fopen:ident, $readdir:ident, $pread:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $open(path: *const c_char, flags: c_int, mode: mode_t) -> c_int {
            // SAFETY: the caller keeps libc's contract, and the signature is libc's.
            unsafe {
                match open_device(text(path)) {
                    Some(result) => c_result(result),
                    None => next!($open: unsafe extern "C" fn(*const c_char, c_int, ...) -> c_int)(path, flags, mode),
                }
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $fopen(path: *const c_char, mode: *const c_char) -> *mut FILE {
            // SAFETY: the caller keeps libc's contract, and the signature is libc's.
            unsafe {
                match text(path).strip_prefix(topology::ROOT) {
                    Some(relative) => open_topology_file(relative),
                    None => next!($fopen: unsafe extern "C" fn(*const c_char, *const c_char) -> *mut FILE)(path, mode),
                }
            }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $readdir(stream: *mut DIR) -> *mut dirent64 {
            // SAFETY: the caller keeps libc's contract; a 64-bit `dirent` is a `dirent64`.
            next_node(stream).unwrap_or_else(|| unsafe {
                next!($readdir: unsafe extern "C" fn(*mut DIR) -> *mut dirent64)(stream)
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $pread(fd: c_int, into: *mut c_void, size: usize, offset: off_t) -> isize {
            // SAFETY: the caller keeps libc's contract, the signature is libc's, and the call has
            // filled as many bytes as it says.
            unsafe {
                let read = next!($pread: unsafe extern "C" fn(c_int, *mut c_void, usize, off_t) -> isize)(fd, into, size, offset);
                if read <= 0 {
                    return read;
                }
                let bytes = std::slice::from_raw_parts_mut(into.cast(), read as usize);
                outside_reads::amend(fd, offset as u64, bytes).map_or_else(|errno| c_result(Err(errno)) as isize, |()| read)
            }
        }
    };
}

with_large_file_alias!(open, fopen, readdir, pread);
with_large_file_alias!(open64, fopen64, readdir64, pread64);

#[unsafe(no_mangle)]
unsafe extern "C" fn opendir(path: *const c_char) -> *mut DIR {
    // SAFETY: the caller keeps libc's contract, and the signature is libc's.
    unsafe {
        let opendir = next!(opendir: unsafe extern "C" fn(*const c_char) -> *mut DIR);
        if text(path).strip_prefix(topology::ROOT) != Some("nodes") {
            return opendir(path);
        }
        let stream = opendir(c"/".as_ptr());
        LISTING.set((stream, 0));
        stream
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn closedir(stream: *mut DIR) -> c_int {
    if LISTING.get().0 == stream {
        LISTING.set((null_mut(), 0));
    }
    // SAFETY: the caller keeps libc's contract, and the signature is libc's.
    unsafe { next!(closedir: unsafe extern "C" fn(*mut DIR) -> c_int)(stream) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    // SAFETY: the caller passes the argument that the request describes; the signature is libc's.
    unsafe {
        match driver::ioctl(fd, request as u32, argument) {
            Some(result) => c_result(result),
            None => next!(ioctl: unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int)(
                fd, request, argument,
            ),
        }
    }
}
