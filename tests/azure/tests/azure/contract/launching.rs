use std::time::Duration;

use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::{self as pb, EventKind, FailureClass};
use tenon_tests::{Role, World};
use tenon_tests_azure::{Azure, HttpFault, Mode, Refusal, cluster_id, machine_id, nic_id, provider_id, text, vm_id};

use super::{Provider, claim, is};
use crate::classes;

/// The cheapest size that is amd64 and has no GPU.
const CHEAPEST: &str = "Standard_F2s_v2";

pub async fn repeats_buy_nothing(provider: &Provider) {
    let (azure, class) = (&provider.azure, provider.class(json!({})).await);
    let create =
        async |replica, name| provider.create(replica, &class, claim(name, &[])).await.unwrap().instance.unwrap();
    let (first, second) = tokio::join!(create(0, "twice"), create(1, "twice"));
    assert_eq!(first, second);
    assert_eq!((first.labels[keys::INSTANCE_TYPE].as_str(), first.price), (CHEAPEST, 0.0846));
    assert!(first.labels[keys::ZONE].starts_with("eastus-"), "a zone is preferred to none");
    let broken = provider.class(json!({"imageFamily": "AzureLinux"})).await;
    assert_eq!(
        provider.create(1, &broken, claim("twice", &[])).await.unwrap().instance.unwrap().provider_id,
        first.provider_id
    );
    assert_eq!(
        provider.create(1, &broken, claim("other", &[])).await.unwrap_err().class(),
        FailureClass::NodeClassNotReady
    );
    let namesake = pb::Claim { uid: "another".into(), ..claim("twice", &[]) };
    assert!(provider.create(0, &class, namesake).await.unwrap_err().message.contains("earlier claim"));

    let fault = HttpFault { method: "PUT", path: provider.kind(), times: 1, ..HttpFault::default() };
    azure.state().http_faults.push(HttpFault {
        status: 504,
        code: "GatewayTimeout",
        after_effect: true,
        ..fault.clone()
    });
    create(0, "lost").await;
    azure.state().http_faults.push(HttpFault { status: 429, code: "TooManyRequests", retry_after: 2, ..fault });
    let long = "a.pool.with.dots.and.a.name.far.too.long.for.a.machine.or-x7k2p";
    create(0, long).await;
    let puts: Vec<_> = azure.state().writes().filter(|call| call.path.contains(provider.kind())).cloned().collect();
    let [.., throttled, repeated] = &puts[..] else { panic!("{puts:?}") };
    assert!(throttled.status == 429 && repeated.at - throttled.at >= Duration::from_secs(2), "Retry-After is obeyed");
    assert_eq!(azure.state().all("virtualMachines").len(), 3);

    futures::future::join_all(["twice", "lost", long].map(|name| provider.delete(name))).await;
    assert_eq!(azure.state().inventory(), [""; 0]);
}

pub async fn refusals_are_classed(provider: &Provider) {
    let (azure, class) = (&provider.azure, provider.class(json!({})).await);
    azure.state().refusals = vec![Refusal { code: "VMSizeNotSupported", size: CHEAPEST, ..Refusal::default() }];
    let reply = provider.create(0, &class, claim("second", &[])).await.unwrap();
    assert_eq!(reply.instance.unwrap().labels[keys::INSTANCE_TYPE], "Standard_D2s_v5");
    assert_eq!(
        (reply.failures[0].reason.as_str(), reply.failures[0].retry_after.unwrap().seconds),
        ("SKUNotAvailable", 23 * 3600)
    );
    let only = provider.create(0, &class, claim("none", &[is(keys::INSTANCE_TYPE, &[CHEAPEST])])).await.unwrap_err();
    assert!(only.class() == FailureClass::Capacity && only.message.contains("(request "), "{only:?}");

    let message = "The selected VM size cannot boot with this image";
    azure.state().refusals = vec![Refusal { code: "BadRequest", message, size: CHEAPEST, ..Refusal::default() }];
    let reply = provider.create(0, &class, claim("third", &[])).await.unwrap();
    assert_eq!(reply.instance.unwrap().labels[keys::INSTANCE_TYPE], "Standard_D2s_v5");
    assert_eq!((reply.failures[0].class(), reply.failures[0].node_class_only), (FailureClass::Refused, true));
    let gpu = pb::Claim { requests: [("nvidia.com/gpu".into(), 1)].into(), ..claim("gpu", &[]) };
    let instance = provider.create(0, &class, gpu).await.unwrap().instance.unwrap();
    assert_eq!(instance.labels[keys::INSTANCE_TYPE], "Standard_NC2as_T4_v3");

    if provider.mode == Mode::Scriptless {
        azure.state().refusals = vec![Refusal { code: "SubnetIsFull", ..Refusal::default() }];
        let full = provider.create(0, &class, claim("full", &[])).await.unwrap_err();
        assert_eq!((full.reason.as_str(), full.node_class_only), ("SubnetFull", true), "it came inside an HTTP 200");
    }
    azure.state().refusals.clear();
    let denial =
        HttpFault { method: "PUT", times: 1, status: 403, code: "AuthorizationFailed", ..HttpFault::default() };
    azure.state().http_faults.push(denial);
    assert_eq!(provider.create(0, &class, claim("denied", &[])).await.unwrap_err().class(), FailureClass::Denied);

    // Room for one spot machine, which Azure's figures and the launch in flight must not both take.
    azure.state().quotas.insert("lowPriorityCores".into(), (6, 8));
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let spot = async |name| provider.create(0, &class, claim(name, &[is(keys::CAPACITY_TYPE, &[keys::SPOT])])).await;
    let outcomes = <[_; 2]>::from(tokio::join!(spot("spot-a"), spot("spot-b")));
    let [refused] = &outcomes.into_iter().filter_map(Result::err).collect::<Vec<_>>()[..] else { panic!("one fits") };
    assert_eq!(refused.class(), FailureClass::Quota);
    assert!(
        refused.message.ends_with("(lowPriorityCores) has a limit of 8 vCPUs, of which 8 are in use"),
        "{refused:?}"
    );
    azure.state().quotas.insert("lowPriorityCores".into(), (0, 1000));

    futures::future::join_all(
        ["second", "third", "gpu", "none", "full", "spot-a", "spot-b"].map(|name| provider.delete(name)),
    )
    .await;
    while !azure.state().inventory().is_empty() {
        assert!(
            azure
                .state()
                .all("networkInterfaces")
                .iter()
                .all(|nic| nic["properties"]["provisioningState"] == "Deleting")
        );
        tokio::task::yield_now().await;
    }
}

