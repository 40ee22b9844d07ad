//! A real program of some size: SQLite under a deterministic workload.

use profdrain_toolchains::Toolchain;

use crate::{Build, Compiler, prefix};

/// `sqlite_workload.c` with SQLite's amalgamation, unoptimised unless flags are added. Each
/// optimised build takes a minute or more, so share flags between tests where possible.
///
/// `sqlite [ROUNDS] [wait]` runs ROUNDS (1) equal rounds and prints `checksum N`. With `wait` it
/// then prints `waiting`, and ends at the first line or the end of stdin.
pub fn sqlite(compiler: Compiler) -> Build {
    let sources = prefix(Toolchain::Sqlite).join("src");
    Build::new(compiler, "sqlite_workload.c")
        .source(sources.join("sqlite3.c"))
        .flags(["-I".as_ref(), sources.as_os_str()])
        .flags([
            "-DSQLITE_THREADSAFE=0",
            "-DSQLITE_OMIT_LOAD_EXTENSION",
            "-DSQLITE_TEMP_STORE=3",
            // Seeds its generator with zeros in place of /dev/urandom.
            "-DSQLITE_OMIT_RANDOMNESS",
            "-Wno-unused",
            "-Wno-unused-parameter",
        ])
        .link("-lm")
        .named("sqlite")
}
