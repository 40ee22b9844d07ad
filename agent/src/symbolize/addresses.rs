//! Addresses as users write them: `0x1140`, `4416` or `kernel+0x50`.

use std::cell::OnceCell;
use std::collections::HashMap;

use super::Symbolizer;
use crate::text::Text;

const NAMES_SHOWN: usize = 5;

#[derive(Debug, thiserror::Error)]
pub(crate) enum AddressError {
    #[error("it is neither a number nor a function here; a hexadecimal number starts with 0x")]
    Unknown,
    #[error("several functions have that name; give the mangled name or the address")]
    AmbiguousName,
    #[error("each of {0} starts at 0 in this file; write NAME+0xOFFSET")]
    AmbiguousSection(String),
}

/// Each name's address, or `None` where functions share the name.
type Names = HashMap<Vec<u8>, Option<u64>>;

pub(crate) struct Addresses<'a> {
    symbolizer: &'a Symbolizer<'a>,
    linkage_names: OnceCell<Names>,
    source_names: OnceCell<Names>,
}

impl<'a> Addresses<'a> {
    pub(crate) fn new(symbolizer: &'a Symbolizer<'a>) -> Self {
        Self {
            symbolizer,
            linkage_names: OnceCell::new(),
            source_names: OnceCell::new(),
        }
    }

    /// The symbolizer's address for a word; `None` when it lies outside its kernel.
    pub(crate) fn parse(&self, word: &str) -> Result<Option<u64>, AddressError> {
        let image = self.symbolizer.image();
        let (start, offset) = match (number(word), image.code_sections()) {
            (Some(address), _) if !image.is_unplaced() => return Ok(Some(address)),
            (Some(_), []) => return Ok(None),
            (Some(offset), [only]) => (only.addresses.start, offset),
            (Some(_), _) => return Err(AddressError::AmbiguousSection(self.section_names())),
            (None, _) => {
                let (name, offset) = (word.rsplit_once('+'))
                    .and_then(|(name, offset)| Some((name, number(offset)?)))
                    .unwrap_or((word, 0));
                (self.function(name)?, offset)
            }
        };
        let section = image.code_section(start);
        Ok(start.checked_add(offset).filter(|address| {
            !image.is_unplaced() || section.is_some_and(|own| own.addresses.contains(address))
        }))
    }

    /// A word that [`Self::parse`] reads as this address.
    pub(crate) fn show(&self, address: u64) -> String {
        let image = self.symbolizer.image();
        let Some(section) = image.code_section(address).filter(|_| image.is_unplaced()) else {
            return format!("{address:#x}");
        };
        let start = section.addresses.start;
        format!("{}+{:#x}", self.name_at(start), address - start)
    }

    fn function(&self, name: &str) -> Result<u64, AddressError> {
        let by_linkage_name = || self.names(<[u8]>::to_vec);
        let by_source_name = || {
            self.names(|name| {
                let name = super::demangle(name);
                name.split(|byte| *byte == b'(')
                    .next()
                    .unwrap_or(&[])
                    .into()
            })
        };
        let name = name.as_bytes();
        (self.linkage_names.get_or_init(by_linkage_name).get(name))
            .or_else(|| self.source_names.get_or_init(by_source_name).get(name))
            .ok_or(AddressError::Unknown)?
            .ok_or(AddressError::AmbiguousName)
    }

    fn names(&self, spell: impl Fn(&[u8]) -> Vec<u8>) -> Names {
        let mut names = Names::new();
        for symbol in self.symbolizer.symbols().iter() {
            if (self.symbolizer.image().code_section(symbol.address)).is_some() {
                let address = Some(symbol.address);
                let known = names.entry(spell(symbol.name)).or_insert(address);
                known.take_if(|known| *known != symbol.address);
            }
        }
        names
    }

    fn name_at(&self, address: u64) -> Text<'a> {
        let symbol = self.symbolizer.symbols().at(address);
        Text(symbol.map_or(b"??", |symbol| symbol.name))
    }

    fn section_names(&self) -> String {
        let sections = self.symbolizer.image().code_sections();
        let mut names: Vec<_> = (sections.iter().take(NAMES_SHOWN))
            .map(|section| self.name_at(section.addresses.start).to_string())
            .collect();
        if sections.len() > NAMES_SHOWN {
            names.push(format!("and {} more", sections.len() - NAMES_SHOWN));
        }
        names.join(", ")
    }
}

/// Hexadecimal after `0x`, else decimal. Padded digits are a disassembler's hexadecimal, which
/// would be misread.
fn number(word: &str) -> Option<u64> {
    match word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if word.len() > 1 && word.starts_with('0') => None,
        None => word.parse().ok(),
    }
}
