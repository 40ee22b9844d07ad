//! Compiling test programs, once for each distinct set of inputs.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use profdrain_toolchains::{Toolchain, cache_dir};
use tempfile::TempDir;

use crate::{Compiler, Start, gpu_arch, host, prefix, rocm, tool};

/// A file in `tests/programs`. An absolute path stays as it is.
pub fn source_path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("programs")
        .join(name)
}

/// How to compile a program. The sources' extensions choose the language: `.c`, `.cpp`, `.hip` or
/// `.rs`. Warnings are errors. Results are shared between tests and runs, so never change one: use
/// [`crate::Scratch::copy`].
#[derive(Clone)]
pub struct Build {
    compiler: Compiler,
    sources: Vec<PathBuf>,
    flags: Vec<OsString>,
    /// What goes after the sources on the command line.
    libraries: Vec<OsString>,
    name: Option<String>,
    stripped: bool,
    arch: String,
    rocm: Option<Toolchain>,
    has_hip_headers: bool,
}

impl Build {
    pub fn new(compiler: Compiler, source: impl AsRef<Path>) -> Self {
        Self {
            compiler,
            sources: vec![source_path(source)],
            flags: Vec::new(),
            libraries: Vec::new(),
            name: None,
            stripped: false,
            arch: gpu_arch(),
            rocm: None,
            has_hip_headers: false,
        }
    }

    /// Adds a translation unit.
    pub fn source(mut self, source: impl AsRef<Path>) -> Self {
        self.sources.push(source_path(source));
        self
    }

    /// Adds compiler or linker flags, which override the harness's own.
    pub fn flags(mut self, flags: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.flags
            .extend(flags.into_iter().map(|flag| flag.as_ref().into()));
        self
    }

    /// Front-end instrumentation with a coverage mapping.
    pub fn coverage(self) -> Self {
        match self.compiler {
            Compiler::Rustc => self.flags(["-Cinstrument-coverage"]),
            _ => self.flags(["-fprofile-instr-generate", "-fcoverage-mapping"]),
        }
    }

    /// IR-level instrumentation.
    pub fn pgo(self) -> Self {
        match self.compiler {
            Compiler::Rustc => self.flags(["-Cprofile-generate"]),
            _ => self.flags(["-fprofile-generate"]),
        }
    }

    /// Links a library, by its path or as `-lname`.
    pub fn link(mut self, library: impl AsRef<OsStr>) -> Self {
        self.libraries.push(library.as_ref().into());
        self
    }

    /// Compiles device code for this GPU, whichever the tests run on.
    pub fn arch(mut self, arch: &str) -> Self {
        self.arch = arch.into();
        self
    }

    /// Links HIP code against this ROCm, whichever the tests run on.
    pub fn rocm(mut self, rocm: Toolchain) -> Self {
        self.rocm = Some(rocm);
        self
    }

    /// For a source that includes `<hip/hip_runtime.h>` instead of `mini_hip.h`. ROCm 6.3 comes
    /// without it, and the stand-in that it gets is enough only for the demo.
    pub fn hip_headers(mut self) -> Self {
        self.has_hip_headers = true;
        self
    }

    /// Compiles and links against the HSA runtime of a ROCm, such as [`rocm`].
    pub fn hsa(self, rocm: Toolchain) -> Self {
        self.flags([joined("-isystem", &prefix(rocm).join("include"))])
            .link_rocm(rocm, "-lhsa-runtime64")
    }

    /// Sets the result's file name, which otherwise follows the first source's.
    pub fn named(mut self, name: &str) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Gives a stripped copy of what the same build gives without this.
    pub fn stripped(mut self) -> Self {
        self.stripped = true;
        self
    }

    pub fn executable(&self) -> PathBuf {
        self.clone().with_hip_runtime().finish(self.stem())
    }

