pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a step failed. Every one of these is retried.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The object has changed or gone since the decision. The mirror has been brought up to date.
    #[error("{0} changed meanwhile")]
    Stale(String),
    #[error("{operation}: {cause}")]
    Kubernetes { operation: String, cause: Box<kube::Error> },
    #[error("asking the provider to {operation}: {}", cause.message())]
    Provider { operation: &'static str, cause: Box<tonic::Status> },
    #[error("{0}")]
    Other(String),
}

impl Error {
    /// For `map_err`.
    pub fn provider(operation: &'static str) -> impl FnOnce(tonic::Status) -> Self {
        move |cause| Self::Provider { operation, cause: Box::new(cause) }
    }

    /// The API server's own answer, if there was one.
    pub fn api_status(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Kubernetes { cause, .. } => match cause.as_ref() {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            _ => None,
        }
    }

    pub fn code(&self) -> Option<u16> {
        self.api_status().map(|status| status.code)
    }

    /// Whether the API server has said no, as for a policy or a missing right, so that trying again soon will not help.
    pub fn is_refusal(&self) -> bool {
        self.code().is_some_and(|code| (400..500).contains(&code) && ![401, 408, 429].contains(&code))
    }
}

/// Repeats a step that reads the mirror and then writes, a few times, while the write finds that it was behind.
pub async fn retry_stale<T, F: Future<Output = Result<T>>>(mut step: impl FnMut() -> F) -> Result<T> {
    for _ in 0..5 {
        match step().await {
            Err(Error::Stale(_)) => {}
            outcome => return outcome,
        }
    }
    step().await
}
