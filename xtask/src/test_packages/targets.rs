//! Another user's processes, each as hard for a sandboxed service to reach as users make them.

use std::path::Path;

use profdrain_tests::{
    Build, Compiler, Process, Start, calls_by_file, counters, manifests, plugin_build, profiles,
    steps_program,
};

use super::container::{BUILT, Container};

/// What a folder holds of the targets.
#[derive(Debug, PartialEq)]
pub struct Collected {
    work: Vec<u64>,
    deleted_plugin: Vec<u64>,
    kernel: Option<Vec<u64>>,
    code_objects: usize,
    known_ends: usize,
}

impl Collected {
    /// From the targets' scripts.
    pub fn everything() -> Self {
        Self {
            work: vec![1, 20, 300],
            deleted_plugin: vec![5],
            kernel: Some(vec![128, 28, 34]),
            code_objects: 1,
            known_ends: 4,
        }
    }

    pub fn from(folder: &Path) -> Self {
        let device = profiles(folder, "gfx");
        let ends = manifests(folder).into_iter();
        Self {
            work: calls_by_file(folder, "work"),
            deleted_plugin: calls_by_file(folder, "plugin_work"),
            kernel: (!device.is_empty()).then(|| counters(&device)["_Z8classifyPii"].clone()),
            code_objects: folder.join("objects").read_dir().map_or(0, Iterator::count),
            known_ends: ends
                .filter(|manifest| {
                    ["exited", "signaled"]
                        .iter()
                        .any(|how| manifest["end"]["how"] == *how)
                })
                .count(),
        }
    }
}

/// Starts a script in a new folder below `place` that only its user can enter, with copies of the
/// programs that only that user can read.
fn start_in(container: &Container, place: &str, script: &str) -> Process {
    let steps = steps_program();
    let plugin = plugin_build(Compiler::Clang22).shared_library();
    let hip = Build::new(Compiler::Clang22, "devices/driver.hip")
        .coverage()
        .executable();
    let script = format!(
        "cd \"$(mktemp -dp {place})\"
         install -m700 {steps:?} steps
         install -m700 {plugin:?} plugin.so
         install -m700 {hip:?} hip
         {script}"
    );
    container.as_nobody(&script).start()
}

/// One that is running before the service, and whose library has been deleted since.
pub fn start_early(container: &Container) -> Process {
    container
        .shell("install -d -o nobody -m700 /home/nobody")
        .succeed();
    let script = "pwd; exec ./steps work 1 open ./plugin.so call 5 say up read raise 9";
    let mut early = start_in(container, "/home/nobody", script);
    let folder = early.wait_for_stdout("/home/");
    early.wait_for_stdout("up");
    container.shell(&format!("rm {folder}/plugin.so")).succeed();
    early
}

/// Ends the early one, and runs a short one, one in a nested container, and a HIP program.
pub fn run_the_rest(container: &Container, early: Process) {
    early.finish();
    start_in(container, "/tmp", "exec ./steps work 20")
        .wait()
        .assert_code(0);

    let nested = "exec unshare --user --map-root-user --mount --pid --fork \
                  sh -c 'mount -t tmpfs none /mnt && cp steps /mnt && exec /mnt/steps work 300 _exit'";
    start_in(container, "/tmp", nested).wait().assert_code(0);

    // Its code object is in its file, which the daemon opens with the rights of the target.
    let hip = format!("exec {BUILT}/debug/softgpu -- ./hip launch wait kill");
    let mut hip = start_in(container, "/home/nobody", &hip);
    hip.wait_for_stdout("waiting");
    hip.finish();
}
