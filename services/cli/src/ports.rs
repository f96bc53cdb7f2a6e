use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;

use anyhow::Context;

/// Below the ports that systems hand to outgoing connections and to `bind(0)`, so that neither can take ours.
const RANGE: Range<u16> = 12_000..30_000;
const ATTEMPTS: usize = 500;

/// A free TCP port on loopback, which no other call returns, in any process, for as long as this process lives.
pub fn free_port() -> anyhow::Result<u16> {
    let claim = |port| {
        // The UDP port of the same number is the lock: it leaves TCP free, and is released however we end.
        let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
        std::mem::forget(lock);
        Some(port)
    };
    (0..ATTEMPTS).find_map(|_| claim(rand::random_range(RANGE))).context("finding a free port on 127.0.0.1")
}
