//! The harness of the end-to-end tests. It shares no code with the agent, and panics on anything
//! unexpected, which fails the test.
//!
//! ```ignore
//! let program = Build::new(Compiler::Clang22, "classify.hip").coverage().executable();
//! let scratch = Scratch::new();
//! scratch.profdrain_run(scratch.on_gpu(&program)).succeed();
//! let device = counters(&profiles(scratch.out(), "gfx"));
//! assert_eq!(device["_Z8classifyPii"], [128, 28, 34]);
//! ```

mod both_users;
mod browser;
mod bucket;
mod build;
mod busy;
mod cgroup;
mod collatz;
mod compiler;
mod container;
mod fault;
mod filter;
mod gpu;
pub mod host;
mod llvm;
mod machine;
mod manifest;
mod pace;
mod prefork;
mod process;
mod raw;
mod s3;
mod scratch;
mod skip;
mod sqlite;
mod steps;
mod user;
mod verdict;
mod window_file;

pub use both_users::{both_users, each_user};
pub use browser::Browser;
pub use bucket::Bucket;
pub use build::{Build, source_path};
pub use busy::BusyCores;
pub use cgroup::Cgroup;
pub use collatz::{assert_collatz_counted, check_collatz, collatz, collatz_source};
pub use compiler::{Compiler, prefix, tool};
pub use container::Container;
pub use fault::Fault;
pub use filter::Filter;
pub use gpu::{ROCM_5_ARCH, ROCM_FOR_NO_GPU, gpu_arch, rocm, write_code_objects};
pub use llvm::{Counters, LineCounts, counters, line_counts, merge, profiles};
pub use machine::{Inside, Machine, child_of};
pub use manifest::{forget_mappings, manifest, manifests, profile_entry};
pub use nix::sys::signal::Signal;
pub use pace::{SLOW_VARIABLE, deadline, is_slow, patience};
pub use prefork::{Prefork, prefork_build};
pub use process::{Finished, Process, Start};
pub use profdrain_toolchains::Toolchain;
pub use raw::{RawFunction, RawProfile};
pub use s3::S3;
pub use scratch::Scratch;
pub use skip::{
    LACKS_VARIABLE, Need, START_PROBES_VARIABLE, has_bpf_module, has_pidfds, is_linux_from,
    ptrace_scope, skip, uses_start_probes,
};
pub use sqlite::sqlite;
pub use steps::{calls, calls_by_file, plugin_build, steps, steps_build, steps_of, steps_program};
pub use user::User;
pub use verdict::{LOST, calls_so_far, judge};
pub use window_file::{WindowFile, files_below};
