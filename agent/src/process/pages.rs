//! GPU memory, read the way that the driver reads it well.
//!
//! amdgpu fetches a whole page with one DMA transfer, and anything shorter word by word through
//! registers.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io;
use std::ops::Range;

use super::memory::PAGE;
use super::{Address, Memory};

/// A view that reads whole pages, each once, and so shows each as it was when it was first needed.
pub(crate) struct Pages<'a> {
    memory: &'a dyn Memory,
    by_start: RefCell<HashMap<Address, Vec<u8>>>,
    first_failure: Cell<Option<io::Error>>,
}

fn page_of(address: Address) -> Address {
    Address::new(address.get() - address.get() % PAGE)
}

impl<'a> Pages<'a> {
    pub(crate) fn new(memory: &'a dyn Memory) -> Self {
        Self {
            memory,
            by_start: RefCell::default(),
            first_failure: Cell::new(None),
        }
    }

    /// Reads the pages of `ranges`, and that of `last` after all the others.
    pub(crate) fn fetch(&self, ranges: &[Range<Address>], last: Address) -> io::Result<()> {
        let starts = (ranges.iter().filter(|range| !range.is_empty()))
            .flat_map(|range| (page_of(range.start).get()..range.end.get()).step_by(PAGE as usize))
            .map(Address::new);
        let last = page_of(last);
        (starts.filter(|&start| start != last).chain([last]))
            .try_for_each(|start| self.with_page(start, |_| ()))
    }

    /// For a user that has taken a failed read for an answer.
    pub(crate) fn into_failure(self) -> Option<io::Error> {
        self.first_failure.into_inner()
    }

    fn with_page(&self, start: Address, look: impl FnOnce(&[u8])) -> io::Result<()> {
        match self.by_start.borrow_mut().entry(start) {
            Entry::Occupied(known) => look(known.get()),
            Entry::Vacant(unknown) => {
                let mut page = vec![0; PAGE as usize];
                (self.memory.read(start, &mut page)).inspect_err(|cause| self.note(cause))?;
                look(unknown.insert(page));
            }
        }
        Ok(())
    }

    fn note(&self, cause: &io::Error) {
        let copy = || io::Error::new(cause.kind(), cause.to_string());
        (self.first_failure).set(self.first_failure.take().or_else(|| Some(copy())));
    }
}

impl Memory for Pages<'_> {
    fn read(&self, mut address: Address, mut into: &mut [u8]) -> io::Result<()> {
        while !into.is_empty() {
            let offset = (address.get() % PAGE) as usize;
            let (part, rest) = into.split_at_mut(into.len().min(PAGE as usize - offset));
            self.with_page(page_of(address), |page| {
                part.copy_from_slice(&page[offset..][..part.len()]);
            })?;
            (address, into) = (address + part.len() as u64, rest);
        }
        Ok(())
    }
}
