//! A provider's [`Failure`] as the detail of a gRPC status.

use prost::Message;
use tonic::{Code, Status};
use tonic_types::pb;

use crate::provider::v1::{Failure, FailureClass};

const TYPE_NAME: &str = "tenon.provider.v1.Failure";

impl From<Failure> for Status {
    fn from(failure: Failure) -> Self {
        let code = match failure.class() {
            FailureClass::Unspecified => Code::Unknown,
            FailureClass::Capacity | FailureClass::Quota | FailureClass::Throttled => Code::ResourceExhausted,
            FailureClass::Denied => Code::PermissionDenied,
            FailureClass::NodeClassNotReady | FailureClass::Refused => Code::FailedPrecondition,
        };
        let detail =
            prost_types::Any { type_url: format!("type.googleapis.com/{TYPE_NAME}"), value: failure.encode_to_vec() };
        let details = pb::Status { code: code.into(), message: failure.message.clone(), details: vec![detail] };
        Status::with_details(code, failure.message, details.encode_to_vec().into())
    }
}

impl Failure {
    /// The failure that a status carries. One without it gives an unclassified failure with the status's message.
    pub fn from_status(status: &Status) -> Self {
        let details = pb::Status::decode(status.details()).unwrap_or_default().details;
        let detail = details.iter().find(|detail| detail.type_url.rsplit('/').next() == Some(TYPE_NAME));
        let mut failure = detail.and_then(|detail| Self::decode(detail.value.as_slice()).ok()).unwrap_or_default();
        if failure.message.is_empty() {
            failure.message = status.message().to_owned();
        }
        failure
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_survives_its_status() {
        let failure =
            Failure { class: FailureClass::Quota.into(), message: "over 32 vCPUs".into(), ..Failure::default() };
        let status = Status::from(failure.clone());
        assert_eq!(status.code(), Code::ResourceExhausted);
        assert_eq!(Failure::from_status(&status), failure);
    }

    #[test]
    fn a_bare_code_promises_nothing() {
        let failure = Failure::from_status(&Status::resource_exhausted("message too large"));
        assert_eq!((failure.class(), failure.message.as_str()), (FailureClass::Unspecified, "message too large"));
    }
}
