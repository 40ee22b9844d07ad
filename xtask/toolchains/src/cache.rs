//! Where toolchains are kept, and how a folder there comes to be whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, path};

use crate::Error;

/// `$PROFDRAIN_CACHE`, else `profdrain` in `$XDG_CACHE_HOME` or `~/.cache`. Root's default is
/// under `/var/cache`, because its tests also run programs as a user who cannot enter its home.
pub fn cache_dir() -> Result<PathBuf, Error> {
    let variable = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    if let Some(dir) = variable("PROFDRAIN_CACHE") {
        path::absolute(&dir).map_err(cannot_write(&dir))
    } else if let Some(dir) = variable("XDG_CACHE_HOME") {
        Ok(dir.join("profdrain"))
    } else if fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        Ok("/var/cache/profdrain-toolchains".into())
    } else {
        Ok(env::home_dir()
            .ok_or(Error::NoCache)?
            .join(".cache/profdrain"))
    }
}

/// Calls `fill` unless an earlier call completed for `prefix`, which is absent when `fill` starts.
///
/// Conda packages embed their prefix, so it cannot be filled elsewhere and renamed. A marker,
/// written last, tells a whole folder from one whose installer was interrupted.
pub(crate) fn fill_once(
    prefix: &Path,
    fill: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let marker = prefix.join(".installed");
    if marker.exists() {
        return Ok(());
    }
    let lock_path = prefix.with_extension("lock");
    let _lock = lock(&lock_path).map_err(cannot_write(&lock_path))?;
    if marker.exists() {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(prefix).map_err(cannot_write(prefix))?;
    }
    announce("Installing", prefix);
    fill()?;
    fs::write(&marker, "").map_err(cannot_write(&marker))
}

fn lock(path: &Path) -> io::Result<File> {
    if let Some(cache) = path.parent() {
        fs::create_dir_all(cache)?;
    }
    let file = File::create(path)?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            announce("Waiting for another installer, which holds", path);
            file.lock()?;
        }
        Err(TryLockError::Error(cause)) => return Err(cause),
    }
    Ok(file)
}

/// Unlike `eprintln!`, this shows inside a test too.
fn announce(action: &str, path: &Path) {
    let _ = writeln!(io::stderr(), "{action} {}", path.display());
}

pub(crate) fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::Cache {
        path: path.into(),
        cause,
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::thread;

    use super::*;

    #[test]
    fn an_interrupted_install_starts_again_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let prefix = cache.path().join("tool");
        let interrupted = fill_once(&prefix, || {
            fs::create_dir_all(prefix.join("half")).unwrap();
            Err(Error::Unavailable("interrupted".into()))
        });
        assert!(interrupted.is_err());

        fill_once(&prefix, || {
            fs::create_dir_all(prefix.join("whole")).map_err(cannot_write(&prefix))
        })
        .unwrap();
        assert!(prefix.join("whole").exists());
        assert!(!prefix.join("half").exists());
    }

    #[test]
    fn concurrent_callers_install_once() {
        let cache = tempfile::tempdir().unwrap();
        let prefix = cache.path().join("tool");
        let installs = AtomicUsize::new(0);
        let install = || {
            installs.fetch_add(1, Ordering::Relaxed);
            fs::create_dir(&prefix).map_err(cannot_write(&prefix))
        };
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| fill_once(&prefix, install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
    }
}
