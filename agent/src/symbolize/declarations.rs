//! What a sample profile needs from a function's DWARF entry, and addr2line does not keep.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ptr;
use std::rc::Rc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Unit, UnitHeader, UnitOffset, UnitRef};

use super::Reader;

/// An inlined call leads to its abstract function, and that to its declaration in a class. Only a
/// cycle is much longer.
const LONGEST_CHAIN: usize = 16;
const DW_AT_GNU_DISCRIMINATOR: gimli::DwAt = gimli::DwAt(0x2136);

#[derive(Clone, Copy, Default)]
pub(super) struct Declared {
    pub(super) line: u32,
    /// Of an inlined call: the discriminator of its place in the caller.
    pub(super) call_discriminator: u32,
}

/// Caches, keyed by the addresses of units and files that stay put for the symbolizer's life.
#[derive(Default)]
pub(super) struct Declarations<'a> {
    known: RefCell<HashMap<(*const Unit<Reader<'a>>, UnitOffset), Declared>>,
    files: RefCell<HashMap<*const Dwarf<Reader<'a>>, Vec<OtherUnit<'a>>>>,
}

/// A unit that entries of other units may refer to, as they do after LTO or dwz.
struct OtherUnit<'a> {
    header: UnitHeader<Reader<'a>>,
    parsed: Option<Rc<Unit<Reader<'a>>>>,
}

impl<'a> Declarations<'a> {
    pub(super) fn of(
        &self,
        unit: UnitRef<Reader<'a>>,
        offset: UnitOffset,
    ) -> gimli::Result<Declared> {
        let key = (ptr::from_ref(unit.unit), offset);
        if let Some(declared) = self.known.borrow().get(&key) {
            return Ok(*declared);
        }
        let declared = Declared {
            line: self.line(unit, offset, LONGEST_CHAIN)?,
            call_discriminator: number(unit.entry(offset)?.attr_value(DW_AT_GNU_DISCRIMINATOR))
                .unwrap_or(0),
        };
        self.known.borrow_mut().insert(key, declared);
        Ok(declared)
    }

    fn line(
        &self,
        unit: UnitRef<Reader<'a>>,
        offset: UnitOffset,
        steps: usize,
    ) -> gimli::Result<u32> {
        let entry = unit.entry(offset)?;
        if let Some(line) = number(entry.attr_value(gimli::DW_AT_decl_line)) {
            return Ok(line);
        }
        let origin = entry
            .attr_value(gimli::DW_AT_abstract_origin)
            .or_else(|| entry.attr_value(gimli::DW_AT_specification));
        let (file, offset) = match (origin, unit.dwarf.sup()) {
            _ if steps == 0 => return Ok(0),
            (Some(AttributeValue::UnitRef(offset)), _) => {
                return self.line(unit, offset, steps - 1);
            }
            (Some(AttributeValue::DebugInfoRef(offset)), _) => (unit.dwarf, offset),
            (Some(AttributeValue::DebugInfoRefSup(offset)), Some(shared)) => (shared, offset),
            _ => return Ok(0),
        };
        match self.unit_with(file, offset) {
            Some((other, offset)) => self.line(other.unit_ref(file), offset, steps - 1),
            None => Ok(0),
        }
    }

    fn unit_with(
        &self,
        file: &Dwarf<Reader<'a>>,
        offset: DebugInfoOffset,
    ) -> Option<(Rc<Unit<Reader<'a>>>, UnitOffset)> {
        let mut files = self.files.borrow_mut();
        let units = files.entry(ptr::from_ref(file)).or_insert_with(|| {
            (file.units().map_while(Result::ok))
                .map(|header| OtherUnit {
                    header,
                    parsed: None,
                })
                .collect()
        });
        let after = units.partition_point(|unit| unit.header.offset().0 <= offset.0);
        let unit = units[..after].last_mut()?;
        if unit.parsed.is_none() {
            unit.parsed = Some(Rc::new(file.unit(unit.header).ok()?));
        }
        unit.parsed.clone().zip(offset.to_unit_offset(&unit.header))
    }
}

fn number(value: Option<AttributeValue<Reader>>) -> Option<u32> {
    value?.udata_value()?.try_into().ok()
}
