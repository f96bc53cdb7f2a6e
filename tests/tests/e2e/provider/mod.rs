//! The KWOK provider, as two processes on one API server, called over gRPC.

mod faults;
mod kubelets;
mod machines;

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use serde_json::{Value, json};
use tenon::control_plane::{ControlPlane, Options, Programs};
use tenon::free_port;
use tenon::process::Process;
use tenon_k8s::client::KubeArgs;
use tenon_model::{Effect, Operator, Requirement, Taint, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{self as pb, Failure};
use tenon_rpc::Channel;

const PATIENCE: Duration = Duration::from_secs(60);

struct Cloud {
    _replicas: Vec<Process>,
    channels: Vec<Channel>,
    nodes: Api<Node>,
    plane: ControlPlane,
}

/// Types `S`, `M` and `G` (with a GPU) in two zones, on demand and as spot; and `R`, with two reserved machines.
fn catalog() -> Value {
    let offering = |capacity_type: &str, zones: &[&str], price: f64| {
        let zones = json!({"key": keys::ZONE, "operator": "In", "values": zones});
        let capacity_type = json!({"key": keys::CAPACITY_TYPE, "operator": "In", "values": [capacity_type]});
        json!({"price": price, "reservationCapacity": 2, "requirements": [zones, capacity_type]})
    };
    let both = |on_demand, spot| [offering("on-demand", &["a", "b"], on_demand), offering("spot", &["a", "b"], spot)];
    json!([
        {"name": "S", "resources": {"cpu": 2, "memory": "8Gi"}, "offerings": both(0.1, 0.03)},
        {"name": "M", "resources": {"cpu": 4, "memory": "16Gi"}, "offerings": both(0.2, 0.06)},
        {"name": "G", "resources": {"cpu": 4, "memory": "16Gi", "example.com/gpu": 1}, "offerings": both(1.0, 0.3)},
        {"name": "R", "resources": {"cpu": 2, "memory": "8Gi"}, "offerings": [offering("reserved", &["a"], 0.0)]},
    ])
}

fn claim(name: &str) -> pb::Claim {
    pb::Claim {
        uid: format!("uid-of-{name}"),
        name: name.into(),
        requirements: vec![Requirement::new(keys::INSTANCE_TYPE, Operator::In, ["G", "M", "S"])].to_wire(),
        labels: [(keys::NODE_POOL.into(), "default".into())].into(),
        taints: vec![Taint::new("team", Effect::NoSchedule)].to_wire(),
        startup_taints: vec![Taint::new("example.com/starting", Effect::NoSchedule)].to_wire(),
        ..Default::default()
    }
}

/// The annotations' keys are under `tenon.dev/`.
fn class(name: &str, annotations: &[(&str, &str)]) -> pb::NodeClass {
    let annotations: BTreeMap<_, _> =
        annotations.iter().map(|(key, value)| (format!("tenon.dev/{key}"), value)).collect();
    let json = json!({"metadata": {"name": name, "annotations": annotations}}).to_string();
    pb::NodeClass { group: "karpenter.kwok.sh".into(), kind: "KWOKNodeClass".into(), name: name.into(), json }
}

fn by_id(instance: &pb::Instance) -> pb::InstanceRef {
    pb::InstanceRef { provider_id: instance.provider_id.clone(), ..Default::default() }
}

fn by_claim(name: &str) -> pb::InstanceRef {
    pb::InstanceRef { claim_uid: claim(name).uid, claim_name: name.into(), ..Default::default() }
}

fn node_name(instance: &pb::Instance) -> &str {
    instance.provider_id.strip_prefix("kwok://").unwrap()
}

impl Cloud {
    async fn start(flags: &[&str]) -> Self {
        let options = Options { without_controller_manager: true, audit: true, ..Options::default() };
        let plane = ControlPlane::start(&Programs::locate().await.unwrap(), options).await.unwrap();
        let catalog_file = plane.dir().join("instance-types.json");
        std::fs::write(&catalog_file, catalog().to_string()).unwrap();
        let (mut replicas, mut channels) = (vec![], vec![]);
        for name in ["provider-0", "provider-1"] {
            let address = format!("127.0.0.1:{}", free_port().unwrap());
            let mut command = Command::new(crate::setup().program);
            command
                .args(["serve", "provider-kwok", "--listen", &address, "--metrics-listen", "127.0.0.1:0"])
                .args(flags);
            command.arg("--kubeconfig").arg(plane.autoscaler_kubeconfig()).arg("--instance-types").arg(&catalog_file);
            replicas.push(Process::spawn(name, command, &plane.dir().join(format!("{name}.log"))).unwrap());
            channels.push(Channel::new(&[address]).unwrap());
        }
        let nodes = Api::all(KubeArgs::for_file(plane.kubeconfig()).client().await.unwrap());
        Self { _replicas: replicas, channels, nodes, plane }
    }

    fn client(&self) -> Client {
        self.nodes.clone().into_client()
    }

    fn replica(&self, index: usize) -> ProviderServiceClient<Channel> {
        ProviderServiceClient::new(self.channels[index].clone())
    }

    async fn create(&self, replica: usize, claim: pb::Claim, class: &pb::NodeClass) -> Result<pb::Instance, Failure> {
        let request =
            pb::CreateInstanceRequest { claim: Some(claim), node_class: Some(class.clone()), ..Default::default() };
        match self.replica(replica).create_instance(request).await {
            Ok(reply) => Ok(reply.into_inner().instance.unwrap()),
            Err(status) => Err(Failure::from_status(&status)),
        }
    }

    async fn get(&self, replica: usize, instance: pb::InstanceRef) -> Option<pb::Instance> {
        let request = pb::GetInstanceRequest { instance: Some(instance) };
        let reply = self.replica(replica).get_instance(request).await.unwrap().into_inner();
        assert_eq!(reply.gone, reply.instance.is_none());
        reply.instance
    }

    async fn delete(&self, replica: usize, instance: pb::InstanceRef) {
        let request = pb::DeleteInstanceRequest { instance: Some(instance) };
        assert!(self.replica(replica).delete_instance(request).await.unwrap().into_inner().gone);
    }

    async fn list(&self, replica: usize) -> Vec<pb::Instance> {
        let mut parts = self.replica(replica).list_instances(pb::ListInstancesRequest {}).await.unwrap().into_inner();
        let mut instances = vec![];
        loop {
            let part = parts.message().await.unwrap().expect("the list says that it is complete");
            instances.extend(part.instances);
            if part.complete {
                return instances;
            }
        }
    }

    async fn taints(&self, instance: &pb::Instance) -> Vec<String> {
        let taints = self.nodes.get(node_name(instance)).await.unwrap().spec.unwrap().taints;
        taints.into_iter().flatten().map(|taint| taint.key).collect()
    }

    async fn patch_node(&self, instance: &pb::Instance, patch: Value) {
        self.nodes.patch(node_name(instance), &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    /// The provider's writes so far, but for heartbeats.
    fn writes(&self) -> Vec<String> {
        let log = std::fs::read_to_string(self.plane.audit_log()).unwrap_or_default();
        let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let writes =
            events.map(|event| format!("{} {}", event["verb"], event["objectRef"]["resource"]).replace('"', ""));
        writes.filter(|write| write != "patch leases").collect()
    }

    async fn until(&self, what: &str, mut holds: impl AsyncFnMut() -> bool) {
        let poll = async {
            while !holds().await {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
    }
}
