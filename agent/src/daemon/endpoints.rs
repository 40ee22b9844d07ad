//! The daemon's HTTP server, for its metrics and for checks of its health.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use prometheus::{Encoder, TextEncoder};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use super::control::{Answer, PATIENCE, Request, Requests};
use super::metrics;
use crate::supervisor::spawn_at_leisure;

/// Idle connections must not use up the descriptors that targets need.
const MAX_CONNECTIONS: usize = 16;

/// Returns the address that was bound.
pub(super) async fn serve(address: SocketAddr, requests: Requests) -> anyhow::Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve metrics at {address}; choose another address"))?;
    let bound = listener.local_addr()?;
    tokio::spawn(async move {
        let mut open = VecDeque::<JoinHandle<_>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // The oldest goes, or idle ones would keep a check of health out and get the daemon killed.
            open.retain(|connection| !connection.is_finished());
            if open.len() == MAX_CONNECTIONS
                && let Some(oldest) = open.pop_front()
            {
                oldest.abort();
                let _ = oldest.await;
            }
            let requests = requests.clone();
            let service = service_fn(move |it| respond(it.uri().clone(), requests.clone()));
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), service);
            open.push_back(tokio::spawn(tokio::time::timeout(PATIENCE, connection)));
        }
    });
    Ok(bound)
}

/// Each answer comes from the daemon's loop, so a daemon whose loop is stuck gives none.
async fn respond(uri: Uri, requests: Requests) -> Result<Response<String>, Infallible> {
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
    let (code, body) = match uri.path() {
        "/metrics" => match metrics_of(&requests).await {
            Some(text) => (StatusCode::OK, text),
            None => unavailable("the daemon is stopping"),
        },
        path @ ("/healthz" | "/readyz") => match requests.ask(Request::IsReady).await {
            Ok(Answer::IsReady(false)) if path == "/readyz" => {
                unavailable("the daemon is starting")
            }
            Ok(_) => (StatusCode::OK, "ok\n".into()),
            Err(cause) => unavailable(&cause),
        },
        _ => (
            StatusCode::NOT_FOUND,
            "the metrics are at /metrics, and checks of health at /healthz and /readyz\n".into(),
        ),
    };
    let response = Response::builder()
        .status(code)
        .header(header::CONTENT_TYPE, TextEncoder.format_type());
    Ok(response.body(body).expect("its parts are valid"))
}

async fn metrics_of(requests: &Requests) -> Option<String> {
    let Ok(Answer::Status(status)) = requests.ask(Request::Status).await else {
        return None;
    };
    let encoded = spawn_at_leisure(move || metrics::encode(&status));
    encoded.await.ok()?.ok()
}

#[cfg(test)]
mod tests {
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    /// With `None` the loop has ended.
    async fn code(path: &'static str, is_ready: Option<bool>) -> u16 {
        let (sender, mut asked) = unbounded_channel();
        let response = tokio::spawn(respond(Uri::from_static(path), Requests(sender)));
        let (_, reply) = asked.recv().await.unwrap();
        drop(is_ready.map(|it| reply.send(Ok(Answer::IsReady(it)))));
        response.await.unwrap().unwrap().status().as_u16()
    }

    #[tokio::test]
    async fn a_starting_daemon_is_alive_but_not_ready() {
        for (is_ready, codes) in [
            (Some(false), [200, 503]),
            (Some(true), [200, 200]),
            (None, [503, 503]),
        ] {
            let alive = code("/healthz", is_ready).await;
            assert_eq!([alive, code("/readyz", is_ready).await], codes);
        }
    }
}
