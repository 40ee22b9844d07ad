//! `profdrain symbolize`.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, BufReader, BufWriter, Read, StdoutLock};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use tracing::{error, warn};

use super::Global;
use crate::process::{CodeObjectUri, open_regular};
use crate::symbolize::{Addresses, DebugFiles, Frame, Printer, Storage, Style, Symbolizer};
use crate::text::Text;

const LONGEST_LINE: u64 = 16 << 20;

/// Print the function and source line of addresses in a binary, code object or cubin
#[derive(clap::Args)]
#[command(after_help = "Examples:
  profdrain symbolize ./app 0x1140 main+0x1c
  profdrain symbolize 'file:///opt/app#offset=8192&size=5120' 0x1904
  profdrain symbolize kernels.cubin saxpy+0x50
  profdrain symbolize --lines kernels.cubin")]
pub(crate) struct Args {
    /// An ELF file, or a code object's file:// URI
    file: OsString,
    /// 0xHEX, a decimal number or FUNCTION+0xHEX [default: read them from stdin]
    #[arg(value_name = "ADDR")]
    addresses: Vec<String>,
    /// Print every row of the line table with its inline chain
    #[arg(long, conflicts_with = "addresses")]
    lines: bool,
    /// Print linkage names as they are
    #[arg(long)]
    no_demangle: bool,
    /// Look for separate debug files here, before /usr/lib/debug
    #[arg(long, value_name = "DIR")]
    debug_file_directory: Vec<PathBuf>,
}

pub(crate) fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let name = Text::of(&args.file);
    let cannot_read = || format!("cannot read {name}");
    let (path, range) = locate(&args.file).with_context(cannot_read)?;
    let file = open_regular(&path).with_context(cannot_read)?;
    let debug_files = DebugFiles {
        binary: &path.canonicalize().unwrap_or(path),
        directories: &args.debug_file_directory,
        open: &open_regular,
    };
    let storage = Storage::default();

    let symbolizer =
        Symbolizer::open(&storage, &file, range, &debug_files).with_context(cannot_read)?;
    if !symbolizer.has_line_tables() {
        let flag = if symbolizer.image().is_cubin() {
            "-lineinfo"
        } else {
            "-g or -gline-tables-only"
        };
        let advice = format!("{name} has no line tables; build it with {flag}");
        ensure!(!args.lines, advice);
        warn!("{advice}");
    }

    let style = match (global.json, args.lines) {
        (true, _) => Style::Json,
        (false, true) => Style::Table,
        (false, false) => Style::Frames,
    };
    let out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let mut answers = Answers {
        symbolizer: &symbolizer,
        addresses: Addresses::new(&symbolizer),
        printer: Printer::new(out, style, !args.no_demangle),
        status: ExitCode::SUCCESS,
    };
    match answers.give(&args) {
        Err(cause) if is_broken_pipe(&cause) => Ok(answers.status),
        result => result.map(|()| answers.status),
    }
}

/// The file, offset and size that a path or a URI names.
fn locate(name: &OsStr) -> Result<(PathBuf, (u64, Option<u64>))> {
    let bytes = name.as_encoded_bytes();
    match CodeObjectUri::parse(bytes) {
        Some(CodeObjectUri::File { path, offset, size }) => Ok((path, (offset, size))),
        Some(CodeObjectUri::Memory { .. }) => {
            bail!("it is in a process's memory; use its copy in the output folder's objects/")
        }
        None if bytes.starts_with(b"file://") => bail!("a URI ends in #offset=N&size=N"),
        None => Ok((name.into(), (0, None))),
    }
}

struct Answers<'a> {
    symbolizer: &'a Symbolizer<'a>,
    addresses: Addresses<'a>,
    printer: Printer<'a, BufWriter<StdoutLock<'static>>>,
    status: ExitCode,
}

impl Answers<'_> {
    fn give(&mut self, args: &Args) -> Result<()> {
        if args.lines {
            self.for_rows()?;
        } else if args.addresses.is_empty() {
            self.for_stdin()?;
        }
        for word in &args.addresses {
            self.for_word(word)?;
        }
        Ok(self.printer.flush()?)
    }

    fn for_rows(&mut self) -> Result<()> {
        for row in self.symbolizer.rows().context("cannot read the lines")? {
            let address = self.addresses.show(row.start);
            let frames = (self.symbolizer.frames(row.start))
                .with_context(|| format!("cannot symbolize {address}"))?;
            (self.printer).print(&address, Some(row.end - row.start), &frames)?;
        }
        Ok(())
    }

    fn for_stdin(&mut self) -> Result<()> {
        let mut input = BufReader::with_capacity(1 << 16, io::stdin().lock());
        let mut line = Vec::new();
        loop {
            // Whoever writes the addresses may be waiting for the answers so far.
            if !input.buffer().contains(&b'\n') {
                self.printer.flush()?;
            }
            line.clear();
            match (&mut input)
                .take(LONGEST_LINE)
                .read_until(b'\n', &mut line)?
            {
                0 => return Ok(()),
                length => ensure!(
                    length as u64 != LONGEST_LINE,
                    "a line of stdin is over 16 MiB"
                ),
            }
            let text = String::from_utf8_lossy(&line);
            for word in text.trim_start_matches('\u{feff}').split_whitespace() {
                self.for_word(word)?;
            }
        }
    }

    /// A word that fails still gets its `??`, so that answers stay in step with questions.
    fn for_word(&mut self, word: &str) -> io::Result<()> {
        let frames = match self.addresses.parse(word) {
            Ok(Some(address)) => self.symbolizer.frames(address).map_err(Into::into),
            Ok(None) => Ok(vec![Frame::default()]),
            Err(cause) => Err(anyhow::Error::new(cause)),
        };
        let frames = frames.unwrap_or_else(|cause| {
            error!("cannot symbolize {}: {cause:#}", Text::of(word));
            self.status = ExitCode::FAILURE;
            vec![Frame::default()]
        });
        self.printer.print(word, None, &frames)
    }
}

fn is_broken_pipe(cause: &anyhow::Error) -> bool {
    (cause.downcast_ref::<io::Error>()).is_some_and(|io| io.kind() == io::ErrorKind::BrokenPipe)
}
