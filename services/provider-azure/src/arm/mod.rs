//! A client for Azure Resource Manager. Microsoft has no current Rust one, and we need few calls.
//!
//! Replies stay JSON values: their fields come and go between versions, and are often null.

mod error;
mod pace;

use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
pub use error::{Error, Result};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};
use url::Url;

use crate::environment::Environment;

pub const COMPUTE: &str = "2025-04-01";
pub const NETWORK: &str = "2022-01-01";

const RETRIES: u32 = 3;
const FIRST_RETRY: Duration = Duration::from_millis(800);
/// A longer wait is left to the caller, whose own deadline is 30 s.
const MAX_WAIT: Duration = Duration::from_secs(10);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(600);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(20);
const OPERATION_POLL: Duration = Duration::from_secs(1);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BODY_BYTES: usize = 128 << 20;
pub const MAX_PAGES: usize = 1000;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Drops the fields that are null, so that a body can be written with `Option`s.
pub fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key, pruned(value))).collect()
        }
        Value::Array(values) => values.into_iter().map(pruned).collect(),
        other => other,
    }
}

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

    fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn retry_after(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.header("retry-after")?.parse().ok()?).min(MAX_RETRY_AFTER))
    }

    pub fn successful(self) -> Result<Self> {
        if (200..300).contains(&self.status) { Ok(self) } else { Err(self.error()) }
    }

    fn error(&self) -> Error {
        // AKS leaves out the envelope.
        let mut error = Error::from_body(self.body.get("error").unwrap_or(&self.body));
        if error.code.is_empty() {
            error = Error::new(&format!("Http{}", self.status), "the reply gives no reason");
        }
        let request_id = self.header("x-ms-request-id").unwrap_or_default().chars().take(64).collect();
        Error { status: self.status, request_id, retry_after: self.retry_after(), ..error }
    }
}

/// Repeats an attempt after errors that say nothing about it. Every request of ours is safe to repeat.
pub async fn with_retries<F: Future<Output = Result<Reply>>>(attempt: impl Fn() -> F) -> Result<Reply> {
    let mut retries = 0;
    loop {
        let error = match attempt().await {
            Err(error) if error.is_transient() && retries < RETRIES => error,
            outcome => return outcome,
        };
        let wait = error.retry_after.unwrap_or(FIRST_RETRY * (1 << retries));
        if wait > MAX_WAIT {
            return Err(error);
        }
        tracing::debug!(%error, "repeating a request");
        sleep(wait).await;
        retries += 1;
    }
}

pub struct Arm {
    http: reqwest::Client,
    origin: Url,
    scope: String,
    credential: Arc<dyn TokenCredential>,
    pace: pace::Pace,
}

impl Arm {
    pub fn new(http: reqwest::Client, environment: &Environment, credential: Arc<dyn TokenCredential>) -> Self {
        let (origin, scope) = (environment.resource_manager.clone(), format!("{}/.default", environment.audience));
        Self { http, origin, scope, credential, pace: pace::Pace::new() }
    }

    /// Whatever is in `path` stays in the path.
    pub fn url(&self, path: &str, version: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.origin.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path.split('/').filter(|segment| !segment.is_empty()));
        }
        url.query_pairs_mut().append_pair("api-version", version).extend_pairs(query);
        url
    }

    pub async fn send(
        &self,
        method: Method,
        url: Url,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply> {
        with_retries(|| self.attempt(&method, &url, headers, body)).await
    }

    async fn attempt(
        &self,
        method: &Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply> {
        let bucket = self.pace.bucket(method);
        let wait = bucket.lock().take(Instant::now(), MAX_WAIT).map_err(|wait| Error {
            status: 429,
            retry_after: Some(wait),
            ..Error::new("TooManyRequests", format!("ARM takes no more {method} requests for {} s", wait.as_secs()))
        })?;
        sleep(wait).await;
        let mut request = self.http.request(method.clone(), url.clone()).bearer_auth(self.token().await?);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let reply = Reply::of(match body {
            Some(body) => request.json(body),
            None => request,
        })
        .await?;
        tracing::debug!(%method, path = url.path(), status = reply.status, "called ARM");
        bucket.lock().observe(Instant::now(), &reply.headers, reply.retry_after().filter(|_| reply.status == 429));
        reply.successful()
    }

    async fn token(&self) -> Result<String> {
        match timeout(SIGN_IN_TIMEOUT, self.credential.get_token(&[&self.scope], None)).await {
            Ok(Ok(token)) => Ok(token.token.secret().to_owned()),
            // The credential has made its own retries.
            Ok(Err(cause)) => {
                Err(Error { retry_after: Some(MAX_WAIT * 2), ..Error::new(error::SIGN_IN_FAILED, cause) })
            }
            Err(_) => Err(Error { retry_after: Some(MAX_WAIT * 2), ..Error::new(error::SIGN_IN_FAILED, "no answer") }),
        }
    }

    pub async fn get(&self, url: Url) -> Result<Value> {
        let path = url.path().to_owned();
        let body = self.send(Method::GET, url, &[], None).await?.body;
        if body.is_object() { Ok(body) } else { Err(Error::new("BadReply", format!("{path} gave no JSON object"))) }
    }

    /// `None` if ARM says that there is no such resource.
    pub async fn find(&self, url: Url) -> Result<Option<Value>> {
        match self.get(url).await {
            Err(error) if error.is_absence() => Ok(None),
            found => found.map(Some),
        }
    }

    /// Every page, or an error. `keep` makes the items small as they arrive.
    pub async fn list<T>(&self, mut url: Url, keep: impl Fn(&Value) -> Option<T>) -> Result<Vec<T>> {
        let (mut kept, path) = (vec![], url.path().to_owned());
        for _ in 0..MAX_PAGES {
            let page = self.get(url).await?;
            let values =
                page["value"].as_array().ok_or_else(|| Error::new("BadReply", format!("{path} gave no list")))?;
            kept.extend(values.iter().filter_map(&keep));
            match text(&page["nextLink"]) {
                "" => return Ok(kept),
                link => url = link_within(&self.origin, link)?,
            }
        }
        Err(Error::new("BadReply", format!("{path} has over {MAX_PAGES} pages")))
    }

    /// Makes or replaces a resource, and waits until that has succeeded.
    pub async fn put_and_wait(&self, url: Url, body: &Value) -> Result<()> {
        let first = self.send(Method::PUT, url.clone(), &[], Some(body)).await?;
        let late = || Error::new("OperationTimedOut", format!("{} is still being made", url.path()));
        timeout(OPERATION_TIMEOUT, self.follow(first, &url)).await.map_err(|_| late())?
    }

    async fn follow(&self, mut reply: Reply, resource: &Url) -> Result<()> {
        let (operation, location) = (reply.header("azure-asyncoperation"), reply.header("location"));
        let url = operation.or(location).map_or(Ok(resource.clone()), |link| link_within(&self.origin, link))?;
        let is_operation = operation.is_some();
        let mut state = if is_operation { "InProgress" } else { text(&reply.body["properties"]["provisioningState"]) };
        loop {
            match state.to_lowercase().as_str() {
                // It comes with HTTP 200.
                "failed" | "canceled" => return Err(reply.error()),
                "succeeded" => return Ok(()),
                "" if !is_operation && reply.status != 202 => return Ok(()),
                _ => sleep(reply.retry_after().unwrap_or(OPERATION_POLL).max(OPERATION_POLL / 10)).await,
            }
            reply = self.send(Method::GET, url.clone(), &[], None).await?;
            state =
                text(if is_operation { &reply.body["status"] } else { &reply.body["properties"]["provisioningState"] });
        }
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
