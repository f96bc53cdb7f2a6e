//! Drives the core for one term: it fences, writes and records, and decides nothing.
//!
//! ```text
//! inbox, mirror ─▶ run ─▶ core ─┬─▶ calls      to Kubernetes and providers, whose replies go back in
//!                   │           └─▶ reports    to events, metrics and records
//!                   └─▶ leases                 work for schedulers
//! ```

mod calls;
mod inbox;
mod leases;
mod reports;
mod run;
mod timeline;

pub use calls::{Calls, Clients};
pub use inbox::Inbox;
pub use reports::Reports;
pub use run::Executor;
