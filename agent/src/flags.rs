//! The flags that make a compiler's programs collectable. Vendors' compilers differ from the LLVM
//! release whose number they carry, so each flag is tried on a small kernel.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fmt, fs};

use anyhow::Context;
use serde::Serialize;
use tempfile::TempDir;

use crate::llvm;
use crate::text::Text;

const JSON_VERSION: u32 = 1;
const COMPILERS: [&str; 3] = ["hipcc", "amdclang++", "clang++"];

const COVERAGE: [&str; 2] = ["-fprofile-instr-generate", "-fcoverage-mapping"];
const PGO: [&str; 1] = ["-fprofile-generate"];
const ATOMIC: &str = "-fprofile-update=atomic";
/// Value profiles call functions that no device runtime has.
const NO_VALUE_PROFILES: [&str; 2] = ["-Xarch_device", "-mllvm=-disable-vp"];
const EVERY_WORKGROUP: [&str; 2] = ["-Xarch_device", "-mllvm=-offload-pgo-sampling=0"];

#[derive(Serialize)]
pub(crate) struct Flags {
    version: u32,
    compiler: String,
    release: u32,
    /// For every language, and for linking.
    common: Vec<&'static str>,
    /// What HIP sources need besides.
    hip: Vec<&'static str>,
    instruments_device: bool,
    pub(crate) warnings: Vec<String>,
}

impl Flags {
    pub(crate) fn of(compiler: Option<PathBuf>, is_for_pgo: bool) -> anyhow::Result<Self> {
        let compiler = compiler.or_else(usual_compiler).with_context(|| {
            format!(
                "found none of {}; name the compiler, as in `profdrain flags clang++-22`",
                COMPILERS.join(", ")
            )
        })?;
        let (name, release) = (Text::of(&compiler), release_of(&compiler)?);
        let mut common = Vec::from(if is_for_pgo { &PGO[..] } else { &COVERAGE });
        common.push(ATOMIC);
        let (mut hip, mut warnings) = (Vec::new(), Vec::new());

        let device_code = compile_kernel(&compiler, &common);
        let has = |symbol| device_code.as_ref().is_ok_and(|code| code.contains(symbol));
        let instruments_device = has("__profc_");
        if instruments_device {
            hip.extend(is_for_pgo.then_some(NO_VALUE_PROFILES).iter().flatten());
            if compile_kernel(&compiler, &[&common[..], &EVERY_WORKGROUP].concat()).is_ok() {
                hip.extend(EVERY_WORKGROUP);
            }
        }
        if has("__llvm_profile_instrument_gpu") {
            warnings.push(format!(
                "device code from {name} links only with LLVM's device profile runtime, which \
                 some packages of it lack"
            ));
        }
        match &device_code {
            Ok(_) if instruments_device => {}
            Ok(_) => warnings.push(format!(
                "{name} (clang {release}) puts no counters into device code, so these flags count \
                 on the CPU alone; for the GPU use LLVM's clang 22 or later"
            )),
            Err(cause) => warnings.push(format!(
                "these flags may count on the CPU alone, since a kernel did not compile: {cause:#}"
            )),
        }
        Ok(Self {
            version: JSON_VERSION,
            compiler: compiler.to_string_lossy().into_owned(),
            release,
            common,
            hip,
            instruments_device,
            warnings,
        })
    }

    fn for_hip(&self) -> String {
        [&self.common[..], &self.hip].concat().join(" ")
    }

    /// A script for `CMAKE_PROJECT_INCLUDE`. A project may compile some languages with GCC, which
    /// is left as it is.
    pub(crate) fn for_cmake(&self) -> String {
        let common = self.common.join(" ");
        let mut script = "include_guard(GLOBAL)\n".to_owned();
        for language in ["C", "CXX", "HIP"] {
            let compile = match language {
                "HIP" => self.for_hip(),
                _ => common.clone(),
            };
            script += &format!(
                "add_compile_options(\"$<$<COMPILE_LANG_AND_ID:{language},Clang>:SHELL:{compile}>\")\n\
                 add_link_options(\"$<$<LINK_LANG_AND_ID:{language},Clang>:SHELL:{common}>\")\n"
            );
        }
        script
    }
}

impl fmt::Display for Flags {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{}", self.for_hip())
    }
}

fn usual_compiler() -> Option<PathBuf> {
    let named = env::var_os("HIPCXX").filter(|name| !name.is_empty());
    let mut folders: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
    folders.extend(llvm::rocm_roots().iter().map(|root| root.join("bin")));
    let mut candidates =
        (COMPILERS.iter()).flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    (named.map(PathBuf::from)).or_else(|| candidates.find(|path| path.is_file()))
}

fn release_of(compiler: &Path) -> anyhow::Result<u32> {
    let said = llvm::run(Command::new(compiler).arg("--version"))?.stdout;
    let said = String::from_utf8_lossy(&said);
    let version = said.split_once("clang version ").map(|(_, rest)| rest);
    (version.and_then(|version| version.split('.').next()?.parse().ok())).with_context(|| {
        format!(
            "{} is not clang or hipcc, and only their profiles can be collected; name one of those",
            Text::of(compiler)
        )
    })
}

/// Gives the kernel's LLVM IR.
fn compile_kernel(compiler: &Path, flags: &[&str]) -> anyhow::Result<String> {
    let folder = TempDir::with_prefix("profdrain-flags-").context("cannot make a folder")?;
    let (source, code) = (folder.path().join("a.hip"), folder.path().join("a.ll"));
    fs::write(&source, "__attribute__((global)) void kernel() {}\n")?;
    let mut command = Command::new(compiler);
    command
        .args(["--offload-arch=gfx90a", "--cuda-device-only"])
        .args(["-nogpuinc", "-nogpulib", "-S", "-emit-llvm"])
        .args(flags)
        .arg(source);
    llvm::run(command.arg("-o").arg(&code))?;
    Ok(String::from_utf8_lossy(&fs::read(code)?).into_owned())
}
