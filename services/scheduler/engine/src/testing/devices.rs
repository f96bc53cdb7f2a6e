//! kube-scheduler's allocation of devices, by trying everything. It shares only the CEL interpreter with the solver.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use tenon_devices::Selector;
use tenon_model::*;

use super::filters::Machine;

/// A device with its pool.
type Owned<'d> = (&'d DevicePool, &'d Device);

/// A device by its place on the node, and what is taken of it if it is shareable.
type Taken = (usize, NamedAmounts);

/// A pod's claims that are yet to be allocated, each with its key if others may use it too.
type Claims = Vec<(Option<Key>, ClaimedDevices)>;

/// Fails unless a pod gets its devices on a node, whichever of the node's planned pods are bound before it.
pub(super) fn fit(cluster: &Cluster, pod: &Pod, node: &Machine) -> Result<(), String> {
    if !cluster.uses_devices(&pod.shape) {
        return Ok(());
    }
    let devices: Vec<Owned> =
        node.devices.iter().flat_map(|(_, pool)| pool.devices.iter().map(move |it| (pool, it))).collect();
    let names =
        node.devices.iter().flat_map(|(name, pool)| pool.devices.iter().map(move |it| (&pool.driver, name, &it.name)));
    let mut taken = Vec::new();
    for device in cluster.resource_claims.values().filter_map(|claim| held(cluster, claim)).flat_map(|it| &it.devices) {
        let at = names.clone().position(|it| it == (&device.driver, &device.pool, &device.device));
        taken.extend(at.filter(|_| !device.admin_access).map(|at| (at, device.consumed.clone())));
    }
    let mut pods = Vec::new();
    for pod in node.planned.iter().copied().filter(|it| it.key != pod.key).chain([pod]) {
        pods.push(claims(cluster, pod, node, &devices)?);
    }
    pods.retain(|claims| !claims.is_empty());
    let mut open = vec![(taken, BTreeSet::new(), vec![true; pods.len()])];
    let mut seen = BTreeSet::new();
    while let Some((taken, shared, waiting)) = open.pop() {
        for at in (0..pods.len()).filter(|at| waiting[*at] && !(0..*at).any(|it| waiting[it] && pods[it] == pods[*at]))
        {
            let (mut taken, mut shared, mut waiting) = (taken.clone(), shared.clone(), waiting.clone());
            let own = pods[at].iter().filter(|(key, _)| key.as_ref().is_none_or(|key| shared.insert(key.clone())));
            let requests: Vec<_> =
                own.flat_map(|(_, claim)| claim.requests.iter().map(move |it| (claim, it))).collect();
            if !allocate(cluster, &devices, &requests, &mut taken, &mut Vec::new()) {
                return Err("too few devices".to_owned());
            }
            waiting[at] = false;
            taken.sort();
            let next = (taken, shared, waiting);
            open.extend(seen.insert(next.clone()).then_some(next));
        }
    }
    Ok(())
}

/// How many of a node's devices stand for an extended resource.
pub(super) fn backing(cluster: &Cluster, node: &Machine, resource: &str) -> i64 {
    let Some(class) = cluster.class_backing(resource) else { return 0 };
    let devices = node.devices.iter().flat_map(|(_, pool)| pool.devices.iter().map(move |it| (pool, it)));
    devices.filter(|device| selects(&class.selectors, *device)).count() as i64
}

fn held<'c>(cluster: &Cluster, claim: &'c ResourceClaim) -> Option<&'c Allocation> {
    let has_ended = |it: &PodRef| !it.key.is_empty() && cluster.pods.get(&it.key).is_none_or(|pod| pod.terminal);
    claim.allocation.as_ref().filter(|_| claim.reserved_for.is_empty() || !claim.reserved_for.iter().all(has_ended))
}

fn claims(cluster: &Cluster, pod: &Pod, node: &Machine, devices: &[Owned]) -> Result<Claims, String> {
    let mut all = Claims::new();
    for entry in &pod.shape.resource_claims {
        let source = if entry.is_template { &cluster.claim_templates } else { &cluster.resource_claims };
        let source =
            source.get(&entry.source).filter(|it| it.spec.unmodelled.is_none()).ok_or("a claim is unusable")?;
        match held(cluster, source).filter(|_| pod.node_name.is_none()) {
            Some(it) if it.node_terms.iter().any(|term| term.matches(&node.name, &node.labels)) => {}
            Some(it) if !it.node_terms.is_empty() => return Err("its claim is allocated elsewhere".to_owned()),
            Some(_) => {}
            None => all.push(((!entry.is_template).then(|| entry.source.clone()), ClaimedDevices::clone(&source.spec))),
        }
    }
    for (resource, amount) in pod.shape.requests.iter() {
        let class =
            cluster.class_backing(resource).filter(|class| devices.iter().any(|it| selects(&class.selectors, *it)));
        let choice = class.map(|class| DeviceChoice {
            class: class.name.clone(),
            count: Some(amount as u32),
            ..Default::default()
        });
        let requests = choice.map(|choice| vec![DeviceRequest { name: resource.to_owned(), choices: vec![choice] }]);
        all.extend(requests.map(|requests| (None, ClaimedDevices { requests, ..ClaimedDevices::default() })));
    }
    if pod.shape.has_unknown_claims { Err("a claim is unknown".to_owned()) } else { Ok(all) }
}

/// Whether a planned pod shares a claim with one on another node.
pub(super) fn is_parted(pod: &Pod, node: &Machine, nodes: &[Machine]) -> bool {
    let mut others = nodes.iter().filter(|other| other.name != node.name).flat_map(|other| &other.planned);
    others.any(|other| other.lasting_claims().any(|claim| pod.lasting_claims().any(|own| own == claim)))
}

