use serde_json::json;
use tenon_tests::World;
use tenon_tests_azure::{HttpFault, Mode, POOL, apply, cluster_id, objects, subnet_id, text};

use super::{Provider, Resolved};

pub async fn faults_show_in_conditions(world: &World, provider: &Provider) {
    let azure = &provider.azure;
    let expect = async |spec, kind: &str, start: &str| {
        let class = provider.class(spec).await;
        assert!(class.conditions[kind].starts_with(start), "{:?}", class.conditions);
        assert_eq!(class.conditions["Ready"][..4], start[..4]);
    };
    expect(json!({"maxPods": "many"}), "Ready", "False InvalidNodeClass AKSNodeClass default: spec.maxPods").await;
    expect(json!({"imageFamily": "AzureLinux"}), "ImagesReady", "False ImagesNotFound").await;
    expect(json!({"vnetSubnetID": subnet_id().replace("aks-vnet", "other")}), "SubnetsReady", "False SubnetIDInvalid")
        .await;
    expect(json!({"vnetSubnetID": subnet_id().replace("aks-subnet", "own")}), "SubnetsReady", "False SubnetIDInvalid")
        .await;

    let subnet = azure.state().remove(&subnet_id()).unwrap();
    expect(json!({}), "SubnetsReady", "False SubnetNotFound").await;
    let taken = vec![json!({"id": "a"}); 3];
    azure
        .state()
        .insert(json!({"id": subnet_id(), "properties": {"addressPrefix": "10.0.0.0/29", "ipConfigurations": taken}}));
    expect(json!({}), "SubnetsReady", "True  Subnet aks-subnet is full").await;
    azure.state().insert(subnet);

    // A class that worked outlasts an outage, but not the loss of a role.
    let ready = provider.class(json!({})).await;
    for (status, code, expected) in
        [(503, "ServiceUnavailable", "True"), (403, "AuthorizationFailed", "False SubnetUnknownError")]
    {
        let fault = HttpFault {
            method: "GET",
            path: "/subnets/",
            times: 1,
            status,
            code,
            retry_after: 60,
            ..HttpFault::default()
        };
        azure.state().http_faults.push(fault);
        assert!(provider.resolve(&ready, "v1.34.3").await.conditions["SubnetsReady"].starts_with(expected));
    }

    if provider.mode == Mode::Machines {
        let pool = azure.state().remove(&format!("{}/agentPools/{POOL}", cluster_id())).unwrap();
        expect(json!({}), "ValidationSucceeded", "False MachinesPoolNotReady").await;
        assert!(provider.replica(0).list_instances(tenon_proto::provider::v1::ListInstancesRequest {}).await.is_err());
        azure.state().insert(pool);
        return;
    }
    expect(json!({"fipsMode": "FIPS"}), "ImagesReady", "False SIGRequiredForFIPS").await;
    let validation = async || provider.class(json!({})).await.conditions["ValidationSucceeded"].clone();
    let mut expired = objects::bootstrap_token(&azure.state().bootstrap_token);
    expired["stringData"]["expiration"] = "2020-01-01T00:00:00Z".into();
    apply(world, &expired, false).await.unwrap();
    world
        .eventually("the stale token is noticed", async || {
            validation().await.starts_with("False BootstrapTokenNotFound")
        })
        .await;
    let mut renewed = objects::bootstrap_token("ghijkl.fedcba9876543210");
    renewed["metadata"]["name"] = "bootstrap-token-ghijkl".into();
    azure.state().bootstrap_token = "ghijkl.fedcba9876543210".into();
    apply(world, &renewed, false).await.unwrap();
    world.eventually("the new one is", async || validation().await.starts_with("True")).await;
}

pub async fn karpenters_images_are_held(world: &World, provider: &Provider) {
    const HELD: &str = "tenon.dev/images-held-until";
    let current = provider.class(json!({})).await;
    if provider.mode == Mode::Scriptless {
        assert!(current.conditions["ImagesReady"].contains("No maintenance window is published"));
    }
    let mut theirs = current.clone();
    theirs.object =
        serde_json::from_str(&theirs.object.to_string().replace(objects::IMAGE_VERSION, "202609.09.0")).unwrap();
    theirs.object["metadata"]["annotations"] = json!({"karpenter.azure.com/aksnodeclass-hash-version": "v3"});
    let images = |class: &Resolved| class.object["status"]["images"].clone();
    let adopted = provider.resolve(&theirs, "v1.34.3").await;
    let mut later = provider.resolve(&adopted, "v1.34.3").await;
    assert_eq!([images(&adopted), images(&later)], [images(&theirs), images(&theirs)]);
    assert!(later.conditions["ImagesReady"].contains(HELD));
    later.object["metadata"]["annotations"][HELD] = "2020-01-01T00:00:00Z".into();
    world
        .eventually("the hold ends", async || images(&provider.resolve(&later, "v1.34.3").await) == images(&current))
        .await;
}

pub async fn images_wait_for_the_window(world: &World, provider: &Provider) {
    let version =
        |class: &Resolved| text(&class.object["status"]["images"][0]["id"]).rsplit('/').next().unwrap().to_owned();
    let set_window = async |start: &str, end: &str| {
        let data = json!({"aksManagedNodeOSUpgradeSchedule-start": start, "aksManagedNodeOSUpgradeSchedule-end": end});
        let metadata = json!({"name": "upcoming-maintenance-window", "namespace": "kube-system"});
        apply(world, &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}), false)
            .await
            .unwrap();
    };
    set_window("2999-01-01T00:00:00Z", "2999-01-02T00:00:00Z").await;
    let (old, new) = (provider.class(json!({})).await, "202610.01.0");
    assert_eq!(version(&old), objects::IMAGE_VERSION);
    provider.azure.state().image_versions.push(new);
    world.eventually("a new class gets the new image", async || version(&provider.class(json!({})).await) == new).await;

    assert_eq!(version(&provider.resolve(&old, "v1.34.3").await), objects::IMAGE_VERSION);
    assert_eq!(version(&provider.resolve(&old, "v1.34.4").await), new, "an upgrade does not wait");
    assert_eq!(provider.resolve(&old, "v1.34.2").await.object["status"], old.object["status"], "nothing goes back");
    set_window("soon", "").await;
    let unknown = provider.resolve(&old, "v1.34.3").await;
    assert!(
        version(&unknown) == objects::IMAGE_VERSION
            && unknown.conditions["ImagesReady"].contains("-start is not a time")
    );
    set_window("2020-01-01T00:00:00Z", "2999-01-02T00:00:00Z").await;
    assert_eq!(version(&provider.resolve(&old, "v1.34.3").await), new);
}
