//! Buffers that the kernel is about to fill.

/// Smaller ones come with their pages as a rule. Of a larger one, whose size a target may have made
/// up, no more is taken before it is needed.
const WORTH_IT: std::ops::RangeInclusive<usize> = 64 << 10..=64 << 20;
const PAGE: usize = 4096;

/// Zeros that get their pages in one call, which takes half as long as a fault for each.
pub(crate) fn zeroed(len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    if WORTH_IT.contains(&len) {
        let skipped = buffer.as_ptr().align_offset(PAGE);
        let pages = &mut buffer[skipped..];
        let whole = pages.len() - pages.len() % PAGE;
        // SAFETY: the range lies within the buffer, whose content the call leaves as it is.
        unsafe { libc::madvise(pages.as_mut_ptr().cast(), whole, libc::MADV_POPULATE_WRITE) };
    }
    buffer
}
