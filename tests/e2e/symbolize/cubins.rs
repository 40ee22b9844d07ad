//! NVIDIA cubins, built by ptxas without a GPU.

use std::fs;
use std::path::{Path, PathBuf};

use profdrain_tests::{Compiler, Scratch, Start, Toolchain, source_path, tool};
use serde_json::{Value, json};

use super::{json_lines, symbolize, with_section_changed};

fn assemble(scratch: &Scratch, ptx: &Path, options: &[&str]) -> PathBuf {
    let cubin = scratch
        .join(ptx.file_name().unwrap())
        .with_extension("cubin");
    let mut ptxas = scratch.command(tool(Toolchain::Cuda, "ptxas"));
    ptxas.arg("-lineinfo").args(options).arg(ptx);
    ptxas.arg("-o").arg(&cubin).succeed();
    cubin
}

/// clang writes `inlined_at` from release 23 on.
fn chains(scratch: &Scratch, options: &[&str]) -> PathBuf {
    let ptx = profdrain_tests::Build::new(Compiler::Clang23, "symbolize/chains.cu")
        .flags(["--cuda-device-only", "--cuda-gpu-arch=sm_80"])
        .flags(["--cuda-feature=+ptx80", "-nogpuinc", "-nogpulib"])
        .flags(["-O2", "-gline-directives-only", "-S"])
        .named("chains.ptx")
        .executable();
    assemble(scratch, &ptx, options)
}

pub(super) fn named(scratch: &Scratch) -> PathBuf {
    assemble(
        scratch,
        &source_path("symbolize/named.ptx"),
        &["-arch=sm_80"],
    )
}

struct Instruction {
    /// `kernel+offset`.
    word: String,
    function: String,
    /// The `[file, line]` of each frame.
    chain: Vec<Value>,
}

fn disassemble(scratch: &Scratch, cubin: &Path) -> Vec<Instruction> {
    let mut nvdisasm = scratch.command(tool(Toolchain::Cuda, "nvdisasm"));
    let listing = nvdisasm.args(["-gi", "-c"]).arg(cubin).succeed().stdout;
    let (mut kernel, mut function, mut chain, mut is_used) = ("", "", Vec::new(), false);
    let mut instructions = Vec::new();
    for line in listing.lines().map(str::trim) {
        if let Some(name) = line.strip_prefix(".text.") {
            kernel = name.trim_end_matches(':');
        } else if let Some(label) = line.strip_suffix(':').filter(|_| !line.starts_with('.')) {
            function = label.rsplit('$').next().unwrap();
        } else if let Some(place) = line.strip_prefix("//## File \"") {
            if std::mem::take(&mut is_used) {
                chain.clear();
            }
            let (file, rest) = place.split_once("\", line ").unwrap();
            let line: u32 = rest.split(' ').next().unwrap().parse().unwrap();
            chain.push(json!([file, line]));
        } else if let Some((offset, _)) = line.strip_prefix("/*").and_then(|at| at.split_once("*/"))
        {
            instructions.push(Instruction {
                word: format!("{kernel}+0x{offset}"),
                function: function.into(),
                chain: chain.clone(),
            });
            is_used = true;
        }
    }
    instructions
}

fn of_frames(answer: &Value, part: impl Fn(&Value) -> Value) -> Vec<Value> {
    answer["frames"]
        .as_array()
        .unwrap()
        .iter()
        .map(part)
        .collect()
}

#[test]
fn every_instruction_has_nvdisasms_inline_chain() {
    let scratch = Scratch::new();
    for options in [
        &["-arch=sm_80"][..],
        &["-arch=sm_90", "-c"],
        &["-arch=sm_120"],
    ] {
        let cubin = chains(&scratch, options);
        let expected = disassemble(&scratch, &cubin);
        assert!(expected.iter().any(|found| found.chain.len() == 4));
        let words = expected.iter().map(|found| found.word.as_str());
        let answers = json_lines(symbolize(&cubin, words.chain(["--json"])));
        assert_eq!(answers.len(), expected.len());
        for (
            answer,
            Instruction {
                word,
                function,
                chain,
            },
        ) in answers.iter().zip(&expected)
        {
            let found = of_frames(answer, |frame| json!([frame["file"], frame["line"]]));
            assert_eq!(&found, chain, "{word} with {options:?}");

            let outermost = answer["frames"].as_array().unwrap().last().unwrap();

            assert_eq!(
                outermost["linkage_name"], *function,
                "{word} with {options:?}"
            );
        }
    }
}

fn deepest_row(cubin: &Path, kernel: &str) -> Value {
    (json_lines(symbolize(cubin, ["--lines", "--json"])).into_iter())
        .filter(|row| row["address"].as_str().unwrap().starts_with(kernel))
        .max_by_key(|row| row["frames"].as_array().unwrap().len())
        .unwrap()
}

