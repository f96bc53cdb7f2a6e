//! `tenon conformance` against a provider in memory, sound and broken on purpose.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tenon_engine::testing::instance_type;
use tenon_model::{Requirement, keys, matches};
use tenon_proto::Convert;
use tenon_proto::provider::v1 as pb;
use tenon_proto::provider::v1::provider_service_server::{ProviderService, ProviderServiceServer};
use tokio::io::{AsyncBufReadExt, BufReader};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::support::{Ran, run, tenon};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    BuysForEveryCall,
    NeverCompletesItsList,
    ListsOnlyItsFirstPage,
    UntypedErrors,
    IgnoresClosedOfferings,
    NotFoundForTheAbsent,
    DeclaresWhatItLacks,
    SellsAcceleratorsToAll,
    AliasesAnAlias,
}

#[derive(Clone)]
struct Cloud {
    flaw: Flaw,
    /// All that there have ever been. A deleted one is `None`.
    machines: Arc<Mutex<Vec<Option<pb::Instance>>>>,
}

type Reply<T> = Result<Response<T>, Status>;

fn names(reference: &pb::InstanceRef, it: &pb::Instance) -> bool {
    if reference.provider_id.is_empty() {
        it.claim_uid == reference.claim_uid
    } else {
        it.provider_id == reference.provider_id
    }
}

#[tonic::async_trait]
impl ProviderService for Cloud {
    async fn handshake(&self, _: Request<pb::HandshakeRequest>) -> Reply<pb::HandshakeResponse> {
        let [group, version, kind, plural] = ["example.com", "v1", "Class", "classes"].map(String::from);
        let drift = (self.flaw == Flaw::DeclaresWhatItLacks).then_some(pb::Capability::Drift.into());
        Ok(Response::new(pb::HandshakeResponse {
            name: "memory".into(),
            node_class_kinds: vec![pb::NodeClassKind { group, version, kind, plural, ..Default::default() }],
            label_aliases: (self.flaw == Flaw::AliasesAnAlias).then(|| ("a".into(), "a".into())).into_iter().collect(),
            capabilities: drift.into_iter().collect(),
            ..Default::default()
        }))
    }

    async fn resolve_node_class(&self, _: Request<pb::ResolveNodeClassRequest>) -> Reply<pb::ResolveNodeClassResponse> {
        let ready = pb::NodeClassCondition { r#type: "Ready".into(), status: Some(true), ..Default::default() };
        Ok(Response::new(pb::ResolveNodeClassResponse { conditions: vec![ready], ..Default::default() }))
    }

    async fn get_catalog(&self, _: Request<pb::GetCatalogRequest>) -> Reply<pb::GetCatalogResponse> {
        let mut kind = instance_type("S", 2, 8, 0.1);
        kind.labels.extend([(keys::ARCH.into(), vec!["amd64".into()]), (keys::OS.into(), vec!["linux".into()])]);
        kind.capacity.set("google.com/tpu", (self.flaw == Flaw::SellsAcceleratorsToAll).into());
        let instance_types = vec![kind.to_wire()];
        Ok(Response::new(pb::GetCatalogResponse { revision: "1".into(), instance_types, prices_estimated: false }))
    }

    async fn create_instance(&self, request: Request<pb::CreateInstanceRequest>) -> Reply<pb::CreateInstanceResponse> {
        let pb::CreateInstanceRequest { claim, closed_offerings, .. } = request.into_inner();
        let (claim, kind) = (claim.unwrap(), instance_type("S", 2, 8, 0.1));
        let mut labels = kind.offerings[0].labels.clone();
        labels.extend(
            [(keys::INSTANCE_TYPE, "S"), (keys::ARCH, "amd64"), (keys::OS, "linux")].map(|(k, v)| (k.into(), v.into())),
        );
        let meets = |wire| matches(&Vec::<Requirement>::from_wire(wire).unwrap(), &labels);
        let is_closed =
            self.flaw != Flaw::IgnoresClosedOfferings && closed_offerings.into_iter().any(|it| meets(it.requirements));
        if is_closed || !meets(claim.requirements) {
            let (class, reason, message) = (pb::FailureClass::Capacity.into(), "SoldOut".into(), "sold out".into());
            let typed = pb::Failure { class, reason, message, ..Default::default() }.into();
            return Err(if self.flaw == Flaw::UntypedErrors { Status::resource_exhausted("sold out") } else { typed });
        }
        let mut machines = self.machines.lock().unwrap();
        let earlier =
            machines.iter().flatten().find(|it| it.claim_uid == claim.uid && self.flaw != Flaw::BuysForEveryCall);
        let instance = earlier.cloned().or_else(|| {
            let instance = pb::Instance {
                provider_id: format!("memory://{}", machines.len()),
                claim_uid: claim.uid,
                state: pb::InstanceState::Present.into(),
                created: Some(Default::default()),
                labels,
                annotations: BTreeMap::new(),
                capacity: kind.capacity.0,
                allocatable: kind.allocatable.0,
                ..Default::default()
            };
            machines.push(Some(instance.clone()));
            Some(instance)
        });
        Ok(Response::new(pb::CreateInstanceResponse { instance, failures: vec![] }))
    }

    async fn get_instance(&self, request: Request<pb::GetInstanceRequest>) -> Reply<pb::GetInstanceResponse> {
        let reference = request.into_inner().instance.unwrap();
        let instance = self.running().into_iter().find(|it| names(&reference, it));
        if instance.is_none() && self.flaw == Flaw::NotFoundForTheAbsent {
            return Err(Status::not_found("no such machine"));
        }
        Ok(Response::new(pb::GetInstanceResponse { gone: instance.is_none(), instance }))
    }

    async fn delete_instance(&self, request: Request<pb::DeleteInstanceRequest>) -> Reply<pb::DeleteInstanceResponse> {
        let reference = request.into_inner().instance.unwrap();
        self.machines.lock().unwrap().iter_mut().find_map(|slot| slot.take_if(|it| names(&reference, it)));
        Ok(Response::new(pb::DeleteInstanceResponse { gone: true }))
    }

    async fn list_instances(
        &self,
        _: Request<pb::ListInstancesRequest>,
    ) -> Reply<BoxStream<'static, Result<pb::ListInstancesResponse, Status>>> {
        let mut instances = self.running();
        instances.truncate(if self.flaw == Flaw::ListsOnlyItsFirstPage { 2 } else { usize::MAX });
        let complete = self.flaw != Flaw::NeverCompletesItsList;
        Ok(Response::new(stream::iter([Ok(pb::ListInstancesResponse { instances, complete })]).boxed()))
    }
}

