//! `cargo xtask test-cluster`. Like a test, a check panics where it is not met.

mod bucket;
mod gateway;
mod image;
mod node;
mod pods;
mod release;
mod rights;

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use profdrain_toolchains::Toolchain;
use tempfile::TempDir;

use self::node::Node;
use crate::dist::{self, Format};
use crate::workspace::{self, Run};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the checks whose names have one of these
    #[arg(default_value = "", hide_default_value = true)]
    words: Vec<String>,
    /// Put this profdrain into the image instead of building one
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

/// Each gets the agent that is in the image.
enum Check {
    OfFiles(fn(&Path) -> Result<()>),
    /// These share one cluster.
    InCluster(fn(&Node, &Path) -> Result<()>),
}

const CHECKS: [(&str, Check); 3] = [
    (
        "the archives are reproducible, and load",
        Check::OfFiles(image::the_archives_are_reproducible_and_load),
    ),
    (
        "killed pods leave their lines in the bucket",
        Check::InCluster(bucket::killed_pods_leave_their_lines),
    ),
    (
        "the chart needs each of its capabilities",
        Check::InCluster(|node, _| rights::the_chart_needs_each_of_its_capabilities(node)),
    ),
];

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "test-cluster runs containers, and so needs root"
    );
    let checks: Vec<_> = (CHECKS.iter())
        .filter(|(name, _)| options.words.iter().any(|word| name.contains(word)))
        .collect();
    ensure!(
        !checks.is_empty(),
        "no check has one of {:?} in its name",
        options.words
    );
    let agent = dist::agent(options.agent.as_deref())?;
    dist::build(&image::ARCHIVES, Some(&agent))?;
    let mut node = None;
    for (name, check) in &checks {
        eprintln!("Checking: {name}");
        match (check, &node) {
            (Check::OfFiles(check), _) => check(&agent)?,
            (Check::InCluster(check), Some(node)) => check(node, &agent)?,
            (Check::InCluster(check), None) => check(node.insert(boot()?), &agent)?,
        }
    }
    eprintln!("Passed {} of {}", checks.len(), CHECKS.len());
    Ok(())
}

/// Whatever must be fetched or built comes first, since no route leads out of the node's network.
fn boot() -> Result<Node> {
    workspace::cargo("build").arg("--package=softgpu").run()?;
    Toolchain::Seaweedfs.prefix()?;
    let archives = TempDir::with_prefix("profdrain-images-")?;
    let mut images = pods::build_images(archives.path())?;
    images.push(Format::Image.path()?);
    let node = Node::boot(&images)?;
    node.create_namespace(release::NAMESPACE);
    Ok(node)
}
