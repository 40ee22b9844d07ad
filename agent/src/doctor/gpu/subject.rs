//! The process that `doctor --gpu` collects from. It runs `kernel.hip` to its end, so that even a
//! reading that lags has counts. Then it runs it again, says so once every lane has counted, and keeps
//! the kernel running until its input ends.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, bail, ensure};
use rustix::process::{PTracer, Pid, set_ptracer};
use serde::{Deserialize, Serialize};

use crate::module::bundled_code_objects;
use crate::sys::hsa::Runtime;

/// What `cargo xtask doctor-kernel` builds: a code object for each GPU.
const BUNDLE: &[u8] = include_bytes!("kernel.hipfb");
const GROUPS: u32 = 4;
const GROUP_SIZE: u16 = 64;
const LANES: u64 = GROUPS as u64 * GROUP_SIZE as u64;
pub(super) const LAUNCHES: u64 = 2;
const PATIENCE: Duration = Duration::from_secs(30);

/// Its one line of output.
#[derive(Serialize, Deserialize)]
pub(super) struct Running {
    pub(super) pid: i32,
    pub(super) target: String,
    pub(super) product: String,
}

/// The kernel's counters, by its logic.
pub(super) fn known_counts() -> [u64; 3] {
    let rounds = || (0..LANES).flat_map(|lane| 0..lane % 8);
    let thirds = rounds().filter(|round| round % 3 == 0);
    [LANES, rounds().count() as u64, thirds.count() as u64].map(|it| it * LAUNCHES)
}

/// `doctor` and its children may read this process even where Yama allows only ancestors.
pub(crate) fn run_kernel(library: &Path, doctor: i32) -> anyhow::Result<()> {
    if let Some(doctor) = Pid::from_raw(doctor) {
        // It fails where there is no Yama.
        _ = set_ptracer(PTracer::ProcessID(doctor));
    }
    let runtime = Runtime::start(library).context("the HSA runtime did not start")?;
    let (gpus, objects) = (runtime.gpus()?, bundled_code_objects(BUNDLE));
    ensure!(!gpus.is_empty(), "the HSA runtime found no GPU");
    let mut pairs = gpus.iter().flat_map(|gpu| {
        let object = objects.iter().find(|object| object.target == gpu.target);
        Some((gpu, object?.file.clone()?))
    });
    let Some((gpu, object)) = pairs.next() else {
        let known: Vec<_> = objects.iter().map(|it| it.target.as_str()).collect();
        bail!(
            "this check has no kernel for {}, only for {}",
            gpus[0].target,
            known.join(", ")
        );
    };

    let kernel = runtime.load(gpu, object, c"trial.kd")?;
    let start = || {
        let shared = runtime.share(gpu, 1 + LANES as usize)?;
        let launch = runtime.launch(&kernel, shared, GROUPS, GROUP_SIZE)?;
        let (may_end, results, started) = (&shared[0], &shared[1..], Instant::now());
        while results.iter().any(|it| it.load(Ordering::Relaxed) == 0) {
            ensure!(started.elapsed() < PATIENCE, "the kernel did not run");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(|| {
            may_end.store(1, Ordering::Relaxed);
            runtime.wait(launch)
        })
    };
    let end_first = start()?;
    end_first()?;
    let end_second = start()?;
    let running = Running {
        pid: process::id() as i32,
        target: gpu.target.clone(),
        product: gpu.product.clone(),
    };
    writeln!(io::stdout(), "{}", serde_json::to_string(&running)?)?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    end_second()?;
    Ok(runtime.finish(kernel)?)
}
