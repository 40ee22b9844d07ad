//! Bytes that a target chose, made safe to show.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;

/// Shows a name, path or symbol on one line, with control codes and invalid UTF-8 escaped.
#[derive(Clone, Copy)]
pub(crate) struct Text<'a>(pub(crate) &'a [u8]);

impl<'a> Text<'a> {
    pub(crate) fn of(text: &'a (impl AsRef<OsStr> + ?Sized)) -> Self {
        Self(text.as_ref().as_bytes())
    }
}

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '"' | '\'' | '\\' => shown.push(character),
                    _ => shown.extend(character.escape_debug()),
                }
            }
            write!(shown, "{}", chunk.invalid().escape_ascii())?;
        }
        out.pad(&shown)
    }
}

#[cfg(test)]
mod tests {
    use super::Text;

    #[test]
    fn control_codes_and_invalid_bytes_are_escaped() {
        let name = b"a\n\x1b[2J\xff caf\xc3\xa9's \xe2\x80\xae";
        assert_eq!(Text(name).to_string(), r"a\n\u{1b}[2J\xff café's \u{202e}");
    }
}
