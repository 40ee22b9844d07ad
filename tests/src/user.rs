//! The users that tests run the agent as.

use nix::unistd::geteuid;

pub(crate) const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Current,
    /// The user nobody when root runs the tests. Anyone else is unprivileged already, and stays.
    Nobody,
}

impl User {
    pub(crate) fn is_another(self) -> bool {
        self == Self::Nobody && geteuid().is_root()
    }
}
