//! The engine against the real kube-scheduler, on the engine's own random clusters.
//!
//! `TENON_AGREEMENT_SEEDS` is how many to run, or a range such as `17..18`.

mod claims;
mod manifests;
mod scheduler;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tenon_engine::testing::{Outcome, Scenario, outcomes, random_cluster};
use tenon_model::{ClaimSpec, Key, Labels, Launch, NODES, NodePool, Operator, Plan, Pod, PodShape, keys};

use self::scheduler::Scheduler;
use self::world::{NewNode, World};

const DEFAULT_SEEDS: u64 = 8;

#[derive(Debug, Default)]
struct Counts {
    clusters: usize,
    clusters_that_need_an_order: usize,
    launches: usize,
    pods_bound: usize,
    pods_bound_with_devices: usize,
    pods_unschedulable: usize,
    nodes_offered: usize,
}

#[tokio::test]
async fn kube_scheduler_binds_what_we_plan_and_nothing_that_we_refuse() {
    agree(false).await;
}

#[tokio::test]
async fn kube_scheduler_allocates_the_devices_that_we_plan() {
    assert!(agree(true).await.pods_bound_with_devices > 0, "the seeds have no pod that gets devices");
}

async fn agree(has_devices: bool) -> Counts {
    let seeds = tenon_tests::seeds("TENON_AGREEMENT_SEEDS", DEFAULT_SEEDS);
    let mut scheduler = Scheduler::start(has_devices).await;
    let (mut counts, mut disagreements) = (Counts::default(), vec![]);
    for seed in seeds.clone() {
        let generated = if has_devices { claims::random_cluster(seed) } else { random_cluster(seed) };
        for disagreement in replay(&mut scheduler, &generated, seed, &mut counts).await {
            println!("seed {seed}: {disagreement}");
            disagreements.push(seed);
        }
    }
    println!("{counts:#?}");
    assert!(counts.pods_bound + counts.pods_unschedulable > 0, "the seeds {seeds:?} have no pending pod");
    assert!(disagreements.is_empty(), "kube-scheduler disagrees on the seeds {disagreements:?}");
    counts
}

/// Returns the disagreements.
async fn replay(scheduler: &mut Scheduler, generated: &Scenario, seed: u64, counts: &mut Counts) -> Vec<String> {
    counts.clusters += 1;
    let mut disagreements = vec![];
    for constrained_first in [false, true] {
        let mut world = World::create(scheduler, generated).await;
        let plan = world.scenario.provision();
        let (nodes, assignments) = realise(&world.scenario, &plan, seed);
        world.launch(&nodes).await;
        disagreements = bind(&mut world, &assignments, constrained_first).await;
        let is_bound = disagreements.is_empty();
        if is_bound {
            counts.clusters_that_need_an_order += usize::from(constrained_first);
            counts.launches += nodes.len();
            counts.pods_bound += assignments.len();
            counts.pods_bound_with_devices +=
                assignments.iter().filter(|(pod, _)| generated.cluster.uses_devices(&pod.shape)).count();
            disagreements = find_needless_launches(&mut world, &plan).await;
            disagreements.extend(find_places_for_the_refused(&mut world, &plan, counts).await);
        }
        world.clear().await;
        if is_bound {
            break;
        }
    }
    disagreements
}

fn claim_labels(pool: &NodePool, chosen: &Labels) -> Labels {
    pool.labels
        .clone()
        .into_iter()
        .chain(chosen.clone())
        .chain([(keys::NODE_POOL.into(), pool.name.to_string())])
        .collect()
}

/// What the cloud may pick for a launch.
fn picks<'a>(scenario: &'a Scenario, launch: &Launch) -> Vec<Outcome<'a>> {
    let pool = &scenario.cluster.pools[&launch.pool];
    let spec = ClaimSpec { requirements: launch.requirements.clone(), ..pool.spec.clone() };
    outcomes(scenario.input(), &spec, &claim_labels(pool, &launch.labels))
        .into_iter()
        .filter(|it| it.available)
        .collect()
}

/// The plan's nodes, and each planned pod with the name of its node.
fn realise(scenario: &Scenario, plan: &Plan, seed: u64) -> (Vec<NewNode>, Vec<(Arc<Pod>, Key)>) {
    let (cluster, mut random) = (&scenario.cluster, StdRng::seed_from_u64(seed));
    let mut lists: Vec<_> = plan
        .placements
        .iter()
        .map(|it| (it.node.clone().expect("the generator's nodes have joined"), &it.pods))
        .collect();
    let mut nodes = vec![];
    for (index, launch) in plan.launches.iter().enumerate() {
        // Any pick must do. But a larger node than was paid for might have room for a pod that we refused.
        let picks = picks(scenario, launch);
        let pick = if plan.unschedulable.is_empty() { random.random_range(0..picks.len()) } else { 0 };
        let new = NewNode::new(format!("launch-{index}"), &cluster.pools[&launch.pool], &picks[pick]);
        lists.push((new.node.name.clone(), &launch.pods));
        nodes.push(new);
    }
    let mut assignments: Vec<_> = lists
        .iter()
        .flat_map(|(node, pods)| pods.iter().map(|pod| (cluster.pods[&pod.key].clone(), node.clone())))
        .collect();
    assignments.sort_by_key(|(pod, _)| pod.key.clone());
    (nodes, assignments)
}

