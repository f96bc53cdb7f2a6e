//! A call's deadline, and the `grpc-timeout` header that carries it.

use std::collections::HashSet;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::Frame;
use prost::Message;
use prost_types::FileDescriptorSet;
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;
use tonic::body::Body;

const HEADER: &str = "grpc-timeout";
const DEFAULT: Duration = Duration::from_secs(30);
/// The header has room for eight digits.
const MAX_VALUE: u128 = 99_999_999;

pub(super) fn read(headers: &HeaderMap) -> Duration {
    headers.get(HEADER).and_then(|value| parse(value.to_str().ok()?)).unwrap_or(DEFAULT)
}

/// Rounds up, so that the server never gives up before we do.
pub(super) fn write(headers: &mut HeaderMap, deadline: Instant) {
    let left = deadline.saturating_duration_since(Instant::now());
    let text = match left.as_millis() + 1 {
        millis @ ..=MAX_VALUE => format!("{millis}m"),
        millis => format!("{}S", millis.div_ceil(1000).min(MAX_VALUE)),
    };
    if let Ok(value) = HeaderValue::try_from(text) {
        headers.insert(HEADER, value);
    }
}

/// A server may send its headers and then hang, so a single reply must also be complete by the deadline.
pub(super) fn bound(path: &str, body: Body, deadline: Instant) -> Body {
    static UNARY: LazyLock<HashSet<String>> = LazyLock::new(unary_methods);
    if UNARY.contains(path) { Body::new(Bounded { body, expiry: Box::pin(sleep_until(deadline)) }) } else { body }
}

fn unary_methods() -> HashSet<String> {
    let mut paths = HashSet::new();
    for file in FileDescriptorSet::decode(tenon_proto::FILE_DESCRIPTOR_SET).expect("it is built in").file {
        for service in &file.service {
            let unary = service.method.iter().filter(|method| !method.server_streaming());
            paths.extend(unary.map(|method| format!("/{}.{}/{}", file.package(), service.name(), method.name())));
        }
    }
    paths
}

struct Bounded {
    body: Body,
    expiry: Pin<Box<Sleep>>,
}

impl http_body::Body for Bounded {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(cx) {
            return Poll::Ready(frame);
        }
        ready!(self.expiry.as_mut().poll(cx));
        Poll::Ready(Some(Err(Status::deadline_exceeded("the reply began, but did not end in time"))))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

fn parse(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
