//! Signed and paced requests, lists and operations.

use std::sync::Arc;
use std::time::Duration;

use azure_core::credentials::TokenCredential;
use reqwest::Method;
use serde_json::Value;
use tenon_provider_kit::Retry;
use tokio::time::{sleep, timeout};
use url::Url;

use super::error::{Error, Result, SIGN_IN_FAILED};
use super::http::{MAX_PAGES, Reply, link_within};
use super::json::text;
use super::limits::Limits;
use crate::environment::Environment;

pub const COMPUTE: &str = "2025-04-01";
pub const NETWORK: &str = "2022-01-01";

/// A longer wait is left to the caller, whose own deadline is 30 s.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// Every request of ours is safe to repeat.
const RETRY: Retry = Retry { times: 3, first_pause: Duration::from_millis(800), longest_pause: MAX_WAIT };
const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(20);
const OPERATION_POLL: Duration = Duration::from_secs(1);
const OPERATION_TIMEOUT: Duration = Duration::from_secs(120);

pub struct Arm {
    http: reqwest::Client,
    origin: Url,
    scope: String,
    credential: Arc<dyn TokenCredential>,
    limits: Limits,
}

impl Arm {
    pub fn new(http: reqwest::Client, environment: &Environment, credential: Arc<dyn TokenCredential>) -> Self {
        let (origin, scope) = (environment.resource_manager.clone(), format!("{}/.default", environment.audience));
        Self { http, origin, scope, credential, limits: Limits::new() }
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
        RETRY.run(|| self.attempt(&method, &url, headers, body)).await
    }

    async fn attempt(
        &self,
        method: &Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Option<&Value>,
    ) -> Result<Reply> {
        self.limits.take_turn(method, MAX_WAIT).await?;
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
        self.limits.observe(method, &reply);
        reply.successful()
    }

    async fn token(&self) -> Result<String> {
        match timeout(SIGN_IN_TIMEOUT, self.credential.get_token(&[&self.scope], None)).await {
            Ok(Ok(token)) => Ok(token.token.secret().to_owned()),
            // The credential has made its own retries.
            Ok(Err(cause)) => Err(Error { retry_after: Some(MAX_WAIT * 2), ..Error::new(SIGN_IN_FAILED, cause) }),
            Err(_) => Err(Error { retry_after: Some(MAX_WAIT * 2), ..Error::new(SIGN_IN_FAILED, "no answer") }),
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
