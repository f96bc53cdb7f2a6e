//! Rate limits that mirror EC2's, which it keeps for each account, region and action.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_provider_kit::Limiter;

pub struct Limits {
    share: f64,
    by_action: Mutex<HashMap<&'static str, Arc<Limiter>>>,
}

impl Limits {
    /// TerminateInstances also takes a token of this for each instance.
    pub const TERMINATED_INSTANCES: &str = "terminated instances";

    pub fn new(share: f64) -> Self {
        Self { share, by_action: Mutex::default() }
    }

    pub async fn take(&self, action: &'static str, tokens: usize) {
        let (burst, refill) = of_ec2(action);
        let new = || Limiter::new(burst * self.share, refill * self.share).into();
        let limiter = self.by_action.lock().entry(action).or_insert_with(new).clone();
        limiter.take(tokens).await;
    }
}

/// The burst, and the refill each second.
fn of_ec2(action: &str) -> (f64, f64) {
    match action {
        "CreateFleet" | "CreateLaunchTemplate" | "DeleteLaunchTemplate" => (50.0, 5.0),
        "RunInstances" => (5.0, 2.0),
        "CreateTags" => (100.0, 10.0),
        "TerminateInstances" => (100.0, 5.0),
        Limits::TERMINATED_INSTANCES => (1000.0, 20.0),
        // SQS has no limit that a cluster could reach, and a spot warning must not wait.
        "ReceiveMessage" | "DeleteMessage" => (3000.0, 3000.0),
        _ => (100.0, 20.0),
    }
}
