//! A test's own folder, and the commands that run in it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, thread};

use tempfile::TempDir;

use crate::gpu::kernel_cache_variable;
use crate::user::NOBODY;
use crate::{Process, Start, User, patience};

/// A folder that every user can write. It is removed on drop, unless the test is failing.
pub struct Scratch {
    folder: TempDir,
    user: User,
}

impl Scratch {
    #[expect(clippy::new_without_default, reason = "it creates a folder")]
    pub fn new() -> Self {
        Self::for_user(User::Current)
    }

    /// A folder whose commands run as `user`.
    pub fn for_user(user: User) -> Self {
        let folder = TempDir::with_prefix("profdrain-test-").expect("a temporary folder");
        fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
        Self { folder, user }
    }

    pub fn user(&self) -> User {
        self.user
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path().join(name)
    }

    /// The output folder that [`Self::profdrain_run`] names. The agent creates it.
    pub fn out(&self) -> PathBuf {
        self.join("out")
    }

    /// Where programs' own profile runtimes write, as `PID.profraw`.
    pub fn runtime_out(&self) -> PathBuf {
        self.join("runtime")
    }

    /// Copies a file here, for a test that changes or deletes it.
    pub fn copy(&self, file: impl AsRef<Path>, name: impl AsRef<Path>) -> PathBuf {
        let copy = self.join(name);
        // Were this process to write it, another test's fork could inherit the open descriptor,
        // and running the copy would fail with ETXTBSY.
        Command::new("install")
            .arg("-Dm755")
            .arg(file.as_ref())
            .arg(&copy)
            .succeed();
        copy
    }

    /// A command that runs in this folder as its user.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path())
            .env("LLVM_PROFILE_FILE", self.runtime_out().join("%p.profraw"))
            .envs([kernel_cache_variable(!self.user.is_another())])
            // Cargo sets it to folders of its own.
            .env_remove("LD_LIBRARY_PATH");
        if self.user.is_another() {
            command.uid(NOBODY).gid(NOBODY).env("HOME", self.path());
        }
        command
    }

    /// Like [`Self::command`], from a program and its arguments, such as [`Self::on_gpu`] gives.
    pub fn command_line(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut words = words.into_iter();
        let mut command = self.command(words.next().expect("a program"));
        command.args(words);
        command
    }

    /// The agent, with no arguments yet.
    pub fn profdrain(&self) -> Command {
        self.command(self.profdrain_path())
    }

    /// `profdrain run -o OUT -- WORDS`; further arguments go to the target.
    pub fn profdrain_run(&self, words: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        self.profdrain_run_with(&[], words)
    }

    /// `profdrain run OPTIONS -o OUT -- WORDS`.
    pub fn profdrain_run_with(
        &self,
        options: &[&str],
        words: impl IntoIterator<Item: AsRef<OsStr>>,
    ) -> Command {
        let mut command = self.profdrain();
        command
            .arg("run")
            .args(patience(options))
            .args(options)
            .arg("-o")
            .arg(self.out())
            .arg("--")
            .args(words);
        command
    }

    /// `profdrain attach OPTIONS -o OUT PID`, once it is ready.
    pub fn attach(&self, options: &[&str], pid: i32) -> Process {
        let mut command = self.profdrain();
        command
            .arg("attach")
            .args(patience(options))
            .args(options)
            .arg("-o")
            .arg(self.out());
        let mut agent = command.arg(pid.to_string()).start();
        agent.wait_for_stderr("profdrain: ready");
        agent
    }

    /// `profdrain snapshot -o FOLDER PID`.
    pub fn snapshot(&self, folder: &str, pid: i32) -> Command {
        let mut command = self.profdrain();
        command.args(["snapshot", "-o", folder, &pid.to_string()]);
        command
    }

    /// `$PROFDRAIN_TEST_AGENT` or the built agent, at a path that this folder's user can run.
    pub fn profdrain_path(&self) -> PathBuf {
        self.reachable(match env::var_os("PROFDRAIN_TEST_AGENT") {
            Some(agent) => fs::canonicalize(&agent)
                .unwrap_or_else(|error| panic!("PROFDRAIN_TEST_AGENT={agent:?}: {error}")),
            None => built("profdrain"),
        })
    }

    /// The soft GPU's launcher, at a path that this folder's user can run.
    pub fn softgpu_path(&self) -> PathBuf {
        self.reachable(built("libsoftgpu_driver.so"));
        self.reachable(built("softgpu"))
    }

    fn reachable(&self, file: PathBuf) -> PathBuf {
        let is_open = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o001 != 0;
        if !self.user.is_another() || file.ancestors().all(is_open) {
            return file;
        }
        let copy = self.join(".bin").join(file.file_name().unwrap());
        if copy.exists() {
            copy
        } else {
            self.copy(file, copy)
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if thread::panicking() {
            self.folder.disable_cleanup(true);
            eprintln!("the test's files are kept in {}", self.path().display());
        }
    }
}

/// A product of `cargo build` in the profile of this program. A test is in its `deps` folder.
pub(crate) fn built(name: &str) -> PathBuf {
    let program = env::current_exe().unwrap();
    let folder = program.ancestors().skip(1).find(|it| !it.ends_with("deps"));
    let path = folder.unwrap().join(name);
    assert!(
        path.exists(),
        "{} is not built; run `cargo xtask test`, or `cargo build -p profdrain -p softgpu` first",
        path.display()
    );
    path
}
