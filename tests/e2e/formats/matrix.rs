//! Our file is, byte for byte, the one that the program's own runtime wrote in the same run.

use std::fs;
use std::path::PathBuf;

use profdrain_tests::Compiler::{self, *};
use profdrain_tests::{Build, Scratch, Start, counters, profiles};

use super::{only_profile, patient_run, plain_and_stripped, run_each, running, workload};

const LOOP_ENTRIES: u64 = 1 << 55;
const IR: u64 = 1 << 56;
const CONTEXT_SENSITIVE: u64 = 1 << 57;
const ENTRY_FIRST: u64 = 1 << 58;
const DEBUG_INFO: u64 = 1 << 59;
const BYTES: u64 = 1 << 60;
const ENTRY_ONLY: u64 = 1 << 61;
const TEMPORAL: u64 = 1 << 63;

const ALL: &[Compiler] = &Compiler::CLANGS;
const FROM_18: &[Compiler] = &[Clang18, Clang22, Clang23];
const FROM_22: &[Compiler] = &[Clang22, Clang23];

/// Programs, each with the version word that its file must have.
#[derive(Default)]
struct Matrix(Vec<(PathBuf, u64)>);

impl Matrix {
    fn of(compilers: &[Compiler], variant: u64, build: impl Fn(Compiler) -> Build) -> Self {
        Self::default().and(compilers, variant, build)
    }

    fn and(self, compilers: &[Compiler], variant: u64, build: impl Fn(Compiler) -> Build) -> Self {
        self.and_programs(compilers, variant, |it| plain_and_stripped(build(it)))
    }

    fn and_programs(
        mut self,
        compilers: &[Compiler],
        variant: u64,
        programs: impl Fn(Compiler) -> [PathBuf; 2],
    ) -> Self {
        for &compiler in compilers {
            let raw_version = match compiler {
                Clang14 => 8,
                Clang18 => 9,
                Clang22 | Rustc => 10,
                Clang23 => 11,
            };
            self.0
                .extend(programs(compiler).map(|it| (it, raw_version | variant)));
        }
        self
    }

    /// Gives our files, in the order of the programs.
    #[track_caller]
    fn assert_equal(self) -> Vec<Vec<u8>> {
        let scratch = Scratch::new();
        let programs: Vec<_> = self.0.iter().map(|it| it.0.clone()).collect();
        let run = run_each(&scratch, &programs).succeed();
        let pids: Vec<_> = run
            .stdout
            .lines()
            .filter_map(|it| it.strip_prefix("pid "))
            .collect();
        let ours = profiles(scratch.out(), "host");
        assert_eq!([pids.len(), ours.len()], [programs.len(); 2], "{run}");
        // No kind of file may be taken for a damaged one.
        scratch.profdrain().args(["inspect", "out"]).succeed();
        let compare = |((program, word), pid): (&(PathBuf, u64), &str)| {
            let own = ours
                .iter()
                .find(|it| it.to_string_lossy().contains(&format!(".{pid}.")));
            let own = fs::read(own.unwrap()).unwrap();
            let theirs = fs::read(scratch.runtime_out().join(format!("{pid}.profraw"))).unwrap();
            let difference = own
                .iter()
                .zip(&theirs)
                .position(|(own, theirs)| own != theirs);
            let context = format!("{}, pid {pid}", program.display());
            assert_eq!((difference, own.len()), (None, theirs.len()), "{context}");
            assert_eq!(header_word(&own, 1), *word, "{context}");
            own
        };
        self.0.iter().zip(pids).map(compare).collect()
    }
}

fn header_word(file: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(file.as_chunks().0[index])
}

fn llvm(build: Build, options: &[&str]) -> Build {
    build.flags(options.iter().flat_map(|option| ["-mllvm", option]))
}

fn pgo_with(options: &[&str]) -> impl Fn(Compiler) -> Build {
    move |compiler| llvm(workload(compiler).pgo(), options)
}

fn coverage_with(options: &[&str]) -> impl Fn(Compiler) -> Build {
    move |compiler| llvm(workload(compiler).coverage(), options)
}

/// Compilers crash on value sites in this mode.
fn debug_info_correlation(compiler: Compiler) -> Build {
    let option = match compiler {
        Clang14 | Clang18 => "-debug-info-correlate",
        _ => "-profile-correlate=debug-info",
    };
    pgo_with(&[option, "-disable-vp"])(compiler).flags(["-g"])
}

