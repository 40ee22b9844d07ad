//! `cargo xtask doctor-kernel`: builds the kernel of `profdrain doctor --gpu` into the committed
//! bundle, with the same bytes on every machine.

use std::fs;

use anyhow::Result;
use profdrain_toolchains::Toolchain;
use tempfile::TempDir;

use crate::workspace::{self, Run};

const SOURCE: &str = "agent/src/doctor/gpu/kernel.hip";
const BUNDLE: &str = "agent/src/doctor/gpu/kernel.hipfb";

/// Each by its own name, because ROCm before 6.3 loads no generic code object.
const GPUS: [&str; 13] = [
    "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1101", "gfx1102", "gfx1103", "gfx1150", "gfx1151",
    "gfx1152", "gfx1153", "gfx1200", "gfx1201",
];

pub fn update(only_check: bool) -> Result<()> {
    workspace::update_committed(BUNDLE, &build()?, only_check, "doctor-kernel")
}

fn build() -> Result<Vec<u8>> {
    let tool = |name| anyhow::Ok(workspace::command(Toolchain::Llvm22.program(name)?));
    let folder = TempDir::new()?;
    let bundle = folder.path().join("bundle");
    let mut bundler = tool("clang-offload-bundler")?;
    let mut targets = "-targets=host-x86_64-unknown-linux-gnu".to_owned();
    bundler.args(["-type=o", "-bundle-align=8", "-input=/dev/null"]);
    for gpu in GPUS {
        let object = folder.path().join(gpu);
        tool("clang++")?
            .args([SOURCE, "-O2", &format!("--offload-arch={gpu}")])
            .args(["-fprofile-instr-generate", "-fprofile-update=atomic"])
            .args(["--offload-device-only", "--no-gpu-bundle-output"])
            .args(["-nogpuinc", "-nogpulib", "-mcode-object-version=5"])
            // By default it is a hash of the paths.
            .args(["-cuid=doctor", "-o"])
            .arg(&object)
            .run()?;
        // The comment names the build of the compiler's package.
        tool("llvm-objcopy")?
            .arg("--remove-section=.comment")
            .arg(&object)
            .run()?;
        targets += &format!(",hipv4-amdgcn-amd-amdhsa--{gpu}");
        bundler.arg(format!("-input={}", object.display()));
    }
    bundler
        .args([targets, format!("-output={}", bundle.display())])
        .run()?;
    Ok(fs::read(bundle)?)
}
