//! Kubernetes' rules, and whether a pod may be moved. Each rule is a function of the cluster and the time, and the engine, the leader and
//! the `tenon` command all call this one copy.

mod default_spread;
mod eviction;
mod groups;
mod protection;
mod spread;
mod workload;

pub use default_spread::*;
pub use eviction::*;
pub use groups::*;
pub use protection::*;
pub use spread::*;
pub use workload::*;
