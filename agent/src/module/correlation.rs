//! The function records of a build with `-profile-correlate=debug-info`. Each function has a variable
//! `__profc_NAME` in its debug information, and annotations of that variable hold the record.

use std::borrow::Cow;

use gimli::{
    AttributeValue, DebuggingInformationEntry, DwTag, DwarfSections, EndianSlice, LittleEndian,
    Operation, SectionId, UnitRef,
};

use super::section_error::SectionError;
use crate::format::profraw::{name_hash, run_of_names};
use crate::format::{CounterPlace, Layout, ModuleMapping};

/// Those that are needed.
pub(super) const SECTIONS: [SectionId; 7] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugInfo,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
];
const ANNOTATION: DwTag = DwTag(0x6000);

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// What has been seen of the latest variable.
#[derive(Default)]
struct Variable<'a> {
    address: Option<u64>,
    function: Option<&'a [u8]>,
    hash: Option<u64>,
    counters: Option<u32>,
}

pub(super) fn add_from_debug_info(
    sections: &DwarfSections<Cow<'_, [u8]>>,
    layout: &Layout,
    mapping: &mut ModuleMapping,
    limit: u64,
) -> Result<(), SectionError> {
    let dwarf = sections.borrow(|bytes| Reader::new(bytes, LittleEndian));
    let mut names = Vec::new();
    // Any number of variables can claim one long name.
    let mut budget = limit as usize;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let (unit, mut variable) = (unit.unit_ref(&dwarf), Variable::default());
        let mut entries = unit.entries();
        while let Some(entry) = entries.next_dfs()? {
            match entry.tag() {
                gimli::DW_TAG_variable if entry.has_children() => {
                    variable = Variable {
                        address: address(unit, entry),
                        ..Variable::default()
                    };
                }
                ANNOTATION => variable.annotate(unit, entry).unwrap_or_default(),
                _ => variable = Variable::default(),
            }
            if let Some((name, place)) = variable.take_if_whole(layout) {
                budget = (budget.checked_sub(name.len()))
                    .ok_or(SectionError::TooLarge("of names", limit))?;
                names.push(name);
                mapping.places.push(place);
            }
        }
    }
    mapping.names.extend(run_of_names(&names));
    Ok(())
}

impl<'a> Variable<'a> {
    fn annotate(
        &mut self,
        unit: UnitRef<'_, Reader<'a>>,
        entry: &DebuggingInformationEntry<Reader<'a>>,
    ) -> Option<()> {
        let text = |value| Some(unit.attr_string(value).ok()?.slice());
        let value = entry.attr_value(gimli::DW_AT_const_value)?;
        match text(entry.attr_value(gimli::DW_AT_name)?)? {
            b"Function Name" => self.function = text(value),
            b"CFG Hash" => self.hash = value.udata_value(),
            b"Num Counters" => self.counters = value.udata_value()?.try_into().ok(),
            _ => {}
        }
        Some(())
    }

    fn take_if_whole(&mut self, layout: &Layout) -> Option<(&'a [u8], CounterPlace)> {
        let (name, hash, counters) = (self.function?, self.hash?, self.counters?);
        let offset = layout.counter_region().offset_of(self.address.take()?, 1)?;
        let place = CounterPlace::new([name_hash(name), hash], offset, counters, layout.version);
        Some((name, place))
    }
}

fn address<'a>(
    unit: UnitRef<'_, Reader<'a>>,
    variable: &DebuggingInformationEntry<Reader<'a>>,
) -> Option<u64> {
    let AttributeValue::Exprloc(place) = variable.attr_value(gimli::DW_AT_location)? else {
        return None;
    };
    match place.operations(unit.encoding()).next().ok()?? {
        Operation::Address { address } => Some(address),
        Operation::AddressIndex { index } => unit.address(index).ok(),
        _ => None,
    }
}