pub async fn doubt_is_an_error(provider: &Provider) {
    let azure = &provider.azure;
    let reference = |provider_id| Some(pb::InstanceRef { provider_id, ..Default::default() });
    let get = async |id| provider.replica(0).get_instance(pb::GetInstanceRequest { instance: reference(id) }).await;
    assert!(get(provider_id("aks-absent")).await.unwrap().get_ref().gone);
    assert_eq!(get("aws:///a/i-1".into()).await.unwrap_err().code(), tonic::Code::InvalidArgument);
    for code in ["ResourceGroupNotFound", ""] {
        azure.state().http_faults.push(HttpFault {
            method: "GET",
            path: "/aks-absent",
            times: 1,
            status: 404,
            code,
            ..HttpFault::default()
        });
        assert!(get(provider_id("aks-absent")).await.is_err(), "a 404 with the code {code:?} is no proof");
    }

    // They fill more than a page, and none is ours.
    let others = ["a", "b", "c", "d", "e"].map(vm_id);
    others.iter().for_each(|id| {
        azure
            .state()
            .insert(json!({"id": id, "tags": {"karpenter.sh_nodepool": "p", "karpenter.azure.com_cluster": "other"}}))
    });
    assert!(
        provider
            .replica(0)
            .delete_instance(pb::DeleteInstanceRequest { instance: reference(provider_id("a")) })
            .await
            .is_err()
    );
    let list = async || provider.replica(0).list_instances(pb::ListInstancesRequest {}).await;
    let only = list().await.unwrap().into_inner().message().await.unwrap().unwrap();
    assert!(only.complete && only.instances.is_empty());
    let elsewhere = Azure::start().await;
    azure.state().link_origin = Some(elsewhere.state().url.clone());
    assert!(list().await.unwrap_err().message().starts_with("ForeignLink"));
    assert_eq!(elsewhere.state().calls.len(), 0);
    azure.state().link_origin = None;
    others.iter().for_each(|id| drop(azure.state().remove(id).unwrap()));
}

pub async fn a_late_failure_survives_a_restart(world: &mut World, provider: &Provider) {
    let (azure, class) = (&provider.azure, provider.class(json!({})).await);
    let message = "The extension has failed with exit status 51";
    azure.state().is_frozen = true;
    azure.state().refusals = vec![
        Refusal { code: "OverconstrainedZonalAllocationRequest", size: CHEAPEST, is_late: true, ..Refusal::default() },
        Refusal { code: "VMExtensionProvisioningError", message, is_late: true, ..Refusal::default() },
    ];
    provider.create(0, &class, claim("late", &[is(keys::ZONE, &["eastus-3"])])).await.unwrap();
    provider.create(0, &class, claim("unfit", &[is(keys::INSTANCE_TYPE, &["Standard_D2s_v5"])])).await.unwrap();
    (0..2).for_each(|at| world.services.process(Role::Cloud(provider.mode.name()), at).kill());
    azure.state().is_frozen = false;
    azure.state().refusals.clear();
    azure.state().get_mut(&cluster_id()).unwrap()["properties"]["provisioningState"] = "Failed".into();
    world.services.start();

    let provider = Provider::connect(world, azure, provider.mode).await;
    let mut stream = provider.replica(1).watch_events(pb::WatchEventsRequest {}).await.unwrap().into_inner();
    let mut events = std::collections::BTreeMap::new();
    while events.len() < 2 {
        let next = tokio::time::timeout(Duration::from_secs(240), stream.message()).await.expect("an event");
        let event = next.unwrap().unwrap().event.unwrap();
        assert_eq!(event.kind(), EventKind::LaunchFailed);
        provider.replica(0).acknowledge_event(pb::AcknowledgeEventRequest { id: event.id }).await.unwrap();
        events.insert(event.instance.unwrap().claim_uid, event.failure.unwrap());
    }
    let (late, unfit) = (&events["uid-late"], &events["uid-unfit"]);
    assert_eq!(
        (late.class(), late.offerings[0].requirements[1].values.concat()),
        (FailureClass::Capacity, "eastus-3".into())
    );
    assert!(
        unfit.message.contains(message)
            && unfit.message.contains("Likely causes: the cluster's own provisioningState is Failed")
    );
    tokio::join!(provider.delete("late"), provider.delete("unfit"));
    assert_eq!(azure.state().inventory(), [""; 0]);
}

