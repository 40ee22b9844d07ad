use std::collections::HashMap;

use super::rules::{Layers, violations};
use super::sources::Sources;

const PAGE: &str = "## Layers\n\n| folders | job |\n| --- | --- |\n\
    | `app`, `tool` | not `sys` |\n| `counts` | |\n| `format`, `sys` | |\n";

const SOUND: [(&str, &str); 11] = [
    (
        "lib.rs",
        "mod app; mod counts; mod format; mod sys; mod tool;",
    ),
    (
        "app/mod.rs",
        "mod a; mod b; mod inner; pub(crate) use a::A; pub(crate) use b::B;",
    ),
    (
        "app/a.rs",
        "use super::B; use crate::counts::Ledger; pub(in crate::app) struct A;",
    ),
    (
        "app/b.rs",
        "pub struct B(super::Shared); #[cfg(test)] mod tests { use crate::app::A; }",
    ),
    ("app/inner/mod.rs", "mod x; mod y; pub(super) use y::Y;"),
    ("app/inner/x.rs", "use crate::app::A;"),
    ("app/inner/y.rs", "pub struct Y;"),
    (
        "tool.rs",
        "/// Not unsafe.\nfn f() { crate::sys::call(\"unsafe\") }",
    ),
    (
        "counts.rs",
        "use std::time::Instant; use crate::format::Name; fn f(now: Instant) {}",
    ),
    ("format.rs", ""),
    ("sys.rs", "fn call() { unsafe {} }"),
];

/// What is wrong with [`SOUND`] once `text` is added to `file`.
fn violations_with(file: &str, text: &str) -> Vec<String> {
    let mut files: HashMap<_, _> = SOUND.map(|(file, text)| (file, text.to_owned())).into();
    files.entry(file).or_default().push_str(text);
    files.insert("new.rs", String::new());
    let sources = Sources::read(&|file| files.get(file).cloned()).unwrap();
    violations(&sources, &Layers::parse(PAGE).unwrap())
}

#[track_caller]
fn assert_found(file: &str, text: &str, expected: &str) {
    let found = violations_with(file, text);
    assert!(
        found.iter().any(|it| it.contains(expected)),
        "{text}: {found:?}"
    );
}

#[test]
fn the_agent_keeps_the_rules() {
    super::check().unwrap();
}

#[test]
fn a_sound_crate_passes() {
    assert_eq!(violations_with("lib.rs", ""), [""; 0]);
}

#[test]
fn an_import_from_the_same_row_or_a_higher_one_is_found_however_it_is_written() {
    for text in [
        "use crate::tool::f;",
        "use crate::{sys, tool as other};",
        "use super::super::tool::*;",
        "pub(crate) use crate::tool::f;",
        "fn g() { println!(\"{}\", crate::tool::f()) }",
        "fn g() { use crate::{tool::f}; }",
    ] {
        assert_found("app/b.rs", text, "app/b.rs imports `tool`");
    }
    assert_found("sys.rs", "use crate::app::B;", "sys.rs imports `app`");
    assert_found("lib.rs", "mod new;", "`new` is in no layer");
}

#[test]
fn a_circle_is_found_through_re_exports_and_folders() {
    assert_found("app/b.rs", "use super::A;", "circle: app/a.rs, app/b.rs");
    assert_found(
        "app/a.rs",
        "use super::inner::Y;",
        "circle: app/a.rs, app/inner/",
    );
    assert_found(
        "app/mod.rs",
        "struct Shared(a::A);",
        "circle: app/a.rs, app/b.rs, app/mod.rs",
    );
}

#[test]
fn unsafe_is_found_outside_sys_and_in_tests_too() {
    for text in [
        "unsafe impl Send for B {}",
        "#[cfg(test)] fn f() { m!(unsafe {}) }",
    ] {
        assert_found("app/b.rs", text, "app/b.rs has `unsafe`");
    }
}

#[test]
fn counts_may_touch_neither_the_system_nor_a_clock() {
    for text in [
        "use std::fs;",
        "use crate::sys::call;",
        "fn g() { tracing::warn!(\"\") }",
        "fn g() { Instant::now() }",
        "fn g(at: Instant) { at.elapsed() }",
    ] {
        assert_found("counts.rs", text, "counts.rs must be pure");
    }
}
