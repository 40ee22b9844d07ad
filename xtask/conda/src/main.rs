//! What `micromamba create` does, for a machine that lacks it.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;
use rattler::install::{IndicatifReporter, Installer};
use rattler_conda_types::{Channel, ChannelConfig, MatchSpec, ParseStrictness, Subdir};
use rattler_repodata_gateway::Gateway;
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{VirtualPackageOverrides, VirtualPackages};

/// Create a prefix from conda-forge packages
#[derive(Parser)]
struct Options {
    #[arg(long)]
    prefix: PathBuf,
    /// Packages, such as clang=22.1.0
    #[arg(required = true)]
    packages: Vec<String>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let Options { prefix, packages } = Options::parse();
    let specs = packages
        .iter()
        .map(|package| MatchSpec::from_str(package, ParseStrictness::Lenient))
        .collect::<Result<Vec<_>, _>>()?;
    let config = ChannelConfig::default_with_root_dir(prefix.clone());
    let channel = Channel::from_str("conda-forge", &config)?;

    eprintln!("Looking up {} on conda-forge", packages.join(" "));
    let offered = Gateway::new()
        .query([channel], [Subdir::Linux64, Subdir::NoArch], specs.clone())
        .recursive(true)
        .await
        .context("cannot read conda-forge's index; check the network and HTTPS_PROXY")?;
    let machine = VirtualPackages::detect(&VirtualPackageOverrides::from_env(), None)?;
    let solution = resolvo::Solver.solve(SolverTask {
        specs,
        virtual_packages: machine.into_generic_virtual_packages().collect(),
        ..SolverTask::from_iter(&offered.repodata)
    })?;

    let bytes: u64 = solution
        .records
        .iter()
        .filter_map(|record| record.package_record.size)
        .sum();
    eprintln!(
        "Installing {} packages ({} MB to download, unless cached)",
        solution.records.len(),
        bytes / 1_000_000
    );
    Installer::new()
        .with_reporter(IndicatifReporter::builder().finish())
        .install(&prefix, solution.records)
        .await
        .with_context(|| format!("cannot fill {}", prefix.display()))?;
    Ok(())
}
