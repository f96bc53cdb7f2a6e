//! Metrics that are worked out while they are scraped.

use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeLabelSet};
use prometheus_client::metrics::MetricType;
use tenon_model::{CPU, Resources};

pub struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    pub fn gauge(&mut self, name: &str, help: &str, value: f64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    pub fn gauges<L: EncodeLabelSet>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (L, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
    }

    /// A series for each resource of each item, with CPU in cores.
    pub(super) fn resources<'r, L: EncodeLabelSet + Copy>(
        &mut self,
        name: &str,
        help: &str,
        items: impl Iterator<Item = (L, &'r Resources)>,
    ) -> fmt::Result {
        let series = items.flat_map(|(labels, resources)| {
            resources.iter().map(move |(resource, amount)| {
                ((labels, resource_type(resource)), amount as f64 / if resource == CPU { 1000.0 } else { 1.0 })
            })
        });
        self.gauges(name, help, series)
    }
}

pub(super) fn resource_type(resource: &str) -> [(&'static str, String); 1] {
    [("resource_type", resource.to_lowercase().replace('-', "_"))]
}
