//! The machine that the driver describes under /sys: node 0 is the CPU, and each further node a
//! small discrete GPU on PCIe.

use std::env;

use clap::ValueEnum;

use crate::fault::fail;
use crate::settings::{ARCH_VARIABLE, Arch, GPUS_VARIABLE};

pub const ROOT: &str = "/sys/devices/virtual/kfd/kfd/topology/";
pub const MEMORY_BYTES: u64 = 16 << 30;

/// Flat addresses from these bases reach a workgroup's LDS and a lane's private memory.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const PRIVATE_APERTURE: u64 = 2 << 48;
pub const APERTURE_MASK: u64 = 0xffff_ffff;
/// The first and the last address of global memory.
pub const GLOBAL_APERTURE: [u64; 2] = [0x10000, (1 << 47) - 1];

const FIRST_RENDER_MINOR: u32 = 128;
const SYSTEM_HEAP: u64 = 0;
/// Memory that the CPU cannot see. The runtime maps it PROT_NONE.
const PRIVATE_FRAME_BUFFER_HEAP: u64 = 2;
const GPU_DATA_CACHE: u64 = 1 | 8;
const PCIE_LINK: u64 = 2;
const AQL_DOORBELLS: u64 = 2 << 12;
const DEBUG_TRAPS: u64 = 1 << 15;
const DEBUGGABLE_FIRMWARE: u64 = 1 << 29;

type Properties = Vec<(&'static str, u64)>;

#[derive(Clone, Copy)]
pub struct Machine {
    pub arch: Arch,
    pub gpus: u32,
}

pub fn gpu_id(node: u32) -> u32 {
    if node == 0 { 0 } else { 1000 + node }
}

impl Machine {
    pub fn get() -> Self {
        let arch = env::var(ARCH_VARIABLE)
            .ok()
            .and_then(|name| Arch::from_str(&name, false).ok());
        let gpus = env::var(GPUS_VARIABLE)
            .ok()
            .and_then(|count| count.parse().ok());
        let (Some(arch), Some(gpus)) = (arch, gpus) else {
            fail(format_args!(
                "{ARCH_VARIABLE} or {GPUS_VARIABLE} is lost; run `softgpu -- CMD`"
            ))
        };
        Self { arch, gpus }
    }

    pub fn has_render_node(self, minor: u32) -> bool {
        (FIRST_RENDER_MINOR..FIRST_RENDER_MINOR + self.gpus).contains(&minor)
    }

    pub fn pci_device_id(self) -> u32 {
        match self.arch {
            Arch::Gfx90a => 0x740f,
            Arch::Gfx942 => 0x74a1,
        }
    }

    /// The contents of the file at `path` below [`ROOT`].
    pub fn file(self, path: &str) -> Option<String> {
        let properties = match path.split('/').collect::<Vec<_>>()[..] {
            ["generation_id"] => return Some("1\n".into()),
            ["system_properties"] => {
                vec![("platform_oem", 0), ("platform_id", 0), ("platform_rev", 0)]
            }
            ["nodes", node, ref rest @ ..] => {
                let node = node.parse().ok().filter(|&node| node <= self.gpus)?;
                match rest {
                    ["gpu_id"] => return Some(format!("{}\n", gpu_id(node))),
                    ["properties"] if node == 0 => cpu(),
                    ["properties"] => self.gpu(node),
                    ["mem_banks", "0", "properties"] => memory_bank(node),
                    ["caches", "0", "properties"] if node != 0 => level_one_cache(node),
                    ["io_links", "0", "properties"] if node != 0 => link_to_cpu(node),
                    _ => return None,
                }
            }
            _ => return None,
        };
        Some(
            properties
                .iter()
                .map(|(name, value)| format!("{name} {value}\n"))
                .collect(),
        )
    }

    /// A GPU's property, or 0 if it states none of that name.
    pub fn property(self, node: u32, name: &str) -> u64 {
        let mut properties = self.gpu(node).into_iter();
        properties.find(|it| it.0 == name).map_or(0, |it| it.1)
    }

    fn gpu(self, node: u32) -> Properties {
        let target_version = match self.arch {
            Arch::Gfx90a => 90010,
            Arch::Gfx942 => 90402,
        };
        vec![
            ("cpu_cores_count", 0),
            ("simd_count", 16),
            ("mem_banks_count", 1),
            ("caches_count", 1),
            ("io_links_count", 1),
            ("simd_id_base", first_simd(node)),
            ("max_waves_per_simd", 8),
            ("lds_size_in_kb", 64),
            ("wave_front_size", 64),
            ("array_count", 1),
            ("simd_arrays_per_engine", 1),
            ("cu_per_simd_array", 4),
            ("simd_per_cu", 4),
            ("max_slots_scratch_cu", 32),
            ("gfx_target_version", target_version),
            ("vendor_id", 0x1002),
            ("device_id", self.pci_device_id().into()),
            ("location_id", u64::from(node) << 8),
            ("drm_render_minor", (FIRST_RENDER_MINOR + node - 1).into()),
            ("num_sdma_engines", 2),
            ("num_sdma_queues_per_engine", 8),
            ("num_cp_queues", 24),
            ("max_engine_clk_fcompute", 1000),
            ("fw_version", 78),
            (
                "capability",
                AQL_DOORBELLS | DEBUG_TRAPS | DEBUGGABLE_FIRMWARE,
            ),
            ("sdma_fw_version", 8),
            ("unique_id", gpu_id(node).into()),
            ("num_xcc", 1),
        ]
    }
}

fn cpu() -> Properties {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    vec![
        ("cpu_cores_count", cores as u64),
        ("simd_count", 0),
        ("mem_banks_count", 1),
        ("caches_count", 0),
        // A link from the CPU tells HIP that it may touch GPU memory (a large BAR).
        ("io_links_count", 0),
        ("cpu_core_id_base", 0),
        ("max_engine_clk_ccompute", 1000),
    ]
}

fn memory_bank(node: u32) -> Properties {
    let heap = if node == 0 {
        SYSTEM_HEAP
    } else {
        PRIVATE_FRAME_BUFFER_HEAP
    };
    vec![
        ("heap_type", heap),
        ("size_in_bytes", MEMORY_BYTES),
        ("width", 64),
        ("mem_clk_max", 1000),
    ]
}

fn first_simd(node: u32) -> u64 {
    0x8000_0000 + u64::from(node) * 0x1000
}

/// ROCm 7 aborts on a GPU that describes no cache.
fn level_one_cache(node: u32) -> Properties {
    vec![
        ("processor_id_low", first_simd(node)),
        ("level", 1),
        ("size", 16),
        ("cache_line_size", 64),
        ("type", GPU_DATA_CACHE),
    ]
}

fn link_to_cpu(node: u32) -> Properties {
    vec![
        ("type", PCIE_LINK),
        ("node_from", node.into()),
        ("node_to", 0),
        ("weight", 20),
        ("flags", 1),
    ]
}
