//! The status as Prometheus metrics, over HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, header};
use hyper_util::rt::TokioIo;
use prometheus::{Encoder, GaugeVec, IntCounter, IntGauge, Opts, Registry, TextEncoder};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::control::{Answer, PATIENCE, Request, Requests};
use super::status::Status;

/// Idle connections must not use up the descriptors that targets need.
const MAX_CONNECTIONS: usize = 16;

/// Returns the address that was bound.
pub(super) async fn serve(address: SocketAddr, requests: Requests) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics at {address}; choose another address"))?;
    let bound = listener.local_addr()?;
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    tokio::spawn(async move {
        while let Ok(place) = places.clone().acquire_owned().await {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let requests = requests.clone();
            let service = service_fn(move |request| {
                respond(request.uri().path() == "/metrics", requests.clone())
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                let _ = tokio::time::timeout(PATIENCE, connection).await;
                drop(place);
            });
        }
    });
    Ok(bound)
}

async fn respond(is_for_metrics: bool, requests: Requests) -> Result<Response<String>, Infallible> {
    let (code, body) = if !is_for_metrics {
        (
            StatusCode::NOT_FOUND,
            "the metrics are at /metrics\n".into(),
        )
    } else if let Ok(Answer::Status(status)) = requests.ask(Request::Status).await
        && let Ok(Ok(text)) = tokio::task::spawn_blocking(move || encode(&status)).await
    {
        (StatusCode::OK, text)
    } else {
        (
            StatusCode::SERVICE_UNAVAILABLE,
            "the daemon is stopping\n".into(),
        )
    };
    let response = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, TextEncoder.format_type());
    Ok(response.body(body).expect("its parts are valid"))
}

fn encode(status: &Status) -> prometheus::Result<String> {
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