    pub fn shared_library(&self) -> PathBuf {
        let flags: &[&str] = match self.compiler {
            Compiler::Rustc => &["--crate-type=cdylib"],
            _ => &["-shared", "-fPIC"],
        };
        self.clone()
            .flags(flags)
            .with_hip_runtime()
            .finish(format!("lib{}.so", self.stem()))
    }

    /// The device code of a HIP source, as a bare ELF file.
    pub fn code_object(&self) -> PathBuf {
        let flags = ["--offload-device-only", "--no-gpu-bundle-output"];
        self.clone()
            .flags(flags)
            .finish(format!("{}.hsaco", self.stem()))
    }

    fn stem(&self) -> String {
        self.sources[0]
            .file_stem()
            .unwrap()
            .to_string_lossy()
            .into()
    }

    fn has_source(&self, extension: &str) -> bool {
        self.sources
            .iter()
            .any(|source| source.extension().is_some_and(|found| found == extension))
    }

    fn with_hip_runtime(mut self) -> Self {
        if !self.has_source("hip") {
            return self;
        }
        if self.compiler == Compiler::Clang23 {
            // Its instrumented host code does not link without the in-process device drain.
            let drain = "lib/clang/23/lib/linux/libclang_rt.profile_rocm-x86_64.a";
            self = self.link(prefix(Toolchain::Llvm23).join(drain));
        }
        let rocm = self.hip_runtime();
        if rocm == Toolchain::Rocm7 && self.flags.iter().any(|flag| flag == "-shared") {
            // HIP opens it with `dlopen`, which would not look for what it needs in the run path
            // of a library.
            self = self.link("-Wl,--no-as-needed,-l:libamd_comgr.so.3");
        }
        self.link_rocm(rocm, "-lamdhip64")
    }

    fn hip_runtime(&self) -> Toolchain {
        self.rocm.unwrap_or_else(rocm)
    }

    fn link_rocm(self, rocm: Toolchain, library: &str) -> Self {
        let lib = prefix(rocm).join("lib");
        self.link(joined("-L", &lib))
            .link(library)
            .link(joined("-Wl,-rpath,", &lib))
            // DT_RPATH, unlike DT_RUNPATH, also finds what the library itself needs.
            .link("-Wl,--disable-new-dtags,--allow-shlib-undefined")
    }

    fn finish(&self, default_name: String) -> PathBuf {
        let name = self.name.clone().unwrap_or(default_name);
        let built = cached(self.command(), &name, self.contents());
        if !self.stripped {
            return built;
        }
        let mut strip = Command::new(tool(Toolchain::Llvm22, "llvm-strip"));
        strip.arg(built);
        cached(strip, &name, ())
    }

    fn command(&self) -> Command {
        let Some(llvm) = self.compiler.toolchain() else {
            let mut rustc = Command::new("rustc");
            rustc
                .args(["--edition=2024", "-Dwarnings"])
                .args(&self.flags)
                .args(&self.sources);
            rustc.args(
                self.libraries
                    .iter()
                    .map(|library| joined("-Clink-arg=", library.as_ref())),
            );
            return rustc;
        };
        let is_hip = self.has_source("hip");
        let driver = if is_hip || self.has_source("cpp") {
            "clang++"
        } else {
            "clang"
        };
        let mut clang = Command::new(tool(llvm, driver));
        clang
            .args(["-Wall", "-Wextra", "-Werror"])
            .arg(joined("-I", &source_path("")));
        if is_hip {
            clang.args(self.hip_flags());
        }
        clang
            .args(&self.flags)
            .args(&self.sources)
            .args(&self.libraries);
        clang
    }

