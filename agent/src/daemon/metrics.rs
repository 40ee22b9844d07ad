//! The status as Prometheus metrics.

use std::time::UNIX_EPOCH;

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
    for (name, help, value) in counters {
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
    for (name, help, value) in gauges {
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
        let time = followed
            .last_reading
            .as_ref()
            .and_then(|reading| humantime::parse_rfc3339(&reading.at).ok());
        let seconds = time
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok())
            .unwrap_or_default();
        let process = &followed.manifest.process;
        readings
            .with_label_values(&[&process.pid.to_string(), &process.name])
            .set(seconds.as_secs_f64());
    }
    registry.register(Box::new(readings))?;
    TextEncoder.encode_to_string(&registry.gather())
}
