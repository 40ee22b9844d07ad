//! Telling coverage mappings apart. A digest cannot: it stays the same when a file is stripped, and
//! without a build id also when the same code comes from other lines or from another source file.

use super::Digest;
use super::elf::Elf;
use super::sections::SectionTable;
use crate::format::{Layout, Name};

/// A target may be waiting, so no more than this is read.
const MAX_HASHED_BYTES: u64 = 1 << 20;

/// Stands for what a host file has of coverage mappings: its own, and those of its code objects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct MappingKey {
    /// Of its file in an output folder.
    pub(crate) name: Name,
    /// Whether a report of the host module itself wants that file.
    pub(crate) is_for_host: bool,
    pub(crate) has_code_objects: bool,
    /// Whether any other name means other lines. A copy of a file may get a name of its own.
    pub(crate) is_exact: bool,
}

impl MappingKey {
    /// `modified` is the file's time. None if it has nothing for a report.
    pub(super) fn of(
        (elf, table): (&Elf<'_>, &SectionTable<'_>),
        layout: Option<&Layout>,
        digest: Digest,
        modified: [i64; 2],
    ) -> Option<Self> {
        let sections @ [units, _, bundles] =
            ["__llvm_covmap", "__llvm_covfun", ".hip_fatbin"].map(|name| table.in_file(name));
        let is_correlated =
            layout.is_some_and(|it| it.functions() == 0 || it.version.has_debug_info_correlation());
        let is_front_end = layout.is_some_and(|it| !it.version.is_ir_level());
        let has_code_objects = bundles.len != 0;
        let is_for_host = is_correlated || is_front_end && (units.len != 0 || has_code_objects);
        if !is_for_host && !has_code_objects {
            return None;
        }
        let lengths = sections.map(|it| it.len);
        let mut parts = vec![
            digest.to_string().into_bytes(),
            bytemuck::bytes_of(&lengths).into(),
        ];
        if is_correlated {
            let records = ["__llvm_covdata", ".debug_info"].map(|name| table.in_file(name).len);
            parts.push(bytemuck::bytes_of(&records).into());
        }
        let is_small = lengths.into_iter().fold(0, u64::saturating_add) <= MAX_HASHED_BYTES;
        let build_id = elf.build_id();
        let is_exact = build_id.is_none() && is_small && units.len != 0;
        match build_id {
            Some(id) => parts.push(id),
            None if is_small => {
                parts.extend(sections.iter().flat_map(|it| elf.bytes(it.address, it.len)));
            }
            None => parts.push(bytemuck::bytes_of(&modified).into()),
        }
        Some(Self {
            name: Name::mapping(Digest::of(None, &parts)),
            is_for_host,
            has_code_objects,
            is_exact,
        })
    }
}
