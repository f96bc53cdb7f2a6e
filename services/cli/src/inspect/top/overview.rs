//! What `tenon top` shows, however it is shown.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Serialize;
use tenon_devices::Published;
use tenon_model::duration::between;
use tenon_model::{CPU, Cluster, Key, MEMORY, NodeClaim, Pod, ProvisioningRequest, keys};

use crate::inspect::machine::{Machine, Stage, percent, requests};
use crate::inspect::pending::{Wait, Waits, by_member};
use crate::inspect::prices::Prices;
use crate::inspect::records::Records;
use crate::inspect::style::{Cell, Page, Tone, age, with_local_times};
use crate::inspect::{devices, request};
use crate::text::{HOURS_A_MONTH, count, dollars};

pub(super) const HEADER: [&str; 12] =
    ["NODE", "STATE", "POOL", "TYPE", "ZONE", "CAPACITY", "PODS", "CPU", "MEMORY", "$/HOUR", "AGE", "DEVICES"];
/// It is shown only if a node has any.
pub(super) const DEVICES: usize = 11;
/// The columns that a narrow terminal does without, the first to go first.
pub(super) const EXPENDABLE: [usize; 5] = [4, 2, 5, 10, 3];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    pub(super) nodes: Vec<Row>,
    /// Pods without a node, by what they wait for; those that get none first.
    pending: Vec<Queue>,
    /// Those that wait for room, or have it booked.
    provisioning_requests: Vec<Request>,
    /// Of the nodes that have one, and of commitments that none uses.
    price_per_hour: f64,
    pub(super) notes: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Row {
    node: Option<Key>,
    pub(super) node_claim: Option<Key>,
    pub(super) state: Stage,
    node_pool: String,
    instance_type: String,
    zone: String,
    capacity_type: String,
    pods: usize,
    /// In millicores.
    pub(super) cpu: Fill,
    /// In bytes.
    pub(super) memory: Fill,
    /// By driver.
    devices: BTreeMap<String, devices::Use>,
    price_per_hour: Option<f64>,
    created: Timestamp,
    /// Why it stays or goes, or what it waits for.
    pub(super) reason: String,
}

#[derive(Clone, Copy, Default, Serialize)]
pub(super) struct Fill {
    requested: i64,
    allocatable: i64,
}

#[derive(Serialize)]
pub(super) struct Queue {
    pub(super) pods: Vec<Key>,
    /// When the oldest was created.
    since: Timestamp,
    pub(super) unschedulable: bool,
    reason: String,
}

#[derive(Serialize)]
struct Request {
    name: Key,
    pods: u64,
    state: request::Stage,
    since: Timestamp,
    reason: String,
}

/// Pods or a request: who waits, and why.
pub(super) struct Waiting {
    pub(super) tone: Tone,
    pub(super) who: String,
    pub(super) why: String,
    pub(super) members: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Order {
    /// Those in trouble or in motion first, then the newest
    State,
    Name,
    /// The dearest first
    Price,
    /// The emptiest first
    Cpu,
    /// The emptiest first
    Memory,
}

impl Fill {
    pub(super) fn percent(self) -> Option<i64> {
        percent(self.requested, self.allocatable)
    }
}

impl Overview {
    pub(super) fn new(cluster: &Cluster, records: &Records, prices: &Prices, pool: Option<&str>) -> Self {
        let (costs, published) = (prices.of(cluster), Published::new(cluster));
        let mut by_node = HashMap::<_, Vec<&Pod>>::new();
        cluster.pods.values().for_each(|pod| by_node.entry(pod.node_name.as_deref()).or_default().push(pod));
        let kept = by_member(&records.nodes.kept);
        let row = |machine: &Machine| {
            let pods = machine.node.and_then(|node| by_node.get(&Some(&*node.name))).map_or(&[][..], Vec::as_slice);
            let used = requests(pods.iter().copied());
            let fill = |name| Fill {
                requested: used.get(name),
                allocatable: machine.allocatable().map_or(0, |it| it.get(name)),
            };
            let kept = machine.claim.and_then(|claim| kept.get(&*claim.name)).copied();
            let state = machine.stage(kept);
            let reason = match (kept.filter(|_| !machine.claim.is_some_and(NodeClaim::is_leaving)), machine.claim) {
                (Some(kept), _) => {
                    kept.wanted.as_ref().map_or_else(|| kept.text.clone(), |it| format!("{it}, but {}", kept.text))
                }
                (None, Some(_)) => match (machine.disruption(), machine.obstacle()) {
                    (Some(reason), Some(obstacle)) => format!("it is going ({reason}): {obstacle}"),
                    (Some(reason), None) => format!("it is going ({reason})"),
                    (None, obstacle) => obstacle.unwrap_or_default().message,
                },
                (None, None) => "it has no NodeClaim, so Tenon does not manage it".into(),
            };
            Row {
                node: machine.node.map(|node| node.name.clone()),
                node_claim: machine.claim.map(|claim| claim.name.clone()),
                state,
                node_pool: machine.label(keys::NODE_POOL).into(),
                instance_type: machine.label(keys::INSTANCE_TYPE).into(),
                zone: machine.label(keys::ZONE).into(),
                capacity_type: machine.label(keys::CAPACITY_TYPE).into(),
                pods: pods.len(),
                cpu: fill(CPU),
                memory: fill(MEMORY),
                devices: machine.node.map(|node| devices::of_node(&published, &node.name)).unwrap_or_default(),
                price_per_hour: costs.of(machine),
                created: machine.created(),
                reason,
            }
        };
        let machines = Machine::all(cluster);
        let nodes: Vec<_> =
            machines.iter().filter(|it| pool.is_none_or(|pool| it.label(keys::NODE_POOL) == pool)).map(row).collect();

        let mut notes = records.notes.clone();
        if nodes.iter().any(|row| row.price_per_hour.is_none() && row.node.is_some() && !row.instance_type.is_empty()) {
            notes.push("The bill is too low: some nodes have no price. Use --instance-types or --from-cloud.".into());
        }
        let waste = if pool.is_none() { costs.waste } else { 0.0 };
        let unreadable = cluster.unreadable.values().take(1);
        notes.extend(unreadable.map(|it| format!("{} {} cannot be read: {}", it.kind, it.key, it.error)));
        Self {
            price_per_hour: nodes.iter().filter_map(|row| row.price_per_hour).fold(waste, |sum, price| sum + price),
            pending: queues(by_node.get(&None).map_or(&[], Vec::as_slice), cluster, records),
            provisioning_requests: cluster
                .requests
                .values()
                .filter(|it| it.is_open())
                .map(|it| Request::new(it))
                .collect(),
            nodes,
            notes,
        }
    }

