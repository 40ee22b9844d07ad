//! A source frame, and the names in it.

use std::borrow::Cow;

/// One function's part in an instruction. Zero and empty stand for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Frame<'a> {
    /// The linkage name, where there is one.
    pub(crate) function: &'a [u8],
    pub(crate) file: &'a [u8],
    pub(crate) line: u32,
    pub(crate) column: u32,
    /// As DWARF has it, not decoded.
    pub(crate) discriminator: u32,
    /// The line on which the function is declared.
    pub(crate) start_line: u32,
}

/// A C++ or Rust linkage name as its source spells it; any other name as it is.
pub(crate) fn demangle(name: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(name) {
        // Without this test, a C function named `f` would come out as `float`.
        Ok(text) if text.starts_with("_Z") || text.starts_with("_R") => {
            let plain = addr2line::demangle_auto(text.into(), None);
            plain.into_owned().into_bytes().into()
        }
        _ => name.into(),
    }
}

/// A function's name in a profile, demangled. A local one has `FILE;` or `FILE:` before it.
pub(crate) fn profile_name(name: &[u8]) -> String {
    let start = memchr::memrchr2(b';', b':', name).map_or(0, |separator| separator + 1);
    // An Objective-C method's name has colons of its own, and ends with a bracket.
    let own = if name.ends_with(b"]") {
        name
    } else {
        &name[start..]
    };
    String::from_utf8_lossy(&demangle(own)).into_owned()
}
