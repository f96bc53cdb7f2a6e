//! Token buckets that mirror EC2's, which it keeps for each account, region and action.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub struct Pace {
    share: f64,
    /// The tokens left, and when that was.
    buckets: Mutex<HashMap<&'static str, (f64, Instant)>>,
}

impl Pace {
    /// The bucket from which TerminateInstances takes a token for each instance.
    pub const TERMINATED_INSTANCES: &str = "terminated instances";

    pub fn new(share: f64) -> Self {
        Self { share, buckets: Mutex::default() }
    }

    /// A caller that gives up while it waits has taken nothing, so abandoned calls delay nobody.
    pub async fn take(&self, bucket: &'static str, tokens: usize) {
        while let Some(wait) = self.try_take(bucket, tokens as f64, Instant::now()) {
            sleep(wait).await;
        }
    }

    /// Takes the tokens, or says how long until there are enough.
    fn try_take(&self, bucket: &'static str, tokens: f64, now: Instant) -> Option<Duration> {
        let (burst, refill) = limits(bucket);
        let (burst, refill) = ((burst * self.share).max(1.0), refill * self.share);
        let mut buckets = self.buckets.lock();
        let (left, counted) = buckets.entry(bucket).or_insert((burst, now));
        *left = burst.min(*left + refill * now.saturating_duration_since(*counted).as_secs_f64());
        *counted = now;
        // A request larger than the bucket goes when that is full, and leaves a debt.
        let lacking = tokens.min(burst) - *left;
        if lacking > 0.0 {
            return Some(Duration::from_secs_f64(lacking / refill));
        }
        *left -= tokens;
        None
    }
}

/// The burst, and the refill each second.
fn limits(bucket: &str) -> (f64, f64) {
    match bucket {
        "CreateFleet" | "CreateLaunchTemplate" | "DeleteLaunchTemplate" => (50.0, 5.0),
        "RunInstances" => (5.0, 2.0),
        "CreateTags" => (100.0, 10.0),
        "TerminateInstances" => (100.0, 5.0),
        Pace::TERMINATED_INSTANCES => (1000.0, 20.0),
        // SQS has no limit that a cluster could reach, and a spot warning must not wait.
        "ReceiveMessage" | "DeleteMessage" => (3000.0, 3000.0),
        _ => (100.0, 20.0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replica_keeps_to_its_share_of_the_burst_and_the_refill() {
        let (pace, start) = (Pace::new(0.5), Instant::now());
        let granted = |now| (0..100).take_while(|_| pace.try_take("CreateFleet", 1.0, now).is_none()).count();
        assert_eq!(granted(start), 25);
        assert_eq!(pace.try_take("CreateFleet", 1.0, start), Some(Duration::from_millis(400)));
        assert_eq!(granted(start + Duration::from_secs(2)), 5);
        assert_eq!(granted(start + Duration::from_secs(3600)), 25);
        assert_eq!(pace.try_take("CreateTags", 1.0, start), None);
    }
}
