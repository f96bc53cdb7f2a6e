//! Which replica to try next.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::ensure;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};

use super::connection::Connection;
use crate::tls::Security;

/// How long a replica that failed is tried last. Finding the leader costs each follower one refusal in this time.
const PENALTY: Duration = Duration::from_secs(5);

pub(super) struct Replicas {
    all: Vec<Replica>,
    turn: AtomicUsize,
}

pub(super) struct Replica {
    connection: Connection,
    failed_at: Mutex<Option<Instant>>,
}

impl Replicas {
    pub(super) fn new(addresses: &[String], security: &Security) -> anyhow::Result<Self> {
        ensure!(!addresses.is_empty(), "no address was given");
        let mut all = vec![];
        for address in addresses {
            let connections = Connection::all_to(address.trim(), security)?;
            all.extend(connections.map(|connection| Replica { connection, failed_at: Mutex::new(None) }));
        }
        Ok(Self { all, turn: AtomicUsize::new(0) })
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|replica| replica.connection.address())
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
    fn recent_failure(&self) -> Option<Instant> {
        self.failed_at.lock().filter(|at| at.elapsed() < PENALTY)
    }

    pub(super) fn mark_failed(&self) {
        *self.failed_at.lock() = Some(Instant::now());
        self.connection.look_elsewhere();
    }

    /// One attempt. An error is always `UNAVAILABLE`; any other status is an answer, and stays in the response.
    pub(super) async fn send(&self, request: Request<Body>) -> Result<Response<Body>, Status> {
        let (cause, details) = match self.connection.send(request).await {
            Ok(response) => match Status::from_header_map(response.headers()) {
                Some(status) if status.code() == Code::Unavailable => {
                    (status.message().to_owned(), status.details().to_vec())
                }
                _ => {
                    *self.failed_at.lock() = None;
                    return Ok(response);
                }
            },
            Err(error) => (error.root_cause().to_string(), Vec::new()),
        };
        self.mark_failed();
        Err(Status::with_details(Code::Unavailable, format!("{}: {cause}", self.connection.address()), details.into()))
    }
}
