//! What stands in the way of a takeover, and the line of the log in which `tenon doctor` finds it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::Instant;

/// How often the line is written although nothing has changed.
pub const SUMMARY_INTERVAL: Duration = Duration::from_secs(300);
const SUMMARY: &str = "checked for obstacles to a takeover";
/// Of each kind, in that line.
const MOST_LISTED: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ObstacleKind {
    ClassNotReady,
    NewDrift,
    PoolIdle,
    ProviderFailed,
    RightMissing,
    Unreadable,
}

impl ObstacleKind {
    pub const ALL: [Self; 6] = [
        Self::ClassNotReady,
        Self::NewDrift,
        Self::PoolIdle,
        Self::ProviderFailed,
        Self::RightMissing,
        Self::Unreadable,
    ];

    pub fn of(self, message: String) -> Obstacle {
        Obstacle { kind: self, message }
    }
}

/// Something to mend before a takeover.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Obstacle {
    pub kind: ObstacleKind,
    pub message: String,
}

/// The first few of each kind, and a count of the rest.
pub fn abridged(obstacles: &[Obstacle]) -> Vec<Obstacle> {
    let of_kind = |kind: ObstacleKind| {
        let mut alike: Vec<_> = obstacles.iter().filter(|it| it.kind == kind).cloned().collect();
        alike.sort();
        let more = alike.drain(alike.len().min(MOST_LISTED)..).count();
        alike.extend((more > 0).then(|| kind.of(format!("and {more} more like these"))));
        alike
    };
    ObstacleKind::ALL.into_iter().flat_map(of_kind).collect()
}

/// The last line that was written, and when.
#[derive(Default)]
pub struct Summary(Option<(String, Instant)>);

impl Summary {
    pub fn log(&mut self, obstacles: &[Obstacle]) {
        let obstacles = serde_json::json!(abridged(obstacles)).to_string();
        if self.0.as_ref().is_none_or(|(last, at)| *last != obstacles || at.elapsed() > SUMMARY_INTERVAL) {
            tracing::info!(obstacles, "{SUMMARY}");
            self.0 = Some((obstacles, Instant::now()));
        }
    }

    /// The obstacles in a line of the log, if it is that line.
    pub fn read(line: &Value) -> Option<Vec<Obstacle>> {
        serde_json::from_str(line["obstacles"].as_str().filter(|_| line["message"] == SUMMARY)?).ok()
    }
}
