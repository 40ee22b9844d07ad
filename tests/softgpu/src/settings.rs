//! What the launcher tells the preloaded library, through the environment.

pub const ARCH_VARIABLE: &str = "SOFTGPU_ARCH";
pub const GPUS_VARIABLE: &str = "SOFTGPU_GPUS";
pub const LOG_READS_VARIABLE: &str = "SOFTGPU_LOG_READS";
pub const FAILED_READS_VARIABLE: &str = "SOFTGPU_FAILED_READS";
pub const NO_DEBUGGER_VARIABLE: &str = "SOFTGPU_NO_DEBUGGER";
pub const HANG_AT_VARIABLE: &str = "SOFTGPU_HANG_AT";
pub const STOP_AFTER_VARIABLE: &str = "SOFTGPU_STOP_AFTER";

/// The exit status of every failure of the soft GPU itself, as `env` and `timeout` use it.
pub const FAILURE_STATUS: u8 = 125;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Arch {
    Gfx90a,
    Gfx942,
}
