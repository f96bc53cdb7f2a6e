//! Seating pods one at a time, on new nodes that grow to take them.
//!
//! It is blind to price, but every step is checked against every rule, so it copes with whatever packing by the batch
//! cannot: pods that must share a node, limits that run out half-way, domains that cannot be reached.

use smallvec::SmallVec;

use super::vacancies::Vacancies;
use super::{Queue, until_stuck};
use crate::snapshot::Class;
use crate::snapshot::amounts::add;
use crate::snapshot::groups::Rule;
use crate::snapshot::market::{Order, Purchase};
use crate::state::{Load, Place, Rigor, State};

/// Seats what it can and leaves the rest in `queues`. Nodes from index `first` on may grow.
pub(super) fn first_fit(state: &mut State, queues: &mut Vec<Queue>, first: usize, rigor: Rigor) {
    until_stuck(queues, |queue| {
        let mut vacancies = Vacancies::new(state, queue.class, rigor);
        let mut growable = vec![first; vacancies.levels.len()];
        while let Some(&pod) = queue.pods.last() {
            let found = vacancies.running(state).or_else(|| {
                (0..growable.len()).find_map(|level| {
                    let id = vacancies.levels[level];
                    let class = &state.snapshot.classes[id];
                    let node = vacancies.coming(state, level).filter(|node| *node < first);
                    let node = node.or_else(|| grow_any(state, class, &mut growable[level], rigor));
                    Some((node.or_else(|| open(state, class, rigor).map(|purchase| state.buy(purchase)))?, id))
                })
            });
            let Some((node, id)) = found else { break };
            let (snapshot, class) = (state.snapshot, &state.snapshot.classes[id]);
            if rigor > Rigor::AnyOrder && state.wide_objection(state.place(node), class, Rigor::AnyOrder).is_some() {
                let roles = class.wide.iter().zip(snapshot.topologies_of(class));
                let spreads = roles.filter(|(role, _)| role.insists && matches!(role.rule, Rule::Spread { .. }));
                spreads.for_each(|(_, topology)| state.freeze(topology));
            }
            state.seat(node, pod, id);
            queue.pods.pop();
        }
    });
}

/// Makes room on the first new node that can be given any. `from` moves past those that never will.
fn grow_any(state: &mut State, class: &Class, from: &mut usize, rigor: Rigor) -> Option<usize> {
    for node in *from..state.nodes.len() {
        let own = &state.nodes[node];
        let welcome = own.open && state.local_allows(&own.load, state.place(node), class, rigor);
        let mut barred = false;
        if let Some(purchase) = welcome.then(|| grown(state, node, class, rigor, &mut barred)).flatten() {
            state.exchange(node, purchase);
            return Some(node);
        }
        if node == *from && !barred && rigor < Rigor::KnownNodes {
            *from += 1;
        }
    }
    None
}

/// The cheapest purchase in a node's pool that holds its pods and one more. Sets `barred` if a domain was in the way.
fn grown(state: &State, node: usize, class: &Class, rigor: Rigor, barred: &mut bool) -> Option<Purchase> {
    let (snapshot, own) = (state.snapshot, &state.nodes[node]);
    let (market, current) = (&snapshot.market, own.purchase.as_ref()?);
    let mut need = own.load.extra(class);
    add(&mut need, &own.load.used, 1);
    let sites = market.pool_of(current.site).sites.clone();
    let mut sites =
        sites.filter(|site| crate::snapshot::amounts::fits(&need, &market.sites[*site].most_room)).peekable();
    sites.peek()?;

    let mut fits: SmallVec<[usize; 4]> = SmallVec::from_elem(class.fit, 1);
    let mut pinned: SmallVec<[usize; 4]> = state.frozen_topologies().collect();
    let (mut waives_min_values, mut last) = (class.waives_min_values, usize::MAX);
    for seat in own.seats.iter().filter(|seat| std::mem::replace(&mut last, seat.class) != seat.class) {
        let seated = &snapshot.classes[seat.class];
        fits.extend((!fits.contains(&seated.fit)).then_some(seated.fit));
        snapshot.topologies_of(seated).for_each(|it| pinned.extend((!pinned.contains(&it)).then_some(it)));
        waives_min_values |= seated.waives_min_values;
    }
    let mut quotas = state.quotas.clone();
    current.draw(&mut quotas, -1);
    let order = Order { need: &need, quotas: &quotas, waives_min_values };
    let mut best: Option<Purchase> = None;
    // Seats that count on the nodes as they are would not survive a change of labels.
    for site in sites.filter(|site| rigor < Rigor::KnownNodes || *site == current.site) {
        if !snapshot.same_domains(&pinned, site, current.site) || snapshot.kinds(class.fit)[site].is_empty() {
            continue;
        }
        if state.wide_objection(Place::Site(site), class, rigor).is_some() {
            *barred = true;
            continue;
        }
        let ceiling = best.as_ref().map_or(f64::INFINITY, |best| best.price);
        best = market
            .cheapest(site, order, ceiling, |kind| fits.iter().all(|it| snapshot.kinds(*it)[site].has(kind)))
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
    let order = Order { need: &class.requests, quotas: &state.quotas, waives_min_values: class.waives_min_values };
    let sites = snapshot.kinds(class.fit).iter().enumerate().filter(|(site, kinds)| {
        !kinds.is_empty() && state.may_buy_at(*site) && state.wide_objection(Place::Site(*site), class, rigor).is_none()
    });
    let rank = |it: &Purchase| (std::cmp::Reverse(market.weight(it.site)), state.crowding(Place::Site(it.site), class));
    let purchases =
        sites.filter_map(|(site, kinds)| market.cheapest(site, order, f64::INFINITY, |kind| kinds.has(kind)));
    purchases.min_by(|a, b| rank(a).cmp(&rank(b)).then(a.price.total_cmp(&b.price)))
}
