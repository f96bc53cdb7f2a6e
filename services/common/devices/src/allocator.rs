//! Whether a node's devices hold some pods. Every answer is remembered, since a solve asks the same again and again.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use tenon_model::{AllocatedDevice, Amount, Cause, Cluster, DeviceClass, DevicePool, Key, Table, cause};

use crate::demand::Demand;
use crate::inventory::{Cells, FREE, Inventory};
use crate::published::PublishedPool;
use crate::search::{Choice, Query, Selectors, search};
use crate::selector::Selector;

/// Of the ways in which a node's pods can be half bound, so many are all followed up. Beyond that, a sample is.
const MOST_ORDERS: u32 = 400;
/// Of one pod. Each takes the search one level deeper.
const MOST_REQUESTS: usize = 64;

/// A node's devices, and what is left of them. The default is a node without any.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Stock(u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct DemandId(u32);

#[derive(PartialEq, Eq, Hash)]
struct Remainder {
    inventory: usize,
    cells: Cells,
    /// The shared claims that have their devices here.
    allocated: Vec<Key>,
}

pub struct Allocator {
    classes: Table<DeviceClass>,
    compiled: FxHashMap<String, Result<Arc<Selector>, String>>,
    selectors: Selectors,
    inventories: Vec<Inventory>,
    stocks: IndexSet<Remainder, FxBuildHasher>,
    demands: IndexSet<Demand, FxBuildHasher>,
    queries: IndexSet<Query, FxBuildHasher>,
    /// By inventory and demand.
    query_ids: FxHashMap<(usize, DemandId), Result<usize, String>>,
    /// By stock and query.
    steps: FxHashMap<(Stock, usize), Option<Stock>>,
    verdicts: FxHashMap<(Stock, Vec<(usize, u32)>), bool>,
}

impl Allocator {
    pub fn new(cluster: &Cluster) -> Self {
        let (compiled, selectors, inventories, stocks, demands, queries, query_ids, steps, verdicts) =
            Default::default();
        let mut all = Self {
            classes: cluster.device_classes.clone(),
            compiled,
            selectors,
            inventories,
            stocks,
            demands,
            queries,
            query_ids,
            steps,
            verdicts,
        };
        all.add_inventory(Vec::new(), &[]);
        all
    }

    /// Fails if no device anywhere can meet it.
    pub fn demand(&mut self, demand: Demand) -> Result<DemandId, Cause> {
        if let Some(known) = self.demands.get_index_of(&demand) {
            return Ok(DemandId(known as u32));
        }
        let requests = demand.0.iter().flat_map(|claim| &claim.spec.requests);
        if requests.clone().count() > MOST_REQUESTS {
            return Err(cause!(
                UnsupportedPod,
                "its claims have more than the {MOST_REQUESTS} requests that Tenon plans for"
            ));
        }
        for (request, choice) in requests.flat_map(|request| request.choices.iter().map(move |it| (&request.name, it)))
        {
            let class = self.classes.get(&choice.class).ok_or_else(|| {
                cause!(
                    ResourceClaimUnusable,
                    "its request {request} is for DeviceClass {class}, which does not exist",
                    class = choice.class
                )
            })?;
            let of_class = class.selectors.iter().map(|it| (format!("a selector of DeviceClass {}", class.name), it));
            let own = choice.selectors.iter().map(|it| (format!("a selector of its request for {}", class.name), it));
            let compiled = of_class.chain(own).map(|(name, source)| {
                let known =
                    self.compiled.entry(source.clone()).or_insert_with(|| Selector::compile(source).map(Arc::new));
                known
                    .clone()
                    .map(|it| (name.clone(), it))
                    .map_err(|error| cause!(DeviceSelectorInvalid, "{name} {error}", error))
            });
            let compiled = compiled.collect::<Result<_, _>>()?;
            self.selectors.insert((choice.class.clone(), choice.selectors.clone()), compiled);
        }
        Ok(DemandId(self.demands.insert_full(demand).0 as u32))
    }

    /// What a node has published, and what it is still expected to.
    pub fn stock(&mut self, published: &[PublishedPool], expected: impl IntoIterator<Item = Arc<DevicePool>>) -> Stock {
        let pools: Vec<_> = published.iter().map(|pool| pool.content.clone()).chain(expected).collect();
        if pools.is_empty() { Stock::default() } else { self.add_inventory(pools, published) }
    }

