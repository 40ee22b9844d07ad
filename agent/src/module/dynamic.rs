//! The dynamic section: exported symbols and relocations, found without section headers.

use std::collections::BTreeSet;

use object::elf::{self, Dyn64, Rela64, Sym64};
use object::{LittleEndian as LE, U32Bytes};

use super::elf::Elf;
use crate::format::Region;

const MAX_DYNAMIC_BYTES: u64 = 1 << 20;
/// Hash chains of real linkers have a few dozen entries at most.
const MAX_CHAIN: u64 = 1024;

pub(super) type Symbol = Sym64<LE>;

pub(super) struct Dynamic<'a> {
    elf: &'a Elf<'a>,
    entries: Vec<Dyn64<LE>>,
}

impl<'a> Dynamic<'a> {
    /// A file without the section exports nothing.
    pub(super) fn of(elf: &'a Elf<'a>) -> Self {
        let entries = elf.region_of(elf::PT_DYNAMIC).and_then(|region| {
            let count = region.len.min(MAX_DYNAMIC_BYTES) / size_of::<Dyn64<LE>>() as u64;
            elf.table_at::<Dyn64<LE>>(region.address, count)
        });
        let mut entries = entries.unwrap_or_default();
        let end = entries.iter().position(|entry| entry.d_tag.get(LE) == 0);
        entries.truncate(end.unwrap_or(entries.len()));
        Self { elf, entries }
    }

    pub(super) fn needs_libraries(&self) -> bool {
        self.value(elf::DT_NEEDED).is_some()
    }

    /// The definitions of `name`, one for each symbol version.
    pub(super) fn lookup(&self, name: &str) -> Vec<Symbol> {
        let candidates = match self.value(elf::DT_GNU_HASH) {
            Some(table) => self.gnu_candidates(table, elf::gnu_hash(name.as_bytes())),
            None => self.sysv_candidates(elf::hash(name.as_bytes())),
        };
        let definition = |index| self.symbol_named(index, name).filter(is_defined);
        let candidates = candidates.unwrap_or_default();
        candidates.into_iter().filter_map(definition).collect()
    }

    pub(super) fn strings(&self) -> Option<Region> {
        Some(Region {
            address: self.value(elf::DT_STRTAB)?,
            len: self.value(elf::DT_STRSZ)?,
        })
    }

    pub(super) fn symbols(&self) -> Option<Vec<Symbol>> {
        let count = match self.value(elf::DT_HASH) {
            Some(table) => self.words(table, 2)?[1].into(),
            None => self.gnu_symbol_count()?,
        };
        self.elf.table_at(self.value(elf::DT_SYMTAB)?, count)
    }

    pub(super) fn relocations(&self) -> Option<Vec<Rela64<LE>>> {
        let count = self.value(elf::DT_RELASZ)? / size_of::<Rela64<LE>>() as u64;
        self.elf.table_at(self.value(elf::DT_RELA)?, count)
    }

    /// Those of the PLT too.
    pub(super) fn all_relocations(&self) -> impl Iterator<Item = Rela64<LE>> {
        let for_plt = (self.value(elf::DT_JMPREL).zip(self.value(elf::DT_PLTRELSZ))).and_then(
            |(table, len)| {
                self.elf
                    .table_at(table, len / size_of::<Rela64<LE>>() as u64)
            },
        );
        self.relocations().into_iter().chain(for_plt).flatten()
    }

    /// The addresses at which the dynamic linker stores that of the function `name`.
    pub(super) fn slots_of(&self, name: &str) -> BTreeSet<u64> {
        let slots = self.all_relocations().filter(|it| {
            matches!(
                it.r_type(LE, false),
                elf::R_X86_64_GLOB_DAT | elf::R_X86_64_JUMP_SLOT
            ) && self.symbol_named(it.r_sym(LE, false), name).is_some()
        });
        slots.map(|it| it.r_offset.get(LE)).collect()
    }

    fn symbol_named(&self, index: u32, name: &str) -> Option<Symbol> {
        let address = (self.value(elf::DT_SYMTAB)?).checked_add(u64::from(index) * 24)?;
        let symbol: Symbol = self.elf.value_at(address)?;
        let text = (self.value(elf::DT_STRTAB)?).checked_add(symbol.st_name.get(LE).into())?;
        let text = self.elf.bytes_at(text, name.len() as u64 + 1)?;
        (text.strip_suffix(&[0]) == Some(name.as_bytes())).then_some(symbol)
    }

    fn value(&self, tag: u32) -> Option<u64> {
        let mut entries = self.entries.iter();
        let entry = entries.find(|entry| entry.d_tag.get(LE) == u64::from(tag))?;
        Some(entry.d_val.get(LE))
    }

    fn words(&self, address: u64, count: u64) -> Option<Vec<u32>> {
        let words = self.elf.table_at::<U32Bytes<LE>>(address, count)?;
        Some(words.iter().map(|word| word.get(LE)).collect())
    }

    fn word(&self, table: u64, index: u64) -> Option<u32> {
        self.words(table.checked_add(4 * index)?, 1)?.pop()
    }

    fn gnu_table(&self, table: u64) -> Option<GnuTable> {
        let header = self.words(table, 3)?;
        Some(GnuTable {
            buckets: table.checked_add(16 + 8 * u64::from(header[2]))?,
            bucket_count: header[0],
            first_symbol: header[1],
        })
    }

    /// The index and the hash of each symbol on the chain that starts at `first`.
    fn gnu_chain(&self, table: &GnuTable, first: u32) -> Option<Vec<(u32, u32)>> {
        let skipped = first
            .checked_sub(table.first_symbol)
            .filter(|_| first != 0)?;
        let start = 4 * (u64::from(table.bucket_count) + u64::from(skipped));
        let bytes = (self.elf).bytes_from(table.buckets.checked_add(start)?, 4 * MAX_CHAIN)?;
        let hashes = bytes.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it));
        let len = hashes.clone().position(|hash| hash & 1 != 0)? + 1;
        Some((first..=u32::MAX).zip(hashes.take(len)).collect())
    }

    fn gnu_candidates(&self, table: u64, hash: u32) -> Option<Vec<u32>> {
        let table = self.gnu_table(table)?;
        let first = self.word(table.buckets, hash.checked_rem(table.bucket_count)?.into())?;
        let chain = self.gnu_chain(&table, first)?.into_iter();
        let alike = chain.filter(|(_, other)| other | 1 == hash | 1);
        Some(alike.map(|(index, _)| index).collect())
    }

    fn gnu_symbol_count(&self) -> Option<u64> {
        let table = self.gnu_table(self.value(elf::DT_GNU_HASH)?)?;
        let buckets = self.words(table.buckets, table.bucket_count.into())?;
        let (last, _) = self.gnu_chain(&table, buckets.into_iter().max()?)?.pop()?;
        Some(u64::from(last) + 1)
    }

    fn sysv_candidates(&self, hash: u32) -> Option<Vec<u32>> {
        let table = self.value(elf::DT_HASH)?;
        let buckets = self.word(table, 0)?;
        let first = self.word(table, 2 + u64::from(hash.checked_rem(buckets)?));
        let next = |&index: &u32| self.word(table, 2 + u64::from(buckets) + u64::from(index));
        let chain = std::iter::successors(first, next).take_while(|&index| index != 0);
        Some(chain.take(MAX_CHAIN as usize).collect())
    }
}

struct GnuTable {
    buckets: u64,
    bucket_count: u32,
    first_symbol: u32,
}

pub(super) fn is_defined(symbol: &Symbol) -> bool {
    !matches!(symbol.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS)
}
