//! What providers that are written in Rust share: ways to call a cloud sparingly, and to answer the core.

mod batcher;
mod cache;
mod digest;
mod feed;
mod limiter;
mod replies;
mod retry;

pub use batcher::Batcher;
pub use cache::{Cache, Recent};
pub use digest::{canonical, digest};
pub use feed::Feed;
pub use limiter::Limiter;
pub use replies::{Replies, Reply, detached, list_in_parts, repair_policy};
pub use retry::{Retry, Transient, pauses};
