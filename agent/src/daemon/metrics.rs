//! The status as Prometheus metrics.

use std::time::{Duration, UNIX_EPOCH};

use prometheus::{GaugeVec, IntCounter, IntGauge, Opts, Registry, TextEncoder};

use super::status::Status;

pub(super) fn encode(status: &Status) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("profdrain".into()), None)?;
    let counters = [
        (
            "finished_processes_total",
            "Processes followed to their end or let go.",
            status.totals.finished,
        ),
        (
            "missed_processes_total",
            "Instrumented processes that ended before they could be held.",
            status.totals.missed,
        ),
        (
            "errors_total",
            "Failures, refused modules and incomplete profiles.",
            status.totals.errors,
        ),
        (
            "written_files_total",
            "Files written.",
            status.health.files_written,
        ),
        (
            "lost_files_total",
            "Files that could not be written and were given up.",
            status.health.files_lost as u64,
        ),
    ];
    let upload = status.upload.as_ref();
    let of_upload = upload.into_iter().flat_map(|it| {
        [
            (
                "uploaded_windows_total",
                "Windows that the bucket has taken.",
                it.windows_sent,
            ),
            (
                "uploaded_bytes_total",
                "Bytes that the bucket has taken.",
                it.bytes_sent,
            ),
            (
                "upload_failures_total",
                "Failed attempts to end or to send a window.",
                it.failures,
            ),
        ]
    });
    for (name, help, value) in counters.into_iter().chain(of_upload) {
        let counter = IntCounter::new(name, help)?;
        counter.inc_by(value);
        registry.register(Box::new(counter))?;
    }
    let gauges = [
        (
            "followed_processes",
            "Processes that are followed now.",
            status.followed.len(),
        ),
        (
            "perhaps_missed_processes",
            "Processes that were gone before their files could be read.",
            status.totals.perhaps_missed as usize,
        ),
        (
            "waiting_files",
            "Files that cannot be written at present.",
            status.health.files_waiting,
        ),
    ];
    let size = (status.folder_bytes).map(|it| {
        (
            "folder_bytes",
            "The size of the output folder.",
            it as usize,
        )
    });
    let of_upload = upload.into_iter().flat_map(|it| {
        [
            (
                "upload_backlog_windows",
                "Windows that wait for the bucket.",
                it.backlog_windows,
            ),
            (
                "upload_backlog_bytes",
                "The size of the windows that wait.",
                it.backlog_bytes as usize,
            ),
            (
                "last_upload_timestamp_seconds",
                "When the bucket last took a window; 0 before the first.",
                since_epoch(it.last_upload.as_ref()).as_secs() as usize,
            ),
        ]
    });
    for (name, help, value) in gauges.into_iter().chain(size).chain(of_upload) {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(value as i64);
        registry.register(Box::new(gauge))?;
    }
    let help = "When a followed process was last read; 0 before its first reading.";
    let readings = GaugeVec::new(
        Opts::new("process_last_reading_timestamp_seconds", help),
        &["pid", "name"],
    )?;
    for followed in &status.followed {
        let seconds = since_epoch(followed.last_reading.as_ref().map(|reading| &reading.at));
        let process = &followed.manifest.process;
        readings
            .with_label_values(&[&process.pid.to_string(), &process.name])
            .set(seconds.as_secs_f64());
    }
    registry.register(Box::new(readings))?;
    TextEncoder.encode_to_string(&registry.gather())
}

fn since_epoch(time: Option<&String>) -> Duration {
    let time = time.and_then(|it| humantime::parse_rfc3339(it).ok());
    (time.and_then(|it| it.duration_since(UNIX_EPOCH).ok())).unwrap_or_default()
}
