//! Failed calls, as the core knows them.

pub use tenon_core::effect::Error;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

pub fn kubernetes(operation: impl Into<String>, cause: kube::Error) -> Error {
    let operation = operation.into();
    match cause {
        kube::Error::Api(status) => {
            Error::Api { operation, code: status.code, reason: status.reason, message: status.message }
        }
        cause => Error::NoAnswer { operation, cause: cause.to_string() },
    }
}
