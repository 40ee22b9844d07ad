//! From the record of a call to its event.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use collector_common::events::Passage;
use serde::{Serialize, Serializer};

use super::functions::{Direction, FUNCTIONS, Function, Grid, Meaning, Size};
use super::kind::{Kind, Source};
use super::line::Stamp;
use super::names::{KernelName, KernelNames};
use super::sink::Sink;

/// The version of OpenACC's profiling interface that libgomp has had since GCC 10.
const ACC_PROF_VERSION: u32 = 201_711;
/// For one process. Past them, a free has no size and a module's kernel no name.
const MAX_ALLOCATIONS: usize = 1 << 20;
const MAX_MODULE_FUNCTIONS: usize = 1 << 16;

/// JSON readers lose the low bits of a large number, so this is written in hexadecimal.
#[derive(Clone, Copy)]
struct Address(u64);

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(&format_args!("{:#x}", self.0))
    }
}

#[derive(Default, Serialize)]
struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    function: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    acc_prof_version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inferred: Option<bool>,
    #[serde(flatten)]
    kernel: Option<Arc<KernelName>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    grid: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    from: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<Address>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    duration_ns: Option<u64>,
}

/// One load of libamdhip64 or libgomp, and what its calls so far have told.
#[derive(Default)]
pub(super) struct Library {
    pid: i32,
    has_profiling_interface: bool,
    /// OpenACC's device is known not to be running.
    is_device_down: bool,
    /// The size of each, and whose memory it is.
    allocations: BTreeMap<u64, (u64, &'static str)>,
    module_functions: HashMap<u64, Arc<KernelName>>,
}

impl Library {
    /// `is_new` says that none of its code has run yet.
    pub(super) fn new(pid: i32, has_profiling_interface: bool, is_new: bool) -> Self {
        Self {
            pid,
            has_profiling_interface,
            is_device_down: is_new,
            ..Self::default()
        }
    }

    pub(super) fn report(
        &mut self,
        passage: &Passage,
        name: &[u8],
        kernels: &mut KernelNames,
        sink: &Sink,
    ) {
        let function = &FUNCTIONS[usize::from(passage.cookie.function())];
        let has_ended = passage.ended != 0;
        let is_hip = function.source == Source::Hip;
        let mut details = Details {
            function: Some(function.shown_name()),
            acc_prof_version: (!is_hip && self.has_profiling_interface).then_some(ACC_PROF_VERSION),
            stream: function.stream.map(|at| Address(argument(passage, at))),
            status: (has_ended && is_hip).then_some(passage.result as i32),
            duration_ns: has_ended.then(|| passage.ended.saturating_sub(passage.started)),
            ..Details::default()
        };
        let Some(kind) = self.interpret(function, passage, name, kernels, &mut details) else {
            return;
        };
        let stamp = self.stamp(passage);
        if !is_hip && !has_ended {
            let was_down =
                std::mem::replace(&mut self.is_device_down, kind == Kind::DeviceShutdown);
            if was_down && !matches!(kind, Kind::DeviceInit | Kind::DeviceShutdown) {
                let mut inferred = Details {
                    acc_prof_version: details.acc_prof_version,
                    inferred: Some(true),
                    ..Details::default()
                };
                sink.emit(
                    function.source,
                    Kind::DeviceInit,
                    "_start",
                    stamp,
                    &inferred,
                );
                inferred.duration_ns = Some(0);
                sink.emit(function.source, Kind::DeviceInit, "_end", stamp, &inferred);
            }
        }
        let ending = match (kind.is_pair(), has_ended) {
            (false, _) => "",
            (true, false) => "_start",
            (true, true) => "_end",
        };
        sink.emit(function.source, kind, ending, stamp, &details);
    }

    /// The agent is in the first pid namespace if that gives the pid that it knows.
    fn stamp(&self, passage: &Passage) -> Stamp {
        let in_first_namespace = (passage.thread >> 32) as i32 == self.pid;
        Stamp {
            monotonic_ns: passage.started.max(passage.ended),
            pid: self.pid,
            tid: if in_first_namespace {
                passage.thread
            } else {
                passage.own_tid
            } as i32,
        }
    }

