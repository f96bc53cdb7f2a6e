//! Why a class launches nothing.

use tenon_proto::provider::v1::{Failure, FailureClass};

use crate::api::Error;

/// Why no instance can be launched from a class: the reason and message of a condition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Flaw {
    pub reason: &'static str,
    pub message: String,
}

impl Flaw {
    pub fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }

    pub fn of(self, class: &str) -> Failure {
        Failure {
            class: FailureClass::NodeClassNotReady.into(),
            reason: self.reason.into(),
            message: format!("EC2NodeClass {class}: {}", self.message),
            ..Failure::default()
        }
    }
}

/// Why a condition is not True.
#[derive(Debug)]
pub enum Setback {
    /// False: the class is wrong.
    Flaw(Flaw),
    /// Unknown: AWS did not say.
    Error(Error),
}

impl From<Flaw> for Setback {
    fn from(flaw: Flaw) -> Self {
        Self::Flaw(flaw)
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}
