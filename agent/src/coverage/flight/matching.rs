//! Finding the function of a mapping that a frame is a call of.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::coverage::function::Function;
use crate::coverage::mapping::Mapping;
use crate::coverage::region::Position;
use crate::format::SourcePlace;

/// Functions are given by their indexes.
pub(super) enum Match {
    /// It is a call of this one, at a known place in its text.
    Placed(usize),
    /// It may be a call of any of these. Of none, if it is not instrumented.
    Among(Vec<usize>),
    /// Any function may be in flight there.
    Unknown,
}

pub(super) struct Functions<'a> {
    mapping: &'a Mapping,
    /// Without the unit of a local one.
    by_name: HashMap<&'a [u8], Vec<usize>>,
    /// By the name of the file that has their text.
    by_file: HashMap<&'a [u8], Vec<usize>>,
}

impl<'a> Functions<'a> {
    pub(super) fn of(mapping: &'a Mapping) -> Self {
        let (mut by_name, mut by_file) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for (index, function) in mapping.functions.iter().enumerate() {
            if !function.is_placeholder() {
                by_name
                    .entry(unit_and_name(function).1)
                    .or_default()
                    .push(index);
                by_file
                    .entry(file_of(mapping, function))
                    .or_default()
                    .push(index);
            }
        }
        Self {
            mapping,
            by_name,
            by_file,
        }
    }

    pub(super) fn find(&self, place: &SourcePlace) -> Match {
        let function = |index: &usize| &self.mapping.functions[*index];
        let mut named = (self.by_name.get(place.function.as_bytes()).cloned()).unwrap_or_default();
        let is_in_unit = |it: &usize| unit_and_name(function(it)).0 == place.unit.as_bytes();
        if named.iter().any(is_in_unit) {
            named.retain(is_in_unit);
        }
        let Some((line, column)) = place.at else {
            // Nothing tells what was inlined, or which function a constructor's symbol stands for.
            let is_mangled = ["_Z", "_R"].iter().any(|it| place.function.starts_with(it));
            return match named.is_empty() {
                true if is_mangled => Match::Unknown,
                false if place.optimized => Match::Unknown,
                _ => Match::Among(named),
            };
        };
        let at = Position { line, column };
        let holds_it = |index: &usize| {
            let function = function(index);
            let mut own = function.regions[function.regions_in(function.main_file)].iter();
            file_of(self.mapping, function) == place.file.as_bytes()
                && own.any(|it| it.span.start <= at && at < it.span.end)
        };
        if named.is_empty() {
            let in_file = self
                .by_file
                .get(place.file.as_bytes())
                .into_iter()
                .flatten();
            return Match::Among(in_file.copied().filter(holds_it).collect());
        }
        match named.iter().copied().filter(holds_it).collect::<Vec<_>>()[..] {
            [only] => Match::Placed(only),
            _ => Match::Among(named),
        }
    }

    /// Whether clang has made its mapping. rustc's regions do not lie within each other, and its
    /// counters follow a graph that the mapping does not show.
    pub(super) fn is_from_clang(&self, index: usize) -> bool {
        let function = &self.mapping.functions[index];
        let (file, name) = (file_of(self.mapping, function), unit_and_name(function).1);
        !(file.ends_with(b".rs") || name.starts_with(b"_R") || name.starts_with(b"$s"))
    }
}

/// The unit is a file name, and is empty unless the function is local.
fn unit_and_name(function: &Function) -> (&[u8], &[u8]) {
    let mut parts = function.name.rsplitn(2, |it| b":;".contains(it));
    let (name, unit) = (parts.next(), parts.next().unwrap_or_default());
    let unit = unit.rsplit(|&it| it == b'/').next();
    (unit.unwrap_or_default(), name.unwrap_or_default())
}

fn file_of<'a>(mapping: &'a Mapping, function: &Function) -> &'a [u8] {
    let path: &Path = &mapping.files[function.files[function.main_file as usize] as usize];
    path.file_name().unwrap_or_default().as_bytes()
}
