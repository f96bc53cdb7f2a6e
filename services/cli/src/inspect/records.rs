//! Finds and reads what the leader has written down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use tenon_k8s::compact::election;
use tenon_k8s::records::{
    CONTENT, Entry, HISTORY, LABEL, LEASE, NODE_REASONS, NodeReasons, POD_REASONS, PodReasons, REASONS,
};
use tenon_model::duration::between;
use tenon_model::karpenter::{Election, Holder, LEASE_NAME};

use super::objects::api_error;
use super::style::age;
use crate::text::{causes, count};

/// Several times the Lease's duration, since this clock is not the leader's.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Records {
    pub(super) pods: PodReasons,
    pub(super) nodes: NodeReasons,
    /// The oldest first.
    pub(super) history: Vec<Entry>,
    /// Who leads, if it is not Tenon.
    pub(super) other_leader: Option<String>,
    /// Why to doubt them.
    pub(super) notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Reasons,
    History,
    Both,
}

impl Records {
    /// For commands that have something to show without them.
    pub(super) async fn or_note(client: &Client, namespace: Option<&str>, part: Part) -> Self {
        let noted = |error| Self { notes: vec![causes(&error)], ..Self::default() };
        Self::read(client, namespace, part).await.unwrap_or_else(noted)
    }

    pub(super) async fn read(client: &Client, namespace: Option<&str>, part: Part) -> anyhow::Result<Self> {
        let params = ListParams::default().labels(&match part {
            Part::Reasons => format!("{LABEL}={REASONS}"),
            Part::History => format!("{LABEL}={HISTORY}"),
            Part::Both => LABEL.to_owned(),
        });
        let api =
            namespace.map_or_else(|| Api::all(client.clone()), |it| Api::<ConfigMap>::namespaced(client.clone(), it));
        let maps = api.list(&params).await.map_err(|error| {
            let narrower = namespace.is_none() && matches!(&error, kube::Error::Api(status) if status.code == 403);
            let hint =
                if narrower { " (with --tenon-namespace, the right to list ConfigMaps there is enough)" } else { "" };
            api_error(error).context(format!("Tenon's records cannot be read{hint}"))
        })?;
        let homes: BTreeMap<_, _> =
            maps.iter().filter_map(|map| Some((map.namespace()?, map.annotations().get(LEASE)?.clone()))).collect();
        if homes.len() > 1 {
            let all = homes.into_keys().collect::<Vec<_>>().join(", ");
            bail!("there are records in the namespaces {all}: choose one with --tenon-namespace");
        }
        let mut records = Self::parse(maps.iter().filter(|map| map.annotations().contains_key(LEASE)));
        let (namespace, lease) =
            homes.first_key_value().map_or((namespace, LEASE_NAME), |(at, lease)| (Some(at), lease));
        // Not everybody may read Leases, and the records are of use without.
        records.other_leader = other_leader(client, namespace, lease).await.unwrap_or_default();
        records.notes.extend(records.other_leader.clone());
        Ok(records)
    }

    fn parse<'a>(maps: impl Iterator<Item = &'a ConfigMap>) -> Self {
        let mut records = Self::default();
        for map in maps {
            let (name, content) = (map.name_any(), map.data.as_ref().and_then(|data| data.get(CONTENT)));
            let content = content.map_or("", |content| content.trim_start_matches('\u{feff}'));
            let read = match name.as_str() {
                POD_REASONS => serde_json::from_str(content).map(|pods| records.pods = pods).map_err(Into::into),
                NODE_REASONS => serde_json::from_str(content).map(|nodes| records.nodes = nodes).map_err(Into::into),
                _ if map.labels().get(LABEL).is_some_and(|label| label == HISTORY) => records.add_page(content),
                _ => Ok(()),
            };
            records.notes.extend(read.err().map(|error| format!("ConfigMap {name} is damaged: {}", causes(&error))));
        }
        records.history.sort_by_key(|entry| entry.time);
        records
    }

    /// Keeps the lines that can be read.
    fn add_page(&mut self, content: &str) -> anyhow::Result<()> {
        let lines = content.lines().filter(|line| !line.trim().is_empty());
        let (good, bad): (Vec<_>, Vec<_>) = lines.map(serde_json::from_str::<Entry>).partition(Result::is_ok);
        self.history.extend(good.into_iter().flatten());
        let lost = count(bad.len(), "line");
        bad.into_iter().next().transpose().map(drop).with_context(|| format!("{lost} left out"))
    }
}

async fn other_leader(client: &Client, namespace: Option<&str>, name: &str) -> anyhow::Result<Option<String>> {
    let mut elections = vec![];
    for name in BTreeSet::from([name, LEASE_NAME]) {
        let params = ListParams::default().fields(&format!("metadata.name={}", super::object_name(name)?));
        let leases = match (Api::<Lease>::all(client.clone()).list(&params).await, namespace) {
            (Err(_), Some(namespace)) => Api::namespaced(client.clone(), namespace).list(&params).await?,
            (leases, _) => leases?,
        };
        elections.extend(leases.iter().map(election).filter(|it| !it.identity.is_empty()));
    }
    let silence = |it: &Election| between(it.renewed.unwrap_or_default(), Timestamp::now());
    let is_absent = "Tenon is not running, or is in shadow mode or on standby";
    Ok(match elections.iter().min_by_key(|it| (silence(it) >= SILENCE, it.holder != Holder::Tenon, silence(it))) {
        None => Some(format!("{is_absent}: nobody holds a Lease {name}")),
        Some(it) if silence(it) >= SILENCE => {
            Some(format!("{is_absent}: Lease {} was last renewed {} ago", it.key, age(silence(it))))
        }
        Some(it) => {
            (it.holder == Holder::Other).then(|| format!("Karpenter leads ({} holds Lease {})", it.identity, it.key))
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tenon_k8s::records::Step;

    use super::*;

    #[test]
    fn damage_is_named_and_the_rest_is_read() {
        let map = |name: &str, content: &str| -> ConfigMap {
            let metadata = json!({"name": name, "labels": {LABEL: HISTORY}});
            serde_json::from_value(json!({"metadata": metadata, "data": {CONTENT: content}})).unwrap()
        };
        let later = r#"{"time":"2026-01-02T00:00:00Z","event":"Teleported","novelty":1}"#;
        let earlier = r#"{"time":"2026-01-01T00:00:00Z","event":"Ready"}"#;
        let maps = [
            map("tenon-history-0", &format!("\u{feff}{later}\r\n\r\n{{\"time\":\r\n{}", "[".repeat(100_000))),
            map("tenon-history-15", earlier),
            map(POD_REASONS, "nonsense"),
        ];
        let records = Records::parse(maps.iter());
        assert_eq!(records.history.iter().map(|it| it.event).collect::<Vec<_>>(), [Step::Ready, Step::Other]);
        assert!(
            records.notes[0].starts_with("ConfigMap tenon-history-0 is damaged: 2 lines left out"),
            "{:?}",
            records.notes
        );
        assert!(records.notes[1].starts_with("ConfigMap tenon-pod-reasons is damaged"));
    }
}
