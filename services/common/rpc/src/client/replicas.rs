//! Which replica to try next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, ensure};
use http::uri::Authority;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::transport::{self, Endpoint};
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::{PING_INTERVAL, PING_TIMEOUT};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a replica that failed is tried last. Finding the leader costs each follower one refusal in this time.
const PENALTY: Duration = Duration::from_secs(5);

pub(super) struct Replicas {
    all: Vec<Replica>,
    turn: AtomicUsize,
}

pub(super) struct Replica {
    address: String,
    connection: transport::Channel,
    failed_at: Mutex<Option<Instant>>,
}

impl Replicas {
    pub(super) fn new(addresses: &[String]) -> anyhow::Result<Self> {
        ensure!(!addresses.is_empty(), "no address was given");
        let all = addresses.iter().map(|address| Replica::new(address.trim())).collect::<anyhow::Result<_>>()?;
        Ok(Self { all, turn: AtomicUsize::new(0) })
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|replica| replica.address.as_str())
    }

    /// Every replica once: the healthy ones in rotation, then the others, the longest since its failure first.
    pub(super) fn in_order(&self) -> Vec<&Replica> {
        let mut order: Vec<_> = self.all.iter().map(|replica| (replica.recent_failure(), replica)).collect();
        order.sort_by_key(|(failed_at, _)| *failed_at);
        let healthy = order.partition_point(|(failed_at, _)| failed_at.is_none());
        if healthy > 1 {
            order[..healthy].rotate_left(self.turn.fetch_add(1, Ordering::Relaxed) % healthy);
        }
        order.into_iter().map(|(_, replica)| replica).collect()
    }
}

impl Replica {
    fn new(address: &str) -> anyhow::Result<Self> {
        let authority = address.parse::<Authority>().ok().filter(|a| a.port_u16().is_some() && !a.host().is_empty());
        let authority = authority.with_context(|| format!("the address {address:?} is not host:port"))?;
        let connection = Endpoint::from_shared(format!("http://{authority}"))
            .with_context(|| format!("reading the address {address:?}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .connect_lazy();
        Ok(Self { address: address.to_owned(), connection, failed_at: Mutex::new(None) })
    }

    fn recent_failure(&self) -> Option<Instant> {
        self.failed_at.lock().filter(|at| at.elapsed() < PENALTY)
    }

    pub(super) fn mark_failed(&self) {
        *self.failed_at.lock() = Some(Instant::now());
    }

    /// One attempt. An error is always `UNAVAILABLE`; any other status is an answer, and stays in the response.
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (cause, details) = match self.connection.clone().oneshot(request).await {
            Ok(response) => match Status::from_header_map(response.headers()) {
                Some(status) if status.code() == Code::Unavailable => {
                    (status.message().to_owned(), status.details().to_vec())
                }
                _ => {
                    *self.failed_at.lock() = None;
                    return Ok(response);
                }
            },
            Err(error) => (anyhow::Error::new(error).root_cause().to_string(), Vec::new()),
        };
        self.mark_failed();
        Err(Status::with_details(Code::Unavailable, format!("{}: {cause}", self.address), details.into()))
    }
}
