//! Keeps requests within ARM's token buckets, which other replicas and programs draw on too.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Method;
use reqwest::header::HeaderMap;
use tokio::time::Instant;

/// How long to hold back once a resource provider's own budget is spent. Its header gives no rate.
const SPENT_PAUSE: Duration = Duration::from_secs(5);

pub struct Pace([Mutex<Bucket>; 3]);

pub struct Bucket {
    header: &'static str,
    size: f64,
    per_second: f64,
    /// Below zero while requests wait.
    tokens: f64,
    counted: Instant,
}

impl Pace {
    pub fn new() -> Self {
        let bucket =
            |header, size, per_second| Bucket { header, size, per_second, tokens: size, counted: Instant::now() };
        Self([
            bucket("x-ms-ratelimit-remaining-subscription-reads", 250.0, 25.0).into(),
            bucket("x-ms-ratelimit-remaining-subscription-deletes", 200.0, 10.0).into(),
            bucket("x-ms-ratelimit-remaining-subscription-writes", 200.0, 10.0).into(),
        ])
    }

    pub fn bucket(&self, method: &Method) -> &Mutex<Bucket> {
        match *method {
            Method::GET => &self.0[0],
            Method::DELETE => &self.0[1],
            _ => &self.0[2],
        }
    }
}

impl Bucket {
    fn refill(&mut self, now: Instant) {
        self.tokens = self.size.min(self.tokens + now.duration_since(self.counted).as_secs_f64() * self.per_second);
        self.counted = now;
    }

    /// How long a request must wait for its turn. If that is over `most`, it is the error and no turn is taken.
    pub fn take(&mut self, now: Instant, most: Duration) -> Result<Duration, Duration> {
        self.refill(now);
        let wait = Duration::from_secs_f64((1.0 - self.tokens).max(0.0) / self.per_second);
        if wait > most {
            return Err(wait);
        }
        self.tokens -= 1.0;
        Ok(wait)
    }

    /// Learns from a reply. `pause` is how long it said to stay away.
    pub fn observe(&mut self, now: Instant, headers: &HeaderMap, pause: Option<Duration>) {
        self.refill(now);
        let values = |name| headers.get_all(name).iter().filter_map(|value| value.to_str().ok());
        let policies = values("x-ms-ratelimit-remaining-resource").flat_map(|list| list.split(','));
        let in_policy = policies.filter_map(|policy| policy.rsplit(';').next()?.trim().parse::<u32>().ok()).min();
        let in_subscription = values(self.header).find_map(|count| count.parse::<u32>().ok());
        for left in in_policy.into_iter().chain(in_subscription) {
            self.tokens = self.tokens.min(left.into());
        }
        if let Some(pause) = pause.or((in_policy == Some(0)).then_some(SPENT_PAUSE)) {
            self.tokens = self.tokens.min(1.0 - pause.as_secs_f64() * self.per_second);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The waits, in milliseconds, of three writes after a reply with one header.
    fn waits(name: &'static str, value: &str, pause: Option<u64>) -> [Result<u128, u128>; 3] {
        let (pace, now) = (Pace::new(), Instant::now());
        let mut headers = HeaderMap::new();
        headers.insert(name, value.parse().unwrap());
        let mut bucket = pace.bucket(&Method::PUT).lock();
        bucket.observe(now, &headers, pause.map(Duration::from_secs));
        let rounded = |wait: Duration| (wait + Duration::from_micros(500)).as_millis();
        [(); 3].map(|()| bucket.take(now, Duration::from_secs(10)).map(rounded).map_err(rounded))
    }

    #[test]
    fn requests_follow_what_arm_says_is_left() {
        assert_eq!(waits("x-ms-ratelimit-remaining-subscription-writes", "1", None), [Ok(0), Ok(100), Ok(200)]);
        assert_eq!(waits("x-ms-ratelimit-remaining-subscription-reads", "0", None), [Ok(0); 3]);
        assert_eq!(
            waits("x-ms-ratelimit-remaining-resource", "A/Put;90,A/PutVM;0", None),
            [Ok(5000), Ok(5100), Ok(5200)]
        );
        assert_eq!(waits("x-ms-ratelimit-remaining-resource", "nonsense", Some(60)), [Err(60_000); 3]);
    }
}
