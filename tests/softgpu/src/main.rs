//! `softgpu -- CMD`: becomes CMD, with the soft GPU's driver preloaded.

mod settings;

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};
use settings::{
    ARCH_VARIABLE, Arch, FAILED_READS_VARIABLE, FAILURE_STATUS, GPUS_VARIABLE, HANG_AT_VARIABLE,
    LOG_READS_VARIABLE, NO_DEBUGGER_VARIABLE, STOP_AFTER_VARIABLE,
};

const LIBRARY: &str = "libsoftgpu_driver.so";

/// Run a ROCm program on a GPU made of software
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The kind of GPU
    #[arg(long, value_enum, default_value = "gfx90a")]
    arch: Arch,
    /// How many identical GPUs there are; 0 gives a driver with no GPU
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(..=64))]
    gpus: u32,
    /// Print the address and length of each read of another process's GPU memory
    #[arg(long)]
    log_reads: bool,
    /// Make this many of those reads fail, from the first on
    #[arg(long, value_name = "N")]
    failed_reads: Option<u32>,
    /// Be a driver from before the debugger interface
    #[arg(long)]
    no_debugger: bool,
    /// Send a debugger SIGSTOP after each DBG_TRAP request with this number
    #[arg(long, value_name = "OPERATION")]
    stop_after: Option<u32>,
    /// Never return from a DBG_TRAP request with this number, as if the GPU hung
    #[arg(long, value_name = "OPERATION")]
    hang_at: Option<u32>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
enum LibraryError {
    #[error("cannot find its own executable: {0}; mount /proc")]
    NoExecutable(#[from] io::Error),
    #[error("{0:?} is missing; run `cargo build -p softgpu`")]
    Missing(PathBuf),
    #[error(
        "the dynamic linker cannot be told of {0:?}; build in a folder with no `:` in its path"
    )]
    Unnameable(PathBuf),
}

fn find_library() -> Result<PathBuf, LibraryError> {
    let executable = std::env::current_exe()?;
    let beside = executable.with_file_name(LIBRARY);
    // `cargo test` refreshes only the copy in deps/.
    let library = [
        executable.with_file_name("deps").join(LIBRARY),
        beside.clone(),
    ]
    .into_iter()
    .find(|path| path.exists())
    .ok_or(LibraryError::Missing(beside))?;
    if library.as_os_str().as_bytes().contains(&b':') {
        return Err(LibraryError::Unnameable(library));
    }
    Ok(library)
}

/// The variables that make the dynamic linker load `library` first.
fn preloading(library: &Path) -> Vec<(&'static str, OsString)> {
    let prepended = |variable, first: &OsStr| {
        let mut list = first.to_owned();
        if let Some(others) = std::env::var_os(variable).filter(|others| !others.is_empty()) {
            list.extend([":".as_ref(), others.as_os_str()]);
        }
        (variable, list)
    };
    // A space ends an entry of LD_PRELOAD, but not one of LD_LIBRARY_PATH.
    match library.parent().map(Path::as_os_str) {
        Some(folder) if folder.as_bytes().contains(&b' ') => vec![
            prepended("LD_LIBRARY_PATH", folder),
            prepended("LD_PRELOAD", LIBRARY.as_ref()),
        ],
        _ => vec![prepended("LD_PRELOAD", library.as_os_str())],
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    let library = match find_library() {
        Ok(library) => library,
        Err(error) => {
            eprintln!("softgpu: {error}");
            return FAILURE_STATUS.into();
        }
    };
    let arch = options
        .arch
        .to_possible_value()
        .expect("no variant is hidden");
    let program = &options.command[0];
    let error = Command::new(program)
        .args(&options.command[1..])
        .envs(preloading(&library))
        .env(ARCH_VARIABLE, arch.get_name())
        .env(GPUS_VARIABLE, options.gpus.to_string())
        .envs(options.log_reads.then_some((LOG_READS_VARIABLE, "1")))
        .envs((options.failed_reads).map(|count| (FAILED_READS_VARIABLE, count.to_string())))
        .envs(options.no_debugger.then_some((NO_DEBUGGER_VARIABLE, "1")))
        .envs((options.stop_after).map(|number| (STOP_AFTER_VARIABLE, number.to_string())))
        .envs((options.hang_at).map(|number| (HANG_AT_VARIABLE, number.to_string())))
        .exec();
    eprintln!("softgpu: cannot run {program:?}: {error}");
    ExitCode::from(if error.kind() == ErrorKind::NotFound {
        127
    } else {
        126
    })
}