/// Microsoft's SDK then checks the requests field by field.
pub async fn every_field_reaches_azure(world: &World, provider: &Provider) {
    let provider = &Provider::connect(world, &provider.azure, provider.mode).await;
    let (azure, mut class) = (&provider.azure, provider.class(classes::full_spec()).await);
    let wishes = [
        is(keys::CAPACITY_TYPE, &[keys::SPOT]),
        is("karpenter.azure.com/sku-storage-ultra-ssd", &["true"]),
        is("kubernetes.azure.com/mode", &["system"]),
    ];
    let instance = provider.create(0, &class, claim("full", &wishes)).await.unwrap().instance.unwrap();
    assert_eq!([keys::INSTANCE_TYPE, keys::ZONE].map(|key| &instance.labels[key]), ["Standard_F4s_v2", "eastus-2"]);
    let (id, tags, expected) = match provider.mode {
        Mode::Machines => (
            machine_id("full"),
            "/properties/tags",
            json!({
                "/mode": "System", "/priority": "Spot", "/hardware/ultraSsdEnabled": true, "/security/enableVTPM": true,
                "/nodeImageVersion": "AKSUbuntu-2204gen2TLcontainerd-202610.01.0", "/operatingSystem/osDiskType": "Ephemeral",
                "/operatingSystem/linuxProfile/linuxOSConfig/sysctls/netIpv4TcpkeepaliveIntvl": 90,
                "/kubernetes/kubeletConfig/containerLogMaxSizeMB": 1024, "/kubernetes/nodeTaints": null,
                "/localDNSProfile/vnetDNSOverrides/./serveStaleDurationInSeconds": 1800,
            }),
        ),
        Mode::Scriptless => (
            vm_id("aks-full"),
            "/tags",
            json!({
                "/evictionPolicy": "Delete", "/additionalCapabilities/ultraSSDEnabled": true,
                "/securityProfile/securityType": "TrustedLaunch", "/storageProfile/osDisk/diffDiskSettings/placement": "CacheDisk",
            }),
        ),
    };
    let resource = azure.state().get(&id).clone();
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(resource["properties"].pointer(pointer).unwrap_or(&json!(null)), value, "{pointer}");
    }
    assert_eq!(resource.pointer(tags).unwrap()["cost_centre"], "it's $HOME");
    world.eventually("it boots, with the token that is valid now", async || azure.state().kubelets.len() == 1).await;
    if provider.mode == Mode::Scriptless {
        assert!(class.conditions["ValidationSucceeded"].contains("aksscriptless ignores localDNS, linuxOSConfig"));
        let nic = azure.state().get(&nic_id("aks-full")).clone();
        let pools = nic["properties"]["ipConfigurations"][0]["properties"]["loadBalancerBackendAddressPools"]
            .as_array()
            .unwrap();
        assert!(pools.len() == 2 && pools.iter().all(|pool| !text(&pool["id"]).contains("ipv6")));
    }

    for team in ["a", "b"] {
        class.object["spec"]["tags"] = json!({"team": team});
        let request =
            pb::SweepRequest { node_classes: class.wire().into_iter().collect(), claims: vec![claim("full", &[])] };
        provider.replica(0).sweep(request.clone()).await.unwrap();
        let writes = azure.state().writes().count();
        provider.replica(1).sweep(request).await.unwrap();
        assert_eq!(azure.state().writes().count(), writes, "a second sweep has nothing to do");
        let tags = azure.state().get(&id).pointer(tags).unwrap().clone();
        assert_eq!(
            (&tags["team"], &tags["cost_centre"], &tags["karpenter.sh_nodepool"]),
            (&json!(team), &json!(null), &json!("default"))
        );
    }
    assert_eq!(azure.state().all("extensions").len(), usize::from(provider.mode == Mode::Scriptless));
}
