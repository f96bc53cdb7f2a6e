//! The one way to get a Kubernetes client.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use http::header::{HeaderValue, USER_AGENT};
use http::{Request, Response, Uri};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use tokio::sync::Semaphore;
use tower::BoxError;

const DEFAULT_QPS: u32 = 200;
const DEFAULT_BURST: u32 = 300;
/// Enough to keep an API server busy. More would only wait in its queues, on a connection each.
const MAX_IN_FLIGHT: usize = 32;
/// The API server's own limit. It covers the wait for a turn and the whole body.
const DEADLINE: Duration = Duration::from_secs(60);
const AGENT: &str = concat!("tenon/", env!("CARGO_PKG_VERSION"));

#[derive(Debug, Clone, clap::Args)]
pub struct KubeArgs {
    /// The cluster to use [default: $KUBECONFIG, ~/.kube/config, or the one that this pod runs in]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Requests a second to the API server
    #[arg(long, env = "KUBE_CLIENT_QPS", default_value_t = DEFAULT_QPS, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_client_qps: u32,
    /// Requests to the API server that may go at once after a pause
    #[arg(long, env = "KUBE_CLIENT_BURST", default_value_t = DEFAULT_BURST, value_parser = clap::value_parser!(u32).range(1..))]
    pub kube_client_burst: u32,
}

impl KubeArgs {
    pub fn for_file(path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), kube_client_qps: DEFAULT_QPS, kube_client_burst: DEFAULT_BURST }
    }

    /// A new client, with connections and limits of its own. It never retries a request.
    pub async fn client(&self) -> anyhow::Result<Client> {
        // This fails only if a provider is installed already.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but it is what kube builds with")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut config = self.config().await?;
        // kube would repeat any verb after a 429, which is also how a PodDisruptionBudget refuses an eviction.
        config.default_retry = false;
        config.headers.push((USER_AGENT, HeaderValue::from_static(AGENT)));
        let namespace = config.default_namespace.clone();
        let [qps, burst] = [self.kube_client_qps, self.kube_client_burst]
            .map(|count| NonZero::new(count).unwrap_or(NonZero::<u32>::MIN));
        let limited = Arc::new(Limited {
            inner: Client::try_from(config).context("setting up the Kubernetes client")?,
            rate: RateLimiter::direct(Quota::per_second(qps).allow_burst(burst)),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        });
        Ok(Client::new(tower::service_fn(move |request| limited.clone().send(request)), namespace))
    }

    pub async fn config(&self) -> anyhow::Result<Config> {
        let Some(path) = &self.kubeconfig else {
            return Config::infer().await.context("found no cluster: pass --kubeconfig or set KUBECONFIG");
        };
        let read =
            async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await };
        read.await.with_context(|| format!("reading the kubeconfig {}", path.display()))
    }
}

struct Limited {
    inner: Client,
    rate: DefaultDirectRateLimiter,
    in_flight: Semaphore,
}

impl Limited {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let watch = is_watch(request.uri());
        let exchange = async {
            // The slot comes before the token, so that requests given up while they queue have spent none.
            let _slot = if watch { None } else { Some(self.in_flight.acquire().await?) };
            self.rate.until_ready().await;
            let response = self.inner.send(request).await?;
            if watch {
                return Ok(response);
            }
            let (head, body) = response.into_parts();
            Ok(Response::from_parts(head, body.collect_bytes().await?.into()))
        };
        tokio::time::timeout(DEADLINE, exchange)
            .await
            .unwrap_or_else(|_| Err(format!("the API server did not answer within {DEADLINE:?}").into()))
    }
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true" || pair == "watch=1"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_watch_parameter_makes_a_watch() {
        assert!(is_watch(&Uri::from_static("/api/v1/pods?&watch=true&timeoutSeconds=290")));
        assert!(!is_watch(&Uri::from_static("/api/v1/pods?labelSelector=watch=true")));
    }

    #[tokio::test]
    async fn a_missing_kubeconfig_is_named() {
        let error = KubeArgs::for_file("no-such-kubeconfig").client().await.err().unwrap();
        assert_eq!(error.to_string(), "reading the kubeconfig no-such-kubeconfig");
    }
}
