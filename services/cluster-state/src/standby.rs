//! Why a replica only reports.

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Standby {
    /// `--shadow`.
    Shadow,
    /// Nobody has asked for a takeover. With the sign of Karpenter.
    NotAsked(String),
    /// Karpenter holds the Lease that the two share.
    Waiting(String),
    /// Karpenter acts, and that Lease does not stop it.
    KarpenterActs(String),
    /// A pool has no working provider.
    NotReady(String),
}

impl Standby {
    pub const REASONS: [&str; 5] = ["shadow", "not_asked", "waiting", "karpenter_acts", "not_ready"];

    /// One of [`Standby::REASONS`], and what a user can do about it.
    pub fn describe(&self) -> (&'static str, String) {
        match self {
            Self::Shadow => ("shadow", "it was started in shadow mode".into()),
            Self::NotAsked(sign) => {
                ("not_asked", format!("{sign}. To take over from Karpenter, set --take-over (the chart's takeOver)"))
            }
            Self::Waiting(sign) => ("waiting", format!("{sign}. Tenon takes over once Karpenter is stopped")),
            Self::KarpenterActs(sign) => ("karpenter_acts", format!("{sign}. Stop Karpenter, or both would act")),
            Self::NotReady(why) => ("not_ready", format!("it cannot take over from Karpenter while {why}")),
        }
    }
}