#[test]
fn inlined_functions_have_their_names_and_one_kernel_needs_none() {
    let scratch = Scratch::new();
    let cubin = named(&scratch);
    let row = deepest_row(&cubin, "_Z6kernelPi+0x");
    let (_, offset) = row["address"].as_str().unwrap().split_once('+').unwrap();
    let expected = "inner(int*)\n/src/named.cu:11:0\nmiddle\n/src/named.cu:21:0\n\
                    outer\n/src/named.cu:31:0\nkernel(int*)\n/src/named.cu:41:0\n\n";
    for word in [
        offset,
        &format!("kernel+{offset}"),
        &format!("_Z6kernelPi+{offset}"),
    ] {
        assert_eq!(symbolize(&cubin, [word]).assert_code(0).stdout, expected);
    }
}

#[test]
fn names_survive_linking_cubins_together() {
    let scratch = Scratch::new();
    let original = source_path("symbolize/named.ptx");
    let other = (fs::read_to_string(&original).unwrap())
        .replace("_Z6kernelPi", "other")
        .replace("111, 117, 116, 101, 114, 0", "116, 111, 112, 0");
    fs::write(scratch.join("other.ptx"), other).unwrap();
    let parts = [original, scratch.join("other.ptx")]
        .map(|ptx| assemble(&scratch, &ptx, &["-arch=sm_80", "-c"]));
    let mut nvlink = scratch.command(tool(Toolchain::Cuda, "nvlink"));
    (nvlink
        .args(["-arch=sm_80", "-o", "linked.cubin"])
        .args(parts))
    .succeed();
    for (kernel, outer) in [("_Z6kernelPi", "outer"), ("other", "top")] {
        let row = deepest_row(&scratch.join("linked.cubin"), kernel);
        let names = of_frames(&row, |frame| frame["linkage_name"].clone());
        assert_eq!(names, ["_Z5innerPi", "middle", outer, kernel]);
    }
}

/// named.ptx's cubin, in which the call that is inlined last is replaced by these five bytes.
fn with_last_inlined_call(scratch: &Scratch, replace: impl FnOnce(&mut [u8])) -> PathBuf {
    let changed = with_section_changed(&named(scratch), ".debug_line", |program| {
        let is_call = |bytes: &[u8]| bytes[..3] == [0, 3, 144] && bytes[3] != 0;
        let at = program.windows(5).rposition(is_call).unwrap();
        replace(&mut program[at..][..5]);
    });
    fs::write(scratch.join("changed.cubin"), changed).unwrap();
    scratch.join("changed.cubin")
}

#[test]
fn set_function_name_renames_a_row_and_keeps_its_context() {
    let scratch = Scratch::new();
    // Line 32 then stays in the context of line 22, with the name at offset 2: "ter".
    let cubin =
        with_last_inlined_call(&scratch, |call| call.copy_from_slice(&[0, 3, 145, 0x82, 0]));
    let table = symbolize(cubin, ["--lines"]).assert_code(0).stdout;
    let chain = " ter at /src/named.cu:32:0 (inlined by) outer at /src/named.cu:31:0 (inlined by) ";
    assert!(table.contains(chain), "{table}");
}

#[test]
fn a_circular_or_dangling_chain_is_reported() {
    let scratch = Scratch::new();
    let rows = json_lines(symbolize(named(&scratch), ["--lines", "--json"]));
    let row = rows
        .iter()
        .find(|row| row["frames"][0]["line"] == 32)
        .unwrap();
    // Whichever number the row has, one of these is its own, and the last is no row's.
    let reported = (1..=20).filter(|context| {
        let cubin = with_last_inlined_call(&scratch, |call| call[3] = *context);
        let answer = symbolize(cubin, [row["address"].as_str().unwrap()]);
        let is_reported = answer.stderr.contains("circular, dangling");
        assert_eq!(answer.status.code(), Some(is_reported.into()), "{answer}");
        assert_eq!(answer.stdout == "??\n??:0:0\n\n", is_reported, "{answer}");
        is_reported
    });
    let reported: Vec<u8> = reported.collect();
    assert!(
        !reported.contains(&(reported[0] + 1)),
        "no cycle in {reported:?}"
    );
    assert!(reported.contains(&20));
}

#[test]
fn with_several_kernels_an_address_needs_a_name_and_stays_in_its_kernel() {
    let scratch = Scratch::new();
    let cubin = chains(&scratch, &["-arch=sm_80"]);
    symbolize(&cubin, ["0x50"])
        .assert_code(1)
        .assert_stderr_has("each of second, first starts at 0 in this file; write NAME+0xOFFSET");
    let outside = symbolize(&cubin, ["first+0x9000", "second+0x100000050"]);
    assert_eq!(outside.assert_code(0).stdout, "??\n??:0:0\n\n".repeat(2));
}
