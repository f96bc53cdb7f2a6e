//! A class's conditions, as they are found.

use tenon_proto::provider::v1::NodeClassCondition;

use crate::api::Error;
use crate::class::Setback;

#[derive(Default)]
pub struct Findings {
    pub conditions: Vec<NodeClassCondition>,
    pub errors: Vec<Error>,
}

impl Findings {
    /// Records a condition, and stores what was found. After an error, `field` keeps what it had.
    pub fn note<T: Default>(&mut self, kind: &str, outcome: Result<T, Setback>, field: &mut T) {
        let (status, reason, message) = match outcome {
            Ok(found) => {
                *field = found;
                (Some(true), String::new(), String::new())
            }
            Err(Setback::Flaw(flaw)) => {
                *field = T::default();
                (Some(false), flaw.reason.into(), flaw.message)
            }
            Err(Setback::Error(error)) => {
                self.errors.push(error.clone());
                (None, error.reason(), error.message)
            }
        };
        self.conditions.push(NodeClassCondition { r#type: kind.into(), status, reason, message });
    }

    /// The AND of the conditions so far, with the words of those that decide it.
    pub fn sum(&self, kind: &str, false_reason: &str) -> NodeClassCondition {
        let having = |status| self.conditions.iter().filter(move |condition| condition.status == status);
        let (status, reason) = match (having(Some(false)).next(), having(None).next()) {
            (Some(_), _) => (Some(false), false_reason),
            (None, Some(_)) => (None, "AwaitingReconciliation"),
            (None, None) => (Some(true), ""),
        };
        let deciding = having(status).filter(|it| status != Some(true) && it.reason != "DependenciesNotReady");
        let mut messages: Vec<_> = deciding.map(|condition| condition.message.as_str()).collect();
        messages.dedup();
        NodeClassCondition { r#type: kind.into(), status, reason: reason.into(), message: messages.join("; ") }
    }
}
