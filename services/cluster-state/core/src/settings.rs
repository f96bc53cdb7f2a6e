use std::time::Duration;

/// How the leader behaves. Each is a flag or a feature gate of cluster-state.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Settings {
    pub batch_idle_duration: Duration,
    pub batch_max_duration: Duration,
    pub steering: bool,
    pub registration_timeout: Duration,
    pub initialization_timeout: Duration,
    pub surge: bool,
    pub surge_timeout: Duration,
    pub orphan_grace_period: Duration,
    pub orphan_brake_percent: u8,
    pub node_repair: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            batch_idle_duration: Duration::from_secs(1),
            batch_max_duration: Duration::from_secs(10),
            steering: true,
            registration_timeout: Duration::from_secs(900),
            initialization_timeout: Duration::from_secs(900),
            surge: true,
            surge_timeout: Duration::from_secs(600),
            orphan_grace_period: Duration::from_secs(120),
            orphan_brake_percent: 20,
            node_repair: false,
        }
    }
}
