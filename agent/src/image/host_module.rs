//! One ELF file that a process has loaded.

use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use collector_common::SiteKind;

use crate::counts::LoadKey;
use crate::format::{HOST, Layout, ModuleEntry};
use crate::module::HostFile;
use crate::process::{Address, Mapping, file_uri};

/// A loaded file, instrumented or not.
#[derive(Clone)]
pub(crate) struct HostModule {
    /// The one that holds the ELF header, unless the module has moved that.
    pub(crate) mapping: Mapping,
    pub(crate) file: Arc<HostFile>,
    pub(crate) key: LoadKey,
    /// It was loaded before the program started, so `dlclose` leaves it.
    pub(crate) is_permanent: bool,
}

impl HostModule {
    pub(crate) fn address_of(&self, linked: u64) -> Address {
        Address::loaded(self.key.bias, linked)
    }

    pub(crate) fn contains(&self, address: Address) -> bool {
        let linked = address.linked(self.key.bias);
        self.file.span.offset_of(linked, 1).is_some()
    }

    pub(crate) fn layout(&self) -> Option<&Arc<Layout>> {
        self.file.layout.as_ref()?.as_ref().ok()
    }

    pub(crate) fn defines(&self, kind: SiteKind) -> bool {
        (self.file.functions.iter()).any(|function| function.kind == kind)
    }

    pub(crate) fn file_name(&self) -> &[u8] {
        self.mapping.path.file_name().unwrap_or_default().as_bytes()
    }

    pub(crate) fn entry(&self) -> ModuleEntry {
        ModuleEntry {
            target: HOST.into(),
            path: Some(self.mapping.path.to_string_lossy().into_owned()),
            uri: file_uri(&self.mapping.path),
            build_id: (self.layout().and_then(|it| it.build_id())).map(hex::encode),
            digest: self.file.digest.to_string(),
            object: None,
            mapping: (self.file.mapping.as_ref())
                .filter(|key| key.is_for_host)
                .map(|key| key.name.to_string()),
            non_atomic: false,
        }
    }
}
