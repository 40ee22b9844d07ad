//! The functions of HIP and libgomp that are probed, and what their arguments mean. An argument
//! is named by its place among the integer words of the call, where a `dim3` takes two.

use collector_common::events::CallCookie;

use super::kind::{Filter, Kind, Source};
use crate::module::Sought;

/// Marks a libgomp that has the profiling interface, as GCC 10 and later do.
pub(super) const PROFILING_INTERFACE: &str = "acc_prof_register";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    At(usize),
    /// A width and a height.
    Area(usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Direction {
    Always(Kind),
    /// A `hipMemcpyKind`.
    At(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grid {
    /// Two `dim3`, after the handle that the compiler registered.
    Packed,
    /// Six numbers, after what `hipModuleGetFunction` gave.
    Groups,
    /// The same, but the first three count threads.
    Threads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    Plain(Kind),
    /// The size, and whose memory it is.
    Alloc(Size, &'static str),
    Free,
    /// The destination is the first argument, and the source is at the place given.
    Transfer(Direction, Size, usize),
    Launch(Grid),
    GetFunction,
    /// `enter data` and `exit data` before GCC 12.
    EnterOrExitData,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Function {
    pub(super) name: &'static str,
    pub(super) source: Source,
    pub(super) meaning: Meaning,
    pub(super) stream: Option<usize>,
}

const fn hip(name: &'static str, meaning: Meaning) -> Function {
    Function {
        name,
        source: Source::Hip,
        meaning,
        stream: None,
    }
}

const fn queued(name: &'static str, meaning: Meaning, stream: usize) -> Function {
    Function {
        stream: Some(stream),
        ..hip(name, meaning)
    }
}

const fn acc(name: &'static str, kind: Kind) -> Function {
    Function {
        source: Source::OpenAcc,
        ..hip(name, Plain(kind))
    }
}

use Direction::Always;
use Meaning::{Alloc, EnterOrExitData, Free, GetFunction, Launch, Plain, Transfer};

const DEVICE: Meaning = Alloc(Size::At(1), "device");
const PINNED: Meaning = Alloc(Size::At(1), "host");
const PITCHED: Meaning = Alloc(Size::Area(2, 3), "device");
const COPY: Meaning = Transfer(Direction::At(3), Size::At(2), 1);
const COPY_2D: Meaning = Transfer(Direction::At(6), Size::Area(4, 5), 2);
const COPY_SYMBOL: Meaning = Transfer(Direction::At(4), Size::At(2), 1);
const COPY_PEER: Meaning = Transfer(Always(Kind::Copy), Size::At(4), 2);
const UPLOAD: Meaning = Transfer(Always(Kind::Upload), Size::At(2), 1);
const DOWNLOAD: Meaning = Transfer(Always(Kind::Download), Size::At(2), 1);
const ON_DEVICE: Meaning = Transfer(Always(Kind::Copy), Size::At(2), 1);
const WAIT: Meaning = Plain(Kind::Wait);
const EXT_LAUNCH: &str = "_Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j";

/// A name that ends in `_spt` is what `-fgpu-default-stream=per-thread` calls.
pub(super) const FUNCTIONS: &[Function] = &[
    hip("hsa_init", Plain(Kind::DeviceInit)),
    hip("hsa_shut_down", Plain(Kind::DeviceShutdown)),
    hip("hipDeviceReset", Plain(Kind::DeviceShutdown)),
    hip("hipMalloc", DEVICE),
    hip("hipExtMallocWithFlags", DEVICE),
    queued("hipMallocAsync", DEVICE, 2),
    queued("hipMallocFromPoolAsync", DEVICE, 3),
    hip("hipMallocPitch", PITCHED),
    hip("hipMemAllocPitch", PITCHED),
    hip("hipMallocManaged", Alloc(Size::At(1), "managed")),
    hip("hipHostMalloc", PINNED),
    hip("hipHostAlloc", PINNED),
    hip("hipMallocHost", PINNED),
    hip("hipMemAllocHost", PINNED),
    hip("hipFree", Free),
    queued("hipFreeAsync", Free, 1),
    hip("hipHostFree", Free),
    hip("hipFreeHost", Free),
    hip("hipMemcpy", COPY),
    hip("hipMemcpy_spt", COPY),
    queued("hipMemcpyAsync", COPY, 4),
    queued("hipMemcpyAsync_spt", COPY, 4),
    queued("hipMemcpyWithStream", COPY, 4),
    hip("hipMemcpy2D", COPY_2D),
    hip("hipMemcpy2D_spt", COPY_2D),
    queued("hipMemcpy2DAsync", COPY_2D, 7),
    queued("hipMemcpy2DAsync_spt", COPY_2D, 7),
    hip("hipMemcpyToSymbol", COPY_SYMBOL),
    hip("hipMemcpyToSymbol_spt", COPY_SYMBOL),
    queued("hipMemcpyToSymbolAsync", COPY_SYMBOL, 5),
    queued("hipMemcpyToSymbolAsync_spt", COPY_SYMBOL, 5),
    hip("hipMemcpyFromSymbol", COPY_SYMBOL),
    hip("hipMemcpyFromSymbol_spt", COPY_SYMBOL),
    queued("hipMemcpyFromSymbolAsync", COPY_SYMBOL, 5),
    queued("hipMemcpyFromSymbolAsync_spt", COPY_SYMBOL, 5),
    hip("hipMemcpyHtoD", UPLOAD),
    queued("hipMemcpyHtoDAsync", UPLOAD, 3),
    hip("hipMemcpyDtoH", DOWNLOAD),
    queued("hipMemcpyDtoHAsync", DOWNLOAD, 3),
    hip("hipMemcpyDtoD", ON_DEVICE),
    queued("hipMemcpyDtoDAsync", ON_DEVICE, 3),
    hip("hipMemcpyPeer", COPY_PEER),
    queued("hipMemcpyPeerAsync", COPY_PEER, 5),
    queued("hipLaunchKernel", Launch(Grid::Packed), 7),
    queued("hipLaunchKernel_spt", Launch(Grid::Packed), 7),
    queued("hipExtLaunchKernel", Launch(Grid::Packed), 7),
    queued("hipLaunchCooperativeKernel", Launch(Grid::Packed), 7),
    queued("hipLaunchCooperativeKernel_spt", Launch(Grid::Packed), 7),
    queued("hipModuleLaunchKernel", Launch(Grid::Groups), 8),
    queued("hipModuleLaunchCooperativeKernel", Launch(Grid::Groups), 8),
    queued("hipExtModuleLaunchKernel", Launch(Grid::Threads), 8),
    queued(EXT_LAUNCH, Launch(Grid::Threads), 8),
    hip("hipModuleGetFunction", GetFunction),
    hip("hipDeviceSynchronize", WAIT),
    hip("hipEventSynchronize", WAIT),
    queued("hipStreamSynchronize", WAIT, 0),
    queued("hipStreamSynchronize_spt", WAIT, 0),
    queued("hipStreamWaitEvent", WAIT, 0),
    queued("hipStreamWaitEvent_spt", WAIT, 0),
    acc("acc_init", Kind::DeviceInit),
    acc("acc_shutdown", Kind::DeviceShutdown),
    acc("GOACC_parallel_keyed", Kind::Compute),
    acc("GOACC_data_start", Kind::EnterData),
    acc("GOACC_data_end", Kind::ExitData),
    acc("GOACC_enter_data", Kind::EnterData),
    acc("GOACC_exit_data", Kind::ExitData),
    Function {
        meaning: EnterOrExitData,
        ..acc("GOACC_enter_exit_data", Kind::EnterData)
    },
    acc("GOACC_update", Kind::Update),
    acc("GOACC_wait", Kind::Wait),
    acc("acc_wait", Kind::Wait),
    acc("acc_wait_async", Kind::Wait),
    acc("acc_wait_all", Kind::Wait),
    acc("acc_wait_all_async", Kind::Wait),
];

impl Function {
    pub(super) fn shown_name(&self) -> &'static str {
        match self.name {
            EXT_LAUNCH => "hipExtModuleLaunchKernel",
            name => name,
        }
    }

    /// The HSA runtime's functions count only where HIP calls them.
    fn is_hsa(&self) -> bool {
        self.name.starts_with("hsa_")
    }

    pub(super) fn sought(&self) -> Sought {
        Sought {
            name: self.name,
            called_beside: self.is_hsa().then_some("hipLaunchKernel"),
        }
    }

    /// Whether an event that passes comes from its calls, or takes something from them.
    pub(super) fn is_needed(&self, filter: &Filter) -> bool {
        let passes = |kinds: &[Kind]| kinds.iter().any(|&it| filter.passes(self.source, it, None));
        let copies = [Kind::Upload, Kind::Download, Kind::Copy];
        match self.meaning {
            // Whichever construct comes first starts the device.
            _ if self.source == Source::OpenAcc && passes(&[Kind::DeviceInit]) => true,
            Plain(kind) | Transfer(Always(kind), ..) => passes(&[kind]),
            // Allocations give a free its size, and `hipMemcpyDefault` its direction.
            Alloc(..) | Free => passes(&[Kind::Alloc, Kind::Free]) || passes(&copies),
            Transfer(..) => passes(&copies),
            Launch(_) | GetFunction => passes(&[Kind::Launch]),
            EnterOrExitData => passes(&[Kind::EnterData, Kind::ExitData]),
        }
    }

    /// What the probe at its start does, in a library where its end is seen or not.
    pub(super) fn flags(&self, has_end: bool) -> u8 {
        let (always, with_end) = match self.meaning {
            _ if self.is_hsa() => return 0,
            Plain(Kind::Compute) => return 0,
            Alloc(..) => (CallCookie::HAS_OUTPUT, CallCookie::QUIET_START),
            Free => (0, CallCookie::QUIET_START),
            GetFunction => (
                CallCookie::QUIET_START | CallCookie::HAS_OUTPUT,
                CallCookie::HAS_NAME,
            ),
            EnterOrExitData => (CallCookie::HAS_KINDS, 0),
            Plain(_) | Transfer(..) | Launch(_) => (0, 0),
        };
        always
            | if has_end {
                with_end | CallCookie::HIDES_INNER
            } else {
                0
            }
    }
}
