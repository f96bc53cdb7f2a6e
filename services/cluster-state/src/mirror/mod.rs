//! The copy of the cluster that every replica keeps, and the reads and writes that feed it.

mod shared;
mod store;
mod uncached;
mod watch;

pub use shared::{Mirror, Subscription};
pub use store::Store;
pub use uncached::{read_pod_source, read_scheduler_message};
pub use watch::watch_cluster;