    fn add_inventory(&mut self, pools: Vec<Arc<DevicePool>>, published: &[PublishedPool]) -> Stock {
        let inventory = Inventory::new(pools);
        let mut cells = inventory.untouched.clone();
        for (at, pool) in published.iter().enumerate() {
            pool.allocated.iter().for_each(|device| inventory.take_allocated(&mut cells, at, device));
        }
        self.inventories.push(inventory);
        self.intern(Remainder { inventory: self.inventories.len() - 1, cells, allocated: Vec::new() })
    }

    fn intern(&mut self, remainder: Remainder) -> Stock {
        Stock(self.stocks.insert_full(remainder).0 as u32)
    }

    fn inventory(&self, stock: Stock) -> &Inventory {
        &self.inventories[self.stocks[stock.0 as usize].inventory]
    }

    fn query(&mut self, stock: Stock, demand: DemandId) -> Result<usize, &str> {
        let inventory = self.stocks[stock.0 as usize].inventory;
        let known = self.query_ids.entry((inventory, demand)).or_insert_with(|| {
            let query = Query::new(&self.inventories[inventory], &self.demands[demand.0 as usize], &self.selectors)?;
            Ok(self.queries.insert_full(query).0)
        });
        known.as_ref().copied().map_err(String::as_str)
    }

    /// What is left once a pod is bound, if it can be.
    pub fn take(&mut self, stock: Stock, demand: DemandId) -> Option<Stock> {
        let query = self.query(stock, demand).ok()?;
        self.step(stock, query)
    }

    fn step(&mut self, stock: Stock, id: usize) -> Option<Stock> {
        if let Some(known) = self.steps.get(&(stock, id)) {
            return *known;
        }
        let (before, query) = (&self.stocks[stock.0 as usize], &self.queries[id]);
        let after = search(self.inventory(stock), &before.cells, query, &before.allocated).map(|(cells, _)| {
            let shared = query.0.iter().filter_map(|claim| claim.shared.as_ref());
            let allocated: BTreeSet<_> = before.allocated.iter().chain(shared).cloned().collect();
            Remainder { inventory: before.inventory, cells, allocated: allocated.into_iter().collect() }
        });
        let after = after.map(|remainder| self.intern(remainder));
        self.steps.insert((stock, id), after);
        after
    }

    /// Whether so many pods of each demand all get their devices, in whichever order they are bound. kube-scheduler
    /// gives each the first that suit it, even those that only a later pod had a need of.
    pub fn holds(&mut self, stock: Stock, pods: impl IntoIterator<Item = (DemandId, u32)>) -> bool {
        let mut counts = Vec::<(usize, u32)>::new();
        for (demand, count) in pods.into_iter().filter(|(_, count)| *count > 0) {
            let Ok(query) = self.query(stock, demand) else { return false };
            match counts.binary_search_by_key(&query, |it| it.0) {
                Ok(at) => counts[at].1 += count,
                Err(at) => counts.insert(at, (query, count)),
            }
        }
        self.in_any_order(stock, counts, &mut { MOST_ORDERS })
    }

    fn in_any_order(&mut self, stock: Stock, counts: Vec<(usize, u32)>, budget: &mut u32) -> bool {
        let key = (stock, counts);
        if let Some(known) = self.verdicts.get(&key) {
            return *known;
        }
        let counts = &key.1;
        let in_turn = |this: &mut Self, first: usize| {
            let pods =
                counts[first..].iter().chain(&counts[..first]).flat_map(|(query, count)| (0..*count).map(|_| *query));
            pods.into_iter().try_fold(stock, |stock, query| this.step(stock, query)).is_some()
        };
        let mut holds = (0..counts.len()).all(|first| in_turn(self, first));
        for at in (0..counts.len()).filter(|_| counts.len() > 1) {
            if holds && *budget > 0 {
                *budget -= 1;
                let mut rest = counts.clone();
                rest[at].1 -= 1;
                rest.retain(|(_, count)| *count > 0);
                holds = self.step(stock, counts[at].0).is_some_and(|after| self.in_any_order(after, rest, budget));
            }
        }
        self.verdicts.insert(key, holds);
        holds
    }

    /// For each claim of a demand, the devices that it gets. `published` is what the stock was made of.
    pub fn allocate(
        &mut self,
        stock: Stock,
        demand: DemandId,
        published: &[PublishedPool],
    ) -> Option<Vec<Vec<AllocatedDevice>>> {
        let query = self.query(stock, demand).ok()?;
        let (before, query, inventory) = (&self.stocks[stock.0 as usize], &self.queries[query], self.inventory(stock));
        let mut claims = vec![Vec::new(); query.0.len()];
        for pick in search(inventory, &before.cells, query, &before.allocated)?.1 {
            let (entry, amounts) = (pick.candidate.entry, pick.candidate.amounts.iter().flatten());
            let device = inventory.device(entry);
            claims[pick.claim].push(AllocatedDevice {
                driver: inventory.driver(entry).to_owned(),
                pool: published.get(inventory.entries[entry].pool)?.name.to_owned(),
                device: device.name.clone(),
                admin_access: pick.admin_access,
                consumed: device
                    .capacity
                    .iter()
                    .zip(amounts)
                    .map(|(it, amount)| (it.name.clone(), Amount(*amount)))
                    .collect(),
            });
        }
        Some(claims)
    }

