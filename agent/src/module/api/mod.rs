//! Where in a file the calls of a GPU runtime's functions start and end.

mod constants;
mod ends;
mod kernels;
mod program;

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::OnceLock;

use memchr::memmem;
use object::{LittleEndian as LE, elf};

use self::constants::Constants;
use self::program::Program;
use super::dynamic::Dynamic;
use super::elf::{Elf, Form};
use super::sections::SectionTable;

/// A function whose calls are wanted.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sought {
    pub(crate) name: &'static str,
    /// Set for a function of another library: its calls in the file that defines this one.
    pub(crate) called_beside: Option<&'static str>,
}

/// Link-time addresses of instructions. The stack pointer is the same at all of them.
#[derive(Debug)]
pub(crate) struct CallBounds {
    pub(crate) name: &'static str,
    pub(crate) start: u64,
    /// Empty if the code cannot be followed.
    pub(crate) ends: Vec<u64>,
}

/// What one file has to do with HIP and OpenACC.
#[derive(Debug, Default)]
pub(crate) struct ApiFile {
    pub(crate) calls: Vec<CallBounds>,
    /// It has OpenACC constructs. libgomp alone says nothing, since OpenMP uses it too.
    pub(crate) uses_openacc: bool,
    pub(crate) may_have_kernels: bool,
    kernels: OnceLock<HashMap<u64, u64>>,
}

impl ApiFile {
    pub(crate) fn analyse(file: &File, sought: &[Sought]) -> Self {
        with_elf(file, |elf| Some(Self::of(elf, sought))).unwrap_or_default()
    }

    fn of(elf: &Elf<'_>, sought: &[Sought]) -> Self {
        let dynamic = Dynamic::of(elf);
        let strings = dynamic
            .strings()
            .and_then(|it| elf.bytes_at(it.address, it.len));
        let strings = strings.unwrap_or_default();
        let mentions = |text: &str| memmem::find(&strings, text.as_bytes()).is_some();

        let markers = sought.iter().map(|it| it.called_beside.unwrap_or(it.name));
        let names: Vec<_> = markers.collect();
        let exported = |&name: &&'static str| Some((name, dynamic.lookup(name).pop()?));
        let mut symbols: Vec<_> = names.iter().filter_map(exported).collect();
        let is_executable = elf.region_of(elf::PT_INTERP).is_some() || !dynamic.needs_libraries();
        let is_runtime = !symbols.is_empty();
        if is_executable && !is_runtime {
            symbols = SectionTable::of(elf)
                .definitions(&names)
                .unwrap_or_default();
        }
        symbols.retain(|(_, symbol)| symbol.st_type() == elf::STT_FUNC);
        let defined = symbols
            .iter()
            .map(|(name, it)| (*name, it.st_value.get(LE)));
        let defined: HashMap<_, _> = defined.collect();
        Self {
            calls: bounds(elf, &dynamic, sought, &defined),
            uses_openacc: !is_runtime
                && (mentions("GOACC_") || defined.contains_key("GOACC_parallel_keyed")),
            may_have_kernels: mentions(kernels::REGISTER) || mentions("hipLaunchKernel"),
            kernels: OnceLock::new(),
        }
    }

    /// The name of the kernel whose handle is at a link-time address. The first call searches the
    /// file's code.
    pub(crate) fn kernel_name(&self, file: &File, handle: u64) -> Option<Vec<u8>> {
        with_elf(file, |elf| {
            let names = self.kernels.get_or_init(|| {
                let dynamic = Dynamic::of(elf);
                let program = Program::of(elf, &dynamic);
                program
                    .map(|it| kernels::of(&it, &dynamic))
                    .unwrap_or_default()
            });
            kernels::name_at(elf, *names.get(&handle)?)
        })
    }
}

fn bounds(
    elf: &Elf<'_>,
    dynamic: &Dynamic<'_>,
    sought: &[Sought],
    defined: &HashMap<&str, u64>,
) -> Vec<CallBounds> {
    let program = (!defined.is_empty())
        .then(|| Program::of(elf, dynamic))
        .flatten();
    let mut constants = program.as_ref().map(Constants::new);
    let mut calls = Vec::new();
    for &Sought {
        name,
        called_beside,
    } in sought
    {
        match (defined.get(called_beside.unwrap_or(name)), called_beside) {
            (Some(&start), None) if elf.segment_at(start).is_some_and(|it| it.executable) => {
                let ends = (program.as_ref().zip(constants.as_mut()))
                    .map(|(program, constants)| ends::of(program, constants, start))
                    .unwrap_or_default();
                calls.push(CallBounds { name, start, ends });
            }
            (Some(_), Some(_)) => {
                let sites = program.iter().flat_map(|program| program.calls_of(name));
                calls.extend(sites.map(|site| CallBounds {
                    name,
                    start: site.call,
                    ends: vec![site.next],
                }));
            }
            _ => {}
        }
    }
    calls
}

fn with_elf<T>(file: &File, work: impl FnOnce(&Elf<'_>) -> Option<T>) -> Option<T> {
    let read_at = |offset, into: &mut [u8]| file.read_exact_at(into, offset);
    let form = Form::File(file.metadata().ok()?.len());
    work(&Elf::open(&read_at, form, elf::EM_X86_64)?)
}