fn selects(sources: &[String], (pool, device): Owned) -> bool {
    thread_local!(static COMPILED: RefCell<BTreeMap<String, Option<Selector>>> = RefCell::default());
    COMPILED.with_borrow_mut(|compiled| {
        sources.iter().all(|source| {
            let selector = compiled.entry(source.clone()).or_insert_with(|| Selector::compile(source).ok());
            selector.as_ref().is_some_and(|it| it.selects(&pool.driver, device) == Ok(true))
        })
    })
}

/// `picked` has each device so far, with its claim and the names under which constraints know its request.
fn allocate<'c>(
    cluster: &Cluster,
    devices: &[Owned],
    requests: &[(&'c ClaimedDevices, &DeviceRequest)],
    taken: &mut Vec<Taken>,
    picked: &mut Vec<(&'c ClaimedDevices, [String; 2], usize)>,
) -> bool {
    let Some(((claim, request), rest)) = requests.split_first() else { return true };
    for choice in &request.choices {
        let Some(class) = cluster.device_classes.get(&choice.class) else { return false };
        let suits = |at: &usize| {
            selects(&class.selectors, devices[*at])
                && selects(&choice.selectors, devices[*at])
                && share(devices[*at].1, choice).is_some()
        };
        let suitable: Vec<_> = (0..devices.len()).filter(suits).collect();
        for set in subsets(&suitable, choice.count.map_or(suitable.len().max(1), |count| count as usize)) {
            let before = (taken.len(), picked.len());
            let shares = set.iter().filter_map(|at| Some((*at, share(devices[*at].1, choice)?)));
            taken.extend(shares.filter(|_| !choice.admin_access));
            picked.extend(
                set.iter().map(|at| (*claim, [request.name.clone(), format!("{}/{}", request.name, choice.name)], *at)),
            );
            let is_tolerated = |taint| choice.tolerations.iter().any(|it| it.tolerates(taint));
            let keeps = |rule: &DeviceConstraint| {
                let bound = picked.iter().filter(|(own, names, _)| {
                    std::ptr::eq(*own, *claim)
                        && (rule.requests.is_empty() || names.iter().any(|it| rule.requests.contains(it)))
                });
                let values: Option<Vec<_>> = bound.map(|(.., at)| attribute(devices[*at], &rule.attribute)).collect();
                values.is_some_and(|all| (0..all.len()).all(|a| (0..a).all(|b| (all[a] != all[b]) == rule.distinct)))
            };
            if set
                .iter()
                .all(|at| devices[*at].1.unmodelled.is_none() && devices[*at].1.taints.iter().all(is_tolerated))
                && is_possible(devices, taken)
                && claim.constraints.iter().all(keeps)
                && allocate(cluster, devices, rest, taken, picked)
            {
                return true;
            }
            taken.truncate(before.0);
            picked.truncate(before.1);
        }
    }
    false
}

/// In the order of a dictionary.
fn subsets(items: &[usize], size: usize) -> Vec<Vec<usize>> {
    if size == 0 {
        return vec![Vec::new()];
    }
    let with =
        |at: usize| subsets(&items[at + 1..], size - 1).into_iter().map(move |rest| [vec![items[at]], rest].concat());
    (0..(items.len() + 1).saturating_sub(size)).flat_map(with).collect()
}

fn attribute<'d>((pool, device): Owned<'d>, wanted: &str) -> Option<&'d Attribute> {
    let is_it = |name: &String| name == wanted || format!("{}/{name}", pool.driver) == wanted;
    device.attributes.iter().find(|(name, _)| is_it(name)).map(|(_, value)| value)
}

/// What a request takes of a device's capacities, if the device can give that.
fn share(device: &Device, choice: &DeviceChoice) -> Option<NamedAmounts> {
    choice.capacity.keys().all(|name| device.capacity.iter().any(|it| it.name == *name)).then_some(())?;
    let amount = |it: &DeviceCapacity| {
        let policy = it.policy.clone().unwrap_or_default();
        let Some(wish) = choice.capacity.get(&it.name) else { return Some(policy.default.unwrap_or(it.value)) };
        let steps = std::iter::successors(policy.min, |last| Some(Amount(last.0 + policy.step?.0)));
        let valid = policy.valid_values.iter().copied().chain(steps).find(|valid| valid >= wish);
        let valid = valid.or(Some(*wish).filter(|_| policy.valid_values.is_empty()));
        valid.filter(|valid| *valid <= policy.max.unwrap_or(it.value).min(it.value))
    };
    device.capacity.iter().map(|it| Some((it.name.clone(), amount(it)?))).collect()
}

fn is_possible(devices: &[Owned], taken: &[Taken]) -> bool {
    let uses = |at: usize| taken.iter().filter(move |it| it.0 == at);
    let is_within = |at: usize| {
        let used =
            |it: &DeviceCapacity| uses(at).map(|(_, shares)| shares.get(&it.name).unwrap_or(&it.value).0).sum::<i64>();
        if devices[at].1.shareable {
            devices[at].1.capacity.iter().all(|it| used(it) <= it.value.0)
        } else {
            uses(at).count() <= 1
        }
    };
    let has_counters = |(pool, _): &Owned| {
        pool.counter_sets.iter().all(|set| {
            let in_use =
                (0..devices.len()).filter(|at| std::ptr::eq(devices[*at].0, *pool) && uses(*at).next().is_some());
            let drawn = in_use.flat_map(|at| &devices[at].1.consumes).filter(|it| it.name == set.name);
            set.counters.iter().all(|(name, most)| {
                drawn.clone().filter_map(|it| it.counters.get(name)).map(|it| it.0).sum::<i64>() <= most.0
            })
        })
    };
    (0..devices.len()).all(is_within) && devices.iter().all(has_counters)
}
