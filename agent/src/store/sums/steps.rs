//! The steps in which a sum changes a folder. An agent can be killed between any two.

use std::borrow::Cow;
use std::io;

use crate::format::Name;
use crate::store::Folder;

pub(super) enum Step<'a> {
    /// The file outlasts a power cut.
    Write(Name, Vec<Cow<'a, [u8]>>),
    Remove(Name),
    /// Moves a staged file to its place, unless that has been done.
    Install(Name),
}

/// A folder that is being summed. Tests put one here that stops after some steps.
pub(super) trait Steps {
    fn folder(&self) -> &Folder;

    fn take(&self, step: Step<'_>) -> io::Result<()>;
}

impl Steps for Folder {
    fn folder(&self) -> &Folder {
        self
    }

    fn take(&self, step: Step<'_>) -> io::Result<()> {
        match step {
            Step::Write(name, pieces) => self.write_durably(&name, &pieces),
            Step::Remove(name) => self.remove(&name),
            Step::Install(name) => self.rename(&Name::staged(&name), &name),
        }
    }
}
