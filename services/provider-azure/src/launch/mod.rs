//! Buys one machine for a claim. The claim's name is the resource's, and its UID is in a tag, so no repeat buys another.

mod custom_data;
mod machine;
pub mod refusal;
mod vm;

use std::time::Duration;

use refusal::{Attempt, QUOTA_PAUSE, QUOTA_REACHED, classify, closing, unclassified};
use tenon_model::conditions::READY;
use tenon_model::{InstanceType, Labels, Offering, Requirement, Resources, Taint, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Failure, FailureClass};
use tokio::time::{Instant, sleep};
pub use vm::{Network, identity, network};

use crate::Azure;
use crate::args::{Mode, Settings};
use crate::arm::{self, Error};
use crate::catalog::{self, Catalog, Prices, Size, is_spot, quota, types};
use crate::class::{Class, HASH_VERSION, not_ready};
use crate::fleet::{self, Record, State};
use crate::names::{REGIONAL, annotation, hash, label, tag};

/// Offerings that one call asks Azure for, before the core plans again.
const MAX_ATTEMPTS: usize = 4;
/// How long a call waits for AKS to name a machine's VM. The core then asks again.
const NAMING_TIMEOUT: Duration = Duration::from_secs(15);

/// A claim, checked.
#[derive(Debug, Default)]
pub struct Order {
    pub uid: String,
    pub name: String,
    pub requirements: Vec<Requirement>,
    pub requests: Resources,
    pub labels: Labels,
    /// All that the Node registers with.
    pub taints: Vec<Taint>,
    pub closed: Vec<Vec<Requirement>>,
    pub cluster: pb::ClusterFacts,
}

/// One offering for one order, with all that either mode needs to ask for it.
struct Purchase<'a> {
    order: &'a Order,
    class: &'a Class,
    size: &'a Size,
    image: &'a str,
    /// The type's and the offering's.
    labels: Labels,
}

impl Purchase<'_> {
    fn is(&self, key: &str, value: &str) -> bool {
        self.labels.get(key).is_some_and(|own| own == value)
    }

    fn is_spot(&self) -> bool {
        self.is(keys::CAPACITY_TYPE, keys::SPOT)
    }

    /// As ARM takes them.
    fn zones(&self) -> Option<[&str; 1]> {
        Some([self.labels.get(keys::ZONE).filter(|zone| *zone != REGIONAL)?.rsplit('-').next()?])
    }

    fn taints(&self) -> Vec<String> {
        self.order.taints.iter().map(Taint::to_string).collect()
    }

    /// Those of the claim and the offering that a kubelet may give itself, less those that the cloud's controllers set.
    fn node_labels(&self) -> Labels {
        let mut labels = self.order.labels.clone();
        labels.extend(self.labels.clone());
        labels.insert(keys::DO_NOT_SYNC_TAINTS.into(), "true".into());
        labels.retain(|key, _| {
            let domain = key.split_once('/').map_or("", |(domain, _)| domain);
            let is_under =
                |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
            let is_allowed = is_under("kubelet.kubernetes.io") || is_under("node.kubernetes.io");
            (is_allowed || !is_under("kubernetes.io") && !is_under("k8s.io")) && key != label::DISK_ZONE
        });
        labels
    }

    fn tags(&self, settings: &Settings) -> Labels {
        let mut tags = self.class.user_tags(settings);
        tags.insert(tag::TAGS_HASH.into(), tags_hash(&tags));
        let own = [
            (tag::CLUSTER, settings.cluster_name.clone()),
            (tag::BILLING, "linux".into()),
            (tag::NODE_POOL, self.order.labels.get(keys::NODE_POOL).cloned().unwrap_or_default()),
            (tag::CLAIM_UID, self.order.uid.clone()),
            (tag::CLASS_HASH, self.class.hash()),
        ];
        tags.extend(own.map(|(key, value)| (key.into(), value)));
        tags
    }
}

pub fn tags_hash(user_tags: &Labels) -> String {
    format!("{:016x}", hash(&serde_json::json!(user_tags).to_string()))
}

/// Each label with the one value that a node of this order gets.
fn settled_labels(order: &Order, kind: &InstanceType, offering: &Offering) -> Labels {
    let settled = kind.labels.iter().filter_map(|(key, values)| {
        let is_allowed = |value: &&String| order.requirements.iter().all(|it| it.key != *key || it.allows(Some(value)));
        let stated = order.labels.get(key).filter(|value| values.contains(value));
        Some((key.clone(), stated.or(values.iter().find(is_allowed)).or(values.first())?.clone()))
    });
    settled.chain(offering.labels.clone()).collect()
}

