//! `cargo xtask toolchain`.

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use profdrain_toolchains::Toolchain;

#[derive(clap::Args)]
pub struct Options {
    #[arg(required = true, value_parser = PossibleValuesParser::new(Toolchain::ALL.iter().map(|toolchain| toolchain.name())))]
    names: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    for name in &options.names {
        for toolchain in Toolchain::ALL
            .iter()
            .filter(|toolchain| toolchain.name() == *name)
        {
            println!("{}", toolchain.prefix()?.display());
        }
    }
    Ok(())
}
