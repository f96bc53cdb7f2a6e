//! Placing pods one at a time, on new nodes that grow to take them.
//!
//! It is blind to price, but every step is checked against every rule, so it copes with whatever packing by the batch
//! cannot: pods that must share a node, limits that run out half-way, domains that cannot be reached.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::vacancies::Vacancies;
use super::{Queue, until_stuck};
use crate::snapshot::Class;
use crate::snapshot::amounts::{Amounts, add, fits};

use crate::snapshot::market::{Order, Purchase};
use crate::state::{Load, Place, Rigor, State};

/// Places what it can and leaves the rest in `queues`. Nodes from index `first` on may grow.
pub(super) fn first_fit(state: &mut State, queues: &mut Vec<Queue>, first: usize, rigor: Rigor) {
    let mut ceilings = Ceilings::default();
    until_stuck(queues, |queue| {
        let mut vacancies = Vacancies::new(state, queue.class, rigor);
        let mut growable = vec![first; vacancies.levels.len()];
        while let Some(&pod) = queue.pods.last() {
            let found = vacancies.running(state).or_else(|| {
                (0..growable.len()).find_map(|level| {
                    let id = vacancies.levels[level];
                    let class = &state.snapshot.classes[id];
                    let node = vacancies.coming(state, level).filter(|node| *node < first);
                    let node = node.or_else(|| grow_any(state, class, &mut growable[level], &mut ceilings, rigor));
                    Some((node.or_else(|| open(state, class, rigor).map(|purchase| state.buy(purchase)))?, id))
                })
            });
            let Some((node, id)) = found else { break };
            let class = &state.snapshot.classes[id];
            if rigor > Rigor::AnyOrder && state.wide_objection(state.place(node), class, Rigor::AnyOrder).is_some() {
                state.freeze(class);
            }
            state.assign(node, pod, id);
            queue.pods.pop();
        }
    });
}

/// For each node that has failed to grow, the most room that quotas still allow it. Once a limit is reached, this
/// spares a search of the catalogue for every pair of a class and a node.
type Ceilings = FxHashMap<usize, Amounts>;

/// `fit` is that of one of its pods.
fn ceiling(state: &State, purchase: &Purchase, fit: usize) -> Amounts {
    let market = &state.snapshot.market;
    let (mut quotas, mut most) = (state.quotas.clone(), state.snapshot.dimensions.zero());
    purchase.draw(&mut quotas, -1);
    let sites = state.snapshot.kinds(fit).sites().iter().map(|site| &market.sites[*site]);
    for site in sites.filter(|site| site.pool == market.sites[purchase.site].pool) {
        for offer in site.offers.iter().filter(|offer| market.can_afford(site, offer, &quotas)) {
            most.iter_mut().zip(&offer.room).for_each(|(most, room)| *most = (*most).max(*room));
        }
    }
    most
}

/// Makes room on the first new node that can be given any. `from` moves past those that never will.
fn grow_any(
    state: &mut State,
    class: &Class,
    from: &mut usize,
    ceilings: &mut Ceilings,
    rigor: Rigor,
) -> Option<usize> {
    for node in *from..state.nodes.len() {
        let own = &state.nodes[node];
        let is_below = |most: &Amounts| {
            own.load
                .extra(class)
                .iter()
                .zip(&own.load.used)
                .zip(most)
                .all(|((extra, used), most)| extra + used <= *most)
        };
        let welcome = own.open
            && ceilings.get(&node).is_none_or(is_below)
            && state.local_allows(&own.load, state.place(node), class, rigor);
        let mut failure = Failure::default();
        if let Some(purchase) = welcome.then(|| grown(state, node, class, rigor, &mut failure)).flatten() {
            state.exchange(node, purchase);
            return Some(node);
        }
        if let Some(purchase) = own.purchase.as_ref().filter(|it| failure.room && !it.charge.is_empty())
            && let Some(assignment) = own.assignments.first()
        {
            ceilings.insert(node, ceiling(state, purchase, state.snapshot.classes[assignment.class].fit));
        }
        if node == *from && !failure.domain && rigor < Rigor::KnownNodes {
            *from += 1;
        }
    }
    None
}

/// What stood in the way of a node's growth at some site.
#[derive(Default)]
struct Failure {
    domain: bool,
    room: bool,
}

