//! The subscription's limits on requests, which other replicas and programs draw on too.

use std::time::Duration;

use reqwest::Method;
use tenon_provider_kit::Limiter;
use tokio::time::timeout;

use super::error::{Error, Result};
use super::http::Reply;

/// ARM refills a spent budget within this time.
const SPENT_PAUSE: Duration = Duration::from_secs(1);

pub struct Limits {
    reads: Limiter,
    deletes: Limiter,
    writes: Limiter,
}

impl Limits {
    pub fn new() -> Self {
        Self { reads: Limiter::new(250.0, 25.0), deletes: Limiter::new(200.0, 10.0), writes: Limiter::new(200.0, 10.0) }
    }

    /// With ARM's name for it.
    fn of(&self, method: &Method) -> (&Limiter, &'static str) {
        match *method {
            Method::GET => (&self.reads, "reads"),
            Method::DELETE => (&self.deletes, "deletes"),
            _ => (&self.writes, "writes"),
        }
    }

    /// Fails if that would take longer than `most`.
    pub async fn take_turn(&self, method: &Method, most: Duration) -> Result<()> {
        let (limiter, kind) = self.of(method);
        if limiter.paused_for() <= most && timeout(most, limiter.take(1)).await.is_ok() {
            return Ok(());
        }
        let wait = limiter.paused_for().max(most * 2);
        let error = Error::new("TooManyRequests", format!("ARM takes no more {kind} for {} s", wait.as_secs()));
        Err(Error { status: 429, retry_after: Some(wait), ..error })
    }

    /// Compute also limits each VM, and Network answers 429 for a locked resource. Those hold up no other request.
    pub fn observe(&self, method: &Method, reply: &Reply) {
        let (limiter, kind) = self.of(method);
        let is_spent = reply.header(&format!("x-ms-ratelimit-remaining-subscription-{kind}")) == Some("0");
        let is_refused = |code| reply.status == 429 && reply.error().is(code);
        if is_spent || ["SubscriptionRequestsThrottled", "TenantRequestsThrottled"].into_iter().any(is_refused) {
            limiter.pause(reply.retry_after().filter(|_| reply.status == 429).unwrap_or(SPENT_PAUSE));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn only_the_subscriptions_own_limit_holds_up_other_requests() {
        for (code, header, value, holds) in [
            ("OperationNotAllowed", "x-ms-ratelimit-remaining-resource", "Microsoft.Compute/GetVMResource;0", false),
            ("RetryableErrorDueToAnotherOperation", "x-ms-ratelimit-remaining-subscription-reads", "199", false),
            ("TooManyRequests", "x-ms-ratelimit-remaining-subscription-reads", "0", true),
            ("SubscriptionRequestsThrottled", "x-ms-failure-cause", "gateway", true),
        ] {
            let headers = [(header, value), ("retry-after", "60")]
                .map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let (limits, body) = (Limits::new(), json!({"error": {"code": code}}));
            limits.observe(&Method::GET, &Reply { status: 429, headers: headers.into_iter().collect(), body });
            let turn = async |method| limits.take_turn(&method, Duration::from_secs(10)).await.is_ok();
            assert_eq!([turn(Method::GET).await, turn(Method::PUT).await], [!holds, true], "{code}");
        }
    }
}
