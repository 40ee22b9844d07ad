//! Calls `work` 10 times, and has the runtime merge the file "own.profraw".

use std::ffi::{c_char, c_int};

unsafe extern "C" {
    fn __llvm_profile_merge_from_buffer(profile: *const u8, size: u64) -> c_int;
    fn __llvm_profile_set_filename(name: *const c_char);
}

#[unsafe(no_mangle)]
extern "C" fn work() {}

fn main() {
    if let Ok(profile) = std::fs::read("own.profraw") {
        // SAFETY: an earlier run of this program wrote it.
        unsafe { __llvm_profile_merge_from_buffer(profile.as_ptr(), profile.len() as u64) };
        std::fs::remove_file("own.profraw").unwrap();
    }
    // SAFETY: the name ends with a null byte.
    unsafe { __llvm_profile_set_filename(c"own.profraw".as_ptr()) };
    (0..10).for_each(|_| work());
}
