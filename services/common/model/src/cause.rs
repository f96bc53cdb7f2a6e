//! Why something is not done: a code that never changes, the names and numbers involved, and a sentence.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Condition, Labels};

macro_rules! codes {
    ($($code:ident,)*) => {
        /// Users alert on these: add, but never rename. `docs/causes.md` says what each means.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum Code {
            $($code,)*
            /// From a provider, or from another release.
            #[default]
            #[serde(other)]
            Other,
        }

        impl Code {
            pub const ALL: &[Self] = &[$(Self::$code,)* Self::Other];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => stringify!($code),)*
                    Self::Other => "Other",
                }
            }
        }
    };
}

codes! {
    // Why a pod gets no node.
    NoNodePool,
    TaintNotTolerated,
    UndeclaredTaintExists,
    SelectorNotMet,
    NoInstanceType,
    MinValuesNotMet,
    PodTooLarge,
    DaemonSetConflict,
    TopologyNotMet,
    OfferingsUnavailable,
    ReservationsUsedUp,
    LimitReached,
    SchedulerRejected,
    PurchaseBraked,
    NoSuitableNode,
    VolumeUnusable,
    UnsupportedPod,
    ResourceClaimUnusable,
    DeviceSelectorInvalid,
    DevicesNotOffered,
    AwaitingProvisioningRequest,

    // Why a pool launches nothing.
    PoolInvalid,
    PoolDeleted,
    PoolStatic,
    PoolBackingOff,
    NodeClassNotReady,
    NoProvider,

    // Why a pod holds its node.
    DoNotDisrupt,
    NotSafeToEvict,
    NoOwner,
    RunsToCompletion,
    DisruptionBudgetSpent,
    TwoDisruptionBudgets,
    ReplicasNotReady,
    AwaitingSuccessor,
    SurgeImpossible,
    TemplateNamesNode,
    TemplateChanged,
    SuccessorFailed,
    ToleratesDisruption,
    PodsTied,
    NowhereToGo,
    EvictionRefused,

    // Why a node stays.
    NoSaving,
    PriceUnknown,
    PricesEstimated,
    ConsolidationDisabled,
    OnlyWhenEmpty,
    NotSettled,
    WorkloadsChanging,
    BoughtBack,
    PodsArriving,
    HoldsBuffer,
    HoldsBooking,
    HoldsSpareRoom,
    HoldsOnDemand,
    Prepaid,
    NodeBudgetSpent,
    HourlyCapReached,
    SpotToSpotRestricted,
    NoRoomForReplacement,
    AwaitingTurn,
    RecentlyRolledBack,
    DaemonSetNeverFitted,
    InvalidObject,

    // Why a move is rolled back, or part of a plan is dropped.
    NodeGone,
    ReplacementNotReady,
    NoLongerNeeded,
    Stalled,
    MoveInterrupted,
    WriteFailed,
    OutOfDate,

    // In conditions.
    NodeRepairBlocked,
    ConsistencyCheckFailed,
    AwaitingVolumeDetachment,
    CannotLaunch,
    Conflict,
    RuntimeValidation,
    RequiresNewCapacity,
    CapacityIsNotFound,
    ResolutionFailed,
    PodTemplateNotFound,
    ScalableRefNotFound,
}

impl Code {
    pub fn named(name: &str) -> Self {
        Self::ALL.iter().copied().find(|code| code.name() == name).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub code: Code,
    /// A clause in a user's words, which may change from release to release.
    pub message: String,
    pub fields: Labels,
}

/// Makes a [`Cause`] from a code, a format string and its fields, which the string may name.
///
/// ```
/// let pool = "default";
/// let cause = tenon_model::cause!(LimitReached, "pool {pool} has {limit} nodes", pool, limit = 3);
/// assert_eq!((&*cause.message, &*cause.fields["limit"]), ("pool default has 3 nodes", "3"));
/// ```
#[macro_export]
macro_rules! cause {
    ($code:ident, $text:literal $(, $field:ident $(= $value:expr)?)* $(,)?) => {{
        $($(let $field = &$value;)?)*
        $crate::Cause {
            code: $crate::Code::$code,
            message: format!($text),
            fields: [$((stringify!($field).to_owned(), $field.to_string())),*].into(),
        }
    }};
}

impl Cause {
    /// The same cause, told as part of a longer sentence.
    pub fn reworded(self, sentence: impl FnOnce(&str) -> String) -> Self {
        Self { message: sentence(&self.message), ..self }
    }

    pub fn with(mut self, field: &str, value: impl ToString) -> Self {
        self.fields.insert(field.to_owned(), value.to_string());
        self
    }
}

impl From<&Condition> for Cause {
    fn from(condition: &Condition) -> Self {
        Self { code: Code::named(&condition.reason), message: condition.message.clone(), fields: Labels::new() }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_docs_list_exactly_the_codes() {
        let rows = include_str!("../../../../docs/causes.md").lines().filter_map(|line| line.strip_prefix("| `"));
        let listed: Vec<_> = rows.filter_map(|row| Some(row.split_once('`')?.0)).collect();
        assert_eq!(listed, Code::ALL.iter().map(|code| code.name()).collect::<Vec<_>>());
    }
}
