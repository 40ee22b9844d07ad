//! The coverage mapping of one build, from the sections `__llvm_covmap` and `__llvm_covfun`.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use indexmap::{IndexMap, IndexSet};
use miniz_oxide::inflate::decompress_to_vec_zlib_with_limit;

use super::decode::decode_function;
use super::function::{Function, FunctionId};
use super::input::{Budget, Input, MappingError};
use crate::format::profraw::{each_name, name_hash};

/// Bytes of file names and steps of searches: this much in any mapping, and more for each of its bytes.
const BUDGET: usize = 1 << 26;
const BUDGET_A_BYTE: usize = 256;
/// In all files together. An export has a record for each.
const MAX_LINES: usize = 1 << 27;
/// From this version on, a unit's first name is the folder that the others are relative to.
const WITH_FOLDER: u64 = 6;

#[derive(Debug)]
pub(crate) struct Mapping {
    pub(crate) files: IndexSet<PathBuf>,
    /// In the order of the file. One name can have a placeholder beside its real mapping.
    pub(crate) functions: Vec<Function>,
}

impl Mapping {
    /// `units` is `__llvm_covmap`, `functions` is `__llvm_covfun`, and `names` is the profile's
    /// section of names.
    pub(crate) fn parse(
        units: &[u8],
        functions: &[u8],
        names: &[u8],
    ) -> Result<Self, MappingError> {
        let mut budget =
            Budget(BUDGET + BUDGET_A_BYTE * (units.len() + functions.len() + names.len()));
        let mut files = IndexSet::new();
        let units = read_units(units, &mut files, &mut budget)?;
        let mut functions = read_functions(functions, &units, &mut budget)?;

        let mut found: HashMap<_, _> =
            (functions.iter().map(|it| (it.id.name_hash, None))).collect();
        each_name(names, |name| {
            if let Some(slot) = found.get_mut(&name_hash(name)) {
                *slot = Some(name.to_vec());
            }
        });
        let mut last_lines = vec![0; files.len()];
        let mut namesakes = HashMap::new();
        for function in &mut functions {
            // A link with `-fgpu-rdc` keeps the names of one unit alone. The lines still count.
            let hash = function.id.name_hash;
            function.name =
                (found[&hash].clone()).unwrap_or_else(|| format!("{hash:#018x}").into());
            budget.spend(function.name.len())?;
            // Evaluation goes through a function once for each of its source files, and compares it
            // with each that has its name.
            let size = function.files.len() + function.regions.len();
            let earlier: &mut usize = namesakes.entry(hash).or_default();
            let passes = HashSet::<_>::from_iter(&function.files).len() + *earlier;
            budget.spend(passes.saturating_mul(size))?;
            *earlier += 1;
            for region in &function.regions {
                let last = &mut last_lines[function.files[region.file as usize] as usize];
                *last = (region.span.end.line as usize).max(*last);
            }
        }
        Budget(MAX_LINES).spend(last_lines.iter().sum())?;
        Ok(Self { files, functions })
    }
}

/// The files of each translation unit, by the hash of their stored form.
type Units = HashMap<u64, Vec<u32>>;

fn read_units(
    section: &[u8],
    files: &mut IndexSet<PathBuf>,
    budget: &mut Budget,
) -> Result<Units, MappingError> {
    let (mut input, mut units) = (Input(section), Units::new());
    while !input.0.is_empty() {
        let mut field = || input.fixed(4);
        let (_, len, _, version) = (field()?, field()?, field()?, field()? + 1);
        if !(4..=7).contains(&version) {
            return Err(MappingError::UnknownVersion(version));
        }
        let stored = input.bytes(len as usize)?;
        units.insert(
            name_hash(stored),
            read_files(stored, version, files, budget)?,
        );
        input.skip_padding(section);
    }
    Ok(units)
}

