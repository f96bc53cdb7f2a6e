//! The provider on the real SDK, against scripted answers.

mod ec2;

use std::collections::BTreeMap;
use std::time::Duration;

use ec2::{Ec2, Parameters, xml};
use futures::StreamExt;
use serde_json::{Value, json};
use tenon_model::keys::{CAPACITY_TYPE, NODE_POOL};
use tenon_proto::provider::v1::{self as pb, EventKind, Failure, FailureClass};

use crate::api::Mode;
use crate::cloud::Cloud;
use crate::instances::Sighting;
use crate::keys;

/// A class as the core would store it, and each condition's reason if it is not True.
async fn resolve(cloud: &Cloud, spec: Value, mode: Mode) -> (Option<pb::NodeClass>, BTreeMap<String, String>) {
    let mut object = json!({"metadata": {"name": "default", "uid": "1"}, "spec": {
        "instanceProfile": "node",
        "amiFamily": "Bottlerocket",
        "amiSelectorTerms": [{"id": "ami-1"}],
        "subnetSelectorTerms": [{"tags": {"cluster": "*"}}],
        "securityGroupSelectorTerms": [{"name": "nodes"}],
    }});
    object["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    let wire = |object: &Value| Some(pb::NodeClass { json: object.to_string(), ..Default::default() });
    let request = pb::ResolveNodeClassRequest { node_class: wire(&object), ..Default::default() };
    let reply = cloud.resolver.resolve(request, mode).await.unwrap().0;
    object["status"] = serde_json::from_str(&reply.status_json).unwrap();
    let status = |it: &pb::NodeClassCondition| if it.status == Some(true) { "True" } else { "False" };
    object["status"]["conditions"] =
        reply.conditions.iter().map(|it| json!({"type": it.r#type, "status": status(it)})).collect();
    let unmet = reply.conditions.into_iter().filter(|it| it.status != Some(true) && it.r#type != "PricesResolved");
    (wire(&object), unmet.map(|it| (it.r#type, it.reason)).collect())
}

fn claim(uid: &str) -> pb::Claim {
    pb::Claim {
        uid: uid.into(),
        name: uid.into(),
        labels: [(NODE_POOL.into(), "pool".into())].into(),
        ..Default::default()
    }
}

async fn batch(cloud: &Cloud, class: &Option<pb::NodeClass>, claims: Vec<pb::Claim>) -> pb::CreateBatchRequest {
    let (claim, claim_uids) = (claims.first().cloned(), claims.iter().map(|claim| claim.uid.clone()).collect());
    let request = pb::PrepareBatchRequest { claims, node_class: class.clone(), ..Default::default() };
    let batch =
        pb::Batch { id: "batch".into(), claim_uids, recipe: cloud.launcher.prepare_batch(request).await.unwrap() };
    pb::CreateBatchRequest { batch: Some(batch), claim, node_class: class.clone(), cluster: None }
}

fn fleet(ec2: &Ec2, ids: &[&str], error: Option<&str>) {
    let place = xml(
        "launchTemplateAndOverrides.overrides.instanceType=p5.large launchTemplateAndOverrides.overrides.subnetId=subnet-1",
    );
    let ids: String = ids.iter().map(|id| format!("<item>{id}</item>")).collect();
    let error = error.map(|code| format!("<item>{place}<errorCode>{code}</errorCode></item>")).unwrap_or_default();
    let instances =
        format!("<fleetInstanceSet><item>{place}<instanceIds>{ids}</instanceIds></item></fleetInstanceSet>");
    ec2.set("CreateFleet", &format!("{instances}<errorSet>{error}</errorSet>"));
}

/// Each is an ID and further fields.
fn instances(ec2: &Ec2, instances: &[(&str, &str)]) {
    let tags =
        [(keys::CLUSTER_TAG, "shop"), (NODE_POOL, "pool"), (keys::CLASS_TAG, "default"), (keys::LAUNCH_TAG, "batch")];
    let tags = tags.map(|(key, value)| format!("<item><key>{key}</key><value>{value}</value></item>")).concat();
    let item = |(id, more): &(&str, &str)| {
        format!(
            "<item>{}<tagSet>{tags}</tagSet></item>",
            xml(&format!("instanceId={id} placement.availabilityZone=a {more}"))
        )
    };
    let items: String = instances.iter().map(item).collect();
    ec2.set(
        "DescribeInstances",
        &format!("<reservationSet><item><instancesSet>{items}</instancesSet></item></reservationSet>"),
    );
}

fn reservation(ec2: &Ec2, more: &str) {
    let fields = "capacityReservationId=cr-1 ownerId=123456789012 instanceType=p5.large availabilityZone=a state=active \
        instanceMatchCriteria=targeted availableInstanceCount=1";
    ec2.list("DescribeCapacityReservations", "capacityReservationSet", &[&format!("{fields} {more}")]);
}

/// Each is the end of a parameter's name, `=`, and its value.
fn assert_sent(call: &Parameters, expected: &str) {
    for (name, value) in expected.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
        assert!(call.iter().any(|(own, sent)| own.ends_with(name) && sent == value), "no {name}={value} in {call:#?}");
    }
}

#[tokio::test]
async fn each_kind_of_reservation_is_bought_its_own_way() {
    for (kind, in_template, in_fleet) in [
        ("", "", "DefaultTargetCapacityType=on-demand"),
        ("reservationType=capacity-block", "MarketType=capacity-block", "DefaultTargetCapacityType=capacity-block"),
        (
            "interruptible=true",
            "MarketType=interruptible-capacity-reservation",
            "DefaultTargetCapacityType=reserved-capacity ReservationType.1=interruptible-capacity-reservation",
        ),
    ] {
        let ec2 = Ec2::start().await;
        reservation(&ec2, kind);
        let cloud = ec2.replica(&["--disable-dry-run"]);
        let (class, unmet) =
            resolve(&cloud, json!({"capacityReservationSelectorTerms": [{"id": "cr-1"}]}), Mode::Apply).await;
        assert_eq!(unmet, BTreeMap::new());
        fleet(&ec2, &["i-1"], Some("ReservationCapacityExceeded"));
        let reply =
            cloud.launcher.create_batch(batch(&cloud, &class, vec![claim("a"), claim("b")]).await).await.unwrap();

        let targeted = format!("Preference=capacity-reservations-only CapacityReservationId=cr-1 {in_template}");
        assert_sent(&ec2.calls("CreateLaunchTemplate")[0], &targeted);
        assert_sent(&ec2.calls("CreateFleet")[0], in_fleet);
        let [instance] = &reply.instances[..] else { panic!("{reply:?}") };
        assert_eq!([CAPACITY_TYPE, keys::RESERVATION_ID].map(|key| &*instance.labels[key]), ["reserved", "cr-1"]);
        assert!(instance.price < 1e-6);
        assert_eq!(reply.failures[0].offerings[0].requirements[0].key, keys::RESERVATION_ID);
    }
}

#[tokio::test]
async fn the_class_reaches_the_template_and_a_partition_is_learnt_at_registration() {
    let ec2 = Ec2::start().await;
    ec2.list(
        "DescribePlacementGroups",
        "placementGroupSet",
        &["groupId=pg-1 state=available strategy=partition partitionCount=3"],
    );
    let cloud = ec2.replica(&["--disable-dry-run"]);
    let spec = json!({
        "placementGroupSelector": {"name": "racks"},
        "tags": {"owner": "it's&\"$(me)\"<x>"},
        "blockDeviceMappings": [{"deviceName": "/dev/xvdb", "ebs": {"volumeSize": "100G", "kmsKeyID": "key"}}],
        "connectionTracking": {"udpTimeout": 45},
        "ipPrefixCount": 2,
    });
    let (class, _) = resolve(&cloud, spec, Mode::Apply).await;
    fleet(&ec2, &["i-1"], None);
    let wanting = pb::Claim { requests: [(keys::EFA.into(), 1)].into(), ..claim("a") };
    let instance =
        cloud.launcher.create_batch(batch(&cloud, &class, vec![wanting]).await).await.unwrap().instances.remove(0);
    assert_sent(
        &ec2.calls("CreateLaunchTemplate")[0],
        "Placement.GroupId=pg-1 Ebs.VolumeSize=94 Ebs.KmsKeyId=key UdpTimeout=45 Ipv4PrefixCount=2 HttpTokens=required \
         NetworkInterface.2.InterfaceType=efa NetworkInterface.2.DeviceIndex=1 SecurityGroupId.1=sg-1 Profile.Name=node \
         ResourceType=spot-instances-request Value=it's&\"$(me)\"<x>",
    );
    assert_eq!([keys::EFA, keys::NVIDIA_GPU, "pods"].map(|name| instance.allocatable[name]), [2, 8, 58]);
    assert_eq!([keys::NETWORK_BANDWIDTH, keys::GPU_NAME].map(|key| &*instance.labels[key]), ["25000", "h100"]);

    let claim = Some(pb::Claim { labels: instance.labels, ..claim("a") });
    let request = pb::RegisterInstanceRequest { claim, provider_id: instance.provider_id, node_name: "node".into() };
    assert!(cloud.tagger.register(request.clone()).await.is_err(), "EC2 does not list it yet");
    instances(&ec2, &[("i-1", "placement.partitionNumber=2")]);
    assert_eq!(cloud.tagger.register(request).await.unwrap().labels[keys::PARTITION], "2");
}

#[tokio::test]
async fn a_full_subnet_gives_way_to_the_next_and_a_retry_repeats_the_request() {
    let ec2 = Ec2::start().await;
    let cloud = ec2.replica(&["--disable-dry-run"]);
    let (class, _) = resolve(&cloud, json!({}), Mode::Apply).await;
    fleet(&ec2, &["i-2", "i-1"], Some("InsufficientFreeAddressesInSubnet"));
    let request = batch(&cloud, &class, ["a", "b", "c"].map(claim).into()).await;
    let reply = cloud.launcher.create_batch(request.clone()).await.unwrap();
    let dealt: Vec<_> = reply.instances.iter().map(|it| (&*it.claim_uid, &*it.provider_id)).collect();
    assert_eq!(dealt, [("a", "aws:///a/i-1"), ("b", "aws:///a/i-2")]);
    assert_eq!(reply.failures[0].retry_after.unwrap().seconds, 1);
    let next = batch(&cloud, &class, vec![claim("d")]).await.batch.unwrap().recipe;
    assert!(String::from_utf8(next).unwrap().contains("subnet-2"));

    ec2.list(
        "DescribeSpotPriceHistory",
        "spotPriceHistorySet",
        &["instanceType=p5.large availabilityZone=a spotPrice=99"],
    );
    ec2.replica(&[]).launcher.create_batch(request).await.unwrap();
    let [first, second] = &ec2.calls("CreateFleet")[..] else { panic!("two fleets were expected") };
    assert_eq!(first, second);
    assert_sent(first, "ClientToken=batch TotalTargetCapacity=3 AllocationStrategy=price-capacity-optimized");
}

#[tokio::test]
async fn a_token_that_was_throttled_inside_a_200_is_not_used_again() {
    let ec2 = Ec2::start().await;
    let cloud = ec2.replica(&["--disable-dry-run"]);
    let (node_class, _) = resolve(&cloud, json!({}), Mode::Apply).await;
    let request = pb::CreateInstanceRequest { claim: Some(claim("a")), node_class, ..Default::default() };
    let class_of =
        async || Failure::from_status(&cloud.launcher.create_instance(request.clone()).await.unwrap_err()).class();
    ec2.set("CreateFleet", "!RequestLimitExceeded");
    assert_eq!(class_of().await, FailureClass::Throttled);
    fleet(&ec2, &[], Some("RequestLimitExceeded"));
    assert_eq!(class_of().await, FailureClass::Throttled);
    ec2.set("CreateFleet", "!IdempotentParameterMismatch");
    assert_eq!(class_of().await, FailureClass::Unspecified);
    let tokens: Vec<_> = ec2.calls("CreateFleet").iter().map(|call| call["ClientToken"] == "a").collect();
    assert_eq!(tokens, [true, true, false]);
}

#[tokio::test]
async fn what_ec2_does_not_list_is_not_gone_and_half_a_batch_is_not_dealt() {
    let ec2 = Ec2::start().await;
    let by_id = pb::InstanceRef { provider_id: "aws:///a/i-1".into(), ..Default::default() };
    let batch = pb::Batch { id: "batch".into(), claim_uids: vec!["a".into(), "b".into()], recipe: vec![] };
    let in_batch = pb::InstanceRef { claim_uid: "a".into(), batch: Some(batch), ..Default::default() };
    let patient = ec2.replica(&["--consistency-window=24h"]);
    instances(&ec2, &[("i-2", "")]);
    assert!(!patient.terminator.delete(&by_id).await.unwrap());
    assert!(!patient.terminator.delete(&in_batch).await.unwrap());
    assert_eq!(ec2.calls("TerminateInstances"), []);

    let hasty = ec2.replica(&["--consistency-window=100ms"]);
    while !matches!(hasty.instances.find(&by_id).await.unwrap(), Sighting::Gone) {}

    instances(&ec2, &[("i-2", ""), ("i-1", "")]);
    assert!(!patient.terminator.delete(&in_batch).await.unwrap());
    assert_sent(&ec2.calls("TerminateInstances")[0], "InstanceId.1=i-1");
    instances(&ec2, &[("i-1", "instanceState.name=terminated")]);
    assert!(patient.terminator.delete(&by_id).await.unwrap());
}

#[tokio::test]
async fn a_class_says_what_is_missing_or_denied_and_a_preview_writes_nothing() {
    let ec2 = Ec2::start().await;
    assert_eq!(resolve(&ec2.replica(&[]), json!({}), Mode::Preview).await.1, BTreeMap::new());
    let tried = [ec2.calls("CreateLaunchTemplate"), ec2.calls("RunInstances")].concat();
    assert!(tried.len() == 2 && tried.iter().all(|call| call["DryRun"] == "true"), "{tried:?}");
    assert_sent(&tried[1], "HttpTokens=required Ebs.Encrypted=true Tenancy=default");
    assert_eq!(resolve(&ec2.replica(&[]), json!({}), Mode::Apply).await.1, BTreeMap::new());
    assert_eq!(["CreateFleet", "RunInstances", "DeleteLaunchTemplate"].map(|it| ec2.calls(it).len()), [1, 2, 1]);

    for (action, answer, condition, reason) in [
        ("RunInstances", "!UnauthorizedOperation", "ValidationSucceeded", "RunInstancesAuthCheckFailed"),
        ("CreateFleet", "!UnauthorizedOperation", "ValidationSucceeded", "CreateFleetAuthCheckFailed"),
        (
            "CreateLaunchTemplate",
            "!UnauthorizedOperation",
            "ValidationSucceeded",
            "CreateLaunchTemplateAuthCheckFailed",
        ),
        ("DescribeSubnets", "!UnauthorizedOperation", "SubnetsReady", "Unauthorized"),
        ("DescribeSubnets", "", "SubnetsReady", "SubnetsNotFound"),
        ("DescribeImages", "", "AMIsReady", "AMINotFound"),
        ("DescribeSecurityGroups", "", "SecurityGroupsReady", "SecurityGroupsNotFound"),
    ] {
        ec2.set(action, answer);
        let (_, unmet) = resolve(&ec2.replica(&[]), json!({}), Mode::Apply).await;
        assert!(unmet[condition] == reason && unmet.contains_key("Ready"), "{action}: {unmet:?}");
    }
}

#[tokio::test]
async fn failed_checks_scheduled_events_and_ending_blocks_become_events() {
    let ec2 = Ec2::start().await;
    let in_block = "capacityReservationId=cr-1 capacityReservationSpecification.capacityReservationPreference=capacity-reservations-only";
    instances(&ec2, &[("i-1", ""), ("i-2", ""), ("i-3", ""), ("i-4", in_block)]);
    let end = jiff::Timestamp::now() + Duration::from_secs(30 * 60);
    reservation(&ec2, &format!("reservationType=capacity-block endDate={end:.0}"));
    let failed = "systemStatus.details.item.status=failed systemStatus.details.item.impairedSince=2020-01-01T00:00:00Z";
    let statuses: [&str; 4] = [
        &format!("instanceId=i-0 {failed}"),
        &format!("instanceId=i-1 {failed}"),
        "instanceId=i-2 eventsSet.item.description=[Completed]reboot",
        "instanceId=i-3 eventsSet.item.description=retirement",
    ];
    ec2.list("DescribeInstanceStatus", "instanceStatusSet", &statuses);
    let summary = |event: pb::Event| (event.kind(), event.instance.unwrap().provider_id);
    let events: Vec<_> = ec2.replica(&[]).events.clone().events().take(3).map(summary).collect().await;
    let expected = [(EventKind::Failed, 1), (EventKind::Interruption, 3), (EventKind::Interruption, 4)];
    assert_eq!(events, expected.map(|(kind, number)| (kind, format!("aws:///a/i-{number}"))));
}

#[tokio::test]
async fn a_look_up_that_is_lastingly_denied_is_reported_and_the_class_stays_ready() {
    let ec2 = Ec2::start().await;
    let (node_class, _) = resolve(&ec2.replica(&[]), json!({}), Mode::Apply).await;
    ec2.set("DescribeSecurityGroups", "!UnauthorizedOperation");
    let request = pb::ResolveNodeClassRequest { node_class, ..Default::default() };
    let (reply, denials) = ec2.replica(&[]).resolver.resolve(request, Mode::Apply).await.unwrap();
    let ready = reply.conditions.iter().find(|it| it.r#type == "Ready").unwrap();
    assert!(ready.status() && ready.message.contains("DescribeSecurityGroups: UnauthorizedOperation"), "{ready:?}");
    assert!(reply.status_json.contains("sg-1") && denials.len() == 1, "{reply:?}");
}

#[tokio::test]
async fn enclaves_expressions_and_further_kubelet_fields_reach_the_template() {
    let ec2 = Ec2::start().await;
    let cloud = ec2.replica(&["--disable-dry-run", "--service-cidr=10.96.0.0/16"]);
    let kubelet = json!({"maxPods": "vcpus * 5", "kubeReserved": {"cpu": "max_pods * 10"}, "podPidsLimit": 77});
    let (class, _) = resolve(&cloud, json!({"amiFamily": "AL2023", "kubelet": kubelet}), Mode::Apply).await;
    let overlaid_requests = [("eks.amazonaws.com/nip-slots".into(), 1)].into();
    batch(&cloud, &class, vec![pb::Claim { overlaid_requests, ..claim("a") }]).await;
    let call = &ec2.calls("CreateLaunchTemplate")[0];
    assert_sent(call, "EnclaveOptions.Enabled=true HttpProtocolIpv6=disabled");
    let user_data = base64::Engine::decode(&base64::prelude::BASE64_STANDARD, &call["LaunchTemplateData.UserData"]);
    let user_data = String::from_utf8(user_data.unwrap()).unwrap();
    for setting in [r#""maxPods": 20"#, r#""cpu": "200m""#, r#""podPidsLimit": 77"#] {
        assert!(user_data.contains(setting), "no {setting} in {user_data}");
    }
}

#[tokio::test]
async fn an_isolated_region_is_not_sent_the_field_that_it_lacks() {
    let ec2 = Ec2::start().await;
    let cloud = ec2.replica_in("us-isob-east-1", &["--disable-dry-run"]);
    batch(&cloud, &resolve(&cloud, json!({}), Mode::Apply).await.0, vec![claim("a")]).await;
    assert!(!ec2.calls("CreateLaunchTemplate")[0].keys().any(|name| name.ends_with("HttpProtocolIpv6")));
}