fn has_required_spread(shape: &PodShape) -> bool {
    shape.spread.iter().any(|spread| spread.required)
}

/// Offers each pod its node, in rounds until none gets on, as kube-scheduler retries. Returns the refusals.
async fn bind(world: &mut World<'_>, assignments: &[(Arc<Pod>, Key)], constrained_first: bool) -> Vec<String> {
    let goes_first =
        |pod: &Pod| !constrained_first || has_required_spread(&pod.shape) || !pod.shape.affinity.is_empty();
    let (mut waiting, mut later): (Vec<_>, Vec<_>) = assignments.iter().cloned().partition(|(pod, _)| goes_first(pod));
    let (mut accepted, mut unfinished) = (0, vec![]);
    loop {
        let (before, mut rejections) = (accepted, vec![]);
        for (pod, node) in std::mem::take(&mut waiting) {
            let verdict = world.offer(&pod, Some(&node)).await;
            if verdict.nodes.contains(&*node) {
                accepted += 1;
                // kube-scheduler refuses a pod whose claim is still being allocated for another.
                match world.scenario.cluster.uses_devices(&pod.shape) {
                    true => world.finish_binding(&[(pod, node)]).await,
                    false => unfinished.push((pod, node)),
                }
            } else {
                rejections.push(format!(
                    "{} is planned onto {node}, but fits {:?} {}",
                    pod.key, verdict.nodes, verdict.message
                ));
                waiting.push((pod, node));
            }
        }
        if accepted == before {
            if later.is_empty() {
                world.finish_binding(&unfinished).await;
                return rejections;
            }
            waiting.append(&mut later);
        }
    }
}

/// With all planned pods bound, finds the new nodes with no pod, or with one whose twin fits an old node.
async fn find_needless_launches(world: &mut World<'_>, plan: &Plan) -> Vec<String> {
    let mut needless = vec![];
    for (index, launch) in plan.launches.iter().enumerate() {
        let cluster = &world.scenario.cluster;
        let pod = match &launch.pods[..] {
            [] => {
                needless.push(format!("launch-{index} has no pod"));
                continue;
            }
            [only] => cluster.pods[&only.key].clone(),
            _ => continue,
        };
        // Where pods count each other, a twin fares otherwise than the pod would have.
        let is_counted = |other: &Arc<Pod>| has_required_spread(&other.shape) || !other.shape.affinity.is_empty();
        if cluster.uses_devices(&pod.shape) && pod.volume_claims.is_empty() && !cluster.pods.values().any(is_counted) {
            let twin = Pod { key: format!("{}-twin", pod.key).into(), ..Pod::clone(&pod) };
            let passed = world.offer(&twin, None).await.nodes;
            let old = passed.iter().find(|node| world.scenario.cluster.nodes.contains_key(node.as_str()));
            needless.extend(old.map(|node| format!("launch-{index} is only for {}, which fits {node}", pod.key)));
        }
    }
    needless
}

/// Every node that the pools could still launch after the plan, with each value of the labels that they leave open.
fn launchable(scenario: &Scenario, plan: &Plan) -> Vec<NewNode> {
    let launched: Vec<_> =
        plan.launches.iter().map(|launch| (launch, picks(scenario, launch).swap_remove(0))).collect();
    let mut nodes = vec![];
    for pool in scenario.cluster.pools.values() {
        // Other types on a claim must not cost a pod its node, unless `minValues` demands them: the cloud may pick any.
        let needs_variety = pool.spec.requirements.iter().any(|rule| rule.min_values.is_some());
        let own = launched.iter().filter(|(launch, _)| launch.pool == pool.name);
        let charges = own.map(|(launch, pick)| if needs_variety { &launch.max_capacity } else { &pick.kind.capacity });
        let mut choices = vec![Labels::new()];
        for open in pool.spec.requirements.iter().filter(|it| it.operator == Operator::In && !it.key.contains('/')) {
            let with = |labels: &Labels, value: &String| {
                labels.clone().into_iter().chain([(open.key.clone(), value.clone())]).collect()
            };
            choices = choices.iter().flat_map(|labels| open.values.iter().map(|value| with(labels, value))).collect();
        }
        for outcome in
            choices.iter().flat_map(|chosen| outcomes(scenario.input(), &pool.spec, &claim_labels(pool, chosen)))
        {
            let mut usage = scenario.cluster.usage(&pool.name);
            for capacity in charges.clone().chain([&outcome.kind.capacity]) {
                usage.add(capacity);
                usage.set(NODES, usage.get(NODES) + 1);
            }
            let is_in_stock = outcome.offering.reservation.as_ref().is_none_or(|reservation| {
                let drawn = launched.iter().filter(|(_, it)| it.offering.reservation.as_ref() == Some(reservation));
                drawn.count() < reservation.remaining as usize
            });
            if outcome.available && is_in_stock && pool.limits.iter().all(|(name, limit)| usage.get(name) <= limit) {
                nodes.push(NewNode::new(format!("spare-{}", nodes.len()), pool, &outcome));
            }
        }
    }
    nodes
}

