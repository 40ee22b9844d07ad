//! The conditions that a row is measured under: idle or busy cores, with privileges or without.

use nix::unistd::geteuid;

/// Which conditions a row has besides the plain one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Variants {
    None,
    /// For the daemon, which needs its privileges.
    Cores,
    CoresAndUsers,
}

#[derive(clap::Args)]
pub struct Choice {
    /// Leave out the measurements on busy cores
    #[arg(long, conflicts_with = "busy")]
    idle: bool,
    /// Take only the measurements on busy cores
    #[arg(long)]
    busy: bool,
    /// Leave out the measurements as the user nobody
    #[arg(long)]
    root_only: bool,
}

#[derive(Clone, Copy)]
pub struct Conditions {
    /// A thread spins for each core.
    pub is_busy: bool,
    /// The targets and the agent run as the user nobody.
    pub as_nobody: bool,
    /// The row's goals are for root, and this is not root.
    pub is_aside: bool,
}

impl Choice {
    pub fn of(&self, variants: Variants) -> Vec<Conditions> {
        let (is_root, has_users) = (geteuid().is_root(), variants == Variants::CoresAndUsers);
        let idle = (!self.busy).then_some(false);
        let busy = (!self.idle && variants != Variants::None).then_some(true);
        let nobody = (has_users && is_root && !self.root_only).then_some(true);
        let each_user = |is_busy| {
            let users = [false].into_iter().chain(nobody);
            users.map(move |as_nobody| Conditions {
                is_busy,
                as_nobody,
                is_aside: has_users && (as_nobody || !is_root),
            })
        };
        idle.into_iter().chain(busy).flat_map(each_user).collect()
    }
}

impl Conditions {
    /// What follows the name of a measurement.
    pub fn remark(self) -> &'static str {
        match (self.is_busy, self.is_aside) {
            (false, false) => "",
            (true, false) => " (busy cores)",
            (false, true) => " (no privileges)",
            (true, true) => " (busy cores, no privileges)",
        }
    }
}
