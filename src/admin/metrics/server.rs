//! The HTTP side of the metrics. It has a thread of its own, and no client can keep it from answering another.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ALLOW, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::readings::Readings;

/// One more pushes out the oldest.
const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LASTS: Duration = Duration::from_secs(10);
/// After this, a scrape gets the figures that the store gave last.
const STORE_WAIT: Duration = Duration::from_secs(2);

/// Serves until `wait` returns.
pub fn run(listener: std::net::TcpListener, readings: Arc<Readings>, wait: impl FnOnce()) -> std::io::Result<()> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).max_blocking_threads(2).thread_name("metrics").enable_all().build()?;
    log::info!("serving metrics on http://{}/metrics", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    runtime.spawn(accept(listener, readings));
    wait();
    runtime.shutdown_timeout(STORE_WAIT);
    Ok(())
}

async fn accept(listener: TcpListener, readings: Arc<Readings>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Most likely the process is out of file descriptors.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front().inspect(JoinHandle::abort);
        }
        let readings = readings.clone();
        let service = service_fn(move |request| answer(request, readings.clone()));
        let mut builder = http1::Builder::new();
        builder.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST_BYTES);
        let served = builder.serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(timeout(CONNECTION_LASTS, served)));
    }
}

async fn answer(request: Request<Incoming>, readings: Arc<Readings>) -> Result<Response<String>, Infallible> {
    let (status, header, body) = if request.uri().path() != "/metrics" {
        (StatusCode::NOT_FOUND, (CONTENT_TYPE, "text/plain"), "the metrics are at /metrics\n".into())
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        (StatusCode::METHOD_NOT_ALLOWED, (ALLOW, "GET, HEAD"), String::new())
    } else {
        let refreshed = readings.clone();
        let _ = timeout(STORE_WAIT, spawn_blocking(move || refreshed.refresh())).await;
        let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        (StatusCode::OK, (CONTENT_TYPE, format), readings.encode())
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header.0, HeaderValue::from_static(header.1));
    Ok(response)
}
