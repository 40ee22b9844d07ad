//! Messages on stderr. `error!` and `warn!` always name a cause, `info!` is the ordinary progress
//! that `-q` hides, and `debug!` is a step that `-v` shows.

use std::fmt;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::{SigSet, SigmaskHow};
use tracing::{Event, Level, Subscriber};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::registry::LookupSpan;

/// Lines that may wait for a stalled stderr before further ones are dropped.
const QUEUED_LINES: usize = 4096;

const READY: &str = "ready";

static FOR_JOURNAL: AtomicBool = AtomicBool::new(false);

/// Writes the queued lines when dropped.
pub(crate) struct Log {
    _queue: Option<WorkerGuard>,
}

/// With `queued`, a thread does the writing, so that a stalled terminal cannot delay a release.
pub(crate) fn start(level: Level, queued: bool) -> Log {
    let (writer, queue) = if queued {
        let (writer, guard) = without_signals(|| {
            NonBlockingBuilder::default()
                .buffered_lines_limit(QUEUED_LINES)
                .finish(io::stderr())
        });
        (BoxMakeWriter::new(writer), Some(guard))
    } else {
        (BoxMakeWriter::new(io::stderr), None)
    };
    tracing_subscriber::fmt()
        .with_max_level(level)
        .log_internal_errors(false)
        .event_format(Line)
        .with_writer(writer)
        .init();
    Log { _queue: queue }
}

/// The line that scripts wait for, which even `-q` does not hide.
pub(crate) fn say_ready(detail: fmt::Arguments<'_>) {
    tracing::error!(name: READY, "ready, {detail}");
}

/// Starts each line with the priority that journald reads, in place of the program's name.
pub(crate) fn write_for_journal() {
    FOR_JOURNAL.store(true, Ordering::Relaxed);
}

/// Threads that `spawn` starts never take a signal meant for the main loop's signalfd.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK);
    let spawned = spawn();
    before
        .and_then(|mask| mask.thread_set_mask())
        .expect("a signal mask can always be set");
    spawned
}

struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        // What a library says of a request can have a signature in it.
        if !(event.metadata().target()).starts_with(env!("CARGO_CRATE_NAME")) {
            return Ok(());
        }
        let (priority, label) = match *event.metadata().level() {
            _ if event.metadata().name() == READY => (6, ""),
            Level::ERROR => (3, "error: "),
            Level::WARN => (4, "warning: "),
            Level::INFO => (6, ""),
            _ => (7, ""),
        };
        if FOR_JOURNAL.load(Ordering::Relaxed) {
            write!(out, "<{priority}>")?;
        } else {
            write!(out, "profdrain: {label}")?;
        }
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}
