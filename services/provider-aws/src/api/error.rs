//! What went wrong in a call to AWS, and its class in the provider contract.

use std::error::Error as _;

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use tenon_proto::provider::v1::{Failure, FailureClass};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The code of an error that AWS did not send: the network, a time-out, no credentials.
const NO_ANSWER: &str = "RequestFailed";
const MAX_MESSAGE_CHARS: usize = 700;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: String,
    /// With the action and the code.
    pub message: String,
}

impl Error {
    pub fn new(action: &str, code: &str, message: &str) -> Self {
        // This differs on every attempt, and would have a class's status rewritten for ever.
        let message = message.split(" Encoded authorization failure message").next().unwrap_or_default();
        let message: String = message.chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code: code.to_owned(), message: format!("{action}: {code}: {message}") }
    }

    pub fn local(message: impl Into<String>) -> Self {
        Self { code: NO_ANSWER.into(), message: message.into() }
    }

    pub(super) fn from_sdk<E>(action: &str, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        if let Some(code) = error.code() {
            return Self::new(action, code, error.message().unwrap_or_default());
        }
        // Not the SDK's own rendering of the chain, which includes the whole response.
        let causes = std::iter::successors(error.source(), |cause| (*cause).source());
        let status = error.raw_response().map(|response| format!("HTTP {}", response.status().as_u16()));
        let parts: Vec<_> =
            status.into_iter().chain([error.to_string()]).chain(causes.map(|c| c.to_string())).collect();
        Self::new(action, NO_ANSWER, &parts.join(": "))
    }

    pub fn is_not_found(&self) -> bool {
        self.code.contains("NotFound") || matches!(self.code.as_str(), "NoSuchEntity" | "InvalidPlacementGroup.Unknown")
    }

    pub fn is_throttled(&self) -> bool {
        self.code.starts_with("Throttl")
            || matches!(self.code.as_str(), "RequestLimitExceeded" | "RequestThrottled" | "TooManyRequestsException")
    }

    pub fn is_denied(&self) -> bool {
        ["UnauthorizedOperation", "AccessDenied", "AuthFailure"].iter().any(|code| self.code.starts_with(code))
    }

    /// Whether the same call may well succeed in a moment.
    pub fn is_transient(&self) -> bool {
        let codes = [NO_ANSWER, "InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable"];
        self.is_throttled() || codes.contains(&self.code.as_str())
    }

    /// One CamelCase word, Karpenter's where it has one.
    pub fn reason(&self) -> String {
        match self.code.as_str() {
            _ if self.is_denied() && self.message.contains("Not authorized for images") => "AMIAuthorizationFailure",
            _ if self.is_denied() => "Unauthorized",
            "InvalidAMIID.NotFound" => "AMINotFound",
            "InvalidAMIID.Malformed" => "InvalidAMIID",
            code => return code.chars().filter(char::is_ascii_alphanumeric).collect(),
        }
        .into()
    }
}

impl tenon_provider_kit::Transient for Error {
    fn is_transient(&self) -> bool {
        self.is_transient()
    }

    fn retry_after(&self) -> Option<std::time::Duration> {
        None
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let class = match &error {
            error if error.is_throttled() => FailureClass::Throttled,
            error if error.is_denied() => FailureClass::Denied,
            _ => FailureClass::Unspecified,
        };
        Self { class: class.into(), reason: error.reason(), message: error.message, ..Self::default() }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Failure::from(error).into()
    }
}