impl Cloud {
    /// It serves until the test ends.
    fn start(flaw: Flaw) -> (Self, String) {
        let (cloud, incoming) =
            (Self { flaw, machines: Arc::default() }, TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap());
        let address = incoming.local_addr().unwrap().to_string();
        tokio::spawn(Server::builder().serve_with_incoming(ProviderServiceServer::new(cloud.clone()), incoming));
        (cloud, address)
    }

    fn running(&self) -> Vec<pb::Instance> {
        self.machines.lock().unwrap().iter().flatten().cloned().collect()
    }
}

async fn conformance(address: &str, flags: &[&str]) -> Ran {
    let mut command = tenon();
    command.args(["conformance", address, "--patience", "2s"]).args(flags);
    tokio::task::spawn_blocking(move || run(&mut command, "")).await.unwrap()
}

#[tokio::test]
async fn a_sound_provider_passes_and_nothing_is_bought_without_consent() {
    let (cloud, address) = Cloud::start(Flaw::None);
    let unasked = conformance(&address, &[]).await;
    assert!(unasked.code == Some(2) && unasked.stderr.contains("cost up to $0.100 an hour"), "{unasked:?}");
    conformance(&format!("http://{address}"), &["--no-launch"]).await.succeeded();
    assert_eq!(cloud.machines.lock().unwrap().len(), 0);

    let theirs = pb::Instance {
        provider_id: "memory://theirs".into(),
        state: pb::InstanceState::Present.into(),
        created: Some(Default::default()),
        ..Default::default()
    };
    cloud.machines.lock().unwrap().push(Some(theirs.clone()));
    let ran = conformance(&address, &["--yes"]).await.succeeded();
    assert!(ran.stdout.contains("ok    lost-reply") && ran.stderr.contains("already has 1 machine"), "{ran:?}");
    assert_eq!(cloud.machines.lock().unwrap().len(), 4);
    assert_eq!(cloud.running(), [theirs]);
}

#[tokio::test]
async fn each_flaw_is_named_and_leaves_no_machine() {
    for (flaw, rules, words) in [
        (Flaw::BuysForEveryCall, "repeated-create, concurrent-create", "is not idempotent: claim "),
        (Flaw::NeverCompletesItsList, "list", "cut short: it ended without `complete`"),
        (Flaw::ListsOnlyItsFirstPage, "complete-list", "cut short: it says `complete`, and lacks memory://2"),
        (Flaw::UntypedErrors, "typed-error, closed-offerings", "the error is untyped (ResourceExhausted: sold out)"),
        (Flaw::IgnoresClosedOfferings, "closed-offerings", "CreateInstance succeeded"),
        (Flaw::NotFoundForTheAbsent, "absent", "absence is said with `gone`"),
        (Flaw::DeclaresWhatItLacks, "drift", "CheckDrift failed with Unimplemented"),
        (Flaw::SellsAcceleratorsToAll, "catalog", "it has google.com/tpu but is no `last_resort`"),
        (Flaw::AliasesAnAlias, "handshake", "which is an alias too"),
    ] {
        let (cloud, address) = Cloud::start(flaw);
        let ran = conformance(&address, &["--yes"]).await;
        assert!(
            ran.code == Some(1) && ran.stdout.contains(words) && ran.stderr.contains(&format!(": {rules}")),
            "{ran:#?}"
        );
        assert_eq!(cloud.running(), [], "{ran:#?}");
    }
}

#[tokio::test]
async fn an_interrupted_run_deletes_what_it_launched() {
    // The run waits for a list that never has every machine.
    let (cloud, address) = Cloud::start(Flaw::ListsOnlyItsFirstPage);
    let mut command = tokio::process::Command::from(tenon());
    let mut child =
        command.args(["conformance", &address, "--yes"]).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while !lines.next_line().await.unwrap().unwrap().starts_with("ok    get") {}
    assert_eq!(cloud.running().len(), 3);
    kill(Pid::from_raw(child.id().unwrap() as i32), Signal::SIGINT).unwrap();
    assert_eq!((child.wait().await.unwrap().code(), cloud.running()), (Some(1), vec![]));
}
