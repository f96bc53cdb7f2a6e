//! Connects to AWS, and makes calls.

use std::time::Duration;

use anyhow::Context;
use aws_config::retry::RetryConfig;
use aws_config::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::SharedHttpClient;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::{Connector, tls};
use futures::future::BoxFuture;
use tenon_provider_kit::Retry;

use super::error::{Error, Result};
use super::limits::Limits;
use crate::metrics::Metrics;

/// Well above SQS's long poll of 20 s.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);
const ATTEMPTS: u32 = 4;
/// On top of the SDK's own attempts, lest one throttled page lose all those before it.
const PAGES: Retry = Retry { times: 3, first_pause: Duration::from_secs(1), longest_pause: Duration::from_secs(4) };

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    /// Changes nothing in the account.
    Preview,
}

pub struct Api {
    pub region: String,
    pub ec2: aws_sdk_ec2::Client,
    pub eks: aws_sdk_eks::Client,
    pub iam: aws_sdk_iam::Client,
    pub pricing: aws_sdk_pricing::Client,
    pub sqs: aws_sdk_sqs::Client,
    pub ssm: aws_sdk_ssm::Client,
    pub zonal_shift: aws_sdk_arczonalshift::Client,
    pub metrics: Metrics,
    pub limits: Limits,
}

impl Api {
    /// Finds the region and the credentials as every AWS SDK does.
    pub async fn connect(rate_share: f64, metrics: Metrics) -> anyhow::Result<Self> {
        let config = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http_client()?)
            .retry_config(RetryConfig::standard().with_max_attempts(ATTEMPTS))
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(ATTEMPT_TIMEOUT).build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .load()
            .await;
        Self::new(&config, rate_share, metrics)
    }

    pub fn new(config: &SdkConfig, rate_share: f64, metrics: Metrics) -> anyhow::Result<Self> {
        let region = config.region().context("no AWS region is known: set AWS_REGION")?.to_string();
        let pricing = aws_sdk_pricing::config::Builder::from(config).region(Region::new(pricing_region(&region)));
        Ok(Self {
            ec2: aws_sdk_ec2::Client::new(config),
            eks: aws_sdk_eks::Client::new(config),
            iam: aws_sdk_iam::Client::new(config),
            pricing: aws_sdk_pricing::Client::from_conf(pricing.build()),
            sqs: aws_sdk_sqs::Client::new(config),
            ssm: aws_sdk_ssm::Client::new(config),
            zonal_shift: aws_sdk_arczonalshift::Client::new(config),
            limits: Limits::new(rate_share),
            region,
            metrics,
        })
    }

    /// Sends a request when its action's rate limit allows.
    pub fn call<'a, T: 'a, E>(
        &'a self,
        action: &'static str,
        request: impl Future<Output = Result<T, SdkError<E>>> + Send + 'a,
    ) -> BoxFuture<'a, Result<T>>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        // The SDK's futures are tens of kilobytes each, and would make every caller's as large.
        Box::pin(async move {
            self.limits.take(action, 1).await;
            let outcome = request.await.map_err(|error| Error::from_sdk(action, &error));
            let code = outcome.as_ref().map_or_else(|error| error.code.clone(), |_| "OK".into());
            self.metrics.requests.get_or_create(&[("action", action.into()), ("code", code)]).inc();
            outcome
        })
    }

    /// Reads a whole list. `request` takes a page's token, and `open` gives a page's items and the next token.
    pub async fn list<Page, T, E, F>(
        &self,
        action: &'static str,
        request: impl Fn(Option<String>) -> F,
        open: impl Fn(Page) -> (Option<Vec<T>>, Option<String>),
    ) -> Result<Vec<T>>
    where
        F: Future<Output = Result<Page, SdkError<E>>> + Send,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let (mut all, mut token) = (vec![], None);
        loop {
            let retry = Retry { times: if token.is_some() { PAGES.times } else { 0 }, ..PAGES };
            let (items, next) = open(retry.run(|| self.call(action, request(token.clone()))).await?);
            all.extend(items.into_iter().flatten());
            match next.filter(|next| !next.is_empty()) {
                None => return Ok(all),
                next if next == token => return Err(Error::local(format!("{action} gave the same page twice"))),
                next => token = next,
            }
        }
    }
}

/// Only HTTPS goes through a proxy: the agents that hand out credentials speak HTTP, on the node's own link.
fn http_client() -> anyhow::Result<SharedHttpClient> {
    let variable = |name: &str| {
        [name.to_owned(), name.to_lowercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|v| !v.is_empty()))
    };
    let proxy = match variable("HTTPS_PROXY") {
        Some(url) => {
            let url = if url.contains("://") { url } else { format!("http://{url}") };
            // The SDK's error would repeat the URL, which may hold a password.
            let proxy = ProxyConfig::https(url).ok().context("HTTPS_PROXY is not the URL of a proxy")?;
            proxy.no_proxy(variable("NO_PROXY").unwrap_or_default())
        }
        None => ProxyConfig::disabled(),
    };
    Ok(aws_smithy_http_client::Builder::new().build_with_connector_fn(move |settings, components| {
        let mut connector = Connector::builder().proxy_config(proxy.clone());
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.tls_provider(tls::Provider::Rustls(tls::rustls_provider::CryptoMode::Ring)).build()
    }))
}

/// The pricing API is served from four regions only.
fn pricing_region(region: &str) -> &'static str {
    match region.split('-').next() {
        Some("ap") => "ap-south-1",
        Some("eu") => "eu-central-1",
        Some("cn") => "cn-northwest-1",
        _ => "us-east-1",
    }
}
