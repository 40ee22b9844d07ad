//! The archives, as other tools take them.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use profdrain_tests::{Scratch, Start};
use profdrain_toolchains::Toolchain;

use crate::dist::{self, Format, VERSION, image};

pub const ARCHIVES: [Format; 2] = [Format::Image, Format::Chart];

pub fn the_archives_are_reproducible_and_load(agent: &Path) -> Result<()> {
    let read =
        || -> Result<Vec<_>> { (ARCHIVES.iter().map(|it| Ok(fs::read(it.path()?)?))).collect() };
    let first = read()?;
    dist::build(&ARCHIVES, Some(agent))?;
    ensure!(first == read()?, "a second build has other bytes");

    let (scratch, archive) = (Scratch::new(), Format::Image.path()?);
    let skopeo = Toolchain::Kubernetes.prefix()?.join("usr/bin/skopeo");
    let source = format!("oci-archive:{}", archive.display());
    (scratch
        .command(skopeo)
        .args(["copy", "--insecure-policy", &source, "dir:copy"]))
    .succeed();
    let podman = || {
        let mut podman = scratch.command("podman");
        let folders = ["root", "runroot", "tmpdir"];
        podman
            .args(folders.map(|it| format!("--{it}={}", scratch.join(it).display())))
            .args(["--storage-driver=vfs", "--events-backend=none"]);
        podman
    };
    podman().args(["load", "--input"]).arg(archive).succeed();
    let name = format!("{}:{VERSION}", image::REPOSITORY);
    podman().args(["image", "exists", &name]).succeed();
    Ok(())
}
