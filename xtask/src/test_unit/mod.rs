//! `cargo xtask test-unit`: the shipped unit under systemd, on Debian's stock kernels. This program
//! boots each guest, and runs again inside it.

mod checks;
mod systemd;

use std::env;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use profdrain_tests::host;

use self::systemd::Systemd;
use crate::test_kernels::guest;
use crate::test_kernels::kernel::Kernel;

#[derive(clap::Args)]
pub struct Options {
    /// The kernels to boot, one after another
    #[arg(
        long = "kernel",
        value_delimiter = ',',
        default_value = "5.10,6.1,6.12,6.1-no-lsm"
    )]
    kernels: Vec<Kernel>,
    /// Where the soft GPU is, for this program in a guest
    #[arg(long, hide = true, value_name = "DIR")]
    inside: Option<PathBuf>,
    #[command(flatten)]
    guest: guest::Options,
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(built) = &options.inside {
        // It takes the whole machine over.
        ensure!(
            env::var_os(host::PORT_VARIABLE).is_some(),
            "--inside is for a guest"
        );
        checks::run(&Systemd::boot(), built);
        return Ok(());
    }
    guest::prepare(&options.kernels)?;
    let built = shlex::try_quote(&guest::built_dir()?.to_string_lossy())?.into_owned();
    let script = format!("{built}/xtask test-unit --inside {built}");
    options.kernels.iter().try_for_each(|&kernel| {
        eprintln!("== Booting Linux {kernel}");
        guest::run(kernel, &script, &options.guest, |line| println!("{line}"))
    })
}
