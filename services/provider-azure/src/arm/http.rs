//! One request and its reply.

use std::time::Duration;

use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::Value;
use url::Url;

use super::error::{Error, Result};

pub const MAX_PAGES: usize = 1000;
pub const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_BODY_BYTES: usize = 128 << 20;

/// It follows no redirect, which could take a token or a secret to another host.
pub fn http_client() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder()
        .user_agent(concat!("tenon/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        .timeout(REQUEST_TIMEOUT)
        .build()
}

/// A link from a reply, if it stays on `origin`'s scheme, host and port.
pub fn link_within(origin: &Url, link: &str) -> Result<Url> {
    let url = Url::parse(link).ok().filter(|url| url.origin() == origin.origin());
    url.ok_or_else(|| Error::new("ForeignLink", format!("a reply of {origin} links elsewhere, to {link:?}")))
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null if it is empty or no JSON.
    pub body: Value,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Result<Self> {
        let broken = |error: reqwest::Error| Error::new("Unreachable", format!("{:#}", anyhow::Error::new(error)));
        let mut response = request.send().await.map_err(broken)?;
        let mut bytes = vec![];
        while let Some(chunk) = response.chunk().await.map_err(broken)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > MAX_BODY_BYTES {
                return Err(Error::new("ReplyTooLarge", format!("{} sent over 128 MiB", response.url().path())));
            }
        }
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Self { status: response.status().as_u16(), headers: response.headers().clone(), body })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.header("retry-after").or(self.header("x-ms-ratelimit-retailprices-retry-after"))?;
        Some(Duration::from_secs(seconds.parse().ok()?).min(MAX_RETRY_AFTER))
    }

    pub fn successful(self) -> Result<Self> {
        if (200..300).contains(&self.status) { Ok(self) } else { Err(self.error()) }
    }

    pub fn error(&self) -> Error {
        // AKS leaves out the envelope.
        let mut error = Error::from_body(self.body.get("error").unwrap_or(&self.body));
        if error.code.is_empty() {
            error = Error::new(&format!("Http{}", self.status), "the reply gives no reason");
        }
        let request_id = self.header("x-ms-request-id").unwrap_or_default().chars().take(64).collect();
        Error { status: self.status, request_id, retry_after: self.retry_after(), ..error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_only_on_the_same_origin() {
        let origin = Url::parse("https://arm.example").unwrap();
        assert!(link_within(&origin, "https://ARM.example:443/next?page=2").is_ok());
        for link in ["http://arm.example/", "https://arm.example:8443/", "https://arm.example@other.example/", "aaaa"] {
            assert_eq!(link_within(&origin, link).unwrap_err().code, "ForeignLink", "{link}");
        }
    }
}
