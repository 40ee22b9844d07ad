//! The sites that are armed in one image, and whether they still fit what it has loaded.

use super::sites;
use crate::counts::Ledger;
use crate::hold::{Site, SiteKind};
use crate::image::{Change, HostModule};
use crate::process::Address;

#[derive(Default)]
pub(super) struct Armed {
    sites: Vec<Site>,
    /// What has come or gone since the last arming may call for other sites.
    is_stale: bool,
    may_miss_merges: bool,
}

impl Armed {
    /// With `lacks_some`, the next chance to arm is taken.
    pub(super) fn new(sites: Vec<Site>, lacks_some: bool) -> Self {
        let sees_merges = |site: &Site| matches!(site.kind, SiteKind::PoolOpen | SiteKind::Merge);
        Self {
            may_miss_merges: !sites.iter().any(sees_merges),
            is_stale: lacks_some,
            sites,
        }
    }

    pub(super) fn addresses_of(&self, kind: SiteKind) -> impl Iterator<Item = Address> {
        (self.sites.iter()).filter_map(move |site| (site.kind == kind).then_some(site.address))
    }

    /// The address of the dynamic linker's own `munmap`, if that is armed.
    pub(super) fn unmap(&self) -> Option<Address> {
        self.addresses_of(SiteKind::Unmap).next()
    }

    /// Whether the module's merge function is armed, which shows each of its merges.
    pub(super) fn has_merge_in(&self, module: &HostModule) -> bool {
        (self.addresses_of(SiteKind::Merge)).any(|address| module.contains(address))
    }

    pub(super) fn is_stale(&self) -> bool {
        self.is_stale
    }

    pub(super) fn mark_stale(&mut self) {
        self.is_stale = true;
    }

    pub(super) fn may_miss_merges(&self) -> bool {
        self.may_miss_merges
    }

    /// Until the next arming.
    pub(super) fn mark_may_miss_merges(&mut self) {
        self.may_miss_merges = true;
    }

    /// Whether other sites are due once the module is gone. A probe must not outlive its module.
    pub(super) fn depend_on(&self, module: &HostModule, ledger: &Ledger) -> bool {
        sites::are_shaped_by(module, ledger)
            || self.sites.iter().any(|site| module.contains(site.address))
    }

    /// Call it before the ledger hears of the change.
    pub(super) fn note(&mut self, change: &Change, ledger: &Ledger) {
        self.is_stale |= match change {
            Change::FileLoaded(module) => sites::are_shaped_by(module, ledger),
            Change::FileUnloaded(module) => self.depend_on(module, ledger),
            Change::NewNotifiers => true,
            Change::CountsInFile { .. } | Change::Overwritten(_) | Change::SecondFile(_) => false,
        };
    }
}
