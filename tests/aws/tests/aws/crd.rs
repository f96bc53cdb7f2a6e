//! The EC2NodeClass CRD on a real API server: what it accepts, refuses and defaults.

use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, PostParams};
use serde_json::{Value, json};
use tenon_tests::Setup;

use crate::{PROGRAM, without_pods};

/// Fields that replace those of a sound spec, and whether the API server takes the result.
fn cases() -> Vec<(Value, bool)> {
    let amis = |terms: Value| json!({"amiSelectorTerms": terms, "amiFamily": "Custom"});
    let alias = |alias: &str, family: Value| json!({"amiSelectorTerms": [{"alias": alias}], "amiFamily": family});
    let ebs = |ebs: Value| json!({"blockDeviceMappings": [{"ebs": ebs}]});
    let kubelet = |kubelet: Value| json!({"kubelet": kubelet});
    let interfaces = |all: &[(u8, u8, &str)]| {
        let one = |(card, device, kind): &(u8, u8, &str)| json!({"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind});
        json!({"networkInterfaces": all.iter().map(one).collect::<Value>()})
    };
    let (signal, grace) = (json!({"memory.available": "5%"}), json!({"memory.available": "1m"}));
    vec![
        (json!({"role": null, "instanceProfile": "mine"}), true),
        (json!({"instanceProfile": "mine"}), false),
        (json!({"role": null}), false),
        (json!({"role": ""}), false),
        (json!({"subnetSelectorTerms": []}), false),
        (json!({"subnetSelectorTerms": [{}]}), false),
        (json!({"subnetSelectorTerms": [{"tags": {"a": ""}}]}), false),
        (json!({"subnetSelectorTerms": [{"id": "subnet-1", "tags": {"a": "b"}}]}), false),
        (json!({"subnetSelectorTerms": [{"id": "subnet-1", "tags": {"a": "b"}}, {"id": "subnet-2"}]}), true),
        (json!({"subnetSelectorTerms": vec![json!({"id": "subnet-1"}); 31]}), false),
        (json!({"securityGroupSelectorTerms": [{"name": "a", "tags": {"a": "b"}}]}), false),
        (json!({"securityGroupSelectorTerms": [{"id": "group"}]}), false),
        (amis(json!([{"name": "a", "owner": "self"}, {"ssmParameter": "/a"}])), true),
        (amis(json!([{"owner": "self"}])), false),
        (amis(json!([{"id": "ami-1", "name": "a"}, {"id": "ami-2"}])), false),
        (amis(json!([{"alias": "al2023@latest"}, {"id": "ami-2"}])), false),
        (json!({"amiSelectorTerms": [{"id": "ami-1"}]}), false),
        (alias("bottlerocket@v1.20.4", json!("Custom")), true),
        (alias("al2023@latest", json!("AL2023")), true),
        (alias("al2023@latest", json!("AL2")), false),
        (alias("al2023", Value::Null), false),
        (alias("ubuntu@latest", Value::Null), false),
        (alias("windows2022@v1", Value::Null), false),
        (
            json!({"capacityReservationSelectorTerms": [{"instanceMatchCriteria": "open", "ownerID": "123456789012"}]}),
            true,
        ),
        (json!({"capacityReservationSelectorTerms": [{"ownerID": "123456789012"}]}), false),
        (json!({"capacityReservationSelectorTerms": [{"id": "cr-1", "ownerID": "123456789012"}]}), false),
        (json!({"placementGroupSelector": {"id": "pg-1"}}), true),
        (json!({"placementGroupSelector": {"id": "pg-1", "name": "a"}}), false),
        (json!({"tags": {"Name": "it's \"mine\""}}), true),
        (json!({"tags": {"": "a"}}), false),
        (json!({"tags": {"kubernetes.io/cluster/a": "owned"}}), false),
        (json!({"tags": {"karpenter.sh/nodeclaim": "a"}}), false),
        (ebs(json!({"volumeSize": "64T", "volumeType": "gp3"})), true),
        (ebs(json!({"volumeSize": "65T"})), false),
        (ebs(json!({"volumeSize": "20Mi"})), false),
        (ebs(json!({"encrypted": true})), false),
        (ebs(json!({"snapshotID": "snap-1", "volumeInitializationRate": 100})), true),
        (ebs(json!({"volumeSize": "1G", "volumeInitializationRate": 100})), false),
        (json!({"blockDeviceMappings": [{"rootVolume": true}, {"rootVolume": true}]}), false),
        (json!({"metadataOptions": {"httpPutResponseHopLimit": 65}}), false),
        (json!({"connectionTracking": {}}), false),
        (json!({"connectionTracking": {"udpTimeout": 29}}), false),
        (json!({"ipPrefixCount": -1}), false),
        (interfaces(&[(0, 0, "interface"), (0, 1, "efa-only"), (1, 0, "efa-only")]), true),
        (interfaces(&[(0, 0, "efa-only")]), false),
        (interfaces(&[(0, 0, "interface"), (0, 0, "interface")]), false),
        (interfaces(&[(0, 0, "interface"), (0, 1, "efa-only"), (0, 2, "efa-only")]), false),
        (
            kubelet(json!({"kubeReserved": {"cpu": "200m"}, "evictionSoft": signal, "evictionSoftGracePeriod": grace})),
            true,
        ),
        (kubelet(json!({"evictionSoft": signal})), false),
        (kubelet(json!({"evictionSoftGracePeriod": grace})), false),
        (kubelet(json!({"evictionHard": {"memory": "1Gi"}})), false),
        (kubelet(json!({"evictionHard": {"memory.available": "110%"}})), false),
        (kubelet(json!({"systemReserved": {"memory": "-1Gi"}})), false),
        (kubelet(json!({"imageGCHighThresholdPercent": 50, "imageGCLowThresholdPercent": 50})), false),
    ]
}

async fn check(crd: Value, applies: impl Fn(&Value) -> bool) {
    let world = Setup { crds: vec![crd], ..without_pods(Setup::new(PROGRAM)) }.prepare().await;
    let kind = GroupVersionKind::gvk("karpenter.k8s.aws", "v1", "EC2NodeClass");
    let resource = ApiResource::from_gvk_with_plural(&kind, "ec2nodeclasses");
    let classes = Api::<DynamicObject>::all_with(world.client.clone(), &resource);
    let create = async |fields: &Value| {
        let mut spec = json!({
            "role": "node",
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "subnetSelectorTerms": [{"tags": {"a": "*"}}],
            "securityGroupSelectorTerms": [{"name": "nodes"}],
        });
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let object = DynamicObject::new("trial", &resource).data(json!({"spec": spec}));
        match classes.create(&PostParams { dry_run: true, field_manager: None }, &object).await {
            Err(kube::Error::Api(status)) if status.code == 422 => Err(status.message),
            other => Ok(other.unwrap().data),
        }
    };
    let defaults = json!({"httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 1, "httpTokens": "required"});
    assert_eq!(create(&json!({})).await.unwrap()["spec"]["metadataOptions"], defaults);
    for (fields, is_valid) in cases().into_iter().filter(|(fields, _)| applies(fields)) {
        let outcome = create(&fields).await;
        assert_eq!(outcome.is_ok(), is_valid, "{fields}: {outcome:?}");
    }
}

#[tokio::test]
async fn our_crd_accepts_refuses_and_defaults_as_documented() {
    check(json!(tenon_provider_aws::crd()), |_| true).await;
}

#[cfg(feature = "shared")]
#[tokio::test]
async fn upstreams_crd_gives_the_same_verdicts() {
    let shared = std::env::var("TENON_SHARED").expect("the feature `shared` needs the folder in TENON_SHARED");
    let yaml = std::fs::read_to_string(format!("{shared}/outside/crds/karpenter.k8s.aws_ec2nodeclasses.yaml")).unwrap();
    // That CRD is later than v1.14.1, and leaves the kubelet's settings to the controller.
    check(serde_saphyr::from_str(&yaml).unwrap(), |fields| fields.get("kubelet").is_none()).await;
}