/// The cheapest purchase in a node's pool that holds its pods and one more.
fn grown(state: &State, node: usize, class: &Class, rigor: Rigor, failure: &mut Failure) -> Option<Purchase> {
    let (snapshot, own) = (state.snapshot, &state.nodes[node]);
    let (market, current) = (&snapshot.market, own.purchase.as_ref()?);
    if !state.may_buy_at(current.site) {
        // Its type keeps it out of a domain that must stay empty.
        return None;
    }
    let mut need = own.load.extra(class);
    add(&mut need, &own.load.used, 1);
    let founder = own.assignments.first().map_or(class.fit, |assignment| snapshot.classes[assignment.class].fit);
    let [ours, theirs] = [class.fit, founder].map(|fit| snapshot.kinds(fit));
    let (pool, fewer) =
        (market.pool_of(current.site), std::cmp::min_by_key(ours.sites(), theirs.sites(), |it| it.len()));
    let sites =
        fewer.iter().copied().filter(|it| pool.sites.contains(it) && !ours[*it].is_empty() && !theirs[*it].is_empty());
    let mut sites = sites.filter(|site| fits(&need, &market.sites[*site].most_room)).peekable();
    sites.peek()?;

    let mut wanted: SmallVec<[usize; 4]> = SmallVec::from_elem(class.fit, 1);
    let mut pinned: SmallVec<[usize; 4]> = state.frozen_topologies().collect();
    let (mut waives_min_values, mut last) = (class.waives_min_values, usize::MAX);
    for assignment in
        own.assignments.iter().filter(|assignment| std::mem::replace(&mut last, assignment.class) != assignment.class)
    {
        let assigned = &snapshot.classes[assignment.class];
        wanted.extend((!wanted.contains(&assigned.fit)).then_some(assigned.fit));
        snapshot.topologies_of(assigned).for_each(|it| pinned.extend((!pinned.contains(&it)).then_some(it)));
        waives_min_values |= assigned.waives_min_values;
    }
    let mut quotas = state.quotas.clone();
    current.draw(&mut quotas, -1);
    let claims: Vec<_> = own.load.claims.iter().copied().chain(class.demand.map(|demand| (demand, 1))).collect();
    let order = Order { need: &need, claims: &claims, quotas: &quotas, waives_min_values };
    let mut best: Option<Purchase> = None;
    // Places that count on the nodes as they are would not survive a change of labels.
    for site in sites.filter(|site| rigor < Rigor::KnownNodes || *site == current.site) {
        if wanted.iter().any(|fit| snapshot.kinds(*fit)[site].is_empty())
            || !snapshot.same_domains(&pinned, site, current.site)
        {
            continue;
        }
        if state.wide_objection(Place::Site(site), class, rigor).is_some() {
            failure.domain = true;
            continue;
        }
        failure.room = true;
        let ceiling = best.as_ref().map_or(f64::INFINITY, |best| best.price);
        best = market
            .cheapest(site, order, ceiling, |kind| wanted.iter().all(|it| snapshot.kinds(*it)[site].has(kind)))
            .or(best);
    }
    best
}

/// A node for one pod: in the heaviest pool, then the emptiest domain, then at the lowest price.
fn open(state: &State, class: &Class, rigor: Rigor) -> Option<Purchase> {
    let (snapshot, market) = (state.snapshot, &state.snapshot.market);
    let empty = Load::new(snapshot.dimensions.zero());
    if rigor == Rigor::KnownNodes || !state.local_allows(&empty, Place::Site(0), class, rigor) {
        return None;
    }
    let order = state.order_for(class);
    let sites = snapshot.kinds(class.fit).iter().filter(|(site, _)| {
        state.may_buy_at(*site) && state.wide_objection(Place::Site(*site), class, rigor).is_none()
    });
    let rank = |it: &Purchase| (std::cmp::Reverse(market.weight(it.site)), state.crowding(Place::Site(it.site), class));
    let purchases =
        sites.filter_map(|(site, kinds)| market.cheapest(site, order, f64::INFINITY, |kind| kinds.has(kind)));
    purchases.min_by(|a, b| rank(a).cmp(&rank(b)).then(a.price.total_cmp(&b.price)))
}
