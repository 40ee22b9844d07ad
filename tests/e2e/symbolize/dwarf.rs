//! Host binaries and AMDGPU code objects.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use profdrain_tests::{Build, Compiler, Scratch, Start};
use serde_json::json;

use super::{json_lines, llvm, shapes, symbolize};

const FOR_PROFILING: &[&str] = &["-gline-tables-only", "-fdebug-info-for-profiling"];

fn instructions(file: &Path) -> Vec<String> {
    let listing = llvm("llvm-objdump").arg("-d").arg(file).succeed().stdout;
    // An AMDGPU listing has the address in a comment.
    let addresses: Vec<_> = (listing.lines())
        .filter_map(|line| line.rsplit("// ").next()?.split_once(": "))
        .filter_map(|(address, _)| u64::from_str_radix(address.trim(), 16).ok())
        .map(|address| format!("{address:#x}"))
        .collect();
    assert!(addresses.len() > 20, "{listing}");
    addresses
}

/// Compares every instruction of `original`, which has inlined calls, with what `name` gives.
#[track_caller]
fn assert_equals_llvm(original: &Path, name: impl AsRef<OsStr>, options: &[&str]) {
    let addresses = instructions(original);
    let words = || {
        addresses
            .iter()
            .map(String::as_str)
            .chain(["--no-demangle"])
    };
    let theirs = |style| {
        let mut command = llvm("llvm-symbolizer");
        command.arg("-e").arg(original).arg(style).args(words());
        command.succeed().stdout
    };
    let ours = |extra: &[&str]| {
        let options = options.iter().chain(extra).copied();
        symbolize(&name, words().chain(options).collect::<Vec<_>>())
    };

    let (expected, found) = (theirs("--output-style=LLVM"), ours(&[]).assert_code(0));
    let answers = expected.split("\n\n").zip(found.stdout.split("\n\n"));
    for (address, (expected, found)) in addresses.iter().zip(answers) {
        assert_eq!(found, expected, "{address} of {}", original.display());
    }
    assert_eq!(found.stdout.len(), expected.len());
    assert!((expected.split("\n\n")).any(|frames| frames.lines().count() >= 4));

    let expected: serde_json::Value = theirs("--output-style=JSON").parse().unwrap();
    for (index, found) in json_lines(ours(&["--json"])).iter().enumerate() {
        for (depth, frame) in found["frames"].as_array().unwrap().iter().enumerate() {
            let expected = &expected[index]["Symbol"][depth];
            assert_eq!(
                (&frame["start_line"], &frame["discriminator"]),
                (&expected["StartLine"], &expected["Discriminator"]),
                "{found} in {}",
                original.display()
            );
        }
    }
}

#[test]
fn every_host_instruction_has_llvm_symbolizers_frames() {
    let builds: &[(Compiler, &[&str])] = &[
        (Compiler::Clang22, FOR_PROFILING),
        (Compiler::Clang22, &["-gline-tables-only", "-no-pie"]),
        (Compiler::Clang22, &["-gdwarf-4"]),
        (Compiler::Clang22, &["-gdwarf-5", "-gdwarf64"]),
        (Compiler::Clang22, &["-g", "-flto", "-fuse-ld=lld"]),
        (Compiler::Clang14, &["-g", "-fdebug-info-for-profiling"]),
    ];
    for (compiler, flags) in builds {
        let program = shapes(*compiler, flags).executable();
        assert_equals_llvm(&program, &program, &[]);
    }
    let library = shapes(Compiler::Clang22, FOR_PROFILING).shared_library();
    assert_equals_llvm(&library, &library, &[]);
}

#[test]
fn an_object_files_debug_sections_are_relocated() {
    let build = Build::new(Compiler::Clang22, "symbolize/area.cpp");
    let object = build.flags(["-g", "-O3", "-c"]).executable();
    assert_equals_llvm(&object, &object, &[]);
}

#[test]
fn compressed_sections_give_the_same_frames() {
    let (scratch, program) = (
        Scratch::new(),
        shapes(Compiler::Clang22, &["-g"]).executable(),
    );
    for format in ["zlib", "zstd"] {
        let packed = scratch.join(format);
        let option = format!("--compress-debug-sections={format}");
        (llvm("llvm-objcopy").arg(option).args([&program, &packed])).succeed();
        assert_equals_llvm(&program, packed, &[]);
    }
}

/// Writes `program`'s debug information to `debug`, and gives the stripped rest.
fn split(scratch: &Scratch, program: &Path, debug: &Path, linked: bool) -> PathBuf {
    let stripped = scratch.join("stripped");
    fs::create_dir_all(debug.parent().unwrap()).unwrap();
    (llvm("llvm-objcopy")
        .arg("--only-keep-debug")
        .args([program, debug]))
    .succeed();
    let link = linked.then(|| format!("--add-gnu-debuglink={}", debug.display()));
    let mut strip = llvm("llvm-objcopy");
    strip
        .arg("--strip-all")
        .args(link)
        .args([program, &stripped]);
    strip.succeed();
    stripped
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    let scratch = Scratch::new();
    let program = shapes(Compiler::Clang22, &["-g", "-Wl,--build-id=0xabcdef01"]).executable();
    let debug = scratch.join("debug/.build-id/ab/cdef01.debug");
    let stripped = split(&scratch, &program, &debug, false);
    let folder = scratch.join("debug");
    let options = ["--debug-file-directory", folder.to_str().unwrap()];
    assert_equals_llvm(&program, stripped, &options);
}

