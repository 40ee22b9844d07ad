//! `struct r_debug` of `<link.h>`, through which the dynamic linker and the HSA runtime each tell
//! a debugger what is loaded.

use std::collections::HashSet;
use std::io;

use crate::reading::Memory;

/// Entries in one list. PyTorch loads a few thousand code objects on each GPU.
const MAX_ENTRIES: usize = 1 << 20;
/// Bytes in a name: a path with every byte percent-encoded, and a fragment.
const MAX_NAME: usize = 16 << 10;
/// glibc's limit on link-map namespaces.
const MAX_NAMESPACES: usize = 16;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListState {
    Consistent,
    Adding,
    Deleting,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LoaderList {
    version: u32,
    first: u64,
    /// The function that the loader calls before and after each change; 0 until it has started.
    pub(crate) notifier: u64,
    pub(crate) state: ListState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ListEntry {
    node: u64,
    pub(crate) bias: u64,
    name: u64,
    /// The address of a library's dynamic section.
    pub(crate) dynamic: u64,
}

fn words<const N: usize>(memory: &dyn Memory, address: u64) -> io::Result<[u64; N]> {
    let mut words = [0; N];
    memory.read(address, bytemuck::cast_slice_mut(&mut words))?;
    Ok(words)
}

impl LoaderList {
    pub(crate) fn read(memory: &dyn Memory, address: u64) -> io::Result<Self> {
        let [version, first, notifier, state] = words(memory, address)?;
        Ok(Self {
            version: version as u32,
            first,
            notifier,
            state: match state as u32 {
                1 => ListState::Adding,
                2 => ListState::Deleting,
                _ => ListState::Consistent,
            },
        })
    }

    /// What the dynamic linker is doing, in whichever `dlmopen` namespace.
    pub(crate) fn host_state(memory: &dyn Memory, mut address: u64) -> io::Result<ListState> {
        const NEXT_NAMESPACE: u64 = 40;
        for _ in 0..MAX_NAMESPACES {
            let list = Self::read(memory, address)?;
            if list.state != ListState::Consistent || list.version < 2 {
                return Ok(list.state);
            }
            [address] = words(memory, address.wrapping_add(NEXT_NAMESPACE))?;
            if address == 0 {
                break;
            }
        }
        Ok(ListState::Consistent)
    }

    pub(crate) fn entries(&self, memory: &dyn Memory) -> io::Result<Vec<ListEntry>> {
        entries_from(memory, self.first)
    }
}

fn entries_from(memory: &dyn Memory, mut node: u64) -> io::Result<Vec<ListEntry>> {
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    while node != 0 && seen.insert(node) {
        if entries.len() == MAX_ENTRIES {
            return Err(io::Error::other(format!(
                "the list has more than {MAX_ENTRIES} entries"
            )));
        }
        let entry;
        (entry, node) = ListEntry::read(memory, node)?;
        entries.push(entry);
    }
    Ok(entries)
}

impl ListEntry {
    /// Also gives the next node.
    fn read(memory: &dyn Memory, node: u64) -> io::Result<(Self, u64)> {
        let [bias, name, dynamic, next] = words(memory, node)?;
        let entry = Self {
            node,
            bias,
            name,
            dynamic,
        };
        Ok((entry, next))
    }

    pub(crate) fn predecessor(&self, memory: &dyn Memory) -> Option<Self> {
        let [.., previous] = words::<5>(memory, self.node).ok()?;
        Some(Self::read(memory, previous).ok()?.0)
    }

    /// The entries after this one, or `None` if its node has changed.
    pub(crate) fn followers(&self, memory: &dyn Memory) -> Option<Vec<Self>> {
        let mut entries = entries_from(memory, self.node).ok()?;
        (entries.first() == Some(self)).then(|| entries.split_off(1))
    }

    pub(crate) fn name(&self, memory: &dyn Memory) -> io::Result<Vec<u8>> {
        string_at(memory, self.name)
    }
}

pub(super) fn string_at(memory: &dyn Memory, first: u64) -> io::Result<Vec<u8>> {
    let mut name = Vec::new();
    while name.len() < MAX_NAME {
        // The page after the terminator may not be mapped.
        let start = name.len();
        let address = first.wrapping_add(start as u64);
        name.resize(start + (PAGE - address % PAGE) as usize, 0);
        memory.read(address, &mut name[start..])?;
        if let Some(length) = name[start..].iter().position(|&byte| byte == 0) {
            name.truncate(start + length);
            return Ok(name);
        }
    }
    Err(io::Error::other(format!(
        "a name is longer than {MAX_NAME} bytes"
    )))
}
