//! Whatever happens to the agent, the target runs on as if it had not been there.

mod faults;
mod holds;
mod job_control;
pub mod lies;
mod linker;
mod losses;
mod modes;
mod patches;
mod privileges;
mod sanitizers;
mod signals;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use profdrain_tests::{
    Build, Compiler, Need, Process, Scratch, Start, User, counters, deadline, each_user, patience,
    profiles,
};
use serde_json::Value;

fn puppet_build() -> Build {
    Build::new(Compiler::Clang22, "safety/puppet.c").coverage()
}

fn puppet() -> PathBuf {
    puppet_build().executable()
}

fn plugin_path() -> PathBuf {
    let build = Build::new(Compiler::Clang22, "safety/plugin.c");
    build.coverage().shared_library()
}

/// The word that makes the puppet load a plugin, call it once and unload it.
fn plugin() -> String {
    format!("plugin={}", plugin_path().display())
}

fn words(program: impl AsRef<OsStr>, arguments: &[&str]) -> Vec<OsString> {
    let arguments = arguments.iter().map(OsString::from);
    [program.as_ref().into()]
        .into_iter()
        .chain(arguments)
        .collect()
}

/// Gives the puppet one word, and waits until it has obeyed.
#[track_caller]
fn tell(puppet: &mut Process, word: &str) {
    puppet.write_line(word);
    puppet.wait_for_stdout("did ");
}

/// The number that the puppet answers `word` with.
#[track_caller]
fn ask(puppet: &mut Process, word: &str) -> i32 {
    puppet.write_line(word);
    let name = word.split('=').next().unwrap();
    let line = puppet.wait_for_stdout(name);
    puppet.wait_for_stdout("did ");
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

/// A puppet that has come to its `main`.
fn start_puppet(scratch: &Scratch) -> Process {
    let mut target = scratch.command(puppet()).start();
    tell(&mut target, "nothing");
    target
}

fn attach_command(scratch: &Scratch, options: &[&str], pid: i32) -> Command {
    let mut command = scratch.profdrain();
    command.arg("attach").args(patience(options)).args(options);
    command.arg("-o").arg(scratch.out()).arg(pid.to_string());
    command
}

#[track_caller]
fn attach(scratch: &Scratch, options: &[&str], target: &Process) -> Process {
    let mut agent = attach_command(scratch, options, target.pid()).start();
    agent.wait_for_stderr("ready");
    agent
}

/// How often the folder's host profiles say that a function was called.
#[track_caller]
fn calls(folder: impl AsRef<Path>, function: &str) -> u64 {
    counters(&profiles(folder, "host"))[function][0]
}

fn manifests(folder: impl AsRef<Path>) -> Vec<Value> {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap());
    files
        .filter(|file| file.file_name().as_encoded_bytes().starts_with(b"manifest"))
        .map(|file| serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap())
        .collect()
}

fn status(pid: i32) -> procfs::process::Status {
    let process = procfs::process::Process::new(pid).unwrap();
    process.status().unwrap()
}

/// For what only /proc or a folder shows, and no pipe can announce.
#[track_caller]
pub fn eventually(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + deadline();
    while !is_so() {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A folder for each user: as root, one for the probes and one for the patches.
fn both_modes() -> Vec<Scratch> {
    each_user().into_iter().map(Scratch::for_user).collect()
}

/// The same with the agent's options, and the breakpoints too where this machine allows them.
fn each_mechanism() -> Vec<(Scratch, &'static [&'static str])> {
    let mut each = Vec::from_iter(both_modes().into_iter().map(|scratch| (scratch, &[][..])));
    if Need::PerfEvents.is_met() {
        each.push((Scratch::for_user(User::Nobody), &["--mode", "breakpoints"]));
    }
    each
}
