//! Text for a page or an XML file.

/// Spells out what XML forbids, and what would hide or reorder the text around it. Unlike a
/// terminal's `Text`, it keeps tabs and combining marks.
pub(super) fn visible(bytes: &[u8]) -> String {
    let mut shown = String::with_capacity(bytes.len());
    for character in String::from_utf8_lossy(bytes).chars() {
        let is_odd = matches!(
            character,
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}'
        );
        match is_odd || (character.is_control() && character != '\t') {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

pub(super) fn visible_path(path: &std::path::Path) -> String {
    visible(path.as_os_str().as_encoded_bytes())
}
