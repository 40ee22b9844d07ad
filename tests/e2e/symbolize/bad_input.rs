//! Files and addresses that have no answer.

use std::fs;

use profdrain_tests::{Compiler, Scratch, source_path};

use super::{cubins, shapes, symbolize, with_section_changed};

const UNKNOWN: &str = "??\n??:0:0\n\n";

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let scratch = Scratch::new();
    let program = shapes(Compiler::Clang22, &["-g"]).executable();
    let bytes = fs::read(&program).unwrap();
    for (name, length) in [("empty", 0), ("header", 20), ("half", bytes.len() / 2)] {
        fs::write(scratch.join(name), &bytes[..length]).unwrap();
    }
    nix::unistd::mkfifo(&scratch.join("fifo"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    let uri = |fragment| format!("file://{}#{fragment}", program.display()).into();
    for (file, cause) in [
        (source_path("version.c"), "it is not an ELF file"),
        (scratch.join("empty"), "it is not an ELF file"),
        (scratch.join("header"), "it is cut short or damaged"),
        (scratch.join("half"), "it is cut short or damaged"),
        (scratch.join("fifo"), "not a regular file"),
        (scratch.join("absent"), "No such file"),
        (
            uri("offset=8&size=99999999"),
            "the range ends after the file",
        ),
        (uri("offset=x"), "a URI ends in #offset=N&size=N"),
        (
            "memory://1#offset=0x1&size=9".into(),
            "it is in a process's memory",
        ),
    ] {
        symbolize(&file, ["0x1000"])
            .assert_code(1)
            .assert_stderr_has(&format!("cannot read {}: {cause}", file.display()));
    }
}

#[test]
fn an_address_outside_the_code_is_unknown() {
    let program = shapes(Compiler::Clang22, &["-g"]).executable();
    let words = ["0", "0xffffffffffffffff", "main+0xffffffffffffffff"];
    let answer = symbolize(program, words).assert_code(0);
    assert_eq!(answer.stdout, UNKNOWN.repeat(3));
}

#[test]
fn a_word_that_is_no_address_fails_and_the_rest_are_answered() {
    let program = shapes(Compiler::Clang22, &["-g"]).executable();
    let answer = symbolize(program, ["11af", "0050", "\x1b[2J", "main"])
        .assert_code(1)
        .assert_stderr_has("cannot symbolize 11af: it is neither a number nor a function")
        .assert_stderr_has(r"\u{1b}[2J");
    assert!(
        answer.stdout.starts_with(&(UNKNOWN.repeat(3) + "main\n")),
        "{answer}"
    );
}

#[test]
fn damaged_sections_never_cause_a_panic() {
    let scratch = Scratch::new();
    let (program, cubin) = (
        shapes(Compiler::Clang22, &["-g"]).executable(),
        cubins::named(&scratch),
    );
    let mut state = 1_u64;
    let mut random = || {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize
    };
    let mut failures = 0;
    for (file, section) in [
        (&program, ".debug_info"),
        (&program, ".debug_abbrev"),
        (&program, ".debug_line"),
        (&program, ".debug_addr"),
        (&program, ".symtab"),
        (&cubin, ".debug_line"),
        (&cubin, ".rel.debug_line"),
    ] {
        for _ in 0..15 {
            let damaged = with_section_changed(file, section, |bytes| {
                for _ in 0..3 {
                    bytes[random() % bytes.len()] = random() as u8;
                }
            });
            fs::write(scratch.join("damaged"), damaged).unwrap();
            let answer = symbolize(scratch.join("damaged"), ["--lines"]);
            assert!(matches!(answer.status.code(), Some(0 | 1)), "{answer}");
            failures += usize::from(!answer.status.success());
        }
    }
    assert!(failures > 0, "the damage never mattered");
}