    pub(super) fn sort(&mut self, order: Order) {
        self.nodes.sort_by(|a, b| {
            let first = match order {
                Order::State => (a.state, Reverse(a.created)).cmp(&(b.state, Reverse(b.created))),
                Order::Name => std::cmp::Ordering::Equal,
                Order::Price => b.price_per_hour.unwrap_or(-1.0).total_cmp(&a.price_per_hour.unwrap_or(-1.0)),
                Order::Cpu => a.cpu.percent().cmp(&b.cpu.percent()),
                Order::Memory => a.memory.percent().cmp(&b.memory.percent()),
            };
            first.then_with(|| a.name().cmp(b.name()))
        });
    }

    pub(super) fn total(&self, of: fn(&Row) -> Fill) -> Fill {
        self.nodes.iter().map(of).fold(Fill::default(), |sum, fill| Fill {
            requested: sum.requested.saturating_add(fill.requested),
            allocatable: sum.allocatable.saturating_add(fill.allocatable),
        })
    }

    pub(super) fn summary(&self) -> Vec<Cell> {
        let mut stages = BTreeMap::<_, usize>::new();
        self.nodes
            .iter()
            .filter(|row| row.state != Stage::Ready)
            .for_each(|row| *stages.entry(row.state).or_default() += 1);
        let mut parts = vec![(Tone::Strong, count(self.nodes.len(), "node"))];
        parts.extend(stages.into_iter().map(|(stage, count)| (stage.tone(), format!("  {count} {stage:?}"))));
        parts.push((Tone::Strong, format!("    {}", count(self.nodes.iter().map(|row| row.pods).sum(), "pod"))));
        let pending: usize = self.pending.iter().map(|queue| queue.pods.len()).sum();
        parts.extend(self.pending.first().map(|worst| (worst.tone(), format!("  {pending} Pending"))));
        parts
    }

    pub(super) fn bill(&self) -> Vec<Cell> {
        let unpriced = self.nodes.iter().filter(|row| row.price_per_hour.is_none() && row.node.is_some()).count();
        let without = if unpriced > 0 { format!(", {unpriced} unpriced") } else { String::new() };
        vec![
            (Tone::Strong, format!("{} an hour", dollars(self.price_per_hour, 3))),
            (Tone::Faint, format!("  {} a month{without}", dollars(self.price_per_hour * HOURS_A_MONTH, 0))),
        ]
    }