    fn hip_flags(&self) -> Vec<OsString> {
        let arch = &self.arch;
        let mut flags = Vec::from(
            [
                &format!("--offload-arch={arch}"),
                "-fhip-new-launch-api",
                "--no-offload-new-driver",
                "-mcode-object-version=5",
                "-O2",
            ]
            .map(OsString::from),
        );
        if self.has_hip_headers && self.hip_runtime() == Toolchain::Rocm7 {
            flags.push(joined("--rocm-path=", &prefix(Toolchain::Rocm7)));
        } else {
            flags.extend(["-nogpuinc".into(), "-nogpulib".into()]);
            flags.push(joined("-I", &source_path("stand_in")));
        }
        let has_flag = |name: &str| {
            self.flags
                .iter()
                .any(|flag| flag.to_string_lossy().starts_with(name))
        };
        if self.compiler != Compiler::Clang23 {
            flags.push("-fprofile-update=atomic".into());
        } else if has_flag("-fprofile-instr-generate") {
            // The device runtime that would define the version word is not packaged.
            let version = Self::new(self.compiler, "version.c")
                .flags([
                    "--no-default-config",
                    "--target=amdgcn-amd-amdhsa",
                    &format!("-mcpu={arch}"),
                ])
                .flags(["-nogpulib", "-mcode-object-version=5", "-fno-lto", "-c"])
                .finish("version.o".into());
            flags.extend(["-Xoffload-linker".into(), version.into()]);
        }
        flags
    }

    /// What the result depends on besides its command line: the sources, the headers beside them
    /// and in `tests/programs`, and rustc's version, which its path does not tell.
    fn contents(&self) -> Vec<Vec<u8>> {
        let folders = self
            .sources
            .iter()
            .map(|source| source.with_file_name(""))
            .chain(["", "stand_in/hip"].map(source_path));
        let mut files: Vec<PathBuf> = folders
            .flat_map(|folder| fs::read_dir(folder).unwrap())
            .map(|entry| entry.unwrap().path())
            .filter(|path| path.extension().is_some_and(|extension| extension == "h"))
            .chain(self.sources.iter().cloned())
            .collect();
        files.sort();
        files.dedup();
        let mut contents: Vec<_> = files
            .iter()
            .map(|path| {
                fs::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
            })
            .collect();
        if self.compiler == Compiler::Rustc {
            contents.push(Command::new("rustc").arg("-V").succeed().stdout.into());
        }
        contents
    }
}

/// Runs `command -o NAME` unless its result is in the cache, which every user can read.
pub(crate) fn cached(command: Command, name: &str, contents: impl Hash) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    (format!("{command:?}"), name, contents).hash(&mut hasher);
    let programs = cache_dir().unwrap().join("programs");
    let folder = programs.join(format!("{:016x}", hasher.finish()));
    let result = folder.join(name);
    if !result.exists() {
        let outcome = host::build(&command, &result).unwrap_or_else(|| build(command, &result));
        outcome.unwrap_or_else(|messages| panic!("{messages}"));
    }
    result
}

/// Runs `command -o RESULT` so that the result's folder appears whole or not at all.
pub(crate) fn build(mut command: Command, result: &Path) -> Result<(), String> {
    let folder = result.parent().unwrap();
    let programs = folder.parent().unwrap();
    fs::create_dir_all(programs).unwrap();
    let draft = TempDir::new_in(programs).unwrap();
    fs::set_permissions(&draft, Permissions::from_mode(0o755)).unwrap();
    command
        .arg("-o")
        .arg(draft.path().join(result.file_name().unwrap()))
        .env_remove("LD_LIBRARY_PATH");
    // No deadline, because SQLite takes minutes on a loaded machine.
    let output = command.output().unwrap();
    if !output.status.success() {
        let messages = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{command:?}\n{messages}"));
    }
    match fs::rename(&draft, folder) {
        // Renaming fails harmlessly when another test built the same thing meanwhile.
        Err(error) if !result.exists() => {
            Err(format!("cannot create {}: {error}", folder.display()))
        }
        _ => Ok(()),
    }
}

pub(crate) fn joined(flag: &str, path: &Path) -> OsString {
    OsString::from_iter([flag.as_ref(), path.as_os_str()])
}
