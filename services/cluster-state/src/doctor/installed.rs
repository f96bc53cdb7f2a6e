//! What Tenon's own pods have found. Only they hold the certificates and the cloud's credentials.

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;

use super::finding::{CREDENTIALS, Finding};
use crate::shadow::{SUMMARY_INTERVAL, Summary};

const IDENTITY: &str = "tenon.dev/identity";

pub struct Installed {
    client: Client,
    pods: Vec<Pod>,
}

impl Installed {
    pub async fn find(client: &Client) -> anyhow::Result<Self> {
        let pods = Api::<Pod>::all(client.clone()).list(&ListParams::default().labels(IDENTITY)).await;
        let mut pods = pods.context("listing Tenon's pods")?.items;
        pods.retain(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(Self { client: client.clone(), pods })
    }

    pub fn pods_of(&self, identity: &'static str) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(move |pod| pod.labels()[IDENTITY] == identity)
    }

    pub async fn findings(&self) -> Vec<Finding> {
        let (mut findings, mut reports, mut why) = (vec![], vec![], "no replica of cluster-state has reported".into());
        for pod in self.pods_of("provider").filter(|pod| !is_ready(pod)) {
            let log = self.log(pod).await.unwrap_or_default();
            let cause = log.lines().rev().find_map(complaint).unwrap_or("its log gives no cause".into());
            let message = format!("pod {} is not Ready: {cause}", pod.name_any());
            findings.push(Finding::error("ProviderFailed", message, CREDENTIALS));
        }
        for pod in self.pods_of("cluster-state") {
            let log = self.log(pod).await.inspect_err(|error| why = format!("{error:#}")).unwrap_or_default();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            reports.extend(lines.filter_map(|line| Some((line["timestamp"].to_string(), Summary::read(&line)?))));
        }
        match reports.into_iter().max() {
            Some((_, obstacles)) => findings.extend(obstacles.into_iter().map(Finding::from)),
            None => findings.push(Finding::error(
                "NotChecked",
                format!("the providers, node classes and nodes were not checked: {why}"),
                "Install Tenon in shadow mode, with its log in JSON at level info, and wait a minute. Or give --provider",
            )),
        }
        findings
    }

    async fn log(&self, pod: &Pod) -> anyhow::Result<String> {
        let container = pod.spec.as_ref().and_then(|spec| spec.containers.first()).map(|it| it.name.clone());
        let since_seconds = Some(3 * SUMMARY_INTERVAL.as_secs() as i64);
        let (name, params) = (pod.name_any(), LogParams { container, since_seconds, ..LogParams::default() });
        let pods = Api::<Pod>::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default());
        pods.logs(&name, &params).await.with_context(|| format!("reading the log of pod {name}"))
    }
}

fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// The error in a line of a log, or the words with which a program ended.
fn complaint(line: &str) -> Option<String> {
    match serde_json::from_str::<Value>(line) {
        Ok(line) => Some(format!("{}: {}", line["message"].as_str()?, line["error"].as_str()?)),
        Err(_) => line.to_lowercase().starts_with("error").then(|| line.to_owned()),
    }
}
