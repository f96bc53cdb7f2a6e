//! Users' text stays text, in every family's user data and in tags.

use serde_json::json;
use tenon_model::keys;
use tenon_proto::provider::v1::provider_service_client::ProviderServiceClient;
use tenon_proto::provider::v1::{Claim, ClusterFacts, CreateInstanceRequest, Effect, NodeClass, Taint};
use tenon_rpc::Channel;
use tenon_tests::{Json, Role};
use tenon_tests_aws::Aws;
use tenon_tests_aws::objects::{class, tags};

use crate::{setup, without_pods};

/// Kubernetes admits no such label or taint, so the test calls the provider itself.
const AWKWARD: &str = r#"it's "$(id)" `id` \ ; & | # ü"#;

#[tokio::test]
async fn quotes_and_shell_characters_reach_the_kubelet_unchanged() {
    let aws = Aws::start().await;
    let world = without_pods(setup(&aws, &[])).start().await;
    // IAM, unlike EC2, refuses such tags, so the classes bring their own profile.
    let profile = aws.add_profile("other", "default", "0000").await;
    let families = [
        ("AL2023", json!({"alias": "al2023@latest"}), "#!/bin/sh\necho '--//' \"$HOME\"\n"),
        ("AL2", json!({"id": "ami-123"}), "#!/bin/sh\necho \"it's\"\n"),
        ("Bottlerocket", json!({"alias": "bottlerocket@latest"}), "[settings.kubernetes]\nkube-api-qps = 30\n"),
        ("Windows2022", json!({"alias": "windows2022@latest"}), "Write-Host 'it''s'\n"),
    ];
    let mut provider = ProviderServiceClient::new(Channel::new(&world.services.addresses(Role::Cloud("aws"))).unwrap());
    for (family, image, own) in families {
        let name = family.to_lowercase();
        let spec =
            json!({"amiFamily": family, "amiSelectorTerms": [image], "userData": own, "tags": {AWKWARD: AWKWARD}});
        let mut class = class(&name, spec);
        class["spec"].as_object_mut().unwrap().remove("role");
        class["spec"]["instanceProfile"] = json!(profile);
        world.apply([class]).await;
        world.until("the class is Ready", |view| view.get("EC2NodeClass", &name).is("Ready")).await;
        let json = world.read(|view| view.get("EC2NodeClass", &name).to_string());

        let taint = Taint { key: "example.com/taint".into(), value: AWKWARD.into(), effect: Effect::NoSchedule.into() };
        let claim = Claim {
            uid: name.clone(),
            name: name.clone(),
            labels: tags(&[(keys::NODE_POOL, "default"), ("example.com/label", AWKWARD)]),
            taints: vec![taint.clone()],
            ..Claim::default()
        };
        let cluster = ClusterFacts {
            kubernetes_version: "v1.34.0".into(),
            ca_bundle: world.plane.ca_pem().into(),
            dns_address: "10.96.0.10".into(),
            ..ClusterFacts::default()
        };
        let request = CreateInstanceRequest {
            claim: Some(claim),
            node_class: Some(NodeClass { group: "karpenter.k8s.aws".into(), kind: "EC2NodeClass".into(), name, json }),
            cluster: Some(cluster),
            closed_offerings: vec![],
        };
        let created = provider.create_instance(request).await.unwrap().into_inner().instance.unwrap();

        aws.check_conduct();
        let instance = aws.instance(&created.provider_id);
        let kubelet = instance.kubelet.unwrap();
        assert_eq!(kubelet.labels["example.com/label"], AWKWARD, "{}", instance.user_data);
        assert!(kubelet.taints.contains(&(taint.key, taint.value, "NoSchedule".into())), "{}", instance.user_data);
        assert!(instance.user_data.contains(own.lines().last().unwrap()), "{}", instance.user_data);
        assert_eq!(aws.inventory().await.instances[&instance.id][AWKWARD], AWKWARD);
    }
}
