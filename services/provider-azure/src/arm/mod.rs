//! A client for Azure Resource Manager. Microsoft has no current Rust one, and we need few calls.

mod client;
mod error;
mod http;
mod json;
mod limits;

pub use client::{Arm, COMPUTE, NETWORK};
pub use error::{Error, Result};
pub use http::{MAX_PAGES, MAX_RETRY_AFTER, Reply, http_client, link_within};
pub use json::{items, pruned, text};
