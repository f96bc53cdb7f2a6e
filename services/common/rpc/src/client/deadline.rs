//! The `grpc-timeout` header.

use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;

const HEADER: &str = "grpc-timeout";
const DEFAULT: Duration = Duration::from_secs(30);
/// The header has room for eight digits.
const MAX_VALUE: u128 = 99_999_999;

pub(super) fn read(headers: &HeaderMap) -> Duration {
    headers.get(HEADER).and_then(|value| parse(value.to_str().ok()?)).unwrap_or(DEFAULT)
}

/// Rounds up, so that the server never gives up before we do.
pub(super) fn write(headers: &mut HeaderMap, deadline: Instant) {
    let left = deadline.saturating_duration_since(Instant::now());
    let text = match left.as_millis() + 1 {
        millis @ ..=MAX_VALUE => format!("{millis}m"),
        millis => format!("{}S", millis.div_ceil(1000).min(MAX_VALUE)),
    };
    if let Ok(value) = HeaderValue::try_from(text) {
        headers.insert(HEADER, value);
    }
}

fn parse(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    unit.checked_mul(digits.parse().ok()?)
}
