//! Stands between the provider and moto, and adds what AWS has and moto lacks.

mod fleet;
mod policy;
mod reservations;
mod throttle;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderMap, Method, StatusCode, Uri, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::watch;

pub use self::fleet::{Fleet, Launch};
pub use self::reservations::Reservation;
use self::throttle::Buckets;
use crate::images;
use crate::instance::{Instance, Kubelet};
use crate::market::{Market, TYPES};
use crate::moto::Moto;
use crate::wire::{Query, Reply, items, text};

/// EC2's reads do not show an instance for so long after its launch.
pub const PROPAGATION: Duration = Duration::from_secs(1);
const MAX_USER_DATA: usize = 16_384;
/// Actions whose replies come in pages, each with the name of its list.
const LISTS: [(&str, &str); 6] = [
    ("DescribeCapacityReservations", "capacityReservationSet"),
    ("DescribeInstances", "reservationSet"),
    ("DescribeInstanceTypeOfferings", "instanceTypeOfferingSet"),
    ("DescribeInstanceTypes", "instanceTypeSet"),
    ("DescribeSpotPriceHistory", "spotPriceHistorySet"),
    ("DescribeSubnets", "subnetSet"),
];

/// A request by the provider.
#[derive(Debug, Clone)]
pub struct Call {
    /// As IAM names it, such as `ec2:CreateFleet`.
    pub action: String,
    pub dry_run: bool,
    pub throttled: bool,
}

impl Call {
    /// Taking from a queue counts as a change.
    pub fn changes_something(&self) -> bool {
        !self.dry_run && ![":Describe", ":Get", ":List"].iter().any(|verb| self.action.contains(verb))
    }
}

pub struct Account {
    pub market: Market,
    /// The newest release of every image.
    pub release: usize,
    /// The zone of each subnet.
    pub subnets: BTreeMap<String, String>,
    pub instances: BTreeMap<String, Instance>,
    pub fleets: Vec<Fleet>,
    /// By ID.
    pub reservations: BTreeMap<String, Reservation>,
    /// The most items in a page of a list.
    pub page_size: usize,
    /// Actions and instance types that an organisation's policy forbids.
    pub forbidden: Vec<String>,
    /// EC2 describes only instances that are asked for by ID, and are not in this zone.
    pub impaired_zone: Option<String>,
    pub calls: Vec<Call>,
    /// What a provider should never have sent.
    pub complaints: Vec<String>,
    /// The request that made each, by name.
    templates: HashMap<String, Query>,
    kubelets: HashMap<String, Kubelet>,
    buckets: Buckets,
}

pub struct Layer {
    pub moto: Moto,
    pub account: Mutex<Account>,
    /// While true, the caller of a fleet that was not filled gets no reply.
    pub holding: watch::Sender<bool>,
    /// Makes a client token's lookup and its launch one step.
    launching: tokio::sync::Mutex<()>,
    instance_types: Reply,
}

pub async fn serve(
    State(layer): State<Arc<Layer>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, HeaderMap, String) {
    // AWS finishes a request whose caller has gone.
    let reply = tokio::spawn(async move { layer.answer(method, uri, headers, body).await }).await.unwrap();
    (reply.status, reply.headers, reply.body)
}

impl Layer {
    pub async fn new(moto: Moto) -> Self {
        let describe = Query::ec2("DescribeInstanceTypes").with_values("InstanceType", TYPES.map(|(name, _)| name));
        let instance_types = moto.query("ec2", &describe).await;
        let account = Account {
            market: Market::new(&instance_types.clone().expect_ok()),
            release: 0,
            subnets: BTreeMap::new(),
            instances: BTreeMap::new(),
            fleets: vec![],
            reservations: BTreeMap::new(),
            page_size: 1000,
            forbidden: vec![],
            impaired_zone: None,
            calls: vec![],
            complaints: vec![],
            templates: HashMap::new(),
            kubelets: HashMap::new(),
            buckets: Buckets::default(),
        };
        let (holding, launching) = Default::default();
        Self { moto, account: Mutex::new(account), holding, launching, instance_types }
    }

    async fn answer(&self, method: Method, uri: Uri, headers: HeaderMap, body: String) -> Reply {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let service = header(header::AUTHORIZATION.as_str()).split('/').nth(3).unwrap_or_default().to_owned();
        let query = if matches!(&*service, "ec2" | "iam") { Query::parse(&body) } else { Query::default() };
        let name = match &*service {
            "ec2" | "iam" => query.get("Action"),
            "eks" if method == Method::GET => "DescribeCluster",
            _ => header("x-amz-target").rsplit('.').next().unwrap_or_default(),
        };
        let action = format!("{service}:{name}");
        if let Err(refusal) = self.admit(&action, &query) {
            return refusal;
        }
        let request: Value = serde_json::from_str(&body).unwrap_or_default();
        let page_size = self.account.lock().page_size;
        match (&*action, request["Name"].as_str()) {
            ("pricing:GetProducts", _) => self.account.lock().market.products(&request, page_size),
            ("ssm:GetParameter", Some(name)) if name.starts_with("/aws/") => self.public_parameter(name),
            _ if service == "ec2" => {
                let reply = self.ec2(query.clone().without("NextToken")).await;
                match LISTS.iter().find(|(action, _)| *action == name) {
                    Some((_, list)) => reply.page(list, &query, page_size),
                    None => reply,
                }
            }
            _ => self.moto.send(&service, method, &uri.to_string(), headers, body).await,
        }
    }

