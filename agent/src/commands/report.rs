//! `profdrain report`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use clap::ValueEnum;
use tracing::info;

use super::options::DEFAULT_FOLDER;
use super::{Global, print};
use crate::events::Trace;
use crate::report::{self, Product, Report, Request};
use crate::text::Text;
use crate::upload::Location;

const DEFAULT_OUTPUT: &str = "profdrain-report";

/// Turn collected profiles into a coverage summary, lcov, Cobertura, HTML, or input for -fprofile-use
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain report profdrain-out
  profdrain report --format lcov --fail-under 80 unit-tests load-test > lcov.info
  profdrain report --format html -o coverage profdrain-out
  profdrain report --which-tests src/parse.c:42
  profdrain report s3://profiles/raw --service shop.web --after '1day ago' --format profdata
  git diff main...HEAD | profdrain report --patch - --fail-under 90
  profdrain report --format trace events.jsonl > trace.json")]
pub(super) struct Args {
    /// Folders that run, attach, snapshot, daemon or merge wrote, and buckets (s3://, gs://, az://,
    /// file://); for a trace, event files or - for stdin
    #[arg(value_name = "DIR|URL", default_value = DEFAULT_FOLDER)]
    inputs: Vec<PathBuf>,
    /// What to make
    #[arg(short, long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    /// The folder for html and profdata [default: profdrain-report], or a file in place of stdout
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    request: Request,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    /// A table for the host and one for each GPU target
    #[default]
    Summary,
    /// An lcov trace file
    Lcov,
    /// Cobertura XML, for code hosts and CI servers
    Cobertura,
    /// Pages of annotated source
    Html,
    /// For -fprofile-use: one file for the host and one for each GPU target
    Profdata,
    /// A timeline for Perfetto, from files that --events wrote
    Trace,
}

impl Format {
    fn name(self) -> String {
        let value = self.to_possible_value().expect("no format is hidden");
        value.get_name().into()
    }
}

pub(super) fn run(args: Args, global: &Global) -> anyhow::Result<ExitCode> {
    if matches!(args.format, Format::Profdata | Format::Trace)
        && let Some(flag) = args.request.flag_for_coverage()
    {
        let name = args.format.name();
        bail!("--format {name} works out no coverage; use {flag} with another format");
    }
    ensure!(
        global.json || !args.request.wants_segments(),
        "--segments adds to the output of --json; give both"
    );
    let folder = args.output.as_deref().unwrap_or(Path::new(DEFAULT_OUTPUT));
    let product = match args.format {
        Format::Summary => Product::Summary,
        Format::Lcov => Product::Lcov,
        Format::Cobertura => Product::Cobertura,
        Format::Html => Product::Html(folder),
        Format::Profdata => Product::Profdata(folder),
        Format::Trace => return trace(&args),
    };
    if matches!(args.format, Format::Lcov | Format::Cobertura) && args.output.is_none() {
        let (name, flag) = (args.format.name(), args.request.flag_for_summary());
        if let Some(flag) = global.json.then_some("--json").or(flag) {
            bail!(
                "{flag} and --format {name} both print on stdout; give the {name} a file with -o"
            );
        }
    }
    let shows_progress = !global.quiet && !global.verbose;
    let mut report = Report::answer(&args.inputs, product, &args.request, shows_progress)?;
    let shown = show(&mut report, &args, global);
    report.results.notes.tell();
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
        !args.request.chooses_runs(),
        "--format trace reads events, which cannot be chosen by run; give only the files that you want"
    );
    ensure!(
        !(args.inputs.iter().filter_map(|it| it.to_str())).any(Location::is_url),
        "a bucket has no events; give --format trace a file that --events wrote"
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
        (Format::Lcov | Format::Cobertura, None) => return print::bytes(&report.results.export),
        (Format::Lcov | Format::Cobertura, Some(_)) => std::mem::take(&mut report.results.export),
        (Format::Summary, Some(_)) => console::strip_ansi_codes(&report.to_string())
            .as_bytes()
            .into(),
        _ => Vec::new(),
    };
    // A patch that changes no code has an empty lcov, which must still replace an earlier one.
    let is_file = matches!(args.format, Format::Lcov) && report.has_coverage();
    if let Some(path) = (args.output.as_ref()).filter(|_| is_file || !content.is_empty()) {
        (report.results.written).push(report::write(path, |path| fs::write(path, content))?);
    }
    print::result(report, global)
}