/// The offerings that would do, the best first. Every replica finds the same order.
fn candidates<'a>(
    order: &Order,
    catalog: &'a Catalog,
    prices: &Prices,
) -> Vec<(&'a Size, &'a InstanceType, &'a Offering)> {
    let is_ours = |key: &str| label::WELL_KNOWN.contains(&key) || key == keys::WINDOWS_BUILD;
    let mut found = vec![];
    for (size, kind) in catalog.types().filter(|(_, kind)| order.requests.fits_in(&kind.allocatable)) {
        let fit = kind.offerings.iter().filter(|offering| kind.can_meet(offering, &order.requirements, is_ours));
        found.extend(fit.map(|offering| (size, kind, offering)));
    }
    found.sort_by_cached_key(|(size, _, offering)| {
        // The bits of a positive number are in its own order.
        let price = prices.of(size, is_spot(offering)).to_bits();
        let has_ultra_ssd = offering.labels.get(label::ULTRA_SSD).is_some_and(|value| value == "true");
        let scatter = hash(&format!("{} {}", order.uid, offering.zone()));
        (price, has_ultra_ssd, !is_spot(offering), offering.zone() == REGIONAL, size.name.clone(), scatter)
    });
    found
}

fn wait(reason: &str, message: String) -> Failure {
    Failure { class: FailureClass::Throttled.into(), reason: reason.into(), message, ..Failure::default() }
}

fn ensure_ready(settings: &Settings, class: &Class) -> Result<(), Failure> {
    class.validate(settings).map_err(|why| not_ready(class.name(), "InvalidNodeClass", why))?;
    match class.condition(READY) {
        Some(ready) if class.is_behind(ready) => {
            Err(wait("NodeClassNotReady", format!("AKSNodeClass {} has changed, and is being resolved", class.name())))
        }
        Some(ready) if ready.status != "True" => {
            Err(not_ready(class.name(), "NodeClassNotReady", ready.message.as_deref().unwrap_or("it is not Ready")))
        }
        _ => Ok(()),
    }
}

pub async fn launch(
    azure: &Azure,
    order: &Order,
    class: Result<Class, Failure>,
) -> Result<pb::CreateInstanceResponse, Failure> {
    let (record, failures) = match fleet::find_named(azure, &order.name).await? {
        Some(earlier) => (earlier, vec![]),
        None => buy(azure, order, class.as_ref().map_err(Clone::clone)?).await?,
    };
    let record = until_named(azure, order, record).await?;
    let instance = describe(azure, order, &class.unwrap_or_else(|_| Class::plain()), &record).await?;
    Ok(pb::CreateInstanceResponse { instance: Some(instance), failures })
}

async fn buy(azure: &Azure, order: &Order, class: &Class) -> Result<(Record, Vec<Failure>), Failure> {
    ensure_ready(&azure.settings, class)?;
    let (catalog, prices, figures) =
        tokio::join!(catalog::catalog(azure, class), azure.market.prices(), quota::figures(azure));
    let (catalog, prices) = (catalog?, prices.ok_or_else(|| wait("Starting", "the price list is being read".into()))?);
    let (quotas, mut failures, mut attempts) = (&azure.market.quotas, Vec::<Failure>::new(), 0);
    let mut refused: Vec<Vec<Requirement>> = vec![];
    let candidates = candidates(order, &catalog, &prices);

    for (size, kind, offering) in &candidates {
        let is_among =
            |scopes: &[Vec<Requirement>]| scopes.iter().any(|scope| kind.can_meet(offering, scope, |_| true));
        let (spot, Some(image)) = (is_spot(offering), class.image_for(size)) else { continue };
        if is_among(&refused) || attempts == MAX_ATTEMPTS {
            continue;
        }
        let shortage = {
            let mut ledger = quotas.ledger(&figures);
            // The quota first, so that a claim which a sibling's refusal has closed still names it.
            match ledger.obstacle(size, spot) {
                Some(quota) => Some(ledger.shortage(&quota, &catalog.sizes, size)),
                None if is_among(&order.closed) => continue,
                None => {
                    ledger.hold(&order.uid, size, spot);
                    None
                }
            }
        };
        let failure = if let Some(shortage) = shortage {
            closing(FailureClass::Quota, QUOTA_REACHED, shortage.message, shortage.scope, QUOTA_PAUSE)
        } else {
            attempts += 1;
            match request(azure, &Purchase { order, class, size, image, labels: settled_labels(order, kind, offering) })
                .await
            {
                Ok(record) => return Ok((record, failures)),
                Err(error) => {
                    quotas.release(&order.uid);
                    classify(error, &Attempt { size, zone: offering.zone(), spot }, &catalog.sizes)
                }
            }
        };
        if failure.offerings.is_empty() {
            return Err(failure);
        }
        refused.extend(failure.offerings.iter().filter_map(|it| Convert::from_wire(it.requirements.clone()).ok()));
        failures.push(failure);
    }
    Err(summary(failures, candidates.is_empty()))
}