#[test]
fn counts_are_those_of_the_programs_logic() {
    for compiler in Compiler::CLANGS {
        let scratch = Scratch::new();
        let program = workload(compiler).coverage().stripped().executable();
        patient_run(&scratch, [program]).succeed();
        let counters = counters(&profiles(scratch.out(), "host"));
        let entries = ["step", "twice", "negate", "never"].map(|name| counters[name][0]);
        assert_eq!(entries, [30, 10, 4, 0], "{compiler:?}");
    }
}

#[test]
fn front_end_coverage() {
    let templates = |it| Build::new(it, "formats/virtual_calls.cpp").coverage();
    Matrix::of(ALL, 0, coverage_with(&[]))
        .and(ALL, 0, coverage_with(&["-enable-name-compression=false"]))
        .and(ALL, 0, templates)
        .assert_equal();
}

#[test]
fn ir_level_pgo() {
    let context_sensitive = |it| workload(it).flags(["-O2", "-fcs-profile-generate"]);
    Matrix::of(ALL, IR, pgo_with(&[]))
        .and(ALL, IR | CONTEXT_SENSITIVE, context_sensitive)
        .and(ALL, IR | ENTRY_FIRST, pgo_with(&["-pgo-instrument-entry"]))
        .and(
            FROM_22,
            IR | LOOP_ENTRIES,
            pgo_with(&["-pgo-instrument-loop-entries"]),
        )
        .assert_equal();
}

#[test]
fn rust_coverage_and_pgo() {
    let rust =
        |flags: &'static [&str]| move |it| Build::new(it, "formats/workload.rs").flags(flags);
    let mut matrix = Matrix::default();
    for flags in [&[][..], &["-O", "-Clto"], &["-Ctarget-feature=+crt-static"]] {
        matrix = matrix
            .and(&[Rustc], 0, |it| rust(flags)(it).coverage())
            .and(&[Rustc], IR, |it| rust(flags)(it).pgo());
    }
    matrix.assert_equal();
}

#[test]
fn value_profiles_of_calls_and_sizes() {
    let files = Matrix::of(ALL, IR, pgo_with(&[]))
        .and(ALL, IR, pgo_with(&["-vp-static-alloc=false"]))
        .assert_equal();
    // The file ends with `step`'s copies: each size from 1 to 5, six times.
    let sizes: Vec<u8> = (1..=5_u64)
        .flat_map(|size| [size, 6])
        .flat_map(u64::to_le_bytes)
        .collect();
    assert!(files.iter().all(|file| file.ends_with(&sizes)));
    Matrix::of(ALL, 0, coverage_with(&["-enable-value-profiling"])).assert_equal();
}

#[test]
fn value_profiles_of_vtables() {
    let build = |compiler| {
        let build = Build::new(compiler, "formats/virtual_calls.cpp").pgo();
        llvm(build.flags(["-O1"]), &["-enable-vtable-value-profiling"])
    };
    for file in Matrix::of(FROM_22, IR, build).assert_equal() {
        let vtables = header_word(&file, if file[8] == 10 { 13 } else { 16 });
        assert!(vtables >= 2);
    }
}

#[test]
fn mcdc_bitmaps() {
    let build = |it| workload(it).coverage().flags(["-fcoverage-mcdc"]);
    for file in Matrix::of(FROM_18, 0, build).assert_equal() {
        assert_ne!(header_word(&file, 7), 0, "the bitmap's size");
    }
}

#[test]
fn single_byte_counters() {
    Matrix::of(
        ALL,
        IR | BYTES | ENTRY_ONLY,
        pgo_with(&["-pgo-function-entry-coverage"]),
    )
    .and(FROM_18, IR | BYTES, pgo_with(&["-pgo-block-coverage"]))
    .and(
        FROM_22,
        BYTES,
        coverage_with(&["-enable-single-byte-coverage"]),
    )
    .assert_equal();
}

#[test]
fn temporal_profiles() {
    let options = ["-pgo-temporal-instrumentation", "-pgo-block-coverage"];
    Matrix::of(FROM_18, IR | TEMPORAL, pgo_with(&options[..1]))
        .and(FROM_18, IR | TEMPORAL | BYTES, pgo_with(&options))
        .assert_equal();
}

