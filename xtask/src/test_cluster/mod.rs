//! `cargo xtask test-cluster`. Like a test, a check panics where it is not met.

mod node;
mod pods;
mod release;
mod rights;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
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

type Check = (&'static str, fn(&Node) -> Result<()>);

const CHECKS: [Check; 1] = [(
    "the chart needs each of its capabilities",
    rights::the_chart_needs_each_of_its_capabilities,
)];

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
    dist::build(&[Format::Image, Format::Chart], options.agent.as_deref())?;
    workspace::cargo("build").arg("--package=softgpu").run()?;
    let archives = TempDir::with_prefix("profdrain-images-")?;
    let mut images = pods::build_images(archives.path())?;
    images.push(Format::Image.path()?);

    eprintln!("Starting the cluster");
    let node = Node::boot(&images)?;
    node.create_namespace(release::NAMESPACE);
    for (name, check) in &checks {
        eprintln!("Checking: {name}");
        check(&node)?;
    }
    eprintln!("Passed {} of {}", checks.len(), CHECKS.len());
    Ok(())
}
