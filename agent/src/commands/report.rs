//! `profdrain report`.

use std::fs;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::ensure;
use tracing::{error, info, warn};

use super::options::DEFAULT_FOLDER;
use super::{Global, print};
use crate::events::Trace;
use crate::report::{self, Product, Report, Sources};
use crate::symbolize::profile_name;
use crate::text::Text;

const DEFAULT_OUTPUT: &str = "profdrain-report";

/// Turn collected profiles into a coverage summary, lcov, HTML, or input for -fprofile-use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain report profdrain-out
  profdrain report --format lcov --fail-under 80 unit-tests load-test > lcov.info
  profdrain report --format html -o coverage profdrain-out
  profdrain report --format trace events.jsonl > trace.json")]
pub(super) struct Args {
    /// Folders that run, attach, snapshot or daemon wrote; for a trace, event files or - for stdin
    #[arg(value_name = "DIR", default_value = DEFAULT_FOLDER)]
    inputs: Vec<PathBuf>,
    /// What to make
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The folder for html and profdata [default: profdrain-report], or a file in place of stdout
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Fail if the line coverage of the host or of a GPU target is below this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under: Option<f64>,
    #[command(flatten)]
    sources: Sources,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// A table for the host and one for each GPU target
    #[default]
    Summary,
    /// An lcov trace file
    Lcov,
    /// Pages of annotated source
    Html,
    /// For -fprofile-use: one file for the host and one for each GPU target
    Profdata,
    /// A timeline for Perfetto, from files that --events wrote
    Trace,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    (number.filter(|number| (0.0..=100.0).contains(number))).ok_or("give a number from 0 to 100")
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    let folder = args.output.as_deref().unwrap_or(Path::new(DEFAULT_OUTPUT));
    let product = match args.format {
        Format::Summary => Product::Summary,
        Format::Lcov => Product::Lcov,
        Format::Html => Product::Html(folder),
        Format::Profdata => Product::Profdata(folder),
        Format::Trace => return trace(&args),
    };
    ensure!(
        !(args.format == Format::Lcov && global.json && args.output.is_none()),
        "--json and --format lcov both print on stdout; give the lcov a file with -o"
    );
    ensure!(
        !(args.format == Format::Profdata && args.fail_under.is_some()),
        "--format profdata works out no coverage; use --fail-under with another format"
    );
    let shows_progress = !global.quiet && !global.verbose;
    let mut report = Report::make(&args.inputs, product, &args.sources, shows_progress)?;
    if let Some(least) = args.fail_under {
        report.require(least);
    }
    let shown = show(&mut report, &args, global);
    report
        .results
        .notes
        .warnings
        .iter()
        .for_each(|note| warn!("{note}"));
    report
        .results
        .notes
        .errors
        .iter()
        .for_each(|note| error!("{note}"));
    shown?;
    for file in &report.results.written {
        info!("wrote {}", Text::of(file));
    }
    Ok(ExitCode::from(u8::from(
        !report.results.notes.errors.is_empty(),
    )))
}

fn trace(args: &Args) -> anyhow::Result<ExitCode> {
    ensure!(
        args.fail_under.is_none(),
        "--format trace works out no coverage; use --fail-under with another format"
    );
    let trace = Trace::of(&args.inputs)?;
    match &args.output {
        Some(path) => {
            let file = report::write(path, |path| fs::write(path, &trace.json))?;
            info!("wrote {}; ui.perfetto.dev opens it", Text::of(&file));
        }
        None => print::bytes(&trace.json)?,
    }
    Ok(ExitCode::from(u8::from(!trace.is_whole)))
}

fn show(report: &mut Report, args: &Args, global: &Global) -> anyhow::Result<()> {
    let content = match (args.format, &args.output) {
        (Format::Lcov, None) => return print::bytes(&report.results.lcov),
        (Format::Lcov, Some(_)) => std::mem::take(&mut report.results.lcov),
        (Format::Summary, Some(_)) => console::strip_ansi_codes(&report.to_string())
            .as_bytes()
            .into(),
        _ => Vec::new(),
    };
    if let Some(path) = args.output.as_ref().filter(|_| !content.is_empty()) {
        (report.results.written).push(report::write(path, |path| fs::write(path, content))?);
    }
    print::result(report, global)
}

/// What `llvm-cov --Xdemangler` expects: a name a line, in and out.
pub(super) fn demangle() -> anyhow::Result<ExitCode> {
    let mut names = String::new();
    for name in io::stdin().lock().split(b'\n') {
        names += &(profile_name(&name?) + "\n");
    }
    print::bytes(names.as_bytes()).map(|()| ExitCode::SUCCESS)
}