/// An error carries one failure: the last, with the offerings of those that are like it.
fn summary(mut failures: Vec<Failure>, nothing_fits: bool) -> Failure {
    let Some(mut last) = failures.pop() else {
        let (message, lasts) = match nothing_fits {
            true => ("no VM size of the node class meets the claim's requirements and requests", None),
            // Other failures say for how long.
            false => {
                ("Azure has lately refused every offering that the claim allows", Duration::from_secs(5).to_wire())
            }
        };
        let (class, reason) = (FailureClass::Capacity.into(), "InsufficientCapacity".into());
        return Failure { class, reason, message: message.into(), retry_after: lasts, ..Failure::default() };
    };
    let kind = |failure: &Failure| (failure.class, failure.retry_after, failure.node_class_only);
    failures.retain(|failure| kind(failure) == kind(&last));
    last.offerings.extend(failures.into_iter().flat_map(|failure| failure.offerings));
    last
}

async fn request(azure: &Azure, purchase: &Purchase<'_>) -> arm::Result<Record> {
    let made = match azure.settings.provision_mode {
        Mode::Machines => machine::create(azure, purchase).await,
        Mode::Scriptless => vm::create(azure, purchase).await,
    };
    match made {
        // Another replica, or an attempt whose reply was lost, may have got there first.
        Err(error) if matches!(error.status, 409 | 412) => {
            fleet::find_named(azure, &purchase.order.name).await?.ok_or(error)
        }
        made => made,
    }
}

/// A machine has no provider ID until AKS has named its VM.
async fn until_named(azure: &Azure, order: &Order, mut record: Record) -> Result<Record, Failure> {
    let (deadline, mut pause) = (Instant::now() + NAMING_TIMEOUT, Duration::ZERO);
    loop {
        let broken =
            |why| unclassified(Error::new("Conflict", format!("the machine for NodeClaim {} {why}", order.name)));
        match record.state {
            _ if !record.may_be_for(&order.uid) => return Err(broken("is that of an earlier claim of the same name")),
            State::Deleting | State::Evicted => return Err(broken("is being deleted")),
            // With a name, the failure is an event. It may be that of a later change to a machine that works.
            State::Failed if record.vm.is_empty() => return Err(fleet::failure_of(azure, &record).await?),
            _ if !record.vm.is_empty() => return Ok(record),
            _ if Instant::now() > deadline => {
                return Err(wait("Provisioning", "AKS has not made the machine's VM yet".into()));
            }
            _ => sleep(pause).await,
        }
        pause = (pause * 2).clamp(Duration::from_millis(500), Duration::from_secs(3));
        record = fleet::find_named(azure, &order.name).await?.ok_or_else(|| broken("has vanished"))?;
    }
}

/// From the resource itself, so that a repeat gets the same answer as the first call.
async fn describe(azure: &Azure, order: &Order, class: &Class, record: &Record) -> arm::Result<pb::Instance> {
    let (settings, sizes) = (&azure.settings, catalog::sizes(azure).await?);
    let size = record
        .size_in(&sizes)
        .ok_or_else(|| Error::new("UnknownSize", format!("{} is a {}", record.vm, record.size)))?;
    let kind = types::instance_type(settings, class, size, &record.image);
    let offering = types::offering(settings, size, record.zone.as_deref(), record.spot, record.ultra_ssd);
    let mut annotations = Labels::from([
        (annotation::CLASS_HASH.into(), record.tag(tag::CLASS_HASH).map_or_else(|| class.hash(), Into::into)),
        (annotation::CLASS_HASH_VERSION.into(), HASH_VERSION.into()),
    ]);
    annotations.extend(record.machine.as_ref().map(|name| (annotation::MACHINE.into(), settings.machine(name))));
    Ok(pb::Instance {
        claim_uid: order.uid.clone(),
        labels: settled_labels(order, &kind, &offering),
        annotations,
        capacity: kind.capacity.0,
        allocatable: kind.allocatable.0,
        price: azure.market.prices().await.map_or(offering.price, |prices| prices.of(size, record.spot)),
        ..record.instance(settings)
    })
}
