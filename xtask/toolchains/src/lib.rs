//! The compilers and runtimes that profdrain is built and tested with, each installed on first use
//! into a cache outside the checkout. Nothing here needs root.
//!
//! To add one, give it a [`Toolchain`] variant and a recipe in `recipe.rs`.

mod apt;
mod c23_imports;
mod cache;
mod kernel;
mod recipe;
mod step;

use std::io;
use std::path::PathBuf;
use std::process::ExitStatus;

pub use cache::cache_dir;
pub use recipe::Toolchain;
use step::Step;
pub use step::conda_installer;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// This machine has no source for the toolchain, so a test that needs it may skip.
    #[error("{0}")]
    Unavailable(String),
    #[error("cannot write {}: {cause}; set PROFDRAIN_CACHE to a folder of your own", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("there is no home folder to keep toolchains in; set PROFDRAIN_CACHE")]
    NoCache,
    #[error("cannot start {command}: {cause}")]
    Start { command: String, cause: io::Error },
    #[error("{command} failed ({status}); mend the cause shown above and run again")]
    Failed { command: String, status: ExitStatus },
}

impl Toolchain {
    /// The folder that holds this toolchain's `bin`, `lib` and `include`. The first call installs
    /// it and shows progress on stderr; other threads and processes wait for that.
    pub fn prefix(self) -> Result<PathBuf, Error> {
        let steps = self.recipe();
        // A changed recipe gets a new folder, so checkouts of different ages can share the cache.
        let checksum = crc32fast::hash(format!("{steps:?}").as_bytes());
        let prefix = cache_dir()?.join(format!("{}-{checksum:08x}", self.name()));
        cache::fill_once(&prefix, || {
            steps.iter().try_for_each(Step::check_source)?;
            steps.iter().try_for_each(|step| step.run(&prefix))
        })?;
        Ok(prefix)
    }

    /// ROCm 7, or ROCm 6 on a machine that cannot get Debian's packages.
    pub fn newest_rocm() -> Result<Self, Error> {
        match Self::Rocm7.prefix() {
            Ok(_) => Ok(Self::Rocm7),
            Err(Error::Unavailable(_)) => Ok(Self::Rocm6),
            Err(error) => Err(error),
        }
    }

    /// The path of one of this toolchain's programs, such as `clang`.
    pub fn program(self, name: &str) -> Result<PathBuf, Error> {
        Ok(self.prefix()?.join("bin").join(name))
    }
}
