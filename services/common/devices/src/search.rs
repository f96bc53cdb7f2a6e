//! Devices for one pod's claims, found as kube-scheduler does: the first that will do, in the order of their listing.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_model::{ClaimedDevices, DeviceChoice, DeviceRequest, Key};

use crate::demand::Demand;
use crate::inventory::{Cells, Inventory, WHOLE, consumption};
use crate::selector::Selector;

/// An allocation holds no more.
const MOST_DEVICES: usize = 32;
/// After so many tries a pod is taken not to fit.
const MOST_STEPS: u32 = 20_000;

/// A demand in terms of one inventory. Demands that come to the same devices have the same query.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Query(pub Vec<ClaimQuery>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClaimQuery {
    pub shared: Option<Key>,
    /// For each request, its choices.
    pub requests: Vec<Vec<Choice>>,
    /// For each constraint, whether it asks for distinct values.
    distinct: Vec<bool>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Choice {
    pub candidates: Vec<Candidate>,
    pub count: usize,
    admin_access: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Candidate {
    pub entry: usize,
    /// What the request takes of each capacity, if the device is shareable.
    pub amounts: Option<Vec<i64>>,
    /// For each constraint that applies, its index and the first device that has the same value as this one.
    values: Vec<(usize, usize)>,
}

/// The selectors of a class and of a request, each with the words that name it.
pub(crate) type Selectors = FxHashMap<(Key, Vec<String>), Vec<(String, Arc<Selector>)>>;

impl Query {
    /// Fails with what a selector did wrong. kube-scheduler then gives the pod no device at all.
    pub fn new(inventory: &Inventory, demand: &Demand, selectors: &Selectors) -> Result<Self, String> {
        let mut claims = Vec::new();
        for claim in &demand.0 {
            let choices = |request: &DeviceRequest| {
                request.choices.iter().map(|it| Choice::new(inventory, &claim.spec, request, it, selectors)).collect()
            };
            let mut requests: Vec<Vec<Choice>> = claim.spec.requests.iter().map(choices).collect::<Result<_, _>>()?;
            requests.retain(|choices| claim.resource.is_none() || !choices[0].candidates.is_empty());
            let distinct = claim.spec.constraints.iter().map(|it| it.distinct).collect();
            claims.push(ClaimQuery { shared: claim.shared.clone(), requests, distinct });
        }
        Ok(Self(claims))
    }
}

impl Choice {
    fn new(
        inventory: &Inventory,
        claim: &ClaimedDevices,
        request: &DeviceRequest,
        choice: &DeviceChoice,
        selectors: &Selectors,
    ) -> Result<Self, String> {
        let names = [request.name.clone(), format!("{}/{}", request.name, choice.name)];
        let constraints = claim.constraints.iter().enumerate();
        let constraints =
            constraints.filter(|(_, it)| it.requests.is_empty() || it.requests.iter().any(|it| names.contains(it)));
        let selectors = &selectors[&(choice.class.clone(), choice.selectors.clone())];
        let (mut selected, mut candidates) = (0, Vec::new());
        'devices: for entry in 0..inventory.entries.len() {
            let device = inventory.device(entry);
            for (name, selector) in selectors {
                if !selector.evaluate(inventory.subject(entry)).map_err(|error| format!("{name} {error}"))? {
                    continue 'devices;
                }
            }
            let amounts = device.capacity.iter().map(|it| consumption(it, choice.capacity.get(&it.name).copied()));
            let has_all = choice.capacity.keys().all(|name| device.capacity.iter().any(|it| it.name == *name));
            let Some(amounts) = amounts.collect::<Option<Vec<_>>>().filter(|_| has_all) else { continue };
            selected += 1;
            let values = constraints.clone().map(|(index, constraint)| {
                let own = inventory.attribute(entry, &constraint.attribute)?;
                Some((index, (0..=entry).find(|it| inventory.attribute(*it, &constraint.attribute) == Some(own))?))
            });
            let is_usable = device.unmodelled.is_none()
                && inventory.entries[entry].counters.is_some()
                && device.taints.iter().all(|taint| choice.tolerations.iter().any(|it| it.tolerates(taint)));
            if let Some(values) = values.collect::<Option<_>>().filter(|_| is_usable) {
                candidates.push(Candidate { entry, amounts: device.shareable.then_some(amounts), values });
            }
        }
        let count = choice.count.map_or(selected.max(1), |count| count as usize);
        Ok(Self { candidates, count, admin_access: choice.admin_access })
    }
}

/// A device that a claim gets.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pick<'q> {
    pub claim: usize,
    pub candidate: &'q Candidate,
    pub admin_access: bool,
}

struct Search<'q> {
    inventory: &'q Inventory,
    /// Each request, with the index of its claim.
    requests: Vec<(usize, &'q ClaimQuery, &'q [Choice])>,
    picks: Vec<Pick<'q>>,
    steps: u32,
}

/// The cells once a query is met, and the devices that meet it. The claims in `allocated` have theirs already.
pub(crate) fn search<'q>(
    inventory: &'q Inventory,
    cells: &Cells,
    query: &'q Query,
    allocated: &[Key],
) -> Option<(Cells, Vec<Pick<'q>>)> {
    let claims =
        query.0.iter().enumerate().filter(|(_, it)| it.shared.as_ref().is_none_or(|key| !allocated.contains(key)));
    let requests = claims.flat_map(|(at, claim)| claim.requests.iter().map(move |it| (at, claim, &it[..]))).collect();
    let mut search = Search { inventory, requests, picks: Vec::new(), steps: 0 };
    Some((search.request(0, cells)?, search.picks))
}

impl<'q> Search<'q> {
    fn request(&mut self, at: usize, cells: &Cells) -> Option<Cells> {
        let Some(&(claim, _, choices)) = self.requests.get(at) else { return Some(cells.clone()) };
        let taken = self.picks.iter().filter(|pick| pick.claim == claim).count();
        let mut possible = choices.iter().filter(|choice| choice.count <= MOST_DEVICES - taken);
        possible.find_map(|choice| self.pick(at, choice, &choice.candidates, choice.count, cells))
    }

    fn pick(
        &mut self,
        at: usize,
        choice: &'q Choice,
        rest: &'q [Candidate],
        count: usize,
        cells: &Cells,
    ) -> Option<Cells> {
        if count == 0 {
            return self.request(at + 1, cells);
        }
        let (claim, query, _) = self.requests[at];
        let is_free = |it: &Candidate| choice.admin_access || cells[it.entry] != WHOLE;
        let tries = (rest.iter().filter(|it| is_free(it)).count() + 1).saturating_sub(count);
        for (position, candidate) in rest.iter().enumerate().filter(|(_, it)| is_free(it)).take(tries) {
            self.steps += 1;
            if self.steps > MOST_STEPS {
                return None;
            }
            let mut earlier = self.picks.iter().filter(|it| it.claim == claim).flat_map(|it| &it.candidate.values);
            let agrees = |(constraint, value): &(usize, usize)| {
                candidate.values.iter().all(|own| own.0 != *constraint || (own.1 != *value) == query.distinct[own.0])
            };
            let mut after = cells.clone();
            if earlier.all(agrees)
                && (choice.admin_access
                    || self.inventory.take(&mut after, candidate.entry, candidate.amounts.as_deref()))
            {
                self.picks.push(Pick { claim, candidate, admin_access: choice.admin_access });
                if let Some(end) = self.pick(at, choice, &rest[position + 1..], count - 1, &after) {
                    return Some(end);
                }
                self.picks.pop();
            }
        }
        None
    }
}
