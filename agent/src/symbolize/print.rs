//! Frames as llvm-symbolizer prints them, or as JSON.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};

use serde::Serialize;

use super::{Frame, demangle};
use crate::text::Text;

const JSON_VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub(crate) enum Style {
    /// Two lines a frame, and an empty line after an address.
    Frames,
    /// One line an address.
    Table,
    Json,
}

#[derive(Serialize)]
struct JsonAddress<'a> {
    version: u32,
    address: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    size: Option<u64>,
    frames: Vec<JsonFrame<'a>>,
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    function: Option<Cow<'a, str>>,
    linkage_name: Option<Cow<'a, str>>,
    file: Option<Cow<'a, str>>,
    line: u32,
    column: u32,
    discriminator: u32,
    start_line: u32,
}

pub(crate) struct Printer<'a, W> {
    out: W,
    style: Style,
    demangles: bool,
    /// Demangling and escaping cost more than finding a frame, so each is done once.
    functions: HashMap<&'a [u8], String>,
    files: HashMap<&'a [u8], String>,
}

impl<'a, W: Write> Printer<'a, W> {
    pub(crate) fn new(out: W, style: Style, demangles: bool) -> Self {
        Self {
            out,
            style,
            demangles,
            functions: HashMap::new(),
            files: HashMap::new(),
        }
    }

    /// `size` is that of a row of the line table.
    pub(crate) fn print(
        &mut self,
        address: &str,
        size: Option<u64>,
        frames: &[Frame<'a>],
    ) -> io::Result<()> {
        let demangles = self.demangles;
        let spell = |name| {
            if demangles {
                demangle(name)
            } else {
                Cow::Borrowed(name)
            }
        };
        if let Style::Json = self.style {
            let frames = frames.iter().map(|frame| JsonFrame {
                function: known(&spell(frame.function)).map(|name| name.into_owned().into()),
                linkage_name: known(frame.function),
                file: known(frame.file),
                line: frame.line,
                column: frame.column,
                discriminator: frame.discriminator,
                start_line: frame.start_line,
            });
            let result = JsonAddress {
                version: JSON_VERSION,
                address,
                size,
                frames: frames.collect(),
            };
            serde_json::to_writer(&mut self.out, &result)?;
            return writeln!(self.out);
        }
        for (depth, frame) in frames.iter().enumerate() {
            let function = (self.functions.entry(frame.function))
                .or_insert_with(|| shown(&spell(frame.function)));
            let file = (self.files.entry(frame.file)).or_insert_with(|| shown(frame.file));
            let Frame { line, column, .. } = frame;
            if let Style::Frames = self.style {
                writeln!(self.out, "{function}\n{file}:{line}:{column}")?;
            } else {
                let before = if depth == 0 { address } else { " (inlined by)" };
                write!(self.out, "{before} {function} at {file}:{line}:{column}")?;
            }
        }
        writeln!(self.out)
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

fn known(text: &[u8]) -> Option<Cow<'_, str>> {
    (!text.is_empty()).then(|| String::from_utf8_lossy(text))
}

fn shown(text: &[u8]) -> String {
    Text(if text.is_empty() { b"??" } else { text }).to_string()
}
