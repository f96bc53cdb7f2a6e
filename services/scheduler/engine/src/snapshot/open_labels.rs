//! The values that Tenon picks for the labels that a pool leaves open. Each set of them is a variant of the pool.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use tenon_model::{NodeTerm, Operator, Requirement, is_label_value};

use super::labels::{Vocabulary, combinations, examples};
use super::limits::{MOST_VARIANTS, lightest_first};
use super::reach::Reach;
use crate::interner::Interner;

/// By key. `None` leaves the label off.
pub(crate) type Chosen<'a> = BTreeMap<&'a str, Option<String>>;

/// All pools together get about this many variants that no single pod asks for. Those let unlike pods share a node.
const SPARE_VARIANTS: usize = 512;
/// How many of one pod's alternatives get a variant.
const MOST_ALTERNATIVES: usize = 64;

/// A label that a pool leaves open.
struct Open<'a, 'r> {
    key: &'a str,
    rules: &'r [&'a Requirement],
    /// The values worth trying, a neutral one first.
    choices: Vec<Option<String>>,
}

/// Every variant if they are few, and otherwise those that pods ask for. `rules` are the pool's, by open label.
pub(super) fn variants<'a>(
    vocabulary: &Vocabulary,
    rules: &[(&'a str, &[&'a Requirement])],
    pools: usize,
) -> Vec<Chosen<'a>> {
    let open: Vec<_> =
        rules.iter().map(|&(key, rules)| Open { key, rules, choices: choices(vocabulary, key, rules) }).collect();
    let lists: Vec<_> = open.iter().map(|it| &it.choices).collect();
    let count = lists.iter().fold(1usize, |count, list| count.saturating_mul(list.len()));
    let all = if count <= (SPARE_VARIANTS / pools).max(16) {
        combinations(&lists, count).collect()
    } else {
        asked_for(vocabulary, &open)
    };
    all.into_iter().map(|values: Vec<_>| open.iter().map(|it| it.key).zip(values).collect()).collect()
}

fn choices(vocabulary: &Vocabulary, key: &str, rules: &[&Requirement]) -> Vec<Option<String>> {
    let own = rules.iter().flat_map(|rule| examples(rule));
    let wanted = vocabulary.wanted.get(key);
    let fresh = (0..=rules.iter().map(|it| it.values.len()).sum()).map(|n: usize| format!("any-{n}"));
    let allowed = |value: &Option<String>| allows(rules, value);
    let mut seen = BTreeSet::new();
    // A value that no pod names comes first, so that indifferent pods do not end up on a tenant's nodes.
    let neutral = std::iter::once(None).chain(fresh.map(Some)).find(allowed);
    let named = own.chain(wanted.into_iter().flatten().cloned()).map(Some).filter(allowed);
    let choices = neutral.into_iter().chain(named).filter(|value| seen.insert(value.clone()));
    choices.take(if wanted.is_some() { usize::MAX } else { 1 }).collect()
}

/// Pods may ask for any text, but the API server refuses a claim with a value that no label can hold.
fn allows(rules: &[&Requirement], value: &Option<String>) -> bool {
    value.as_deref().is_none_or(is_label_value) && rules.iter().all(|rule| rule.allows(value.as_deref()))
}

fn asked_for(vocabulary: &Vocabulary, open: &[Open]) -> Vec<Vec<Option<String>>> {
    let mut ranked = vec![(0, meeting(vocabulary, open, &[]))];
    let anything = [NodeTerm::default()];
    for (shape, volumes) in &vocabulary.askers {
        let selector = shape.node_selector.iter().map(|(key, value)| Requirement::new(key, Operator::In, [value]));
        let of_volumes = volumes.iter().filter_map(|terms| terms.first()).flat_map(|term| term.labels.iter().cloned());
        let always: Vec<_> = selector.chain(of_volumes).collect();
        let terms = if shape.node_affinity.is_empty() { &anything[..] } else { &shape.node_affinity };
        let preferred: Vec<_> = anything.iter().chain(lightest_first(&shape.preferred_node_affinity)).collect();
        let wishes = terms.iter().flat_map(|term| preferred.iter().map(move |it| [term, *it]));
        let mut own = Interner::default();
        for terms in wishes {
            let wish: Vec<_> = always.iter().chain(terms.iter().flat_map(|term| &term.labels)).collect();
            meeting(vocabulary, open, &wish).into_iter().for_each(|lists| _ = own.intern(lists));
            if own.len() == MOST_ALTERNATIVES {
                break;
            }
        }
        ranked.extend(own.into_values().into_iter().map(Some).enumerate());
    }
    // Every pod's first wish comes before any pod's second.
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut all = Interner::default();
    for lists in ranked.into_iter().filter_map(|(_, lists)| lists) {
        let room = MOST_VARIANTS.saturating_sub(all.len()).min(SPARE_VARIANTS);
        combinations(&lists, room).for_each(|values| _ = all.intern(values));
    }
    all.into_values()
}

/// For each open label, a value that meets a wish: all of them, if pods spread over that label.
fn meeting(vocabulary: &Vocabulary, open: &[Open], wish: &[&Requirement]) -> Option<Vec<Vec<Option<String>>>> {
    let values = |label: &Open| {
        let asked: Vec<_> = wish.iter().copied().filter(|it| it.key == label.key).collect();
        let most = if vocabulary.topology_keys.contains(label.key) { SPARE_VARIANTS } else { 1 };
        let suits = |value: &Option<String>| allows(&asked, value) && allows(label.rules, value);
        let values: Vec<_> = match asked.iter().find(|it| it.operator == Operator::In) {
            Some(listed) => listed.values.iter().cloned().map(Some).filter(suits).take(most).collect(),
            None => label.choices.iter().filter(|it| suits(it)).take(most).cloned().collect(),
        };
        Some(values).filter(|values| !values.is_empty())
    };
    open.iter().map(values).collect()
}

/// Finds the variants of a pool that a pod may accept, without trying them all.
#[derive(Debug, Default)]
pub(crate) struct VariantIndex<'a> {
    count: usize,
    by_label: FxHashMap<&'a str, FxHashMap<String, Vec<usize>>>,
}

impl<'a> VariantIndex<'a> {
    pub(super) fn new(variants: &[Chosen<'a>]) -> Self {
        let mut index = Self { count: variants.len(), ..Self::default() };
        for (at, variant) in variants.iter().enumerate() {
            for (key, value) in variant.iter().filter_map(|(key, value)| Some((*key, value.clone()?))) {
                index.by_label.entry(key).or_default().entry(value).or_default().push(at);
            }
        }
        index
    }

    /// In order. All others are out of reach.
    pub(super) fn within(&self, reach: &Reach) -> Vec<usize> {
        let of_term = |term: &NodeTerm| {
            let mut listed = term.labels.iter().filter(|it| it.operator == Operator::In);
            let (values, known) = listed.find_map(|it| Some((&it.values, self.by_label.get(it.key.as_str())?)))?;
            Some(values.iter().filter_map(|value| known.get(value)).flatten().copied().collect::<Vec<_>>())
        };
        let of_clause = |terms: &Vec<NodeTerm>| terms.iter().map(of_term).collect::<Option<Vec<_>>>();
        let narrowest = reach.clauses.iter().filter_map(of_clause).map(|lists| lists.concat()).min_by_key(Vec::len);
        let mut variants = narrowest.unwrap_or_else(|| (0..self.count).collect());
        variants.sort_unstable();
        variants.dedup();
        variants
    }
}
