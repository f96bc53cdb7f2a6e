//! NodeOverlays, applied to the catalogues.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{
    Catalog, Catalogs, Cause, Cluster, Finding, Key, Kind, MEMORY, NodeClassRef, NodeOverlay, NodePool, Requirement,
    cause, keys,
};

use crate::snapshot::labels::canonical;

/// What an overlay can set on a type.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Setting<'a> {
    /// Of the offering with this index.
    Price(usize),
    Resource(&'a str),
}

/// The catalogue of the pools that no overlay tells apart.
struct View<'a> {
    class: &'a NodeClassRef,
    base: Arc<Catalog>,
    pools: Vec<&'a Key>,
    /// By overlay: what it asks of an offering, or `None` if it is not for these pools.
    scopes: Vec<Option<Vec<Requirement>>>,
    /// By the type's index and the setting: the heaviest overlay that sets it, and the lightest.
    set: BTreeMap<(usize, Setting<'a>), [&'a NodeOverlay; 2]>,
}

/// The catalogues to plan with, and a finding for each overlay.
///
/// The heaviest overlay decides each price and each resource. Of two that set the same at one weight, the one with the
/// earlier name is not applied at all.
pub fn apply_overlays(cluster: &Cluster, mut catalogs: Catalogs) -> (Catalogs, Vec<Finding>) {
    let mut overlays: Vec<_> = cluster.overlays.values().map(|overlay| &**overlay).collect();
    overlays.sort_by_key(|overlay| Reverse((overlay.weight, &overlay.name)));
    let mut views = views(cluster, &catalogs, &overlays);
    let judge = |(index, overlay): (usize, &&NodeOverlay)| {
        let invalid = overlay.invalid.as_ref().map(|why| cause!(RuntimeValidation, "{why}"));
        let fault = invalid.or_else(|| admit(&mut views, index, &cluster.overlays[&overlay.name]).err());
        Finding { kind: Kind::NodeOverlay, key: overlay.name.clone(), generation: overlay.generation, fault }
    };
    let findings = overlays.iter().enumerate().map(judge).collect();
    for view in views.iter().filter(|view| !view.set.is_empty()) {
        let own = Arc::new(view.catalog());
        if let Some(shared) = catalogs.get_mut(view.class).map(Arc::make_mut) {
            shared.by_pool.extend(view.pools.iter().map(|pool| (Key::clone(pool), own.clone())));
        }
    }
    (catalogs, findings)
}

fn views<'a>(cluster: &'a Cluster, catalogs: &Catalogs, overlays: &[&NodeOverlay]) -> Vec<View<'a>> {
    let mut views = Vec::<View>::new();
    for pool in cluster.pools.values() {
        let class = &pool.spec.node_class;
        let Some(base) = catalogs.get(class) else { continue };
        let scopes: Vec<_> = overlays.iter().map(|overlay| scope(overlay, pool, base)).collect();
        match views.iter_mut().find(|view| view.class == class && view.scopes == scopes) {
            Some(view) => view.pools.push(&pool.name),
            None => {
                views.push(View { class, base: base.clone(), pools: vec![&pool.name], scopes, set: BTreeMap::new() })
            }
        }
    }
    views
}

/// The requirements that the pool's own labels leave open, if it meets the others.
fn scope(overlay: &NodeOverlay, pool: &NodePool, catalog: &Catalog) -> Option<Vec<Requirement>> {
    let mut open = Vec::new();
    for requirement in &overlay.requirements {
        let key = canonical(catalog, &requirement.key);
        let own = if key == keys::NODE_POOL { Some(&*pool.name) } else { pool.labels.get(key).map(String::as_str) };
        match own {
            Some(value) => requirement.allows(Some(value)).then_some(())?,
            None => open.push(Requirement { key: key.to_owned(), ..requirement.clone() }),
        }
    }
    Some(open)
}

fn admit<'a>(views: &mut [View<'a>], index: usize, overlay: &'a NodeOverlay) -> Result<(), Cause> {
    let touched: Vec<_> = views.iter().map(|view| view.touched_by(index, overlay)).collect();
    for (view, touched) in views.iter().zip(&touched) {
        let rival = |it| Some((it, view.set.get(it).map(|[_, last]| *last).filter(|it| it.weight == overlay.weight)?));
        if let Some(((kind, setting), rival)) = touched.iter().find_map(rival) {
            let what = if let Setting::Resource(name) = setting { name } else { "the price" };
            let (rival, kind, pool) = (&rival.name, &view.base.instance_types[*kind].name, view.pools[0]);
            return Err(cause!(
                Conflict,
                "NodeOverlay {rival} has the same weight, and also sets {what} of {kind} in pool {pool}",
                rival,
                pool
            ));
        }
    }
    for (view, touched) in views.iter_mut().zip(touched) {
        touched.into_iter().for_each(|it| view.set.entry(it).or_insert([overlay; 2])[1] = overlay);
    }
    Ok(())
}

impl<'a> View<'a> {
    fn touched_by(&self, index: usize, overlay: &'a NodeOverlay) -> Vec<(usize, Setting<'a>)> {
        let (Some(scope), mut touched) = (&self.scopes[index], Vec::new()) else { return Vec::new() };
        for (at, kind) in self.base.instance_types.iter().enumerate() {
            let within = (0..kind.offerings.len()).filter(|it| kind.can_meet(&kind.offerings[*it], scope, |_| true));
            if within.clone().next().is_some() {
                touched.extend(overlay.capacity.iter().map(|(name, _)| (at, Setting::Resource(name))));
                touched.extend(within.filter(|_| overlay.price.is_some()).map(|it| (at, Setting::Price(it))));
            }
        }
        touched
    }

    fn catalog(&self) -> Catalog {
        let mut catalog = Catalog::clone(&self.base);
        for (&(at, setting), [overlay, _]) in &self.set {
            let (kind, overlaid) = (&mut catalog.instance_types[at], catalog.overlaid.entry(at).or_default());
            match setting {
                Setting::Price(index) => {
                    let price = &mut kind.offerings[index].price;
                    overlaid.list_prices.insert(index, *price);
                    *price = overlay.reprice(*price).unwrap_or(*price);
                }
                Setting::Resource(name) => {
                    let gain = overlay.capacity.get(name).saturating_sub(kind.capacity.get(name));
                    kind.capacity.set(name, overlay.capacity.get(name));
                    kind.allocatable.set(name, kind.allocatable.get(name).saturating_add(gain).max(0));
                    if name.starts_with("hugepages-") {
                        kind.allocatable.set(MEMORY, kind.allocatable.get(MEMORY).saturating_sub(gain).max(0));
                    }
                    overlaid.resources.push(name.to_owned());
                }
            }
        }
        catalog
    }
}
