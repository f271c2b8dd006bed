//! HTTPS in front of the model: it translates messages and decides nothing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Full, Limited};
use hyper::StatusCode;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use crate::live::LiveCloud;
use crate::model::{ArmError, Body, Reply, Request, Response};

/// ARM's own limit on a request.
const MAX_BODY_BYTES: usize = 4 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Running out of file descriptors fails every accept, so retrying at once would spin.
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(20);

/// Serves until the other end of `stop` is dropped, then closes every connection.
pub async fn serve(
    listener: TcpListener,
    tls: TlsAcceptor,
    cloud: Arc<LiveCloud>,
    mut stop: oneshot::Receiver<()>,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            _ = &mut stop => break,
            Some(_) = connections.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => drop(connections.spawn(serve_connection(stream, tls.clone(), cloud.clone()))),
                Err(_) => tokio::time::sleep(PAUSE_AFTER_FAILED_ACCEPT).await,
            },
        }
    }
    connections.shutdown().await;
}

/// Serves one connection. An error here concerns only that client, which sees it for itself.
async fn serve_connection(stream: TcpStream, tls: TlsAcceptor, cloud: Arc<LiveCloud>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    let service = service_fn(|request| answer(request, &cloud));
    http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.map_err(io::Error::other)
}

/// Answers one request. An error makes hyper close the connection without a response.
async fn answer(
    request: hyper::Request<Incoming>,
    cloud: &LiveCloud,
) -> io::Result<hyper::Response<Full<Bytes>>> {
    let reply = match from_hyper(request).await {
        Ok(request) if cloud.latency.is_zero() || request.path.starts_with("/_sim/") => {
            cloud.handle(&request)
        }
        Ok(request) => {
            tokio::time::sleep(cloud.latency / 2).await;
            let reply = cloud.handle(&request);
            tokio::time::sleep(cloud.latency / 2).await;
            reply
        }
        Err(error) => Reply::Send(error.into()),
    };
    match reply {
        Reply::Send(response) => to_hyper(response),
        Reply::Hang => std::future::pending().await,
        Reply::Disconnect => Err(io::ErrorKind::ConnectionAborted.into()),
    }
}

async fn from_hyper(request: hyper::Request<Incoming>) -> Result<Request, ArmError> {
    let (head, body) = request.into_parts();
    let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(|error| {
        ArmError::new(400, "InvalidRequestContent", format!("The request content cannot be read: {error}."))
    })?;
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    Ok(Request {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        headers: head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        body: body.to_bytes().into(),
    })
}

fn to_hyper(response: Response) -> io::Result<hyper::Response<Full<Bytes>>> {
    let (content_type, body) = match response.body {
        Body::Empty => (None, Vec::new()),
        Body::Json(json) => (Some("application/json; charset=utf-8"), serde_json::to_vec(&json)?),
        Body::Html(page) => (Some("text/html"), page.into_bytes()),
    };
    let mut answer = hyper::Response::new(Full::from(body));
    *answer.status_mut() = StatusCode::from_u16(response.status).map_err(io::Error::other)?;
    let headers = answer.headers_mut();
    headers.extend(content_type.map(|value| (CONTENT_TYPE, HeaderValue::from_static(value))));
    for (name, value) in response.headers {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
            headers.insert(name, value);
        }
    }
    Ok(answer)
}