    fn interpret(
        &mut self,
        function: &Function,
        passage: &Passage,
        name: &[u8],
        kernels: &mut KernelNames,
        details: &mut Details,
    ) -> Option<Kind> {
        let first = argument(passage, 0);
        let has_succeeded = details.status == Some(0);
        Some(match function.meaning {
            Meaning::Plain(kind) => kind,
            Meaning::EnterOrExitData => direction_of_data(passage),
            Meaning::Alloc(size, memory) => {
                let bytes = bytes_of(passage, size);
                (details.bytes, details.memory) = (Some(bytes), Some(memory));
                details.address = has_succeeded.then_some(Address(passage.output));
                if has_succeeded && passage.output != 0 && self.allocations.len() < MAX_ALLOCATIONS
                {
                    self.allocations.insert(passage.output, (bytes, memory));
                }
                Kind::Alloc
            }
            Meaning::Free => {
                details.address = Some(Address(first));
                if has_succeeded {
                    (details.bytes, details.memory) = self.allocations.remove(&first).unzip();
                }
                Kind::Free
            }
            Meaning::Transfer(direction, size, source) => {
                let from = argument(passage, source);
                (details.from, details.to) = (Some(Address(from)), Some(Address(first)));
                details.bytes = Some(bytes_of(passage, size));
                match direction {
                    Direction::Always(kind) => kind,
                    Direction::At(at) => {
                        self.direction_of_copy(argument(passage, at) as u32, from, first)
                    }
                }
            }
            Meaning::Launch(shape) => {
                let (grid, block) = dimensions(passage, shape);
                (details.grid, details.block) = (Some(grid), Some(block));
                details.kernel = (shape == Grid::Packed)
                    .then(|| kernels.of_handle(self.pid, first))
                    .flatten()
                    .or_else(|| self.module_functions.get(&first).cloned());
                Kind::Launch
            }
            Meaning::GetFunction => {
                if has_succeeded
                    && !name.is_empty()
                    && self.module_functions.len() < MAX_MODULE_FUNCTIONS
                {
                    self.module_functions
                        .insert(passage.output, KernelName::new(name));
                }
                return None;
            }
        })
    }

    fn direction_of_copy(&self, stated: u32, from: u64, to: u64) -> Kind {
        const HOST_TO_DEVICE: u32 = 1;
        const DEVICE_TO_HOST: u32 = 2;
        const DEFAULT: u32 = 4;
        let is_on_device = |address: u64| {
            let below = self.allocations.range(..=address).next_back();
            below.is_some_and(|(start, &(bytes, memory))| {
                address - start < bytes && memory != "host"
            })
        };
        match (stated, is_on_device(from), is_on_device(to)) {
            (HOST_TO_DEVICE, ..) | (DEFAULT, false, true) => Kind::Upload,
            (DEVICE_TO_HOST, ..) | (DEFAULT, true, false) => Kind::Download,
            _ => Kind::Copy,
        }
    }
}

fn argument(passage: &Passage, place: usize) -> u64 {
    (passage.registers.get(place).copied()).unwrap_or_else(|| passage.stack[place - 5])
}

fn bytes_of(passage: &Passage, size: Size) -> u64 {
    match size {
        Size::At(place) => argument(passage, place),
        Size::Area(width, height) => {
            argument(passage, width).saturating_mul(argument(passage, height))
        }
    }
}

/// The blocks of the grid, and the threads of a block.
fn dimensions(passage: &Passage, shape: Grid) -> ([u32; 3], [u32; 3]) {
    let word = |place| argument(passage, place);
    let packed = |at| {
        [
            word(at) as u32,
            (word(at) >> 32) as u32,
            word(at + 1) as u32,
        ]
    };
    let apart = |at| [at, at + 1, at + 2].map(|place| word(place) as u32);
    match shape {
        Grid::Packed => (packed(1), packed(3)),
        Grid::Groups => (apart(1), apart(4)),
        Grid::Threads => {
            let (threads, block) = (apart(1), apart(4));
            (
                [0, 1, 2].map(|axis| threads[axis].div_ceil(block[axis].max(1))),
                block,
            )
        }
    }
}

/// As libgomp does, this goes by the first map kind that is not a pointer or a structure.
fn direction_of_data(passage: &Passage) -> Kind {
    /// `GOMP_MAP_POINTER`, `TO_PSET` and `STRUCT`.
    const UNDECIDED: [u8; 3] = [0x04, 0x05, 0x1c];
    /// `GOMP_MAP_ALLOC`, `TO`, `FORCE_PRESENT`, `ATTACH`, `FORCE_ALLOC` and `FORCE_TO`.
    const ENTERING: [u8; 6] = [0x00, 0x01, 0x06, 0x50, 0x80, 0x81];
    let kinds = passage.output.to_le_bytes().into_iter().step_by(2);
    match kinds
        .take(argument(passage, 1) as usize)
        .find(|kind| !UNDECIDED.contains(kind))
    {
        Some(kind) if ENTERING.contains(&kind) => Kind::EnterData,
        _ => Kind::ExitData,
    }
}
