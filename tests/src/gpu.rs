//! Which GPU the tests run on: the soft GPU, unless the environment names another.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use profdrain_toolchains::{Toolchain, cache_dir};

use crate::build::{cached, joined};
use crate::scratch::built;
use crate::{Build, Compiler, Scratch, is_slow};

/// The one soft GPU that ROCm 5.2 knows.
pub const ROCM_5_ARCH: &str = "gfx90a";

/// Debian's ROCm 7 fails an assertion of its own on a driver that has no GPU.
pub const ROCM_FOR_NO_GPU: Toolchain = Toolchain::Rocm6;

/// `$PROFDRAIN_TEST_ARCH`, or the soft GPU's `gfx90a`.
pub fn gpu_arch() -> String {
    env::var("PROFDRAIN_TEST_ARCH").unwrap_or_else(|_| "gfx90a".into())
}

/// The ROCm that `$PROFDRAIN_TEST_ROCM` names, or the newest that this machine can have.
pub fn rocm() -> Toolchain {
    static ROCM: LazyLock<Toolchain> =
        LazyLock::new(|| match env::var("PROFDRAIN_TEST_ROCM").as_deref() {
            Ok("6") => Toolchain::Rocm6,
            Ok("7") => Toolchain::Rocm7,
            Ok(other) => panic!("PROFDRAIN_TEST_ROCM is 6 or 7, not {other}"),
            Err(_) => Toolchain::newest_rocm().unwrap(),
        });
    *ROCM
}

/// At each start HIP compiles kernels of its own, which ROCm 7 would keep in the home folder.
pub(crate) fn kernel_cache_variable(can_write_cache: bool) -> (&'static str, OsString) {
    match can_write_cache && !is_slow() {
        true => (
            "AMD_COMGR_CACHE_DIR",
            cache_dir().unwrap().join("comgr").into(),
        ),
        false => ("AMD_COMGR_CACHE", "0".into()),
    }
}

impl Scratch {
    /// The words that run `program` on a GPU: `$PROFDRAIN_TEST_LAUNCHER` or the soft GPU, then it.
    pub fn on_gpu(&self, program: impl AsRef<OsStr>) -> Vec<OsString> {
        match env::var("PROFDRAIN_TEST_LAUNCHER") {
            Ok(launcher) => launcher
                .split_whitespace()
                .map(OsString::from)
                .chain([program.as_ref().into()])
                .collect(),
            Err(_) => self.on_soft_gpu(&[], program),
        }
    }

    /// The agent, with no arguments yet, where it sees the same GPU driver as the programs.
    pub fn profdrain_on_gpu(&self) -> Command {
        self.command_line(self.on_gpu(self.profdrain_path()))
    }

    /// The words that run `program` on the soft GPU with options such as `--gpus 2`.
    pub fn on_soft_gpu(&self, options: &[&str], program: impl AsRef<OsStr>) -> Vec<OsString> {
        let mut words = match is_slow() {
            true => with_compiled_kernels(),
            false => Vec::new(),
        };
        words.push(self.softgpu_path().into());
        if !options.contains(&"--arch") {
            words.extend(["--arch".into(), gpu_arch().into()]);
        }
        words.extend(options.iter().map(OsString::from));
        words.extend(["--".into(), program.as_ref().into()]);
        words
    }
}

/// The words that spare a HIP program the compiling of the runtime's own kernels; see
/// `comgr_cache.c`. A run on the host fills the cache.
fn with_compiled_kernels() -> Vec<OsString> {
    let build = Build::new(Compiler::Clang22, "comgr_cache.c").flags(["-std=c23", "-O2"]);
    let preload = joined("LD_PRELOAD=", &build.link("-ldl").shared_library());
    let mut fill = Command::new("sh");
    let script = r#"mkdir "$6" && env COMGR_CACHE="$6" "$1" "$2" --arch "$3" -- "$4""#;
    fill.args(["-c", script, "sh"]).arg(&preload);
    fill.arg(built("softgpu")).arg(gpu_arch());
    fill.arg(Build::new(Compiler::Clang22, "classify.hip").executable());
    let cache = joined("COMGR_CACHE=", &cached(fill, "comgr", ()));
    vec!["env".into(), preload, cache]
}

/// Writes `0.hsaco`, `1.hsaco` and so on, each a build of its own of `classify.hip`.
pub fn write_code_objects(count: usize, folder: &Path) {
    const MARK: &[u8] = b"__hip_cuid_";
    let build = Build::new(Compiler::Clang22, "classify.hip").coverage();
    let mut object = fs::read(build.code_object()).unwrap();
    let marks: Vec<_> = (0..object.len())
        .filter(|&at| object[at..].starts_with(MARK))
        .collect();
    for index in 0..count {
        // The compiler makes each unit unique in the same way.
        for mark in &marks {
            object[mark + MARK.len()..][..4].copy_from_slice(format!("{index:04}").as_bytes());
        }
        fs::write(folder.join(format!("{index}.hsaco")), &object).unwrap();
    }
}
