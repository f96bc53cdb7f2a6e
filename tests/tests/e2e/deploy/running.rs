//! The services as the chart runs them by default, whatever `TENON_E2E_RENDERED` says.

use std::fs;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::api::DeleteParams;
use serde_json::{Value, json};
use tenon_proto::cluster::v1::SubmitPlanRequest;
use tenon_proto::cluster::v1::cluster_state_service_client::ClusterStateServiceClient;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{CreateInstanceRequest, DeleteInstanceRequest};
use tenon_rpc::{Channel, Identity, TlsArgs};
use tenon_tests::objects::{deployment, only_types};
use tenon_tests::rendered::{Chart, eventually};
use tenon_tests::{PATIENCE, Role, Setup, World};
use tonic::Code;

use crate::setup;

const BURST: usize = 12;
/// Stands for user data: it is in the node class, which goes to the provider whole.
const PRIVATE: &str = "a-password-in-the-node-class";

/// Each identity's private key, and each account's token.
fn credentials(world: &World) -> Vec<String> {
    let rendered = world.services.rendered();
    let keys = Identity::ALL.map(|identity| {
        fs::read_to_string(rendered.tls_dir(identity).join("tls.key")).unwrap().lines().nth(2).unwrap().to_owned()
    });
    let tokens = ["tenon-cluster-state", "tenon-provider-kwok", "tenon-certificates"].map(|account| {
        let config: Value = serde_json::from_slice(&fs::read(rendered.kubeconfig(account)).unwrap()).unwrap();
        config["users"][0]["user"]["token"].as_str().unwrap().to_owned()
    });
    keys.into_iter().chain(tokens).collect()
}

async fn all_report_a_certificate(world: &World) -> Option<()> {
    for role in [Role::ClusterState, Role::Scheduler, Role::Provider] {
        for index in 0..2 {
            let expiry = world.services.metric(role, index, "tenon_tls_certificate_expiry_timestamp_seconds", "");
            assert!(expiry.await? > jiff::Timestamp::now().as_second() as f64);
        }
    }
    Some(())
}

#[tokio::test]
async fn renewed_certificates_and_a_new_leader_drop_no_work_and_identities_hold() {
    let values = json!({"certificates": {"env": {"CHECK_INTERVAL": "1s"}}, "pods": {"env": {"LOG_LEVEL": "trace"}}});
    let setup = Setup { chart: Some(Chart::with(values)), cluster_states: 2, schedulers: 2, providers: 2, ..setup() };
    let mut world = setup.start().await;
    world.add_pool("default", only_types(&["S"]), &[("note", PRIVATE)]).await;
    eventually("every replica to start", async || all_report_a_certificate(&world).await).await;
    world.apply([deployment("web", BURST, "1500m", &[])]).await;
    world.until("the first burst is under way", |view| view.ever("NodeClaim") > 0).await;

    let mut private = credentials(&world);
    let secrets = Api::<Secret>::namespaced(world.client.clone(), "tenon");
    for identity in Identity::ALL {
        secrets.delete(&format!("{}-tls", identity.name()), &DeleteParams::default()).await.unwrap();
    }
    world.scale("web", 2 * BURST).await;
    world.services.rendered().mount_secrets().await;
    world.scale("web", 3 * BURST).await;
    // A replica looks at its files when it needs them, as it does for this metric.
    let taken_up = async || {
        all_report_a_certificate(&world).await?;
        (world.services.rendered().logs().matches("took up new certificates").count() >= 6).then_some(())
    };
    eventually("all six replicas to take up their certificates", taken_up).await;
    world.until_running("web", 3 * BURST).await;

    // Schedulers know one address for both replicas, and must find the other behind it.
    let leader = world.services.leader().await;
    world.services.process(Role::ClusterState, leader).terminate(PATIENCE).await;
    world.scale("web", 4 * BURST).await;
    world.until_running("web", 4 * BURST).await;
    world.check("no node was launched twice", |view| view.ever("NodeClaim") == 4 * BURST);

    let channel = |caller, server| {
        let tls = TlsArgs { tls_dir: Some(world.services.rendered().tls_dir(caller)), allow_plaintext: false };
        Channel::open(&world.services.listeners(server), &tls).unwrap()
    };
    let mut provider = ProviderServiceClient::new(channel(Identity::Scheduler, Role::Provider));
    let mut state = ClusterStateServiceClient::new(channel(Identity::Reader, Role::ClusterState));
    for refusal in [
        provider.create_instance(CreateInstanceRequest::default()).await.unwrap_err(),
        provider.delete_instance(DeleteInstanceRequest::default()).await.unwrap_err(),
        state.submit_plan(SubmitPlanRequest::default()).await.unwrap_err(),
    ] {
        assert_eq!(refusal.code(), Code::PermissionDenied, "{refusal}");
    }

    world.scale("web", 0).await;
    world.until("every Node and NodeClaim has gone", |view| view.is_empty()).await;
    private.extend(credentials(&world).into_iter().chain([PRIVATE.to_owned()]));
    let logs = world.services.rendered().logs();
    assert!(logs.contains("DEBUG") && private.iter().all(|secret| !logs.contains(secret)));
}
