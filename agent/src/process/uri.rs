//! The URIs by which the HSA runtime names code objects, as LLVM's AMDGPUUsage defines them.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::Address;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum CodeObjectUri {
    /// Without a size, the code object runs to the end of the file.
    File {
        path: PathBuf,
        offset: u64,
        size: Option<u64>,
    },
    Memory {
        address: Address,
        size: u64,
    },
}

impl CodeObjectUri {
    pub(crate) fn parse(uri: &[u8]) -> Option<Self> {
        let mut parts = uri.splitn(2, |byte| b"#?".contains(byte));
        let place = parts.next()?;
        let (mut offset, mut size) = (None, None);
        if let Some(range) = parts.next() {
            for parameter in str::from_utf8(range).ok()?.split('&') {
                match parameter.split_once('=')? {
                    ("offset", value) => offset = Some(integer(value)?),
                    ("size", value) => size = Some(integer(value)?),
                    _ => {}
                }
            }
        }
        if let Some(path) = place.strip_prefix(b"file://") {
            return Some(Self::File {
                path: OsString::from_vec(percent_decode(path).collect()).into(),
                offset: offset.unwrap_or(0),
                size,
            });
        }
        place.starts_with(b"memory://").then_some(Self::Memory {
            address: Address::new(offset?),
            size: size?,
        })
    }
}

/// A C integer literal.
fn integer(text: &str) -> Option<u64> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', _, ..] => (&text[1..], 8),
        _ => (text, 10),
    };
    u64::from_str_radix(digits, radix).ok()
}

/// Spells any path, byte for byte, in ASCII.
pub(crate) fn file_uri(path: &Path) -> String {
    format!(
        "file://{}",
        percent_encode(path.as_os_str().as_bytes(), ESCAPED)
    )
}

/// If `uri` names a file by a relative path, the same range of the file that `resolve` gives.
pub(crate) fn absolute_uri<'a>(
    uri: &[u8],
    resolve: impl FnOnce(&Path) -> Option<&'a Path>,
) -> Option<Vec<u8>> {
    let CodeObjectUri::File { path, .. } = CodeObjectUri::parse(uri)? else {
        return None;
    };
    let absolute = path.is_relative().then(|| resolve(&path))??;
    let range = uri.iter().position(|byte| b"#?".contains(byte));
    Some(
        [
            file_uri(absolute).as_bytes(),
            &uri[range.unwrap_or(uri.len())..],
        ]
        .concat(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_schemes_give_their_range() {
        assert_eq!(
            CodeObjectUri::parse(b"file:///a%20b/c#offset=4096&size=0x20"),
            Some(CodeObjectUri::File {
                path: "/a b/c".into(),
                offset: 4096,
                size: Some(32)
            })
        );
        assert_eq!(
            CodeObjectUri::parse(b"memory://12#offset=0x1000&size=7"),
            Some(CodeObjectUri::Memory {
                address: Address::new(0x1000),
                size: 7
            })
        );
        assert_eq!(CodeObjectUri::parse(b"memory://12"), None);
    }

    #[test]
    fn any_path_survives_its_uri() {
        let path = PathBuf::from(OsString::from_vec((1..=255).collect()));
        let parsed = CodeObjectUri::parse(file_uri(&path).as_bytes());
        assert!(matches!(parsed, Some(CodeObjectUri::File { path: back, .. }) if back == path));
    }
}
