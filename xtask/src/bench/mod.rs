//! `cargo xtask bench`: each figure is a ratio to a peer that ran in turns with it.

mod comparison;
mod sampling;

use std::fs;
use std::path::{self, PathBuf};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use tempfile::TempDir;

use crate::workspace::{self, Run};
use comparison::Comparison;

type Measure = fn(&Bench) -> Result<Vec<Comparison>>;

const ROWS: &[(&str, Measure)] = &[
    ("sample", sampling::overhead),
    ("symbolize", sampling::symbolize),
    ("sample-pgo", sampling::rebuilt_speed),
];

#[derive(clap::Args)]
pub struct Options {
    /// The rows to measure [default: all]
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.0)))]
    rows: Vec<String>,
    /// How often each contender runs, after a run that warms it up
    #[arg(long, default_value_t = 21, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// Measure this profdrain, such as an installed one [default: an optimised build]
    #[arg(long, value_name = "PATH")]
    agent: Option<PathBuf>,
}

/// What a row has to work with.
struct Bench {
    /// An optimised `profdrain`.
    agent: PathBuf,
    /// The row's own, empty at first.
    folder: TempDir,
    runs: usize,
}

impl Bench {
    /// Each contender's results, by round. The order rotates, so that none always follows another.
    fn interleave<T, const N: usize>(
        &self,
        contenders: [&dyn Fn() -> Result<T>; N],
    ) -> Result<[Vec<T>; N]> {
        let mut results = [const { Vec::new() }; N];
        for round in 0..=self.runs {
            for index in (0..N).map(|turn| (round + turn) % N) {
                let result = contenders[index]()?;
                results[index].extend((round > 0).then_some(result));
            }
        }
        Ok(results)
    }
}

pub fn run(options: &Options) -> Result<()> {
    let agent = match &options.agent {
        Some(agent) => path::absolute(agent)?,
        None => {
            (workspace::cargo("build").args(["--release", "--package", "profdrain"])).run()?;
            workspace::target_dir()?.join("release/profdrain")
        }
    };
    let load = fs::read_to_string("/proc/loadavg")?;
    let mut comparisons = Vec::new();
    for (name, measure) in ROWS {
        if options.rows.is_empty() || options.rows.iter().any(|row| row == name) {
            eprintln!("Measuring {name}");
            comparisons.extend(measure(&Bench {
                agent: agent.clone(),
                folder: TempDir::with_prefix("profdrain-bench-")?,
                runs: options.runs.into(),
            })?);
        }
    }
    println!(
        "Medians of {} runs; the load average was {} at the start.\n",
        options.runs,
        load.split(' ').next().unwrap_or_default()
    );
    println!("{}", comparison::HEADING);
    for comparison in comparisons {
        println!("{comparison}");
    }
    Ok(())
}