#[test]
fn a_debug_link_is_followed_unless_the_file_is_from_another_build() {
    let scratch = Scratch::new();
    let program = shapes(Compiler::Clang22, FOR_PROFILING).executable();
    let debug = scratch.join(".debug/shapes.debug");
    let stripped = split(&scratch, &program, &debug, true);
    assert_equals_llvm(&program, &stripped, &[]);

    fs::copy(shapes(Compiler::Clang22, &["-g"]).executable(), debug).unwrap();
    let stale = symbolize(stripped, instructions(&program))
        .assert_stderr_has("shapes.debug: it is from another build")
        .assert_stderr_has("has no line tables; build it with -g");
    assert!(!stale.stdout.contains(".cpp"), "{stale}");
}

#[test]
fn split_dwarf_is_read_from_its_units_or_their_package() {
    let scratch = Scratch::new();
    let sources = ["shapes.cpp", "area.cpp"].map(|name| format!("symbolize/{name}"));
    (scratch.command(llvm("clang++").get_program()))
        .args(["-O2", "-g", "-gsplit-dwarf", "-fdebug-info-for-profiling"])
        .args(sources.map(profdrain_tests::source_path))
        .args(["-o", "app"])
        .succeed();
    let program = scratch.join("app");
    assert_equals_llvm(&program, &program, &[]);

    let mut dwp = scratch.command(llvm("llvm-dwp").get_program());
    dwp.args(["-e", "app", "-o", "app.dwp"]).succeed();
    for unit in ["app-shapes.dwo", "app-area.dwo"] {
        fs::remove_file(scratch.join(unit)).unwrap();
    }
    assert_equals_llvm(&program, &program, &[]);

    fs::remove_file(scratch.join("app.dwp")).unwrap();
    symbolize(program, ["main"]).assert_stderr_has("cannot find this build's app-shapes.dwo");
}

#[test]
fn every_amdgpu_instruction_has_llvm_symbolizers_frames_by_path_and_by_uri() {
    let build = Build::new(Compiler::Clang22, "symbolize/chains.hip");
    let code_object = build.flags(FOR_PROFILING).code_object();
    assert_equals_llvm(&code_object, &code_object, &[]);

    let scratch = Scratch::new();
    let bytes = fs::read(&code_object).unwrap();
    fs::write(
        scratch.join("fat #1"),
        [&[7; 4099], &*bytes, b"end"].concat(),
    )
    .unwrap();
    let (folder, size) = (scratch.path().display(), bytes.len());
    let uri = format!("file://{folder}/fat%20%231#offset=0x1003&size={size}");
    assert_equals_llvm(&code_object, uri, &[]);
}

#[test]
fn names_are_demangled_and_name_addresses() {
    let program = shapes(Compiler::Clang22, FOR_PROFILING).executable();
    let words = ["--json", "shapes::area", "_ZL4filli+0", "f"];
    let outermost: Vec<_> = (json_lines(symbolize(program, words)).iter())
        .map(|answer| answer["frames"].as_array().unwrap().last().unwrap())
        .map(|frame| json!([frame["function"], frame["start_line"]]))
        .collect();
    let expected = [
        json!(["shapes::area(shapes::Grid const&, int)", 3]),
        json!(["fill(int)", 8]),
        json!(["f", 13]),
    ];
    assert_eq!(outermost, expected);
}

#[test]
fn each_line_of_stdin_is_answered_before_the_next_is_read() {
    let program = shapes(Compiler::Clang22, FOR_PROFILING).executable();
    let scratch = Scratch::new();
    let mut process = scratch.profdrain().arg("symbolize").arg(&program).start();
    process.write_line("\u{feff}main\r\n\r");
    process.wait_for_stdout("shapes.cpp:19");
    process.write_line("  f+0X0 \r");
    process.wait_for_stdout("shapes.cpp:14");
    let all = process.finish().assert_code(0);
    assert_eq!(all.stdout, symbolize(program, ["main", "f"]).stdout);
}

#[test]
fn lines_lists_the_rows_that_llvm_dwarfdump_does() {
    let program = shapes(Compiler::Clang22, FOR_PROFILING).executable();
    let dump = (llvm("llvm-dwarfdump").arg("--debug-line").arg(&program)).succeed();
    // Of rows at one address, the last holds.
    let expected: std::collections::BTreeMap<u64, u64> = (dump.stdout.lines())
        .filter(|row| row.starts_with("0x") && !row.contains("end_sequence"))
        .map(|row| row.split_whitespace().collect::<Vec<_>>())
        .map(|row| {
            (
                u64::from_str_radix(&row[0][2..], 16).unwrap(),
                row[1].parse().unwrap(),
            )
        })
        .collect();
    let rows = json_lines(symbolize(&program, ["--lines", "--json"]));
    let found = rows
        .iter()
        .map(|row| json!([row["address"], row["frames"][0]["line"]]));
    let expected = (expected.iter()).map(|(address, line)| json!([format!("{address:#x}"), line]));
    assert_eq!(found.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

    let table = symbolize(program, ["--lines"]).stdout;
    assert_eq!(table.lines().count(), rows.len());
    assert!(table.contains(" (inlined by) f at /"), "{table}");
}