/// Those of the nodes whose pool's `minValues` can be met by them.
fn varied_enough<'n>(scenario: &Scenario, nodes: &[&'n NewNode]) -> Vec<&'n NewNode> {
    let is_varied = |new: &&NewNode| {
        let pool = &new.node.labels[keys::NODE_POOL];
        scenario.cluster.pools[pool.as_str()].spec.requirements.iter().all(|rule| {
            let of_pool =
                nodes.iter().map(|other| &other.node.labels).filter(|labels| labels[keys::NODE_POOL] == *pool);
            of_pool.filter_map(|labels| labels.get(&rule.key)).collect::<BTreeSet<_>>().len()
                >= rule.min_values.unwrap_or(0) as usize
        })
    };
    nodes.iter().copied().filter(is_varied).collect()
}

/// With all planned pods bound, offers each unschedulable pod the nodes that there are and each that could be added.
async fn find_places_for_the_refused(world: &mut World<'_>, plan: &Plan, counts: &mut Counts) -> Vec<String> {
    let mut refused = vec![];
    for group in &plan.unschedulable {
        refused.extend(group.pods.iter().map(|pod| (world.scenario.cluster.pods[&pod.key].clone(), &group.reason)));
    }
    counts.pods_unschedulable += refused.len();
    refused.dedup_by(|(a, _), (b, _)| (&a.shape, &a.volume_claims) == (&b.shape, &b.volume_claims));
    if refused.is_empty() {
        return vec![];
    }
    let mut places = BTreeMap::new();
    for (pod, _) in &refused {
        places.extend(world.offer(pod, None).await.nodes.pop_first().map(|node| (&pod.key, node)));
    }

    // Only spread depends on which other empty nodes there are, so the other filters can judge all of them at once.
    let spare = launchable(&world.scenario, plan);
    counts.nodes_offered += spare.len();
    world.try_out(&spare).await;
    let mut passing = vec![];
    for (pod, _) in &refused {
        let unspread =
            Pod { shape: PodShape { spread: vec![], ..PodShape::clone(&pod.shape) }.into(), ..Pod::clone(pod) };
        let passed = world.offer(&unspread, None).await.nodes;
        passing.push((pod, spare.iter().filter(|new| passed.contains(&*new.node.name)).collect::<Vec<_>>()));
    }
    for (pod, mut nodes) in passing {
        if has_required_spread(&pod.shape) {
            nodes = passing_alone(world, pod, nodes).await;
        }
        let place =
            varied_enough(&world.scenario, &nodes).first().map(|new| format!("a new node {:?}", new.node.labels));
        places.extend(place.map(|place| (&pod.key, place)));
    }
    let report = |(pod, reason): &(Arc<Pod>, &String)| {
        Some(format!("{} fits {}, but we said: {reason}", pod.key, places.get(&pod.key)?))
    };
    refused.iter().filter_map(report).collect()
}

/// The nodes that a pod passes when each is the only new one. Those of one pool in the same domains share a verdict.
async fn passing_alone<'n>(world: &mut World<'_>, pod: &Pod, nodes: Vec<&'n NewNode>) -> Vec<&'n NewNode> {
    let mut alike = BTreeMap::<Vec<_>, Vec<_>>::new();
    for new in nodes {
        let topology_keys =
            pod.shape.spread.iter().map(|spread| spread.topology_key.as_str()).filter(|key| *key != keys::HOSTNAME);
        alike
            .entry(topology_keys.chain([keys::NODE_POOL]).map(|key| new.node.labels.get(key)).collect())
            .or_default()
            .push(new);
    }
    let mut passing = vec![];
    for nodes in alike.into_values() {
        world.try_out(std::slice::from_ref(nodes[0])).await;
        if world.offer(pod, None).await.nodes.contains(&*nodes[0].node.name) {
            passing.extend(nodes);
        }
    }
    passing
}