    pub(super) fn waiting(&self, now: Timestamp) -> Vec<Waiting> {
        let pods = self.pending.iter().map(|Queue { pods, since, reason, .. }| {
            let others = if pods.len() > 1 { format!(" and {} more", pods.len() - 1) } else { String::new() };
            (format!("{}{others}, for", pods[0]), since, reason, pods.len())
        });
        let requests = self.provisioning_requests.iter().map(|Request { name, pods, state, since, reason }| {
            (format!("ProvisioningRequest {name} ({}), {state:?} for", count(*pods as usize, "pod")), since, reason, 1)
        });
        let tones =
            self.pending.iter().map(Queue::tone).chain(self.provisioning_requests.iter().map(|it| it.state.tone()));
        let all = pods.chain(requests).zip(tones).map(|((who, since, why, members), tone)| Waiting {
            tone,
            who: format!("{who} {}", age(between(*since, now))),
            why: with_local_times(why, now),
            members,
        });
        all.collect()
    }

    fn has_devices(&self) -> bool {
        self.nodes.iter().any(|row| !row.devices.is_empty())
    }

    pub(super) fn write(&self, page: &mut Page, now: Timestamp) {
        let headline = [self.summary(), vec![(Tone::Plain, "    ".into())], self.bill()].concat();
        page.line(&headline.iter().map(|(tone, text)| (*tone, text.as_str())).collect::<Vec<_>>());
        self.notes.iter().for_each(|note| page.paragraph((Tone::Bad, "! "), (Tone::Bad, note)));
        if !self.nodes.is_empty() {
            let mut rows = vec![HEADER.map(|title| (Tone::Faint, title.to_owned())).to_vec()];
            rows.extend(self.nodes.iter().map(|row| row.cells(now)));
            if !self.has_devices() {
                rows.iter_mut().for_each(|row| row.truncate(DEVICES));
            }
            page.narrow(&mut rows, &EXPENDABLE, 6);
            page.line(&[]);
            page.table("", &rows);
        }
        let waiting = self.waiting(now);
        if !waiting.is_empty() {
            page.heading("Pending");
        }
        for Waiting { tone, who, why, .. } in waiting {
            page.line(&[(tone, &who)]);
            page.paragraph((Tone::Plain, "  "), (Tone::Plain, &why));
        }
    }
}

impl Request {
    fn new(request: &ProvisioningRequest) -> Self {
        let (state, condition) = request::Stage::of(request);
        let reason = condition.map_or("Tenon has not taken it on", |it| &it.message).to_owned();
        Self { name: request.key.clone(), pods: request.pods(), state, since: request::Stage::since(request), reason }
    }
}

fn queues(pods: &[&Pod], cluster: &Cluster, records: &Records) -> Vec<Queue> {
    let mut queues = BTreeMap::new();
    let waits = (!pods.is_empty()).then(|| Waits::new(cluster, &records.pods));
    for (pod, wait) in pods.iter().filter(|pod| pod.is_active()).filter_map(|pod| Some((pod, waits.as_ref()?.of(pod))))
    {
        let queue = queues.entry(wait.gist()).or_insert_with(|| Queue {
            pods: vec![],
            since: pod.created,
            unschedulable: matches!(wait, Wait::NoNode(_)),
            reason: wait.gist().to_owned(),
        });
        queue.pods.push(pod.key.clone());
        queue.since = queue.since.min(pod.created);
    }
    let mut queues: Vec<_> = queues.into_values().collect();
    queues.sort_by_key(|queue| (!queue.unschedulable, Reverse(queue.pods.len())));
    queues
}

impl Row {
    /// Its Node's, or until there is one its claim's.
    pub(super) fn name(&self) -> &str {
        self.node.as_deref().or(self.node_claim.as_deref()).unwrap_or_default()
    }

    /// Under [`HEADER`].
    pub(super) fn cells(&self, now: Timestamp) -> Vec<Cell> {
        let share = |fill: Fill| fill.percent().map_or_else(String::new, |percent| format!("{percent:>3}%"));
        vec![
            (if self.node.is_some() { Tone::Plain } else { Tone::Faint }, self.name().to_owned()),
            (self.state.tone(), format!("{:?}", self.state)),
            (Tone::Plain, self.node_pool.clone()),
            (Tone::Plain, self.instance_type.clone()),
            (Tone::Plain, self.zone.clone()),
            (Tone::Plain, self.capacity_type.clone()),
            (Tone::Plain, format!("{:>4}", self.pods)),
            (Tone::Plain, share(self.cpu)),
            (Tone::Plain, share(self.memory)),
            (Tone::Plain, self.price_per_hour.map_or_else(String::new, |price| format!("{price:>6.3}"))),
            (Tone::Faint, age(between(self.created, now))),
            (
                Tone::Plain,
                Vec::from_iter(self.devices.values().map(|it| format!("{}/{}", it.allocated, it.published))).join(" "),
            ),
        ]
    }
}

impl Queue {
    fn tone(&self) -> Tone {
        if self.unschedulable { Tone::Bad } else { Tone::Coming }
    }
}
