use tenon_model::{Cause, cause};

use crate::provider::{Failure, FailureClass};

/// Why a call, or a step, failed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The object has changed or gone since the decision. The state has been brought up to date.
    #[error("{0} changed meanwhile")]
    Stale(String),
    /// The API server's own answer.
    #[error("{operation}: {message} ({reason})")]
    Api { operation: String, code: u16, reason: String, message: String },
    /// The API server gave none, so a write may or may not have landed.
    #[error("{operation}: {cause}")]
    NoAnswer { operation: String, cause: String },
    #[error("asking the provider to {operation}: {}", failure.message)]
    Provider { operation: &'static str, failure: Box<Failure>, is_invalid_argument: bool },
    #[error("{0}")]
    Other(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        if let Self::Api { code, .. } = self { Some(*code) } else { None }
    }

    /// The API server's words.
    pub fn api_message(&self) -> Option<&str> {
        if let Self::Api { message, .. } = self { Some(message) } else { None }
    }

    /// Whether the API server has said no, as for a policy or a missing right, so that trying again soon will not help.
    pub fn is_refusal(&self) -> bool {
        self.code().is_some_and(|code| (400..500).contains(&code) && ![401, 408, 429].contains(&code))
    }

    /// Whether a write that failed with this may have landed all the same.
    pub fn leaves_doubt(&self) -> bool {
        matches!(self, Self::NoAnswer { .. } | Self::Api { code: 500.., .. })
    }

    /// Whether a provider has said that an ID is not of its form.
    pub fn is_foreign_id(&self) -> bool {
        matches!(self, Self::Provider { is_invalid_argument: true, .. })
    }

    pub fn into_failure(self) -> Failure {
        match self {
            Self::Provider { failure, .. } => *failure,
            other => Failure::new(FailureClass::Other, other.to_string()),
        }
    }

    pub fn to_cause(&self) -> Cause {
        cause!(WriteFailed, "{error}", error = self)
    }
}
