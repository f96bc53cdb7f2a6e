//! Prometheus metrics, under Karpenter's names where the meaning is the same.
//!
//! What Tenon does is counted as it happens, in `counters`. What befalls nodes and pods is counted from the mirror's
//! changes, in `lives` and `waits`. What stands now is read from the mirror at each scrape, in `survey`.

mod by_pool;
mod calls;
mod counters;
mod lives;
mod objects;
mod page;
mod series;
mod summary;
mod survey;
mod waits;

pub use calls::{ProviderCalls, Timed};
pub use counters::Metrics;
pub use page::Page;
