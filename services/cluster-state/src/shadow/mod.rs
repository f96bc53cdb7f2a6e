//! Shadow mode: what Tenon would do in a cluster that another autoscaler runs.
//!
//! Each round copies the mirror, makes it what Tenon would see after a takeover (`preview`), asks the schedulers about
//! it and about variants of it (`scenes`, `stage`), and reports their plans (`report`). Nothing here writes to
//! Kubernetes, and the only calls to providers are those without side effects.

mod obstacle;
mod preview;
mod report;
mod rounds;
mod scenes;
mod stage;

pub use obstacle::{Obstacle, ObstacleKind, SUMMARY_INTERVAL, Summary, abridged};
pub use preview::Preview;
pub use rounds::Shadow;
pub use stage::Stage;
