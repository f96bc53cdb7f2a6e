//! `aksmachineapi`: one request, from which AKS builds the node. With a header, it builds several that are alike.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use tenon_provider_kit::{Batcher, digest};

use super::machine_body::body;
use super::purchase::Purchase;
use crate::args::Settings;
use crate::arm::{Arm, Error, Result, pruned, text};
use crate::fleet::Record;
use crate::names::machine_name;

const LINGER: Duration = Duration::from_millis(200);
/// These two keep the header under 16 KiB.
const MOST_IN_A_BATCH: usize = 20;
const MOST_ENTRY_BYTES: usize = 800;

pub struct Machines {
    settings: Arc<Settings>,
    arm: Arc<Arm>,
    /// Entries of the header, grouped by the rest of the body.
    batches: Batcher<Value, Result<()>>,
}

impl Machines {
    pub fn new(settings: Arc<Settings>, arm: Arc<Arm>) -> Self {
        Self { settings, arm, batches: Batcher::new(LINGER, MOST_IN_A_BATCH) }
    }

    pub(super) async fn create(&self, purchase: &Purchase<'_>, batched: bool) -> Result<Record> {
        let (name, whole) = (machine_name(&purchase.order.name), body(&self.settings, purchase));
        let mut shared = whole.clone();
        let zones = Some(shared["zones"].take()).filter(Value::is_array).unwrap_or(json!([]));
        let entry = json!({"machineName": name, "zones": zones, "tags": shared["properties"]["tags"].take()});
        let (shared, line) = (pruned(shared), entry.to_string());
        let made = if batched && line.is_ascii() && line.len() <= MOST_ENTRY_BYTES {
            self.batches.ask(&digest(&shared).to_string(), entry, |entries| self.put_batch(&shared, entries)).await?;
            Value::Null
        } else {
            self.put(&name, ("If-None-Match", "*"), &whole).await?
        };
        Ok(Record { machine: Some(name), ..Record::of_machine(&made) })
    }

    async fn put(&self, name: &str, header: (&str, &str), body: &Value) -> Result<Value> {
        let url = self.arm.url(&self.settings.machine(name), &self.settings.aks_api_version, &[]);
        Ok(self.arm.send(Method::PUT, url, &[header, ("AllowSpotVMSystemNode", "true")], Some(body)).await?.body)
    }

    /// AKS names the machines that it refuses, and makes the others.
    async fn put_batch(&self, shared: &Value, entries: Vec<Value>) -> Vec<Result<()>> {
        let header = json!({"batchMachines": entries}).to_string();
        let outcome = self.put(text(&entries[0]["machineName"]), ("BatchPutMachine", &header), shared).await;
        let of = |entry: &Value| match &outcome {
            Err(error) if error.is("BatchMachineClientError") => {
                let own = error.details.iter().find(|detail| detail["target"] == entry["machineName"]);
                own.map_or(Ok(()), |detail| {
                    Err(Error {
                        status: error.status,
                        request_id: error.request_id.clone(),
                        ..Error::from_body(detail)
                    })
                })
            }
            Err(error) => Err(error.clone()),
            Ok(_) => Ok(()),
        };
        entries.iter().map(of).collect()
    }
}
