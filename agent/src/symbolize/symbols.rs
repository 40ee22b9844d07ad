//! The symbol table, by address.

use object::{Object, ObjectSection, ObjectSymbol, SectionFlags, SectionIndex, SymbolFlags, elf};

use super::Image;

#[derive(Clone, Copy)]
pub(crate) struct Symbol<'a> {
    pub(crate) address: u64,
    /// Zero where assembly gave none; the symbol then reaches to the next.
    pub(crate) size: u64,
    pub(crate) name: &'a [u8],
    /// The translation unit of a local symbol.
    pub(crate) file: &'a [u8],
}

/// In order of address and then size, with aliases in the file's order.
pub(crate) struct Symbols<'a>(Vec<Symbol<'a>>);

impl<'a> Symbols<'a> {
    pub(super) fn read(image: &Image<'a>) -> Self {
        let table = if image.has_symbol_table() {
            image.elf.symbols()
        } else {
            image.elf.dynamic_symbols()
        };
        let mut symbols = Vec::new();
        let mut file: &[u8] = b"";
        for symbol in table {
            let (SymbolFlags::Elf { st_info, .. }, Ok(name)) =
                (symbol.flags(), symbol.name_bytes())
            else {
                continue;
            };
            match (st_info & 0xf, symbol.section_index()) {
                (elf::STT_FILE, _) => file = name,
                (
                    elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT | elf::STT_NOTYPE,
                    Some(section),
                ) if is_loaded(image, section) => symbols.push(Symbol {
                    address: image.place(section, symbol.address()),
                    size: symbol.size(),
                    name: if image.is_cubin() {
                        without_kernel(name)
                    } else {
                        name
                    },
                    file: if symbol.is_local() { file } else { b"" },
                }),
                _ => {}
            }
        }
        symbols.sort_by_key(|symbol| (symbol.address, symbol.size));
        Self(symbols)
    }

    /// Of several at one address, the one that llvm-symbolizer picks: the last of the largest.
    pub(crate) fn at(&self, address: u64) -> Option<&Symbol<'a>> {
        let after = self.0.partition_point(|symbol| symbol.address <= address);
        self.0[..after]
            .last()
            .filter(|symbol| symbol.size == 0 || address - symbol.address < symbol.size)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Symbol<'a>> {
        self.0.iter()
    }
}

/// The values of other sections' symbols, such as those of a coverage mapping, are no addresses.
fn is_loaded(image: &Image, section: SectionIndex) -> bool {
    let flags = image.elf.section_by_index(section).map(|it| it.flags());
    matches!(flags, Ok(SectionFlags::Elf { sh_flags }) if sh_flags & u64::from(elf::SHF_ALLOC) != 0)
}

/// ptxas copies a called function into each kernel's section, as `$kernel$function`.
fn without_kernel(name: &[u8]) -> &[u8] {
    name.strip_prefix(b"$")
        .and_then(|rest| rest.splitn(2, |byte| *byte == b'$').nth(1))
        .unwrap_or(name)
}
