//! Ranks of a real Open MPI job, each under its own agent, that share one folder.

use std::ffi::OsStr;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use profdrain_tests::*;
use serde_json::json;

fn ranks_program() -> PathBuf {
    let mpi = prefix(Toolchain::Openmpi);
    Build::new(Compiler::Clang22, "clusters/ranks.c")
        .coverage()
        .flags([format!("-I{}/include", mpi.display())])
        .link(mpi.join("lib/libmpi.so"))
        .link(format!("-Wl,-rpath,{}/lib", mpi.display()))
        .link("-Wl,--allow-shlib-undefined")
        .executable()
}

/// `mpirun -n 4 profdrain run -o OUT -- WORDS`, with the job's number as Slurm would give it.
fn four_ranks(scratch: &Scratch, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut mpirun = scratch.command(tool(Toolchain::Openmpi, "mpirun"));
    mpirun
        .args(["--allow-run-as-root", "--oversubscribe", "-n", "4"])
        // Shared memory alone, and none of the machine's network adapters.
        .args(["--mca", "pml", "ob1", "--mca", "btl", "self,sm"])
        .args(["-x", "SLURM_JOB_ID=4711"])
        .arg(scratch.profdrain_path())
        .args(["run", "-o", "out", "--"])
        .args(words)
        .env("TMPDIR", scratch.path());
    mpirun
}

#[test]
fn four_ranks_merge_to_four_times_one_and_name_their_job_rank_and_host() {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    for user in both_users() {
        let scratch = Scratch::for_user(user);
        let finished = four_ranks(&scratch, [ranks_program()]).succeed();
        assert_eq!(finished.stdout, "total 4000\n".repeat(4));
        assert_eq!(calls_by_file(scratch.out(), "work"), [1000; 4]);
        assert_eq!(calls(scratch.out(), "work"), 4000);
        assert_eq!(
            counters(&profiles(scratch.out(), "host")),
            counters(&profiles(scratch.runtime_out(), ""))
        );

        let manifests = manifests(scratch.out());
        let mut origins: Vec<_> = (manifests.iter().map(|manifest| &manifest["process"]))
            .map(|process| json!([process["rank"], process["job"], process["host"]]))
            .collect();
        origins.sort_by_key(|origin| origin[0].as_u64());
        assert_eq!(
            origins,
            [0, 1, 2, 3].map(|rank| json!([rank, "4711", host.trim()]))
        );
    }
}

#[test]
fn an_aborted_job_keeps_the_counts_of_all_four_ranks() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut job = four_ranks(&scratch, [ranks_program(), "abort".into()]);
        let job = job.finish().assert_code(7);
        assert_eq!(calls_by_file(scratch.out(), "work"), [1000; 4], "{job}");
    }
}

/// The test stands for `mpirun`, whose wait before its SIGKILL ends when any of its children does.
#[test]
fn a_ranks_agent_outlasts_the_wait_that_follows_sigterm() {
    for user in each_user() {
        let scratch = Scratch::for_user(user);
        let mut run = scratch.profdrain_run(steps("work 7 say up read"));
        let mut run = run.env("OMPI_COMM_WORLD_RANK", "0").start();
        run.wait_for_stdout("up");
        let signalled = Instant::now();
        run.signal_group(Signal::SIGTERM);
        run.wait().assert_code(143);
        assert!(signalled.elapsed() > Duration::from_millis(500));
        assert_eq!(calls_by_file(scratch.out(), "work"), [7]);
    }
}

#[test]
fn four_gpu_ranks_merge_to_four_times_one_and_share_one_code_object() {
    let scratch = Scratch::new();
    let classify = Build::new(Compiler::Clang22, "classify.hip").coverage();
    four_ranks(&scratch, scratch.on_gpu(classify.executable())).succeed();
    assert_eq!(
        counters(&profiles(scratch.out(), "gfx"))["_Z8classifyPii"],
        [128, 28, 34].map(|count| 4 * count)
    );
    assert_eq!(scratch.join("out/objects").read_dir().unwrap().count(), 1);
}