fn read_files(
    stored: &[u8],
    version: u64,
    files: &mut IndexSet<PathBuf>,
    budget: &mut Budget,
) -> Result<Vec<u32>, MappingError> {
    let mut input = Input(stored);
    let (count, len, packed_len) = (input.number()?, input.number()? as usize, input.length()?);
    budget.spend(len + count as usize * size_of::<u32>())?;
    let unpacked;
    if packed_len != 0 {
        unpacked = decompress_to_vec_zlib_with_limit(input.bytes(packed_len)?, len)
            .map_err(|_| MappingError::Damaged("its file names cannot be unpacked"))?;
        input = Input(&unpacked);
    }
    let (mut indexes, mut folder) = (Vec::new(), None::<&Path>);
    for _ in 0..count {
        let len = input.length()?;
        let name = Path::new(OsStr::from_bytes(input.bytes(len)?));
        let path = match folder {
            Some(folder) if name.is_relative() => without_dots(&folder.join(name)),
            _ => name.into(),
        };
        budget.spend(path.as_os_str().len() + folder.map_or(0, |it| it.as_os_str().len()))?;
        indexes.push(files.insert_full(path).0 as u32);
        folder = folder.or((version >= WITH_FOLDER).then_some(name));
    }
    Ok(indexes)
}

/// By the text alone, as `llvm-cov` does it, since the files need not be on this machine.
fn without_dots(path: &Path) -> PathBuf {
    let mut parts = Vec::new();
    for part in path.components() {
        match (part, parts.last()) {
            (Component::CurDir, _) | (Component::ParentDir, Some(Component::RootDir)) => {}
            (Component::ParentDir, Some(Component::Normal(_))) => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.into_iter().collect()
}

fn read_functions(
    section: &[u8],
    units: &Units,
    budget: &mut Budget,
) -> Result<Vec<Function>, MappingError> {
    let (mut input, mut functions) = (Input(section), IndexMap::new());
    while !input.0.is_empty() {
        let (name_hash, len) = (input.fixed(8)?, input.fixed(4)?);
        let (hash, unit) = (input.fixed(8)?, input.fixed(8)?);
        let bytes = input.bytes(len as usize)?;
        input.skip_padding(section);
        let files = (units.get(&unit)).ok_or(MappingError::Damaged("a function has no unit"))?;
        let id = FunctionId { name_hash, hash };
        if let Some(function) = decode_function(id, bytes, files, budget)? {
            (functions.entry((id, function.is_placeholder()))).or_insert(function);
        }
    }
    Ok(functions.into_values().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(values: &[u64]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &value in values {
            leb128::write::unsigned(&mut bytes, value).unwrap();
        }
        bytes
    }

    /// `functions` have one name, and one region from line 1 that goes on for `lines` more.
    fn parse(version: u32, files: &[u8], functions: u64, lines: u64) -> Option<MappingError> {
        let header = [0, files.len() as u32, 0, version - 1];
        let units = [bytemuck::bytes_of(&header), files].concat();
        let body = numbers(&[1, 0, 0, 1, 1, 1, 1, lines, 2]);
        let mut section = Vec::new();
        for hash in 0..functions {
            section.extend([0; 8].into_iter().chain((body.len() as u32).to_le_bytes()));
            section.extend(bytemuck::bytes_of(&[hash, name_hash(files)]));
            section.extend(&body);
            section.resize(section.len().next_multiple_of(8), 0);
        }
        Mapping::parse(&units, &section, &[]).err()
    }

    #[test]
    fn a_mapping_past_a_limit_is_refused() {
        let one_file = &numbers(&[1, 2, 0, 1, b'a'.into()]);
        assert_eq!(parse(7, one_file, 100, 1000), None);
        let unknown = Some(MappingError::UnknownVersion(8));
        assert_eq!(parse(8, one_file, 1, 1), unknown);
        let too_long = parse(7, one_file, 1, 1 << 24);
        assert!(matches!(too_long, Some(MappingError::Damaged(_))));
        let too_large = Some(MappingError::TooLarge);
        assert_eq!(parse(7, one_file, 30_000, 1), too_large);
        assert_eq!(parse(7, &numbers(&[1, 1 << 30, 1, 0]), 1, 1), too_large);
    }
}
