//! The provider's own calls under Azure's faults, in both modes, with the test in the core's place.

mod batches;
mod launching;
mod resolving;

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tenon_model::{Operator, Requirement, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{self as pb, Failure};
use tenon_rpc::Channel;
use tenon_tests::{Role, World};
use tenon_tests_azure::{Azure, Mode, objects};

use crate::{classes, in_both_modes, sdk};

#[tokio::test]
async fn the_provider_keeps_the_contract_and_speaks_as_microsofts_sdk_does() {
    let (mut world, both) = in_both_modes().await;
    classes::check_crd(&world).await;

    for (azure, mode) in &both {
        let provider = Provider::connect(&world, azure, *mode).await;
        resolving::faults_show_in_conditions(&world, &provider).await;
        resolving::karpenters_images_are_held(&world, &provider).await;
        resolving::images_wait_for_the_window(&world, &provider).await;
        assert_eq!(azure.state().writes().count(), 0, "resolving and listing only read");
        launching::repeats_buy_nothing(&provider).await;
        launching::refusals_are_classed(&provider).await;
        launching::doubt_is_an_error(&provider).await;
        launching::a_late_failure_survives_a_restart(&mut world, &provider).await;
        launching::every_field_reaches_azure(&world, &provider).await;
        let logs = world.services.logs();
        assert!(
            !logs.contains(&azure.state().bootstrap_token) && !logs.contains("not-a-real"),
            "a secret is in {logs}"
        );
    }
    let calls = both.iter().flat_map(|(azure, _)| azure.state().calls.clone()).collect();
    drop(world);
    sdk::check(calls).await;
}

/// Two replicas of the provider, and their subscription.
pub struct Provider {
    pub azure: Azure,
    pub mode: Mode,
    replicas: Vec<ProviderServiceClient<Channel>>,
}

/// A class with the status that the provider gave it.
#[derive(Clone)]
pub struct Resolved {
    pub object: Value,
    /// Each as `True` or `False`, its reason and its message.
    pub conditions: BTreeMap<String, String>,
}

impl Resolved {
    pub fn wire(&self) -> Option<pb::NodeClass> {
        Some(pb::NodeClass { name: "default".into(), json: self.object.to_string(), ..Default::default() })
    }
}

fn cluster(version: &str) -> Option<pb::ClusterFacts> {
    Some(pb::ClusterFacts { kubernetes_version: version.into(), ca_bundle: "PEM".into(), ..Default::default() })
}

pub fn is(key: &str, values: &[&str]) -> Requirement {
    Requirement::new(key, Operator::In, values.iter().copied())
}

/// For any amd64 machine on demand, unless `requirements` say otherwise.
pub fn claim(name: &str, requirements: &[Requirement]) -> pb::Claim {
    let mut all = vec![is(keys::ARCH, &["amd64"]), is(keys::CAPACITY_TYPE, &[keys::ON_DEMAND])];
    all.retain(|usual| requirements.iter().all(|own| own.key != usual.key));
    all.extend_from_slice(requirements);
    let labels = [(keys::NODE_POOL, "default"), ("karpenter.azure.com/aksnodeclass", "default")];
    let labels = labels.map(|(key, value)| (key.into(), value.into())).into();
    pb::Claim {
        uid: format!("uid-{name}"),
        name: name.into(),
        requirements: all.to_wire(),
        labels,
        ..Default::default()
    }
}

impl Provider {
    /// Waits until both replicas have prices.
    pub async fn connect(world: &World, azure: &Azure, mode: Mode) -> Self {
        let client = |address| ProviderServiceClient::new(Channel::new(&[address]).unwrap());
        let replicas = world.services.addresses(Role::Cloud(mode.name())).into_iter().map(client).collect();
        let provider = Self { azure: azure.clone(), mode, replicas };
        for at in 0..2 {
            world
                .eventually("the replica answers", async || {
                    provider.replica(at).handshake(pb::HandshakeRequest {}).await.is_ok()
                })
                .await;
        }
        world
            .eventually("the class is Ready", async || {
                provider.class(json!({})).await.conditions["Ready"].starts_with("True")
            })
            .await;
        let class = provider.class(json!({})).await;
        let catalog_revision = provider.catalog(&class).await.revision;
        for at in 0..2 {
            let request = pb::GetPricesRequest {
                node_class: class.wire(),
                catalog_revision: catalog_revision.clone(),
                ..Default::default()
            };
            world
                .eventually("it has prices", async || {
                    provider
                        .replica(at)
                        .get_prices(request.clone())
                        .await
                        .is_ok_and(|it| !it.get_ref().prices_estimated)
                })
                .await;
        }
        provider
    }

    pub fn replica(&self, index: usize) -> ProviderServiceClient<Channel> {
        self.replicas[index].clone()
    }

    pub async fn class(&self, spec: Value) -> Resolved {
        self.resolve(&Resolved { object: objects::class("default", spec), conditions: BTreeMap::new() }, "v1.34.3")
            .await
    }

    pub async fn resolve(&self, class: &Resolved, version: &str) -> Resolved {
        let request =
            pb::PreviewNodeClassRequest { node_class: class.wire(), cluster: cluster(version), pools: vec![] };
        let reply = self.replica(0).preview_node_class(request).await.unwrap().into_inner().resolved.unwrap();
        let status = |it: &pb::NodeClassCondition| if it.status() { "True" } else { "False" };
        let mut object = class.object.clone();
        object["metadata"]["annotations"] = json!(reply.annotations);
        object["status"] = serde_json::from_str(&reply.status_json).unwrap_or(json!({}));
        object["status"]["conditions"] = reply
            .conditions
            .iter()
            .map(|it| json!({"type": it.r#type, "status": status(it), "message": it.message}))
            .collect();
        let conditions = reply
            .conditions
            .iter()
            .map(|it| (it.r#type.clone(), format!("{} {} {}", status(it), it.reason, it.message)));
        Resolved { object, conditions: conditions.collect() }
    }

    pub async fn catalog(&self, class: &Resolved) -> pb::GetCatalogResponse {
        let request = pb::GetCatalogRequest { node_class: class.wire(), ..Default::default() };
        self.replica(0).get_catalog(request).await.unwrap().into_inner()
    }

    pub async fn create(
        &self,
        replica: usize,
        class: &Resolved,
        claim: pb::Claim,
    ) -> Result<pb::CreateInstanceResponse, Failure> {
        let request = pb::CreateInstanceRequest {
            claim: Some(claim),
            node_class: class.wire(),
            cluster: cluster("v1.34.3"),
            ..Default::default()
        };
        self.replica(replica)
            .create_instance(request)
            .await
            .map(tonic::Response::into_inner)
            .map_err(|status| Failure::from_status(&status))
    }

    /// By its claim alone, as after a lost reply.
    pub async fn delete(&self, name: &str) {
        let instance =
            Some(pb::InstanceRef { claim_uid: format!("uid-{name}"), claim_name: name.into(), ..Default::default() });
        while !self
            .replica(1)
            .delete_instance(pb::DeleteInstanceRequest { instance: instance.clone() })
            .await
            .unwrap()
            .get_ref()
            .gone
        {
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        }
    }

    /// The last part of the path of what is launched.
    pub fn kind(&self) -> &'static str {
        if self.mode == Mode::Machines { "machines" } else { "virtualMachines" }
    }
}
