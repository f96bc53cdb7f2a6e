//! Keeps calls within one of a cloud's rate limits.

use std::num::NonZero;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

pub struct Limiter {
    burst: NonZero<u32>,
    /// Callers queue for the lock, and so are served in order.
    bucket: tokio::sync::Mutex<DefaultDirectRateLimiter>,
    resumes: Mutex<Instant>,
}

impl Limiter {
    /// # Panics
    /// If `per_second` is not above zero.
    pub fn new(burst: f64, per_second: f64) -> Self {
        let burst = NonZero::new(burst as u32).unwrap_or(NonZero::<u32>::MIN);
        let quota = Quota::with_period(Duration::from_secs_f64(1.0 / per_second)).expect("the rate is finite");
        Self { burst, bucket: RateLimiter::direct(quota.allow_burst(burst)).into(), resumes: Instant::now().into() }
    }

    /// A caller that gives up while it waits has taken nothing. More tokens than a burst count as a burst.
    pub async fn take(&self, tokens: usize) {
        let Some(tokens) = NonZero::new(u32::try_from(tokens).unwrap_or(u32::MAX)) else { return };
        let bucket = self.bucket.lock().await;
        while !self.paused_for().is_zero() {
            sleep(self.paused_for()).await;
        }
        // It fails only for more than a burst.
        let _ = bucket.until_n_ready(tokens.min(self.burst)).await;
    }

    /// For when the cloud says to stay away.
    pub fn pause(&self, time: Duration) {
        let mut resumes = self.resumes.lock();
        *resumes = (*resumes).max(Instant::now() + time);
    }

    pub fn paused_for(&self) -> Duration {
        self.resumes.lock().saturating_duration_since(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_burst_passes_at_once_unless_the_cloud_has_asked_for_a_pause() {
        let granted = |limiter: &Limiter| (0..100).take_while(|_| limiter.take(1).now_or_never().is_some()).count();
        assert_eq!(granted(&Limiter::new(25.0, 0.001)), 25);
        let paused = Limiter::new(25.0, 0.001);
        paused.pause(Duration::from_secs(3600));
        paused.pause(Duration::ZERO);
        assert_eq!(granted(&paused), 0);
    }
}
