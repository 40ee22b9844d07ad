//! `cargo xtask`: profdrain's developer commands.

mod bench;
mod chart;
mod demo;
mod dist;
mod doctor_kernel;
mod fuzz;
mod gpu;
mod lint;
mod probes;
mod stress;
mod stress_flush;
mod stress_upload;
mod structure;
mod test;
mod test_cluster;
mod test_kernels;
mod test_packages;
mod test_unit;
mod toolchain;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// profdrain's developer commands. Each installs the toolchains that it lacks, once.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Show a kernel's coverage, collected from a HIP process that is killed with SIGKILL
    Demo(demo::Options),
    /// Build everything and run every test
    Test(test::Options),
    /// Run the collection, safety and daemon tests under Debian's stock kernels, in QEMU
    TestKernels(test_kernels::Options),
    #[command(hide = true)]
    OldCalls(test_kernels::old_calls::Options),
    /// Measure speed beside a peer
    Bench(bench::Options),
    /// Kill the agent and its target at random instants
    Stress(stress::Options),
    /// Kill the agent while it flushes a soft GPU's cache
    StressFlush(stress_flush::Options),
    /// Kill a daemon that uploads, and its S3 server, at random instants; needs root
    StressUpload(stress_upload::Options),
    /// Fuzz the readers of untrusted bytes
    Fuzz(fuzz::Options),
    /// Build the .deb, the .rpm, the tarball, the OCI image and the Helm chart
    Dist(dist::Options),
    /// Install the packages under a real systemd, and collect with them; needs root
    TestPackages(test_packages::Options),
    /// Install the chart in a real one-node Kubernetes, and collect from its pods; needs root
    TestCluster(test_cluster::Options),
    /// Run the shipped unit under systemd on Debian's stock kernels, in QEMU
    TestUnit(test_unit::Options),
    /// Check formatting, lints, the agent's structure, and that the committed objects are current
    Lint(lint::Options),
    /// Build the eBPF probes into the object that the agent embeds
    Probes(probes::Options),
    /// Build the kernel that `profdrain doctor --gpu` embeds
    DoctorKernel,
    /// Install toolchains and print their folders
    Toolchain(toolchain::Options),
}

fn main() -> ExitCode {
    let result = if probes::is_rustc_wrapper() {
        probes::wrap_rustc()
    } else {
        match Task::parse() {
            Task::Demo(options) => demo::run(&options),
            Task::Test(options) => test::run(&options),
            Task::TestKernels(options) => test_kernels::run(&options),
            Task::OldCalls(options) => test_kernels::old_calls::run(&options),
            Task::Bench(options) => bench::run(&options),
            Task::Fuzz(options) => fuzz::run(&options),
            Task::Stress(options) => stress::run(&options),
            Task::StressFlush(options) => stress_flush::run(&options),
            Task::StressUpload(options) => stress_upload::run(&options),
            Task::Dist(options) => dist::run(&options),
            Task::TestPackages(options) => test_packages::run(&options),
            Task::TestCluster(options) => test_cluster::run(&options),
            Task::TestUnit(options) => test_unit::run(&options),
            Task::Lint(options) => lint::run(&options),
            Task::Probes(options) => probes::run(&options),
            Task::DoctorKernel => doctor_kernel::update(false),
            Task::Toolchain(options) => toolchain::run(&options),
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