#[test]
fn debug_info_and_binary_correlation() {
    let binary = ["-profile-correlate=binary"];
    let files = Matrix::of(ALL, IR | DEBUG_INFO, debug_info_correlation)
        .and(FROM_18, 0, coverage_with(&binary))
        .and(FROM_18, 0, |it| {
            coverage_with(&binary)(it).flags(["-fcoverage-mcdc"])
        })
        .assert_equal();
    assert!(files.iter().all(|file| header_word(file, 3) == 0));
}

/// Without PIE no address differs between runs, so the bytes can be compared after all.
#[test]
fn a_merge_pool_stays_out_of_every_mode() {
    let mut builds = Vec::new();
    for compiler in Compiler::CLANGS {
        let modes: &[&[&str]] = match compiler {
            Clang14 => &[&[], &["-pgo-function-entry-coverage"]],
            _ => &[
                &[],
                &["-pgo-block-coverage"],
                &["-pgo-temporal-instrumentation"],
            ],
        };
        builds.extend(modes.iter().map(|options| pgo_with(options)(compiler)));
        builds.push(debug_info_correlation(compiler));
    }
    builds.extend(
        FROM_18
            .iter()
            .map(|&it| workload(it).coverage().flags(["-fcoverage-mcdc"])),
    );
    for build in builds {
        let program = build.flags(["-fno-pie", "-no-pie"]).stripped().executable();
        let scratch = Scratch::new();
        for name in ["alone.profraw", "%m.profraw"] {
            scratch
                .command(&program)
                .env("LLVM_PROFILE_FILE", name)
                .succeed();
        }
        let mut run = patient_run(&scratch, [&program]);
        let run = run.env("LLVM_PROFILE_FILE", "%m.profraw").succeed();
        let ours = fs::read(only_profile(scratch.out(), "")).unwrap();
        assert!(
            ours == fs::read(scratch.join("alone.profraw")).unwrap(),
            "{run}"
        );
    }
}

#[test]
fn build_ids_of_every_length() {
    for (style, bytes) in [("none", 0), ("md5", 24), ("sha1", 32), ("0x010203", 16)] {
        let build = |it| {
            workload(it)
                .coverage()
                .flags([format!("-Wl,--build-id={style}")])
        };
        let files = Matrix::of(ALL, 0, build).assert_equal();
        assert!(files.iter().all(|file| header_word(file, 2) == bytes));
    }
}

fn linked_with(linker: &str) {
    let collected = [
        "-ffunction-sections",
        "-fdata-sections",
        "-Wl,--gc-sections",
    ];
    let mut matrix = Matrix::default();
    for trimming in [&[][..], &collected] {
        let build = |it| workload(it).pgo().flags([linker]).flags(trimming);
        for kind in [
            &["-fPIE", "-pie"][..],
            &["-fno-pie", "-no-pie"],
            &["-static"],
        ] {
            matrix = matrix.and(ALL, IR, |it| build(it).flags(kind));
        }
        // Later releases are packaged with an rpath, on which glibc's static PIE start-up crashes.
        matrix = matrix.and(&ALL[..2], IR, |it| {
            build(it).flags(["-fPIE", "-static-pie"])
        });
        matrix = matrix.and_programs(ALL, IR, |it| {
            [build(it), build(it).stripped()].map(|it| running(&it.shared_library()).executable())
        });
    }
    matrix.assert_equal();
}

#[test]
fn gnu_ld_executables_and_libraries() {
    linked_with("-fuse-ld=bfd");
}

#[test]
fn lld_executables_and_libraries() {
    linked_with("-fuse-ld=lld");
}

/// No lld that reads the bitcode of clang 23 is packaged.
#[test]
fn link_time_optimisation() {
    let compilers = &ALL[..3];
    let mut matrix = Matrix::default();
    for lto in ["-flto", "-flto=thin"] {
        let build = |it| workload(it).flags([lto, "-fuse-ld=lld", "-Wl,--gc-sections,--icf=all"]);
        matrix = matrix
            .and(compilers, 0, |it| build(it).coverage())
            .and(compilers, IR, |it| build(it).pgo());
    }
    matrix.assert_equal();
}
