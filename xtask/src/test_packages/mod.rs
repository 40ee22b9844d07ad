//! `cargo xtask test-packages`. Like a test, a check panics where it is not met.

mod container;
mod service;
mod targets;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use profdrain_tests::Start;

use self::container::Container;
use crate::dist::{self, Format};
use crate::workspace::{self, Run};

#[derive(clap::Args)]
pub struct Options {
    /// Run only the checks whose names have one of these
    #[arg(default_value = "", hide_default_value = true)]
    words: Vec<String>,
    /// Pack this profdrain instead of building one
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

enum Check {
    OfFiles(fn() -> Result<()>),
    /// Each gets a container that is freshly booted.
    Booted(fn(&Container)),
}

const CHECKS: [(&str, Check); 7] = [
    (
        "every package is complete",
        Check::OfFiles(every_package_is_complete),
    ),
    ("lintian finds nothing", Check::OfFiles(lintian)),
    (
        "the .deb starts a service that collects",
        Check::Booted(service::the_deb_starts_a_service_that_collects),
    ),
    (
        "the .rpm starts a service that collects",
        Check::Booted(service::the_rpm_starts_a_service_that_collects),
    ),
    (
        "the service reloads, recovers and is removed",
        Check::Booted(service::the_service_reloads_recovers_and_is_removed),
    ),
    (
        "the tarball's systemd-run line and unit collect",
        Check::Booted(service::the_tarballs_recipes_collect),
    ),
    (
        "the unit needs each of its capabilities",
        Check::Booted(service::the_unit_needs_each_of_its_capabilities),
    ),
];

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        geteuid().is_root(),
        "test-packages boots a container, and so needs root"
    );
    let checks: Vec<_> = (CHECKS.iter())
        .filter(|(name, _)| options.words.iter().any(|word| name.contains(word)))
        .collect();
    ensure!(
        !checks.is_empty(),
        "no check has one of {:?} in its name",
        options.words
    );
    dist::build(
        &[Format::Deb, Format::Rpm, Format::Tar],
        options.agent.as_deref(),
    )?;
    workspace::cargo("build").arg("--package=softgpu").run()?;
    for (name, check) in &checks {
        eprintln!("Checking: {name}");
        match check {
            Check::OfFiles(check) => check()?,
            Check::Booted(check) => check(&Container::boot()?),
        }
    }
    eprintln!("Passed {} of {}", checks.len(), CHECKS.len());
    Ok(())
}

fn every_package_is_complete() -> Result<()> {
    let expected = [
        "bin/profdrain",
        "etc/profdrain/config.toml",
        "share/bash-completion/completions/profdrain",
        "share/doc/profdrain/docs/service.md",
        "share/fish/vendor_completions.d/profdrain.fish",
        "share/man/man1/profdrain.1.gz",
        "share/man/man1/profdrain-daemon.1.gz",
        "share/man/man1/profdrain-run.1.gz",
        "/_profdrain",
        "/profdrain.service",
    ];
    for (format, lister, option, licence) in [
        (Format::Deb, "dpkg-deb", "--contents", "/copyright"),
        (Format::Rpm, "rpm", "-qlp", "/LICENSE-MIT"),
        (Format::Tar, "tar", "-tf", "/LICENSE-MIT"),
    ] {
        let listed = Command::new(lister)
            .arg(option)
            .arg(format.path()?)
            .succeed();
        for file in expected.iter().chain([&licence]) {
            let is_there = listed.stdout.lines().any(|line| line.ends_with(file));
            ensure!(is_there, "{file} is missing: {listed}");
        }
        ensure!(
            !listed.stdout.contains("keep-links"),
            "a hidden command has a man page: {listed}"
        );
    }
    Ok(())
}

fn lintian() -> Result<()> {
    Command::new("lintian")
        .args(["--allow-root", "--fail-on=error,warning"])
        .arg(Format::Deb.path()?)
        .run()
}
