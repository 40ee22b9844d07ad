//! Value profiles in memory: a linked list of nodes for each site.

use std::collections::HashSet;
use std::io;

use super::bytes::{ReadError, read_bytes, read_region};
use crate::format::profraw::{MAX_VALUES_PER_SITE, Seen, Values};
use crate::format::{Frame, Layout, Region, word_at};
use crate::process::{Address, Memory};

/// A value, its count, and the address of the next node.
const NODE_BYTES: u64 = 24;
/// The runtime hands out its pool of nodes from the front, so most of it is never read.
const FIRST_READ_BYTES: u64 = 64 << 10;

pub(super) fn read(
    memory: &dyn Memory,
    layout: &Layout,
    frame: &Frame,
) -> Result<Values, ReadError> {
    let mut values = Values::default();
    if layout.value_functions().is_empty() {
        return Ok(values);
    }
    let (shape, sections) = (layout.record_shape(), layout.sections());
    let all_heads = read_region(memory, sections.value_heads, frame.bias)?;
    let mut nodes = Nodes {
        memory,
        bias: frame.bias,
        pool: sections.value_nodes,
        front: Vec::new(),
        pool_visits: 0,
        on_heap: HashSet::new(),
    };
    for function in layout.value_functions() {
        let Some(record) = frame.records.get(function.record * shape.bytes..) else {
            return Err(ReadError::Contradiction("a function record is missing"));
        };
        let address = shape.values(record);
        let len = 8 * function.sites().len() as u64;
        let allocated;
        let heads = match (sections.value_heads).offset_of(address.wrapping_sub(frame.bias), len) {
            Some(offset) => &all_heads[offset as usize..][..len as usize],
            // Not allocated yet, or not relocated yet.
            None if address == 0 || sections.value_heads.offset_of(address, len).is_some() => {
                continue;
            }
            None => {
                allocated = read_bytes(memory, Address::new(address), len)?;
                &allocated
            }
        };
        for (site, head) in function.sites().zip(heads.chunks_exact(8)) {
            values.set(site, nodes.list(Address::new(word_at(head, 0)))?);
        }
    }
    Ok(values)
}

struct Nodes<'a> {
    memory: &'a dyn Memory,
    bias: u64,
    pool: Region,
    /// As much of the pool as has been needed.
    front: Vec<u8>,
    pool_visits: u64,
    on_heap: HashSet<Address>,
}

impl Nodes<'_> {
    fn list(&mut self, mut address: Address) -> Result<Vec<Seen>, ReadError> {
        let mut list = Vec::new();
        while !address.is_null() && list.len() < MAX_VALUES_PER_SITE {
            let mut node = [0; NODE_BYTES as usize];
            // No node is in two places of a sound profile, which bounds the work.
            let is_new =
                if let Some(offset) = self.pool.offset_of(address.linked(self.bias), NODE_BYTES) {
                    node.copy_from_slice(self.in_pool(offset)?);
                    self.pool_visits += 1;
                    self.pool_visits <= self.pool.len / NODE_BYTES
                } else {
                    self.memory.read(address, &mut node)?;
                    self.on_heap.insert(address)
                };
            if !is_new {
                return Err(ReadError::Contradiction("a value profile's list loops"));
            }
            list.push(Seen {
                value: word_at(&node, 0),
                count: word_at(&node, 8),
            });
            address = Address::new(word_at(&node, 16));
        }
        // The runtime never lets a list grow beyond the limit.
        match address {
            Address::NULL => Ok(list),
            _ => Err(ReadError::Contradiction("a value profile's list loops")),
        }
    }

    fn in_pool(&mut self, offset: u64) -> io::Result<&[u8]> {
        let (have, end) = (self.front.len(), offset + NODE_BYTES);
        if end > have as u64 {
            let wanted = (2 * end).max(FIRST_READ_BYTES).min(self.pool.len);
            self.front.resize(wanted as usize, 0);
            let address = Address::loaded(self.bias, self.pool.address) + have as u64;
            self.memory.read(address, &mut self.front[have..])?;
        }
        Ok(&self.front[offset as usize..end as usize])
    }
}
