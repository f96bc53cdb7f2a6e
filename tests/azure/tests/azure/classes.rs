//! The AKSNodeClass CRD on a real API server.

use serde_json::{Value, json};
use tenon_tests::World;
use tenon_tests::objects::merged;
use tenon_tests_azure::{apply, objects, subnet_id};

fn dns_zone(zone: &str, destination: &str) -> Value {
    json!({
        "zone": zone, "forwardDestination": destination, "queryLogging": "Error", "protocol": "PreferUDP",
        "forwardPolicy": "Sequential", "maxConcurrent": 1000, "cacheDuration": "1h", "serveStaleDuration": "30m", "serveStale": "Verify",
    })
}

fn local_dns(third: Option<Value>) -> Value {
    let both = [dns_zone(".", "VnetDNS"), dns_zone("cluster.local", "ClusterCoreDNS")];
    let vnet: Vec<_> = both.iter().cloned().chain(third).collect();
    json!({"localDNS": {"mode": "Required", "vnetDNSOverrides": vnet, "kubeDNSOverrides": both}})
}

/// A spec with every field, and every sysctl at its greatest.
pub fn full_spec() -> Value {
    let crd = json!(tenon_provider_azure::crd());
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/linuxOSConfig/properties/sysctls/properties";
    let each = crd.pointer(path).unwrap().as_object().unwrap().iter();
    let sysctls: Value =
        each.map(|(name, schema)| (name.clone(), json!(schema["maximum"].as_f64().map(|it| it as i64)))).collect();
    let spec = json!({
        "vnetSubnetID": subnet_id(), "osDiskSizeGB": 64, "imageFamily": "Ubuntu2204", "fipsMode": "Disabled", "maxPods": 60,
        "tags": {"cost/centre": "it's $HOME"}, "gpu": {"mode": "None"}, "artifactStreaming": {"enabled": true},
        "security": {"encryptionAtHost": true, "trustedLaunch": {"vtpm": true, "secureBoot": true}},
        "kubelet": {
            "cpuManagerPolicy": "static", "cpuCFSQuota": false, "cpuCFSQuotaPeriod": "50ms", "topologyManagerPolicy": "restricted",
            "imageGCHighThresholdPercent": 90, "imageGCLowThresholdPercent": 70, "allowedUnsafeSysctls": ["net.*"],
            "containerLogMaxSize": "1Gi", "containerLogMaxFiles": 3, "podPidsLimit": 4096, "failSwapOn": false,
        },
        "linuxOSConfig": {
            "swapFileSize": "2Gi", "transparentHugePageEnabled": "madvise", "transparentHugePageDefrag": "defer+madvise",
            "sysctls": merged(sysctls, json!({"netIPv4IPLocalPortRange": "32768 60999", "netIPv4TCPTwReuse": true})),
        },
    });
    merged(spec, local_dns(None))
}

/// Specs, each with whether the API server takes it.
fn cases() -> Vec<(Value, bool)> {
    let fips = |family: &str, trusted: bool| json!({"imageFamily": family, "fipsMode": "FIPS", "security": {"trustedLaunch": {"vtpm": trusted}}});
    let sysctls = |sysctls: Value| json!({"linuxOSConfig": {"sysctls": sysctls}});
    let ports = |range: &str| sysctls(json!({"netIPv4IPLocalPortRange": range}));
    let dns = |patch: Value| merged(local_dns(None), json!({"localDNS": patch}));
    let taken = [
        json!({}),
        full_spec(),
        json!({"vnetSubnetID": subnet_id().to_uppercase()}),
        json!({"fipsMode": "FIPS"}),
        fips("Ubuntu2204", true),
        fips("AzureLinux", false),
        json!({"tags": {"k".repeat(512): "v".repeat(256)}}),
        local_dns(Some(dns_zone("a_b.example.", "VnetDNS"))),
    ];
    let refused = [
        json!({"vnetSubnetID": "nodes"}),
        json!({"osDiskSizeGB": 29}),
        json!({"maxPods": 251}),
        json!({"imageFamily": "Windows"}),
        json!({"gpu": {"mode": "Some"}}),
        fips("Ubuntu2404", false),
        fips("Ubuntu2204", false),
        fips("AzureLinux", true),
        json!({"tags": {"k".repeat(513): ""}}),
        json!({"tags": {"k": "v".repeat(257)}}),
        json!({"tags": {"a?": ""}}),
        json!({"tags": {"a\\b": ""}}),
        json!({"kubelet": {"imageGCHighThresholdPercent": 80, "imageGCLowThresholdPercent": 80}}),
        json!({"kubelet": {"containerLogMaxSize": "50"}}),
        json!({"kubelet": {"containerLogMaxFiles": 1}}),
        json!({"linuxOSConfig": {"swapFileSize": "1Gi"}}),
        sysctls(json!({"vmSwappiness": 101})),
        sysctls(json!({"netCoreRmemDefault": 300_000, "netCoreRmemMax": 250_000})),
        sysctls(json!({"netCoreWmemDefault": 300_000, "netCoreWmemMax": 250_000})),
        sysctls(json!({"netIPv4NeighDefaultGcThresh1": 2000, "netIPv4NeighDefaultGcThresh2": 1999})),
        sysctls(json!({"netIPv4NeighDefaultGcThresh2": 2000, "netIPv4NeighDefaultGcThresh3": 1999})),
        ports("1023 40000"),
        ports("2000 30000"),
        ports("50000 40000"),
        json!({"localDNS": {"mode": "Required"}}),
        dns(json!({"kubeDNSOverrides": [dns_zone(".", "VnetDNS")]})),
        dns(
            json!({"vnetDNSOverrides": [dns_zone(".", "ClusterCoreDNS"), dns_zone("cluster.local", "ClusterCoreDNS")]}),
        ),
        local_dns(Some(dns_zone(".", "VnetDNS"))),
        local_dns(Some(dns_zone("example.com", "ClusterCoreDNS"))),
        local_dns(Some(dns_zone("svc.cluster.local", "VnetDNS"))),
        local_dns(Some(dns_zone("-a", "VnetDNS"))),
        local_dns(Some(merged(dns_zone("a", "VnetDNS"), json!({"protocol": "ForceTCP"})))),
    ];
    taken.map(|spec| (spec, true)).into_iter().chain(refused.map(|spec| (spec, false))).collect()
}

/// Whichever CRD is installed must take, refuse and default the same.
pub async fn check_crd(world: &World) {
    for version in ["v1beta1", "v1alpha2"] {
        let class = |spec| {
            merged(objects::class("case", spec), json!({"apiVersion": format!("karpenter.azure.com/{version}")}))
        };
        for (spec, is_taken) in cases() {
            let outcome = apply(world, &class(spec.clone()), true).await;
            assert_eq!(outcome.is_ok(), is_taken, "{version} {spec}: {outcome:?}");
        }
        assert_eq!(apply(world, &class(full_spec()), true).await.unwrap()["spec"], full_spec());
        let kubelet = json!({
            "cpuManagerPolicy": "none", "cpuCFSQuota": true, "cpuCFSQuotaPeriod": "100ms", "topologyManagerPolicy": "none",
            "containerLogMaxSize": "50Mi", "containerLogMaxFiles": 5,
        });
        let defaults =
            json!({"imageFamily": "Ubuntu", "osDiskSizeGB": 128, "gpu": {"mode": "Driver"}, "kubelet": kubelet});
        assert_eq!(apply(world, &class(json!({"gpu": {}, "kubelet": {}})), true).await.unwrap()["spec"], defaults);
    }
}