    fn admit(&self, action: &str, query: &Query) -> Result<(), Reply> {
        let mut account = self.account.lock();
        let throttled = !account.buckets.admit(action, query);
        account.calls.push(Call { action: action.into(), dry_run: query.is_dry_run(), throttled });
        if throttled {
            return Err(Reply::error(503, "RequestLimitExceeded", "Request limit exceeded."));
        }
        if let Some(what) =
            account.forbidden.iter().find(|it| [action, query.get("InstanceType")].contains(&it.as_str()))
        {
            return Err(Reply::error(
                403,
                "UnauthorizedOperation",
                &format!("A service control policy forbids {what}"),
            ));
        }
        policy::check(&account, action, query).map_err(|why| {
            account.complaints.push(format!("the stock policy forbids {action}: {why}"));
            Reply::error(403, "UnauthorizedOperation", &format!("You are not authorized to perform {action}: {why}"))
        })
    }

    fn public_parameter(&self, name: &str) -> Reply {
        match images::resolve(name, self.account.lock().release) {
            Some(image) => Reply::json(200, &json!({"Parameter": {"Name": name, "Type": "String", "Value": image}})),
            None => Reply::json(400, &json!({"__type": "ParameterNotFound"})),
        }
    }

    async fn ec2(&self, query: Query) -> Reply {
        let named = [query.values("InstanceId"), query.values("ResourceId")].concat();
        if let Some(id) = named.iter().find(|id| self.is_too_new(id)) {
            return Reply::error(400, "InvalidInstanceID.NotFound", &format!("The instance ID '{id}' does not exist"));
        }
        match query.get("Action") {
            _ if query.is_dry_run() => self.moto.query("ec2", &query).await,
            "DescribeInstanceTypes" => self.instance_types.clone(),
            "DescribeInstanceTypeOfferings" => {
                let filter = format!("Filter.{}", query.parts("Filter").len() + 1);
                let query = query.with(&format!("{filter}.Name"), "instance-type");
                self.moto
                    .query("ec2", &query.with_values(&format!("{filter}.Value"), TYPES.map(|(name, _)| name)))
                    .await
            }
            "DescribeSpotPriceHistory" => self.account.lock().market.spot_price_history(),
            "DescribeCapacityReservations" => {
                self.account.lock().describe_reservations(&query.values("CapacityReservationId"))
            }
            "DescribeInstances" if self.reaches_impaired_zone(&named) => {
                Reply::error(503, "Unavailable", "The server is overloaded")
            }
            "DescribeInstances" => self.describe_instances(&query).await,
            "CreateFleet" => self.create_fleet(query).await,
            "CreateLaunchTemplate" if user_data(&query).len() > MAX_USER_DATA => {
                Reply::error(400, "InvalidUserData.Malformed", "User data is limited to 16384 bytes")
            }
            _ => {
                let reply = self.moto.query("ec2", &query).await;
                if reply.status.is_success() {
                    self.note(query);
                }
                reply
            }
        }
    }

    /// Keeps up with a change that moto has made.
    fn note(&self, query: Query) {
        let (mut account, template) = (self.account.lock(), query.get("LaunchTemplateName").to_owned());
        match query.get("Action") {
            "CreateLaunchTemplate" => drop(account.templates.insert(template, query)),
            "DeleteLaunchTemplate" => drop(account.templates.remove(&template)),
            "TerminateInstances" => query.values("InstanceId").into_iter().for_each(|id| {
                account.instances.entry(id).and_modify(|instance| instance.terminated = true);
            }),
            _ => {}
        }
    }

    fn is_too_new(&self, id: &str) -> bool {
        self.account.lock().instances.get(id).is_some_and(|instance| instance.launched.elapsed() < PROPAGATION)
    }

    fn reaches_impaired_zone(&self, ids: &[String]) -> bool {
        let account = self.account.lock();
        let Some(zone) = &account.impaired_zone else { return false };
        ids.is_empty() || ids.iter().filter_map(|id| account.instances.get(id)).any(|it| it.zone == *zone)
    }

    async fn describe_instances(&self, query: &Query) -> Reply {
        let mut reply = self.moto.query("ec2", query).await;
        if reply.status.is_success() {
            let listed = items(&reply.body, "instancesSet", |item| (text(item, &["instanceId"]), item.range()));
            for (id, place) in listed.into_iter().rev() {
                let reservation = self.account.lock().instances.get(&id).map(|it| it.reservation.clone());
                if self.is_too_new(&id) {
                    reply.body.replace_range(place, "");
                } else if let Some(reservation) = reservation.filter(|it| !it.is_empty()) {
                    reply.body.insert_str(place.end - "</item>".len(), &reservations::of_instance(&reservation));
                }
            }
        }
        reply
    }
}

/// Of a request to create a launch template.
fn user_data(template: &Query) -> String {
    let bytes = BASE64_STANDARD.decode(template.get("LaunchTemplateData.UserData")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}
