//! The rules for every provider that launch nothing.

use std::collections::HashSet;

use anyhow::{Context, bail, ensure};
use tenon_model::{CPU, InstanceType, MEMORY, PODS, RepairPolicy, keys};
use tenon_proto::Convert;
use tenon_proto::provider::v1 as pb;

use super::class::Class;
use super::provider::{Provider, failed, new_uid};

/// Besides GPUs, which the core knows by itself.
const ACCELERATORS: [&str; 3] = ["aws.amazon.com/neuron", "google.com/tpu", "habana.ai/gaudi"];

pub(super) struct Catalog {
    pub(super) revision: String,
    pub(super) types: Vec<InstanceType>,
}

/// What the rules launch.
pub(super) struct Pick {
    pub(super) instance_type: String,
    pub(super) capacity_type: String,
    /// In its dearest zone.
    pub(super) price: f64,
}

impl Pick {
    /// On demand if possible: spot may run out in mid-run, and a reservation is somebody's.
    pub(super) fn cheapest(catalog: &Catalog) -> anyhow::Result<Self> {
        let all = catalog.types.iter().flat_map(|kind| kind.offerings.iter().map(move |offering| (kind, offering)));
        let rank =
            |capacity_type| [keys::ON_DEMAND, keys::SPOT].iter().position(|it| *it == capacity_type).unwrap_or(2);
        let open = all.filter(|(_, offering)| offering.available);
        let best = open.min_by(|(one, a), (other, b)| {
            let order = (one.last_resort, rank(a.capacity_type())).cmp(&(other.last_resort, rank(b.capacity_type())));
            order.then(a.price.total_cmp(&b.price))
        });
        let (kind, offering) = best.context("none is")?;
        let alike = kind.offerings.iter().filter(|other| other.capacity_type() == offering.capacity_type());
        Ok(Self {
            instance_type: kind.name.clone(),
            capacity_type: offering.capacity_type().into(),
            price: alike.map(|other| other.price).fold(0.0, f64::max),
        })
    }
}

pub(super) async fn handshake(provider: &Provider) -> anyhow::Result<pb::HandshakeResponse> {
    let ask = async || provider.client().handshake(pb::HandshakeRequest {}).await.map_err(failed("Handshake"));
    let reply = ask().await?.into_inner();
    ensure!(!reply.name.is_empty() && reply.name == reply.name.to_lowercase(), "`name` is {:?}", reply.name);
    ensure!(!reply.node_class_kinds.is_empty(), "it names no node class kind");
    for pb::NodeClassKind { group, version, kind, plural, .. } in &reply.node_class_kinds {
        let is_whole = [group, version, kind, plural].iter().all(|part| !part.is_empty());
        ensure!(is_whole, "the node class kind {kind:?} needs a group, a version, a kind and a plural");
    }
    for (alias, key) in &reply.label_aliases {
        ensure!(!reply.label_aliases.contains_key(key), "the alias {alias} stands for {key}, which is an alias too");
        ensure!(!reply.well_known_labels.contains(alias), "{alias} is both an alias and a well-known label");
    }
    Vec::<RepairPolicy>::from_wire(reply.repair_policies.clone()).context("repair_policies")?;
    ensure!(ask().await?.into_inner() == reply, "a second handshake differed from the first");
    Ok(reply)
}

pub(super) async fn catalog(provider: &Provider, class: &Class) -> anyhow::Result<Catalog> {
    let ask = async |known_revision: &str| {
        let request = pb::GetCatalogRequest { node_class: class.wire(), known_revision: known_revision.into() };
        provider.client().get_catalog(request).await.map(tonic::Response::into_inner).map_err(failed("GetCatalog"))
    };
    let first = ask("").await?;
    ensure!(!first.revision.is_empty(), "it has no `revision`");
    ensure!(!first.instance_types.is_empty(), "it has no instance type");
    for known in ["stale", &first.revision] {
        let again = ask(known).await?;
        let is_left_out = again.revision == known && again.instance_types.is_empty();
        let is_same = is_left_out
            || (&again.instance_types, again.prices_estimated) == (&first.instance_types, first.prices_estimated);
        ensure!(is_same || again.revision != first.revision, "the revision {} came with two contents", first.revision);
        ensure!(!is_same || again.revision == first.revision, "one content came with two revisions");
    }
    let (mut names, mut types) = (HashSet::new(), Vec::new());
    for kind in first.instance_types {
        let name = format!("instance type {:?}", kind.name);
        ensure!(!kind.name.is_empty() && names.insert(kind.name.clone()), "{name} needs a name of its own");
        let kind = InstanceType::from_wire(kind).context(name.clone())?;
        check_type(&kind).context(name)?;
        types.push(kind);
    }
    Ok(Catalog { revision: first.revision, types })
}

fn check_type(kind: &InstanceType) -> anyhow::Result<()> {
    for key in [keys::ARCH, keys::OS] {
        ensure!(kind.labels.get(key).is_some_and(|values| !values.is_empty()), "it lacks the label {key}");
    }
    for resource in [CPU, MEMORY, PODS] {
        ensure!(kind.capacity.get(resource) > 0, "its capacity has no {resource}");
    }
    ensure!(kind.allocatable.fits_in(&kind.capacity), "more is allocatable than its capacity");
    let mut devices = kind.capacity.iter().filter(|(name, count)| *count > 0 && ACCELERATORS.contains(name));
    if let Some((name, _)) = devices.next().filter(|_| !kind.last_resort) {
        bail!("it has {name} but is no `last_resort`, so ordinary pods would take such machines");
    }
    for offering in &kind.offerings {
        let capacity_type = offering.capacity_type();
        ensure!(!offering.zone().is_empty(), "an offering lacks the label {}", keys::ZONE);
        let is_known = [keys::ON_DEMAND, keys::SPOT, keys::RESERVED].contains(&capacity_type);
        ensure!(is_known, "an offering's {} is {capacity_type:?}", keys::CAPACITY_TYPE);
        let is_reserved = capacity_type == keys::RESERVED;
        ensure!(
            is_reserved == offering.reservation.is_some(),
            "reserved offerings, and no others, need a `reservation`"
        );
    }
    Ok(())
}

pub(super) async fn absent(provider: &Provider) -> anyhow::Result<()> {
    let claim_uid = new_uid();
    let never =
        pb::InstanceRef { claim_name: format!("conformance-{}", &claim_uid[..5]), claim_uid, ..Default::default() };
    // Only what Get has not found is safe to delete.
    ensure!(provider.get(&never).await?.is_none(), "GetInstance found a machine for a claim that never had one");
    provider.delete(&never).await
}
