//! One code object on the HSA runtime's list, and the file or buffer that it was loaded from.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;

use tracing::debug;

use super::host::HostModules;
use super::linked_name;
use crate::format::ModuleEntry;
use crate::module::{CodeObject, StatedVersion};
use crate::process::{
    Address, CodeObjectUri, HostMemory, ListEntry, Memory, Pages, Thread, absolute_uri,
};
use crate::text::Text;

/// The largest code object that is copied. rocBLAS's and MIOpen's are a few hundred megabytes.
const MAX_CODE_OBJECT_BYTES: u64 = 2 << 30;

pub(crate) struct ListedObject {
    pub(crate) object: CodeObject,
    uri: Vec<u8>,
}

impl ListedObject {
    /// `None` unless it is instrumented. Nothing is concluded from an image of which any read failed.
    pub(super) fn analyse(
        entry: ListEntry,
        thread: Thread,
        memory: &dyn Memory,
        host: &HostModules,
        stated: StatedVersion,
    ) -> io::Result<Option<Self>> {
        let uri = || {
            let given = entry.name(&HostMemory(thread)).unwrap_or_default();
            let resolve = |name: &_| linked_name::path_of(name, host, HostMemory(thread));
            absolute_uri(&given, resolve).unwrap_or(given)
        };
        let source = || {
            read_source(&CodeObjectUri::parse(&uri())?, thread, host)
                .inspect_err(|cause| debug!("cannot read {}: {cause}", Text(&uri())))
                .ok()
        };
        let pages = Pages::new(memory);
        let loaded =
            |linked, into: &mut [u8]| pages.read(Address::loaded(entry.bias, linked), into);
        let object = CodeObject::analyse(&loaded, &source, stated);
        match pages.into_failure() {
            Some(cause) => Err(cause),
            None => Ok(object.map(|object| Self { object, uri: uri() })),
        }
    }

    /// `None` if it was loaded from memory.
    pub(crate) fn path(&self) -> Option<PathBuf> {
        match CodeObjectUri::parse(&self.uri)? {
            CodeObjectUri::File { path, .. } => Some(path),
            CodeObjectUri::Memory { .. } => None,
        }
    }

    pub(crate) fn entry(&self) -> ModuleEntry {
        let layout = self.object.layout.as_ref().ok();
        ModuleEntry {
            target: self.object.target.clone(),
            path: self.path().map(|it| it.to_string_lossy().into_owned()),
            uri: String::from_utf8_lossy(&self.uri).into_owned(),
            build_id: layout.and_then(|it| it.build_id()).map(hex::encode),
            digest: self.object.digest.to_string(),
            object: None,
            mapping: None,
            non_atomic: self.object.is_non_atomic,
        }
    }
}

fn read_source(uri: &CodeObjectUri, thread: Thread, host: &HostModules) -> io::Result<Vec<u8>> {
    let within_limit = |size: u64| match size {
        ..=MAX_CODE_OBJECT_BYTES => Ok(size),
        _ => Err(io::Error::other(format!(
            "it is larger than {MAX_CODE_OBJECT_BYTES} bytes"
        ))),
    };
    match uri {
        CodeObjectUri::File { path, offset, size } => {
            // Each code object adds mappings, so all of them are listed only for a deleted file.
            let module = host.iter().find(|it| it.mapping.path == *path);
            let known = module.map(|module| module.mapping.clone());
            let mut file = thread
                .open_named(path, known.as_slice())
                .or_else(|_| thread.open_named(path, &thread.mappings()?))?;
            let rest = file.metadata()?.len().saturating_sub(*offset);
            let size = within_limit(size.map_or(rest, |size| size.min(rest)))?;
            file.seek(SeekFrom::Start(*offset))?;
            let mut bytes = Vec::with_capacity(size as usize);
            file.take(size).read_to_end(&mut bytes)?;
            Ok(bytes)
        }
        CodeObjectUri::Memory { address, size } => {
            let mut bytes = vec![0; within_limit(*size)? as usize];
            HostMemory(thread).read(*address, &mut bytes)?;
            Ok(bytes)
        }
    }
}
