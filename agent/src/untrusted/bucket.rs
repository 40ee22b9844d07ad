//! The objects of a bucket, as they are inside their envelopes.

use crate::format::bucket::{Blank, Window};
use crate::format::profraw::decode_file;

const PROFILE: &[u8] = include_bytes!("../../../fuzz/seeds/window/profile");

/// As a window, and as a profile that is to go into one.
pub fn window(bytes: &[u8]) -> bool {
    let _ = Window::decode(bytes);
    let split = decode_file(bytes).and_then(Blank::split);
    if let Some((blank, executions)) = &split {
        if let Ok(stored) = Blank::decode(blank.id(), &blank.encode().unwrap()) {
            assert_eq!(stored.profile(executions), blank.profile(executions));
        }
        assert!(executions.beyond(executions).is_empty());
    }
    let Some(mut window) = Window::parse(bytes) else {
        return split.is_some();
    };
    let again = Window::decode(&window.encode().unwrap()).unwrap();
    let mut pairs = window.parts.iter().zip(&again.parts);
    assert!(pairs.all(|(a, b)| a.executions == b.executions));
    let (blank, _) = decode_file(PROFILE).and_then(Blank::split).unwrap();
    window.parts.extend(again.parts);
    window.add_up_parts();
    for part in &window.parts {
        if let Ok(file) = blank.profile(&part.executions) {
            assert!(decode_file(&file).is_some());
        }
        blank.entry(part, String::new());
    }
    true
}
