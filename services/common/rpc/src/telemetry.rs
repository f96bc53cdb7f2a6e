//! Logs to standard error, and traces to an OTLP collector.

use std::env;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::SpanExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{self as sdk, SdkTracerProvider, SpanData};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

use crate::{LogFormat, ServiceArgs};

const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Libraries whose spans would bury ours, or trace the export of traces.
const UNTRACED: [&str; 7] = ["h2", "hyper", "kube", "opentelemetry", "reqwest", "tonic", "tower"];

pub(crate) struct Telemetry {
    traces: Option<SdkTracerProvider>,
}

impl Telemetry {
    pub(crate) fn install(name: &'static str, args: &ServiceArgs) -> anyhow::Result<Self> {
        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
        let logs = fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
        let logs = match args.log_format {
            LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        };
        let logs = logs.with_filter(log_filter(&args.log_level)?);

        let traces = export_wanted()?.then(|| tracer_provider(name)).transpose()?;
        let spans = traces.as_ref().map(|provider| {
            let ours = Targets::new()
                .with_default(LevelFilter::INFO)
                .with_targets(UNTRACED.map(|target| (target, LevelFilter::OFF)));
            tracing_opentelemetry::layer()
                .with_tracer(provider.tracer("tenon"))
                .with_location(false)
                .with_threads(false)
                .with_filter(ours)
        });
        // Where one process holds several services, the first one's subscriber serves them all.
        let _ = tracing_subscriber::registry().with(logs).with(spans).try_init();
        Ok(Self { traces })
    }

    pub(crate) async fn flush(self) {
        let Some(provider) = self.traces else { return };
        // The exporter needs this runtime to keep turning while the flush blocks.
        if let Ok(Err(error)) = tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await
        {
            tracing::warn!(%error, "the last traces were not exported");
        }
    }
}

/// A bare level is for Tenon's own code: at `debug`, the libraries would log every frame.
fn log_filter(level: &str) -> anyhow::Result<EnvFilter> {
    let directives = match level.parse::<LevelFilter>() {
        // kube logs each failed request, which its caller then reports with more context.
        Ok(level) => format!("{},kube_client=off,tenon={level}", level.min(LevelFilter::WARN)),
        Err(_) if level.contains('=') => level.to_owned(),
        Err(_) => bail!("--log-level {level:?} is not error, warn, info, debug or trace"),
    };
    EnvFilter::try_new(directives).with_context(|| format!("reading --log-level {level:?}"))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn export_wanted() -> anyhow::Result<bool> {
    if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return Ok(false);
    }
    match variable("OTEL_TRACES_EXPORTER").as_deref() {
        Some("otlp") => Ok(true),
        Some("none") => Ok(false),
        Some(other) => bail!("OTEL_TRACES_EXPORTER is {other:?}; only otlp and none are supported"),
        None => {
            Ok(variable("OTEL_EXPORTER_OTLP_ENDPOINT").or(variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")).is_some())
        }
    }
}

fn tracer_provider(name: &'static str) -> anyhow::Result<SdkTracerProvider> {
    // An error means that a provider is installed already.
    #[allow(deprecated, reason = "ring is the provider that kube links already")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let exporter = SpanExporter::builder().build().context("setting up OTLP export from the OTEL_* variables")?;
    let named_in_attributes = variable("OTEL_RESOURCE_ATTRIBUTES")
        .is_some_and(|pairs| pairs.split(',').any(|pair| pair.trim().starts_with("service.name=")));
    let mut resource = Resource::builder();
    if variable("OTEL_SERVICE_NAME").is_none() && !named_in_attributes {
        resource = resource.with_service_name(name);
    }
    Ok(SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(Reported(exporter, false.into()))
        .build())
}

/// Logs the first of a run of failed exports, which the SDK would pass over in silence.
#[derive(Debug)]
struct Reported(SpanExporter, AtomicBool);

impl sdk::SpanExporter for Reported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let outcome = self.0.export(batch).await;
        if let (false, Err(error)) = (self.1.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            tracing::warn!(%error, "traces are being lost; check the endpoint, and OTEL_EXPORTER_OTLP_PROTOCOL");
        }
        outcome
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.0.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.0.set_resource(resource);
    }
}
