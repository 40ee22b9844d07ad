//! From a stream of events to the Trace Event format, which Perfetto opens.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tracing::{error, warn};

use super::line::VERSION;
use crate::text::Text;

/// The longest event is that of a kernel with a very long name.
const MAX_LINE_BYTES: u64 = 16 << 20;
const HOW_TO_MAKE: &str = "give a file that `profdrain run --events FILE` wrote";

#[derive(Deserialize)]
struct Event {
    version: u32,
    event: String,
    monotonic_ns: u64,
    pid: i32,
    tid: i32,
    source: String,
    duration_ns: Option<u64>,
    #[serde(flatten)]
    details: Map<String, Value>,
}

pub(crate) struct Trace {
    pub(crate) json: Vec<u8>,
    /// Whether every file could be used.
    pub(crate) is_whole: bool,
    entries: usize,
    /// By time, pid, thread and kind.
    unfinished: BTreeMap<(u64, i32, i32, String), Event>,
}

impl Trace {
    /// `-` is stdin. It fails only if no file has an event.
    pub(crate) fn of(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut trace = Self {
            json: br#"{"displayTimeUnit":"ns","traceEvents":["#.into(),
            is_whole: true,
            entries: 0,
            unfinished: BTreeMap::new(),
        };
        let mut failures: Vec<_> = paths
            .iter()
            .filter_map(|path| trace.read(path).err())
            .collect();
        for (.., mut start) in std::mem::take(&mut trace.unfinished) {
            start.details.insert("unfinished".into(), true.into());
            trace.put(&start.event.clone(), start);
        }
        let fatal = failures.pop_if(|_| trace.entries == 0);
        failures.iter().for_each(|cause| error!("{cause:#}"));
        trace.is_whole = failures.is_empty();
        trace.json.extend(b"\n]}\n");
        fatal.map_or(Ok(trace), Err)
    }

    fn read(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = Text::of(path);
        let unreadable = |cause: io::Error| anyhow!("cannot read {name}: {cause}; {HOW_TO_MAKE}");
        let mut input: Box<dyn BufRead> = match path == Path::new("-") {
            true => Box::new(io::stdin().lock()),
            false => Box::new(BufReader::new(File::open(path).map_err(unreadable)?)),
        };
        let (mut events, mut dropped, mut others) = (0, 0_u64, 0);
        let (mut first_other, mut cut) = (None, None);
        let mut line = Vec::new();
        for number in 1_u64.. {
            line.clear();
            let len = (input
                .by_ref()
                .take(MAX_LINE_BYTES)
                .read_until(b'\n', &mut line))
            .map_err(unreadable)?;
            if len == 0 {
                break;
            }
            ensure!(
                (len as u64) < MAX_LINE_BYTES,
                "line {number} of {name} is too long for an event; {HOW_TO_MAKE}"
            );
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
            match parse(text).with_context(|| format!("cannot use line {number} of {name}"))? {
                Some(event) => {
                    events += 1;
                    if event.event == "events_dropped" {
                        let count = event.details.get("count").and_then(Value::as_u64);
                        dropped = dropped.saturating_add(count.unwrap_or(0));
                    }
                    self.add(event);
                }
                None if text.trim_ascii().is_empty() => {}
                None if !text.ends_with(b"\n") => cut = Some(number),
                None => {
                    others += 1;
                    first_other.get_or_insert(number);
                }
            }
        }
        ensure!(events > 0, "{name} has no events; {HOW_TO_MAKE}");
        if let Some(first) = first_other {
            warn!(
                "{name}: left out what is not an event: {others} of the lines, the first being line {first}; --events FILE keeps events apart from a program's output"
            );
        }
        if let Some(number) = cut {
            warn!(
                "{name}: the last line, {number}, is cut short and left out; if profdrain is still writing, run this again when it has ended"
            );
        }
        if dropped > 0 {
            warn!(
                "{name}: {dropped} events were dropped as it was written; write them to a local file, or choose fewer with --event-filter"
            );
        }
        Ok(())
    }

    /// An end repeats its start's fields, so a span needs the end alone.
    fn add(&mut self, event: Event) {
        let name = event.event.clone();
        if let ("process_start" | "process_exec", Some(label)) = (&*name, event.details.get("name"))
        {
            self.push(json!({ "ph": "M", "name": "process_name", "pid": event.pid, "args": { "name": label } }));
        }
        let stem = (name.strip_suffix("_start").or(name.strip_suffix("_end"))).unwrap_or(&name);
        let key = (event.start(), event.pid, event.tid, stem.to_owned());
        if event.duration_ns.is_some() {
            self.unfinished.remove(&key);
            self.put(stem, event);
        } else if name.ends_with("_start") && event.source != "agent" {
            self.unfinished.insert(key, event);
        } else {
            self.put(&name, event);
        }
    }

    fn put(&mut self, name: &str, event: Event) {
        let microseconds = |nanoseconds: u64| nanoseconds as f64 / 1000.0;
        let name = match event
            .details
            .get("kernel_demangled")
            .and_then(Value::as_str)
        {
            Some(kernel) => format!("{name} {kernel}"),
            None => name.into(),
        };
        let mut entry = json!({
            "name": name, "cat": event.source, "pid": event.pid, "tid": event.tid,
            "ts": microseconds(event.start()), "args": event.details,
        });
        match event.duration_ns {
            Some(duration) => {
                (entry["ph"], entry["dur"]) = ("X".into(), microseconds(duration).into());
            }
            None => {
                let scope = if event.source == "agent" { "p" } else { "t" };
                (entry["ph"], entry["s"]) = ("i".into(), scope.into());
            }
        }
        self.push(entry);
    }

    fn push(&mut self, entry: Value) {
        self.json
            .extend(if self.entries == 0 { "\n" } else { ",\n" }.bytes());
        serde_json::to_writer(&mut self.json, &entry).expect("a value can always be written");
        self.entries += 1;
    }
}

impl Event {
    fn start(&self) -> u64 {
        self.monotonic_ns
            .saturating_sub(self.duration_ns.unwrap_or(0))
    }
}

/// `None` for a line that is not an event.
fn parse(line: &[u8]) -> anyhow::Result<Option<Event>> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
        #[serde(rename = "event")]
        _event: String,
    }
    let event = serde_json::from_slice::<Event>(line).ok();
    let version = (event.as_ref().map(|it| it.version))
        .or_else(|| Some(serde_json::from_slice::<Versioned>(line).ok()?.version));
    if let Some(version) = version {
        ensure!(
            version <= VERSION,
            "it has version {version}, and this profdrain reads up to {VERSION}; upgrade profdrain"
        );
    }
    Ok(event)
}
