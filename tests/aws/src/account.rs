//! What a test does to the account, and sees of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::Cloud;
use tenon_tests::kubelets::Machine;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::layer::{self, Layer, PROPAGATION, Reservation};
use crate::moto::Moto;
use crate::objects::tags;
use crate::wire::{Query, first, items, text};
use crate::{CLUSTER, Call, Fleet, Instance, Launch, REGION, ROLE, Tags, ZONES, images};

const QUEUE: &str = "interruptions";

/// An account with a cluster, a subnet in each zone, a security group, a role and a queue.
#[derive(Clone)]
pub struct Aws {
    layer: Arc<Layer>,
    _server: Arc<AbortOnDropHandle<()>>,
    url: String,
    group: String,
    queue_url: Value,
}

/// What moto has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inventory {
    /// The tags of those that are not terminated, by ID.
    pub instances: BTreeMap<String, Tags>,
    pub templates: Vec<String>,
    /// The role of each, by name.
    pub profiles: BTreeMap<String, String>,
}

impl Aws {
    pub async fn start() -> Self {
        let layer = Arc::new(Layer::new(Moto::start().await).await);
        let moto = &layer.moto;
        let create = async |query: Query, id| first(&moto.query("ec2", &query).await.expect_ok(), id);
        let ours = tags(&[("karpenter.sh/discovery", CLUSTER)]);
        let vpc = create(Query::ec2("CreateVpc").with("CidrBlock", "10.0.0.0/16"), "vpcId").await;
        for (index, zone) in ZONES.into_iter().enumerate() {
            let subnet = Query::ec2("CreateSubnet").with("VpcId", &vpc).with("AvailabilityZone", zone);
            let subnet = subnet.with("CidrBlock", format!("10.0.{}.0/20", index * 16)).tagging("subnet", &ours);
            let id = create(subnet, "subnetId").await;
            layer.account.lock().subnets.insert(id, zone.into());
        }
        let group = Query::ec2("CreateSecurityGroup").with("VpcId", &vpc).with("GroupName", "nodes");
        let group = create(group.with("GroupDescription", "nodes").tagging("security-group", &ours), "groupId").await;
        let role = Query::iam("CreateRole").with("RoleName", ROLE).with("AssumeRolePolicyDocument", "{}");
        let role = first(&moto.query("iam", &role).await.expect_ok(), "Arn");
        // Windows Server 2025 needs this version.
        let cluster = json!({
            "name": CLUSTER, "version": "1.35", "roleArn": role, "resourcesVpcConfig": {"securityGroupIds": [group]},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "10.96.0.0/16"},
        });
        moto.json("eks", "/clusters", "", &cluster).await;
        let queue_url =
            moto.json("sqs", "/", "AmazonSQS.CreateQueue", &json!({"QueueName": QUEUE})).await["QueueUrl"].take();

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().fallback(layer::serve).with_state(layer.clone());
        let server = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { layer, _server: Arc::new(AbortOnDropHandle::new(server)), url, group, queue_url }
    }

    /// The provider for this account, called "aws". `program` must call [`provider_main`](crate::provider_main).
    pub fn cloud(&self, program: &str, replicas: usize) -> Cloud {
        let env = [
            ("AWS_ENDPOINT_URL", self.url.as_str()),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
        ];
        Cloud {
            name: "aws",
            program: program.into(),
            args: ["--cluster-name", CLUSTER, "--interruption-queue", QUEUE].map(String::from).into(),
            env: env.map(|(name, value)| (name, value.to_owned())).into(),
            replicas,
            crd: json!(tenon_provider_aws::crd()),
        }
    }

    /// Those that have booted, for [`tenon_tests::kubelets`].
    pub fn machines(&self) -> Vec<Machine> {
        let account = self.layer.account.lock();
        let booted = account.instances.values().filter(|it| !it.terminated && it.launched.elapsed() > PROPAGATION);
        booted.filter_map(|instance| instance.machine(&account.market.shapes[&instance.instance_type])).collect()
    }

    /// All that there have ever been.
    pub fn instances(&self) -> Vec<Instance> {
        self.layer.account.lock().instances.values().cloned().collect()
    }

    #[track_caller]
    pub fn instance(&self, provider_id: &str) -> Instance {
        let id = provider_id.rsplit('/').next().unwrap_or_default();
        self.layer.account.lock().instances.get(id).cloned().expect("no such instance")
    }

    pub fn fleets(&self) -> Vec<Fleet> {
        self.layer.account.lock().fleets.clone()
    }

    pub fn calls(&self) -> Vec<Call> {
        self.layer.account.lock().calls.clone()
    }

    /// Fails the test if the stock IAM policy has refused a call, or if user data could not be read.
    #[track_caller]
    pub fn check_conduct(&self) {
        let complaints = self.layer.account.lock().complaints.join("\n");
        assert!(complaints.is_empty(), "{complaints}");
    }

    pub async fn inventory(&self) -> Inventory {
        let moto = &self.layer.moto;
        let instances = moto.query("ec2", &Query::ec2("DescribeInstances")).await.expect_ok();
        let instances = items(&instances, "instancesSet", |item| {
            let tags = item.children().filter(|node| node.has_tag_name("tagSet")).flat_map(|set| set.children());
            let tags = tags.map(|tag| (text(tag, &["key"]), text(tag, &["value"]))).collect();
            (text(item, &["instanceState", "name"]) != "terminated").then(|| (text(item, &["instanceId"]), tags))
        });
        let templates =
            moto.query("ec2", &Query::ec2("DescribeLaunchTemplates").with("MaxResults", 200)).await.expect_ok();
        let profiles = moto.query("iam", &Query::iam("ListInstanceProfiles")).await.expect_ok();
        let profiles = items(&profiles, "InstanceProfiles", |item| {
            (text(item, &["InstanceProfileName"]), text(item, &["Roles", "member", "RoleName"]))
        });
        Inventory {
            instances: instances.into_iter().flatten().collect(),
            templates: items(&templates, "launchTemplates", |item| text(item, &["launchTemplateName"])),
            profiles: profiles.into_iter().collect(),
        }
    }

    /// On demand. Spot follows it.
    pub fn set_price(&self, instance_type: &str, price: f64) {
        self.layer.account.lock().market.prices.insert(instance_type.into(), price);
    }

    /// Sells `left` more instances of a capacity type, and then answers with the error `code`.
    pub fn limit(&self, capacity_type: &str, left: usize, code: &'static str) {
        self.layer.account.lock().market.stock.insert(capacity_type.into(), (left, code));
    }

    pub fn lift_limits(&self) {
        self.layer.account.lock().market.stock.clear();
    }

    /// Lists then come in pages of this size.
    pub fn set_page_size(&self, items: usize) {
        self.layer.account.lock().page_size = items;
    }

    /// Throttles so many requests for the price list's later pages.
    pub fn throttle_price_pages(&self, times: usize) {
        self.layer.account.lock().market.throttled_pages = times;
    }

    /// Actions and instance types, in place of those that were forbidden before.
    pub fn forbid(&self, what: &[&str]) {
        self.layer.account.lock().forbidden = what.iter().map(ToString::to_string).collect();
    }

    pub fn impair(&self, zone: &str) {
        self.layer.account.lock().impaired_zone = Some(zone.into());
    }

    pub fn reserve(&self, id: &str, instance_type: &str, zone: &str, size: usize) {
        let reservation = Reservation { instance_type: instance_type.into(), zone: zone.into(), size };
        self.layer.account.lock().reservations.insert(id.into(), reservation);
    }

    /// While held, the caller of a fleet that was not filled hears nothing.
    pub fn hold_short_fleets(&self, hold: bool) {
        self.layer.holding.send_replace(hold);
    }

    /// Points the aliases at newer images, and returns the ID of AL2023's for x86_64.
    pub fn release_images(&self) -> String {
        let newest = images::RELEASES - 1;
        self.layer.account.lock().release = newest;
        images::usual(newest)
    }

    /// Sends the two-minute warning.
    pub async fn interrupt(&self, instance: &Instance) {
        self.interrupt_as_of(instance, jiff::Timestamp::now()).await;
    }

    pub async fn interrupt_as_of(&self, instance: &Instance, time: jiff::Timestamp) {
        let event = json!({
            "version": "0", "id": instance.id, "source": "aws.ec2", "region": REGION, "time": time,
            "detail-type": "EC2 Spot Instance Interruption Warning",
            "detail": {"instance-id": instance.id, "instance-action": "terminate"},
        });
        let message = json!({"QueueUrl": self.queue_url, "MessageBody": event.to_string()});
        self.layer.moto.json("sqs", "/", "AmazonSQS.SendMessage", &message).await;
    }

    /// Also those that have been received and not deleted.
    pub async fn queued_messages(&self) -> usize {
        let names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"];
        let request = json!({"QueueUrl": self.queue_url, "AttributeNames": names});
        let reply = self.layer.moto.json("sqs", "/", "AmazonSQS.GetQueueAttributes", &request).await;
        names.iter().map(|name| reply["Attributes"][name].as_str().unwrap().parse::<usize>().unwrap()).sum()
    }

    /// An m5.large on demand, as the usual class would have it.
    pub fn usual_launch(&self, tags: Tags) -> Launch {
        Launch {
            instance_type: "m5.large".into(),
            subnet: self.layer.account.lock().subnets.keys().next().unwrap().clone(),
            capacity_type: keys::ON_DEMAND.into(),
            image: images::usual(0),
            groups: vec![self.group.clone()],
            tags,
            ..Launch::default()
        }
    }

    /// Launches an instance as somebody other than the provider.
    pub async fn launch(&self, launch: &Launch) -> Instance {
        self.instance(&self.layer.run(launch, 1).await.unwrap()[0])
    }

    /// Makes an instance profile as Karpenter does for a node class, and returns its name.
    pub async fn add_profile(&self, cluster: &str, class: &str, class_uid: &str) -> String {
        let name = format!("{cluster}_1234567890123456789");
        let tags = tags(&[
            (&format!("kubernetes.io/cluster/{cluster}"), "owned"),
            ("eks:eks-cluster-name", cluster),
            ("karpenter.k8s.aws/ec2nodeclass", class),
            (keys::REGION, REGION),
        ]);
        let named = |action| Query::iam(action).with("InstanceProfileName", &name);
        let create = named("CreateInstanceProfile").with("Path", format!("/karpenter/{REGION}/{cluster}/{class_uid}/"));
        for query in [create.with_tags("Tags.member", &tags), named("AddRoleToInstanceProfile").with("RoleName", ROLE)]
        {
            self.layer.moto.query("iam", &query).await.expect_ok();
        }
        name
    }

    /// Makes a launch template as somebody other than the provider.
    pub async fn add_template(&self, name: &str, tags: &Tags) {
        let create =
            Query::ec2("CreateLaunchTemplate").with("LaunchTemplateName", name).tagging("launch-template", tags);
        self.layer.moto.query("ec2", &create.with("LaunchTemplateData.ImageId", images::usual(0))).await.expect_ok();
    }
}
