//! The hidden files that are written before they get their names, and clearing those of dead agents.
//!
//! A writer locks its draft, and the kernel unlocks it when the writer dies. A lock may not reach
//! other machines, so a draft's name says under which boot it was made.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use nix::sys::statfs::{NFS_SUPER_MAGIC, fstatfs};
use tempfile::NamedTempFile;
use tracing::debug;

use crate::format::profraw::MAGIC;
use crate::format::short_hash;
use crate::process::{boot_id, open_regular};

const PREFIX: &str = ".draft";
const RANDOM_BYTES: usize = 6;
/// For a draft of which no lock can tell. Writing one takes a moment.
const ABANDONED_AFTER: Duration = Duration::from_hours(24);

static THIS_BOOT: LazyLock<String> = LazyLock::new(|| short_hash(&[boot_id().as_bytes()]));

/// On NFS the call can hang for good where there is no lock server.
pub(super) fn can_lock(folder: &File) -> bool {
    fstatfs(folder).is_ok_and(|found| found.filesystem_type() != NFS_SUPER_MAGIC)
}

pub(super) fn create(
    parent: &Path,
    mode: Permissions,
    can_lock: bool,
) -> io::Result<NamedTempFile> {
    let mut options = File::options();
    options.read(true).write(true).create_new(true);
    let draft = tempfile::Builder::new()
        .prefix(&format!("{PREFIX}.{}.", *THIS_BOOT))
        .rand_bytes(RANDOM_BYTES)
        // tempfile's own errors hide the system's behind a path that would mean nothing to a user.
        .make_in(parent, |path| options.mode(mode.mode()).open(path))?;
    if can_lock {
        // Where the file system has no locks, `clear` gets none either.
        let _ = draft.as_file().try_lock();
    }
    Ok(draft)
}

/// What cannot be removed stays, such as another user's draft.
pub(super) fn clear(parent: &Path, can_lock: bool) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let (name, path) = (entry.file_name(), entry.path());
        if let Some(boot) = name.to_str().and_then(boot_of)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && is_abandoned(&path, boot, can_lock).unwrap_or(false)
            && fs::remove_file(&path).is_ok()
        {
            debug!("removed the abandoned draft {}", name.display());
        }
    }
}

/// `None` unless the name is a draft's: the folder may hold a user's files too. Earlier releases
/// name no boot.
fn boot_of(name: &str) -> Option<&str> {
    let rest = name.strip_prefix(PREFIX)?;
    let (boot, random) = match rest.strip_prefix('.') {
        Some(rest) => (rest.split_once('.')).filter(|(boot, _)| boot.len() == THIS_BOOT.len())?,
        None => ("", rest),
    };
    let is_plain = |part: &str| part.bytes().all(|it| it.is_ascii_alphanumeric());
    (random.len() == RANDOM_BYTES && is_plain(random) && is_plain(boot)).then_some(boot)
}

fn is_abandoned(path: &Path, boot: &str, can_lock: bool) -> io::Result<bool> {
    let draft = open_regular(path)?;
    // A name with no boot could also be that of a user's `.draftignore`.
    let mut magic = [0; 8];
    if boot.is_empty()
        && !(draft.read_exact_at(&mut magic, 0).is_ok() && magic == MAGIC.to_le_bytes())
    {
        return Ok(false);
    }
    let found = draft.metadata()?;
    let is_old = (found.modified()?.elapsed()).is_ok_and(|age| age > ABANDONED_AFTER);
    // An empty one may be about to be locked.
    let had_lock = boot == *THIS_BOOT && found.len() > 0;
    if !(can_lock && (is_old || had_lock)) {
        return Ok(is_old);
    }
    Ok(match draft.try_lock_shared() {
        Ok(()) => true,
        Err(fs::TryLockError::WouldBlock) => false,
        Err(fs::TryLockError::Error(_)) => is_old,
    })
}
