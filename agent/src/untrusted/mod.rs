//! What must hold for any bytes that a reader is given. The fuzz targets and the property tests
//! share these. Each returns whether the bytes were accepted, and panics if a property fails.

mod bucket;
mod coverage;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::io::{self, Read, Write};

use nix::sys::memfd::{MFdFlags, memfd_create};

pub use self::bucket::window;
pub use self::coverage::mapping;
use crate::format::profraw;
use crate::format::{Layout, Manifest, Name, PackedMapping, function_names};
use crate::module::{CodeObject, FileCache, StatedVersion, each_code_object, pack_mappings};
use crate::process::{Address, CodeObjectUri, LoaderList, Memory, file_uri};
use crate::reading::{self, Place};

/// Memory that starts at address 0.
struct Bytes<'a>(&'a [u8]);

impl Memory for Bytes<'_> {
    fn read(&self, address: Address, into: &mut [u8]) -> io::Result<()> {
        let mut rest = self.0.get(address.get() as usize..).unwrap_or_default();
        rest.read_exact(into)
    }
}

/// As a host file, a loaded code object and a bundle, and on from each layout to its profile.
pub fn elf(bytes: &[u8]) -> bool {
    let stated = StatedVersion::default();
    let mut file = File::from(memfd_create("input", MFdFlags::MFD_CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    let files = FileCache::new(stated);
    let host = files.get(&file).ok().flatten();
    if let Some(host) = &host {
        if let Some(key) = &host.mapping
            && let Ok(packed) = pack_mappings(&file, &key.name, &files, 64 << 20)
        {
            let stored = PackedMapping::encode_file(&packed);
            assert_eq!(PackedMapping::parse_file(&stored), Ok(packed));
        }
        host.runtime_functions(&file);
        host.find_runtime_use(&file);
        host.may_move_code(&file);
        let plan = host.patch_plan(&file, None);
        for edit in plan.iter().flat_map(|plan| &plan.stubs) {
            assert_eq!(edit.patched.len(), edit.original.len());
        }
    }
    let _ = each_code_object(&file, stated, &mut drop);
    let memory = Bytes(bytes);
    let image = |offset, into: &mut [u8]| memory.read(Address::new(offset), into);
    let device = [None, Some(bytes)].map(|source| {
        CodeObject::analyse(&image, &|| source.map(Vec::from), stated).map(|it| it.layout)
    });
    let layouts = device
        .into_iter()
        .chain([host.and_then(|it| it.layout.clone())]);
    let usable: Vec<_> = layouts.flatten().flatten().collect();
    for layout in &usable {
        write_profile(layout, &memory);
    }
    !usable.is_empty()
}

fn write_profile(layout: &Layout, memory: &dyn Memory) -> Option<()> {
    for function in function_names(layout) {
        assert!(function.counters.end <= layout.counters());
    }
    let frame = reading::read_frame(memory, layout, 0).ok()?;
    let counts = reading::read_counts(memory, layout, &Place::default(), &frame).ok()?;
    let file = profraw::encode(layout, &frame, &counts).concat();
    assert!(file.starts_with(&profraw::MAGIC.to_le_bytes()));
    Some(())
}

/// As memory with a `struct r_debug` at address 0.
pub fn list(bytes: &[u8]) -> bool {
    // Names are read to the end of their page.
    let mut pages = bytes.to_vec();
    pages.resize(bytes.len().next_multiple_of(4096), 0);
    let memory = Bytes(&pages);
    let _ = LoaderList::host_state(&memory, Address::NULL);
    let Ok((list, Ok(entries))) =
        LoaderList::read(&memory, Address::NULL).map(|it| (it, it.entries(&memory)))
    else {
        return false;
    };
    let reversed: Vec<_> = entries.iter().rev().copied().collect();
    let some: Vec<_> = entries.iter().step_by(2).copied().collect();
    for earlier in [
        &entries[..],
        &entries[..entries.len() / 2],
        &reversed,
        &some,
    ] {
        let again = list.entries_since(earlier.iter().copied(), &memory);
        assert_eq!(again.unwrap(), entries);
    }
    let distinct: std::collections::HashSet<_> = entries.iter().collect();
    assert_eq!(distinct.len(), entries.len());
    for name in entries.iter().filter_map(|entry| entry.name(&memory).ok()) {
        assert!(!name.contains(&0));
    }
    if let Some((first, rest)) = entries.split_first() {
        assert_eq!(first.followers(&memory).as_deref(), Some(rest));
    }
    true
}

pub fn uri(bytes: &[u8]) -> bool {
    let parsed = CodeObjectUri::parse(bytes);
    if let Some(CodeObjectUri::File { path, offset, .. }) = &parsed {
        let spelled = format!("{}#offset={offset}", file_uri(path));
        assert!(spelled.bytes().all(|byte| byte.is_ascii_graphic()));
        let expected = CodeObjectUri::File {
            path: path.clone(),
            offset: *offset,
            size: None,
        };
        assert_eq!(CodeObjectUri::parse(spelled.as_bytes()), Some(expected));
    }
    parsed.is_some()
}

pub fn manifest(bytes: &[u8]) -> bool {
    let Ok(manifest) = Manifest::parse(bytes) else {
        return false;
    };
    let again = Manifest::parse(&manifest.to_bytes()).unwrap();
    assert_eq!(
        (&again.process, &again.profiles),
        (&manifest.process, &manifest.profiles)
    );
    if let Some(end) = manifest.end {
        assert!(!end.to_string().is_empty());
        end.shell_status();
    }
    for name in manifest
        .profiles
        .iter()
        .filter_map(|it| Name::parse(&it.file))
    {
        let name = name.to_string();
        assert!(!name.starts_with('/') && name.split('/').all(|part| part != ".."));
    }
    true
}
