//! What went wrong, whether it came as an HTTP status or inside a resource.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use tenon_proto::Convert;
use tenon_proto::provider::v1::{Failure, FailureClass};
use tenon_provider_kit::Transient;

use super::json::{items, text};

pub const SIGN_IN_FAILED: &str = "SignInFailed";
const MAX_MESSAGE_CHARS: usize = 700;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Default)]
pub struct Error {
    /// Zero if no server gave it.
    pub status: u16,
    /// The most specific code.
    pub code: String,
    /// The code of the error that wraps it, if any.
    pub outer_code: Box<str>,
    pub message: String,
    pub request_id: Box<str>,
    pub retry_after: Option<Duration>,
    /// In the reply to a batch, each has the `target` that it is about.
    pub details: Box<[Value]>,
}

impl Error {
    pub fn new(code: &str, message: impl fmt::Display) -> Self {
        let message = message.to_string().chars().take(MAX_MESSAGE_CHARS).collect();
        Self { code: code.into(), message, ..Self::default() }
    }

    /// From ARM's `error` object, whose first detail is usually the cause.
    pub fn from_body(error: &Value) -> Self {
        let (outer, detail) = (text(&error["message"]), &error["details"][0]);
        if text(&detail["code"]).is_empty() {
            return Self::new(text(&error["code"]), outer);
        }
        let inner = text(&detail["message"]);
        let message = if outer.contains(inner.lines().next().unwrap_or_default()) && !inner.is_empty() {
            inner.to_owned()
        } else {
            format!("{inner} {outer}")
        };
        let details = items(&error["details"]).cloned().collect();
        Self { outer_code: text(&error["code"]).into(), details, ..Self::new(text(&detail["code"]), message.trim()) }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.eq_ignore_ascii_case(code) || self.outer_code.eq_ignore_ascii_case(code)
    }

    /// Whether ARM says that this very resource does not exist. A 404 from a proxy, or one about the resource group or
    /// the subscription, more likely means a wrong setting.
    pub fn is_absence(&self) -> bool {
        self.status == 404 && (self.is("ResourceNotFound") || self.is("NotFound"))
    }

    pub fn is_denial(&self) -> bool {
        matches!(self.status, 401 | 403) || self.is(SIGN_IN_FAILED)
    }
}

impl Transient for Error {
    fn is_transient(&self) -> bool {
        matches!(self.status, 0 | 408 | 429 | 500 | 502..=504)
    }

    fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        if self.request_id.is_empty() { Ok(()) } else { write!(f, " (request {})", self.request_id) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let class = match error.status {
            429 => FailureClass::Throttled,
            _ if error.is_denial() => FailureClass::Denied,
            _ => FailureClass::Unspecified,
        };
        Self {
            class: class.into(),
            message: error.to_string(),
            retry_after: error.retry_after.and_then(|wait| wait.to_wire()),
            reason: error.code,
            ..Self::default()
        }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Failure::from(error).into()
    }
}
