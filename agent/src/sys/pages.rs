//! Getting pages for buffers that are about to be filled, and giving them back.

/// Smaller ones come with their pages as a rule. Of a larger one, whose size a target may have made
/// up, no more is taken before it is needed.
const WORTH_IT: std::ops::RangeInclusive<usize> = 64 << 10..=64 << 20;
const PAGE: usize = 4096;

/// Gets its pages in one call, which takes half as long as a fault for each.
pub(crate) fn with_capacity<T>(len: usize) -> Vec<T> {
    let mut buffer = Vec::with_capacity(len);
    let room = buffer.spare_capacity_mut();
    let (start, bytes) = (room.as_mut_ptr().cast::<u8>(), size_of_val(room));
    if WORTH_IT.contains(&bytes) {
        let skipped = start.align_offset(PAGE);
        let whole = (bytes - skipped) / PAGE * PAGE;
        // SAFETY: the range lies within the buffer, whose content the call leaves as it is.
        unsafe { libc::madvise(start.add(skipped).cast(), whole, libc::MADV_POPULATE_WRITE) };
    }
    buffer
}

pub(crate) fn zeroed(len: usize) -> Vec<u8> {
    if !WORTH_IT.contains(&len) {
        return vec![0; len];
    }
    let mut buffer = with_capacity::<u8>(len);
    // SAFETY: it has room for these bytes. An unoptimised `resize` would store them one by one.
    unsafe {
        buffer.as_mut_ptr().write_bytes(0, len);
        buffer.set_len(len);
    }
    buffer
}

/// For a command that is over in milliseconds: freed buffers keep their pages for the next ones.
pub(crate) fn keep_when_freed() {
    // SAFETY: the calls only set limits of the allocator.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 16 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
    }
}

/// glibc would keep what a burst of work has needed.
pub(crate) fn give_back_free() {
    // SAFETY: the call only gives free memory back.
    unsafe { libc::malloc_trim(0) };
}
