//! The programs in `tests/programs/bench`, and what their profiles must hold.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use profdrain_tests::{Build, Compiler, counters, profiles};

const INSTRUMENT: [&str; 1] = ["-fprofile-instr-generate"];
pub const CONTINUOUS: [&str; 2] = ["-mllvm", "-runtime-counter-relocation"];
pub const COUNTERS_A_FUNCTION: usize = 10;

/// The number of functions in `functions.c`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Size {
    Small = 200,
    Standard = 20_000,
}

impl Size {
    fn object(self, flags: &[&str]) -> PathBuf {
        Build::new(Compiler::Clang22, "bench/functions.c")
            .flags(INSTRUMENT)
            .flags(["-c", "-fPIC"])
            .flags((self == Self::Standard).then_some("-DSTANDARD"))
            .flags(flags)
            .named("functions.o")
            .executable()
    }

    pub fn program(self) -> PathBuf {
        self.program_with(1, &[])
    }

    /// With `copies` of each function.
    pub fn program_with(self, copies: usize, flags: &[&str]) -> PathBuf {
        let build = Build::new(Compiler::Clang22, "bench/target.c").flags(INSTRUMENT);
        let objects = vec![self.object(flags); copies];
        (objects.into_iter().fold(build.flags(flags), Build::link))
            .link("-lpthread")
            .link("-ldl")
            .executable()
    }

    /// Writes `0.so`, `1.so` and so on for the order `load`, each with a build id of its own.
    pub fn libraries(self, count: usize, folder: &Path) -> Result<()> {
        const ID: u64 = 0x0123_4567_89ab_cdef;
        let library = Build::new(Compiler::Clang22, self.object(&[]))
            .flags(INSTRUMENT)
            .flags([&format!("-Wl,--build-id={ID:#018x}"), "-Wl,-Bsymbolic"])
            .shared_library();
        let mut bytes = fs::read(library)?;
        let id = (bytes.windows(8).position(|it| it == ID.to_be_bytes())).context("no build id")?;
        (0..count).try_for_each(|index| {
            bytes[id..id + 8].copy_from_slice(&index.to_be_bytes());
            Ok(fs::write(folder.join(format!("{index}.so")), &bytes)?)
        })
    }

    /// Writes a `0.so` that makes one pass as it is loaded.
    pub fn library_that_passes(self, folder: &Path) -> Result<()> {
        let library = Build::new(Compiler::Clang22, "bench/at_load.c")
            .flags(INSTRUMENT)
            .link(self.object(&[]))
            .shared_library();
        fs::copy(library, folder.join("0.so"))?;
        Ok(())
    }

    /// The files that start with `start` must add up to `times` runs of `passes` passes each.
    pub fn check(self, folder: &Path, start: &str, passes: u64, times: u64) -> Result<()> {
        let with_bit = |bit| (0..passes).filter(|pass| pass >> bit & 1 == 1).count() as u64;
        let expected: Vec<_> = ([passes].into_iter())
            .chain((0..COUNTERS_A_FUNCTION - 1).map(with_bit))
            .map(|count| count * times)
            .collect();
        let mut found = counters(&profiles(folder, start));
        found.retain(|name, _| name.contains("counted_"));
        ensure!(
            found.len() == self as usize,
            "the profiles have {} functions",
            found.len()
        );
        for (name, counts) in found {
            ensure!(
                counts == expected,
                "{name} has {counts:?}, not {expected:?}"
            );
        }
        Ok(())
    }
}

/// The host's files must add up to this many calls of a function, which may be static.
pub fn check_calls(folder: &Path, function: &str, expected: u64) -> Result<()> {
    let all = counters(&profiles(folder, "host"));
    let mut found = (all.iter()).filter(|(name, _)| name.rsplit(':').next() == Some(function));
    let calls = found.next().map(|(_, counts)| counts[0]);
    ensure!(
        calls == Some(expected),
        "{function} has {calls:?} calls, not {expected}"
    );
    Ok(())
}

/// It stops a program where profdrain's tracer does, and does nothing else.
pub fn bare_tracer() -> PathBuf {
    (Build::new(Compiler::Clang22, "bench/tracer.c").flags(["-O2"])).executable()
}

pub fn launches(compiler: Compiler) -> PathBuf {
    (Build::new(compiler, "bench/launches.hip").coverage()).executable()
}

pub fn check_launches(folder: &Path, launches: u64) -> Result<()> {
    let found = &counters(&profiles(folder, "gfx"))["_Z8classifyPii"];
    let expected = [128, 28, 34].map(|count| count * launches);
    ensure!(
        *found == expected,
        "the kernel has {found:?}, not {expected:?}"
    );
    Ok(())
}
