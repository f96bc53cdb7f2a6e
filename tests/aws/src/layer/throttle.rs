//! EC2's documented token buckets: one for each action, and others for the instances that a call launches or ends.

use std::collections::HashMap;
use std::time::Instant;

use crate::wire::Query;

/// A bucket's size, and how many tokens it gains a second.
type Rate = (f64, f64);

#[derive(Default)]
pub struct Buckets(HashMap<String, (f64, Instant)>);

impl Buckets {
    pub fn admit(&mut self, action: &str, query: &Query) -> bool {
        let Some(action) = action.strip_prefix("ec2:") else { return true };
        let narrowed = ["Filter.1.Name", "InstanceId.1", "MaxResults"].iter().any(|name| !query.get(name).is_empty());
        let rate = match action {
            "CreateTags" => (100.0, 10.0),
            "TerminateInstances" => (100.0, 5.0),
            "RunInstances" => (5.0, 2.0),
            _ if action.starts_with("Describe") && narrowed => (100.0, 20.0),
            _ if action.starts_with("Describe") => (50.0, 10.0),
            _ => (50.0, 5.0),
        };
        let ended = if action == "TerminateInstances" { query.values("InstanceId").len() } else { 0 };
        self.take(action, rate, 1) && self.take("ended", (1000.0, 20.0), ended)
    }

    pub fn admit_launches(&mut self, instances: usize) -> bool {
        self.take("launched", (1000.0, 2.0), instances)
    }

    fn take(&mut self, bucket: &str, (size, refill): Rate, wanted: usize) -> bool {
        let now = Instant::now();
        let (tokens, filled) = self.0.entry(bucket.into()).or_insert((size, now));
        *tokens = size.min(*tokens + refill * (now - std::mem::replace(filled, now)).as_secs_f64());
        let enough = *tokens >= wanted as f64;
        if enough {
            *tokens -= wanted as f64;
        }
        enough
    }
}
