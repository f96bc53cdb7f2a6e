//! A loopback server that answers the real SDK from a script, for the parts of EC2 that moto lacks.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::config::{Credentials, SharedCredentialsProvider};
use axum::extract::State;
use axum::http::StatusCode;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use crate::api::Api;
use crate::args::Settings;
use crate::cloud::Cloud;

pub type Parameters = BTreeMap<String, String>;

#[derive(Default)]
struct Script {
    /// By action: the XML inside the response's root, or `!` and an error code.
    answers: HashMap<String, String>,
    calls: Vec<Parameters>,
}

pub struct Ec2 {
    script: Arc<Mutex<Script>>,
    endpoint: String,
    _server: AbortOnDropHandle<()>,
}

impl Ec2 {
    /// An account with two subnets in zone `a`, one image, and one instance type, which has two EFAs.
    pub async fn start() -> Self {
        let script = Arc::<Mutex<Script>>::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let routes = axum::Router::new().fallback(answer).with_state(script.clone());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        let ec2 = Self { script, endpoint, _server: AbortOnDropHandle::new(server) };

        let card = |index| {
            let fields = format!("networkCardIndex={index} maximumNetworkInterfaces=4 baselineBandwidthInGbps=12.5");
            format!("<item>{}</item>", xml(&fields))
        };
        let instance_type = format!(
            "{}<supportedVirtualizationTypes><item>hvm</item></supportedVirtualizationTypes>\
             <supportedUsageClasses><item>spot</item></supportedUsageClasses>{}\
             <networkInfo>{}<networkCards>{}{}</networkCards></networkInfo>\
             <gpuInfo><gpus><item>{}</item></gpus></gpuInfo>",
            xml("instanceType=p5.large hypervisor=nitro vCpuInfo.defaultVCpus=4 memoryInfo.sizeInMiB=16384"),
            xml(
                "processorInfo.supportedArchitectures.item=x86_64 placementGroupInfo.supportedStrategies.item=partition"
            ),
            xml("ipv4AddressesPerInterface=15 efaInfo.maximumEfaInterfaces=2"),
            card(0),
            card(1),
            xml("name=H100 manufacturer=NVIDIA count=8"),
        );
        ec2.set("DescribeInstanceTypes", &format!("<instanceTypeSet><item>{instance_type}</item></instanceTypeSet>"));
        ec2.list("DescribeInstanceTypeOfferings", "instanceTypeOfferingSet", &["instanceType=p5.large location=a"]);
        ec2.list(
            "DescribeSpotPriceHistory",
            "spotPriceHistorySet",
            &["instanceType=p5.large availabilityZone=a spotPrice=0.01"],
        );
        let subnet = |id, free| {
            format!("subnetId={id} availabilityZone=a availabilityZoneId=az1 availableIpAddressCount={free}")
        };
        ec2.list("DescribeSubnets", "subnetSet", &[&subnet("subnet-1", 4000), &subnet("subnet-2", 3990)]);
        ec2.list("DescribeSecurityGroups", "securityGroupInfo", &["groupId=sg-1"]);
        ec2.list("DescribeImages", "imagesSet", &["imageId=ami-1 architecture=x86_64"]);
        ec2
    }

    pub fn set(&self, action: &str, answer: &str) {
        self.script.lock().answers.insert(action.into(), answer.into());
    }

    /// Answers with one list, whose items are written as for [`xml`].
    pub fn list(&self, action: &str, name: &str, items: &[&str]) {
        let items: String = items.iter().map(|item| format!("<item>{}</item>", xml(item))).collect();
        self.set(action, &format!("<{name}>{items}</{name}>"));
    }

    pub fn calls(&self, action: &str) -> Vec<Parameters> {
        self.script.lock().calls.iter().filter(|call| call["Action"] == action).cloned().collect()
    }

    /// A replica of the provider. Nothing of it comes from the environment.
    pub fn replica(&self, flags: &[&str]) -> Arc<Cloud> {
        self.replica_in("us-east-1", flags)
    }

    pub fn replica_in(&self, region: &'static str, flags: &[&str]) -> Arc<Cloud> {
        let config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region))
            .endpoint_url(&self.endpoint)
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new("test", "test", None, None, "test")))
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .retry_config(aws_config::retry::RetryConfig::disabled())
            .stalled_stream_protection(aws_config::stalled_stream_protection::StalledStreamProtectionConfig::disabled())
            .timeout_config(aws_config::timeout::TimeoutConfig::disabled())
            .build();
        let offline = ["--isolated-vpc", "--cluster-endpoint=https://shop.example", "--cluster-ca-bundle=Q0E="];
        let settings = Settings::parse(&[&offline, flags].concat()).unwrap();
        Arc::new(Cloud::new(Api::new(&config, 1.0, Default::default()).unwrap(), settings, None))
    }
}

/// `a.b=1 c=2` is `<a><b>1</b></a><c>2</c>`. Neighbours share their outer elements.
pub fn xml(fields: &str) -> String {
    let (mut text, mut open) = (String::new(), Vec::<&str>::new());
    for (path, value) in fields.split_whitespace().map(|field| field.split_once('=').unwrap()).chain([("", "")]) {
        let path: Vec<_> = path.split_terminator('.').collect();
        let shared = open.iter().zip(&path).take_while(|(a, b)| a == b).count();
        text.extend(open.drain(shared..).rev().map(|name| format!("</{name}>")));
        text.extend(path[shared..].iter().map(|name| format!("<{name}>")));
        text.push_str(value);
        open = path;
    }
    text
}

async fn answer(State(script): State<Arc<Mutex<Script>>>, body: String) -> (StatusCode, String) {
    let call: Parameters = url::form_urlencoded::parse(body.as_bytes()).into_owned().collect();
    let (action, mut script) = (call["Action"].clone(), script.lock());
    let usual = if call.contains_key("DryRun") { "!DryRunOperation" } else { "" };
    let answer = script.answers.get(&action).map_or(usual, String::as_str).to_owned();
    script.calls.push(call);
    match answer.strip_prefix('!') {
        Some(code) => (
            StatusCode::BAD_REQUEST,
            xml(&format!("Response.Errors.Error.Code={code} Response.Errors.Error.Message=no")),
        ),
        None => (StatusCode::OK, format!("<{action}Response>{answer}</{action}Response>")),
    }
}
