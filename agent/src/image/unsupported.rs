//! Why a program shows no instrumentation, where adding the usual flags would not help. This reads
//! much of each file, so it is asked only when nothing has been found.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use memchr::memmem;
use nix::unistd::Pid;
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache, elf};

use crate::process::{Process, open_regular};
use crate::text::Text;

/// What to add to a build, in a few words.
pub(crate) const HOW_TO_INSTRUMENT: &str =
    "build it with -fprofile-instr-generate or -fprofile-generate";
const TRACERS: [&str; 9] = [
    "strace",
    "ltrace",
    "gdb",
    "gdb-multiarch",
    "gdbserver",
    "rocgdb",
    "lldb",
    "lldb-server",
    "rr",
];
/// Larger constants are not searched, so that a message never takes long.
const MAX_CONSTANT_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Unsupported {
    #[error(
        "{} is 32-bit code, and profdrain reads only x86-64; build it without -m32",
        Text::of(.0)
    )]
    Bits32(PathBuf),
    #[error(
        "{} is packed with UPX, which hides any counters that it has; unpack it with `upx -d`",
        Text::of(.0)
    )]
    Packed(PathBuf),
    #[error(
        "{} counts for gcov (--coverage, or GCC's -fprofile-generate), and profdrain reads only \
         LLVM's counters; use gcov, or compile with clang's -fprofile-instr-generate \
         -fcoverage-mapping instead",
        Text::of(.0)
    )]
    Gcov(PathBuf),
    #[error(
        "{0} must itself trace the program that it runs, and a process can have only one tracer; \
         start {0} without profdrain, and give the program's own pid to `profdrain snapshot` or \
         `profdrain attach --no-trace`"
    )]
    Tracer(&'static str),
}

impl Unsupported {
    pub(crate) fn of_file(path: &Path, file: &File) -> Option<Self> {
        let mut start = [0; 1024];
        let length = file.read_at(&mut start, 0).ok()?;
        let kind = match start[..length].strip_prefix(&elf::ELFMAG)? {
            [elf::ELFCLASS32, ..] => Self::Bits32,
            _ if is_packed(file, &start) => Self::Packed,
            _ if has_gcov_runtime(file)? => Self::Gcov,
            _ => return None,
        };
        Some(kind(path.into()))
    }

    /// For files that have been run.
    pub(crate) fn of_paths(paths: impl IntoIterator<Item = PathBuf>) -> Option<Self> {
        (paths.into_iter()).find_map(|path| Self::of_running(&path, &open_regular(&path).ok()?))
    }

    pub(crate) fn of_process(pid: Pid) -> Option<Self> {
        let thread = Process::open(pid).ok()?.live_thread().ok()?;
        let of_executable = || {
            let path = thread.path("exe").read_link().ok()?;
            Self::of_running(&path, &thread.open_executable().ok()?)
        };
        of_executable().or_else(|| {
            let code = thread
                .mappings()
                .ok()?
                .into_iter()
                .filter(|it| it.executable);
            let files: IndexMap<_, _> = code.map(|it| (it.file, it)).collect();
            (files.values()).find_map(|it| Self::of_file(&it.path, &thread.open_mapped(it).ok()?))
        })
    }

    fn of_running(path: &Path, file: &File) -> Option<Self> {
        let tracer = TRACERS.into_iter().find(|name| path.ends_with(name));
        (tracer.map(Self::Tracer)).or_else(|| Self::of_file(path, file))
    }
}

pub(crate) fn not_instrumented(pid: Pid, cause: Option<Unsupported>) -> anyhow::Error {
    match cause {
        Some(cause) => anyhow::anyhow!("process {pid} cannot be collected: {cause}"),
        None => anyhow::anyhow!("process {pid} has no instrumentation; {HOW_TO_INSTRUMENT}"),
    }
}

/// UPX signs an executable after its program headers, and every file in a header at its end.
fn is_packed(file: &File, start: &[u8]) -> bool {
    let mut end = [0; 64];
    let length = file.metadata().map_or(0, |found| found.len());
    let _ = file.read_exact_at(&mut end, length.saturating_sub(64));
    [start, &end]
        .iter()
        .any(|part| memmem::find(part, b"UPX!").is_some())
}

/// By the variable that the runtime reads and the files that it writes, which `strip` leaves.
fn has_gcov_runtime(file: &File) -> Option<bool> {
    let file = &ReadCache::new(file);
    let sections = elf::FileHeader64::<LE>::parse(file)
        .ok()?
        .sections(LE, file)
        .ok()?;
    let (_, section) = sections.section_by_name(LE, b".rodata")?;
    (section.sh_size(LE) <= MAX_CONSTANT_BYTES).then_some(())?;
    let constants = section.data(LE, file).ok()?;
    // With the terminator in the pattern, profdrain would find it in itself.
    let has_string = |end: &str| {
        memmem::find_iter(constants, end).any(|at| constants.get(at + end.len()) == Some(&0))
    };
    Some(has_string("GCOV_PREFIX_STRIP") && has_string(".gcda"))
}