    /// Why one pod cannot have its devices: how near the node comes, and words that continue "the node …". Or the
    /// fault of a selector.
    pub fn refusal(&mut self, stock: Stock, demand: DemandId) -> Result<(usize, String), String> {
        let query = self.query(stock, demand).map_err(str::to_owned)?;
        let claims = self.demands[demand.0 as usize].0.iter().zip(&self.queries[query].0);
        let mut requests = claims.flat_map(|(claim, query)| claim.spec.requests.iter().zip(&query.requests));
        let is_short = |it: &Choice| it.candidates.len() < it.count;
        let short = requests.find(|(_, choices)| choices.iter().all(is_short));
        Ok(match short.and_then(|(request, choices)| Some((&request.name, request.choices.last()?, choices.last()?))) {
            Some((name, wish, Choice { candidates, count, .. })) => {
                let (found, class) = (candidates.len(), &wish.class);
                (found, format!("has {found} of the {count} devices of class {class} that its request {name} selects"))
            }
            None => (
                usize::MAX,
                "has devices that suit each request, but cannot meet all requests and constraints".to_owned(),
            ),
        })
    }

    /// The drivers of the devices that a demand could be given. `is_advertised` names resources that need none.
    pub fn drivers(
        &mut self,
        stock: Stock,
        demand: DemandId,
        is_advertised: impl Fn(&str) -> bool,
    ) -> BTreeSet<String> {
        let Ok(query) = self.query(stock, demand) else { return BTreeSet::new() };
        let claims = self.demands[demand.0 as usize].0.iter().zip(&self.queries[query].0);
        let claims = claims.filter(|(claim, _)| !claim.resource.as_deref().is_some_and(&is_advertised));
        let candidates = claims.flat_map(|(_, it)| it.requests.iter().flatten()).flat_map(|choice| &choice.candidates);
        candidates.map(|it| self.inventory(stock).driver(it.entry).to_owned()).collect()
    }

    /// By driver, how many whole devices a demand takes at the least on any of some nodes.
    pub fn least(&mut self, stocks: &[Stock], demand: DemandId) -> Vec<(String, u32)> {
        let queries: Vec<_> = stocks.iter().filter_map(|it| Some((*it, self.query(*it, demand).ok()?))).collect();
        let least = self.demands[demand.0 as usize].least().filter_map(|(claim, request, count)| {
            let drivers = queries.iter().flat_map(|(stock, query)| {
                let candidates = self.queries[*query].0[claim].requests[request].iter().flat_map(|it| &it.candidates);
                candidates.map(|it| it.amounts.is_none().then(|| self.inventory(*stock).driver(it.entry)))
            });
            match Vec::from_iter(drivers.collect::<BTreeSet<_>>())[..] {
                [Some(driver)] => Some((driver.to_owned(), count)),
                _ => None,
            }
        });
        least.collect()
    }

    /// How many devices of a driver a node has, and how many are free. `None` if that says nothing of what it can take.
    pub fn count(&self, stock: Stock, driver: &str) -> Option<(usize, usize)> {
        let (inventory, cells) = (self.inventory(stock), &self.stocks[stock.0 as usize].cells);
        let own = (0..inventory.entries.len()).filter(|entry| inventory.driver(*entry) == driver);
        let is_countable = own.clone().all(|entry| inventory.entries[entry].capacity.is_none())
            && (inventory.entries.is_empty() || own.clone().next().is_some());
        is_countable.then(|| (own.clone().count(), own.filter(|entry| cells[*entry] == FREE).count()))
    }

    /// How many of a node's devices, free or not, stand for an extended resource.
    pub fn backing(&mut self, cluster: &Cluster, stock: Stock, resource: &str) -> usize {
        let query = self.demand(Demand::of_resource(cluster, resource)).ok().and_then(|it| self.query(stock, it).ok());
        let choices =
            query.into_iter().flat_map(|query| &self.queries[query].0).flat_map(|it| it.requests.iter().flatten());
        choices.map(|choice| choice.candidates.len()).sum()
    }
}
