//! `struct r_debug` of `<link.h>`, through which the dynamic linker and the HSA runtime each tell
//! a debugger what is loaded.

use std::collections::HashSet;
use std::io;

use super::Address;
use super::memory::{Memory, string_at};

/// Entries in one list. PyTorch loads a few thousand code objects on each GPU.
const MAX_ENTRIES: usize = 1 << 20;
/// glibc's limit on link-map namespaces.
const MAX_NAMESPACES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ListState {
    Consistent,
    Adding,
    Deleting,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct LoaderList {
    version: u32,
    first: Address,
    /// The function that the loader calls before and after each change; null until it has started.
    pub(crate) notifier: Address,
    pub(crate) state: ListState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ListEntry {
    node: Address,
    pub(crate) bias: u64,
    name: Address,
    /// The address of a library's dynamic section.
    pub(crate) dynamic: Address,
}

/// The start of a `struct link_map`.
type Node = [u64; 4];

fn words<const N: usize>(memory: &dyn Memory, address: Address) -> io::Result<[u64; N]> {
    let mut words = [0; N];
    memory.read(address, bytemuck::cast_slice_mut(&mut words))?;
    Ok(words)
}

impl LoaderList {
    pub(crate) fn read(memory: &dyn Memory, address: Address) -> io::Result<Self> {
        let [version, first, notifier, state] = words(memory, address)?;
        Ok(Self {
            version: version as u32,
            first: Address::new(first),
            notifier: Address::new(notifier),
            state: match state as u32 {
                1 => ListState::Adding,
                2 => ListState::Deleting,
                _ => ListState::Consistent,
            },
        })
    }

    /// The address of `r_state`.
    pub(crate) fn state_in(list: Address) -> Address {
        list + 24
    }

    /// What the dynamic linker is doing, in whichever `dlmopen` namespace.
    pub(crate) fn host_state(memory: &dyn Memory, mut address: Address) -> io::Result<ListState> {
        const NEXT_NAMESPACE: u64 = 40;
        for _ in 0..MAX_NAMESPACES {
            let list = Self::read(memory, address)?;
            if list.state != ListState::Consistent || list.version < 2 {
                return Ok(list.state);
            }
            [address] = words(memory, address + NEXT_NAMESPACE)?.map(Address::new);
            if address.is_null() {
                break;
            }
        }
        Ok(ListState::Consistent)
    }

    pub(crate) fn entries(&self, memory: &dyn Memory) -> io::Result<Vec<ListEntry>> {
        entries_from(memory, self.first)
    }

    /// The same. The nodes of an `earlier` listing that are still there cost no call of their own.
    pub(crate) fn entries_since(
        &self,
        earlier: impl Iterator<Item = ListEntry>,
        memory: &dyn Memory,
    ) -> io::Result<Vec<ListEntry>> {
        let nodes: Vec<_> = earlier.map(|entry| entry.node).collect();
        let mut contents = vec![[0; 4]; nodes.len()];
        let into = bytemuck::cast_slice_mut(&mut contents);
        if memory.gather(&nodes, size_of::<Node>(), into).is_err() {
            return self.entries(memory);
        }
        let mut gathered = nodes.into_iter().zip(contents);
        let (mut entries, mut node) = (Vec::with_capacity(gathered.len()), self.first);
        while let Some((_, content)) = gathered.find(|&(address, _)| address == node) {
            let entry;
            (entry, node) = ListEntry::of(node, content);
            entries.push(entry);
        }
        let mut rest = entries_from(memory, node)?;
        if !rest.is_empty() {
            let seen: HashSet<_> = entries.iter().map(|entry| entry.node).collect();
            let circle = rest.iter().position(|entry| seen.contains(&entry.node));
            rest.truncate(circle.unwrap_or(rest.len()));
        }
        entries.extend(rest);
        within_limit(entries.len()).map(|()| entries)
    }
}

fn within_limit(entries: usize) -> io::Result<()> {
    match entries {
        ..=MAX_ENTRIES => Ok(()),
        _ => Err(io::Error::other(format!(
            "the list has more than {MAX_ENTRIES} entries"
        ))),
    }
}

fn entries_from(memory: &dyn Memory, mut node: Address) -> io::Result<Vec<ListEntry>> {
    let mut entries = Vec::new();
    let mut seen = HashSet::new();
    while !node.is_null() && seen.insert(node) {
        within_limit(entries.len() + 1)?;
        let entry;
        (entry, node) = ListEntry::of(node, words(memory, node)?);
        entries.push(entry);
    }
    Ok(entries)
}

impl ListEntry {
    /// Also gives the next node.
    fn of(node: Address, [bias, name, dynamic, next]: Node) -> (Self, Address) {
        let entry = Self {
            node,
            bias,
            name: Address::new(name),
            dynamic: Address::new(dynamic),
        };
        (entry, Address::new(next))
    }

    pub(crate) fn predecessor(&self, memory: &dyn Memory) -> Option<Self> {
        let [.., previous] = words::<5>(memory, self.node).ok()?.map(Address::new);
        Some(Self::of(previous, words(memory, previous).ok()?).0)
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
