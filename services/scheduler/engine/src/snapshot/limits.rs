//! Bounds on what one object can cost a solve. `docs/scheduling.md` states them.

use std::cmp::Reverse;

use tenon_model::{Cause, PodShape, Weighted, cause};

/// Of each kind of preference, a pod's weightiest count.
const MOST_PREFERENCES: usize = 16;
/// Of a pod's required node affinity terms, so many are tried in their order. Any of the others will do after those.
pub(super) const MOST_ORDERED_TERMS: usize = 8;
/// How many sets of values one pool has for the labels that it leaves open.
pub(super) const MOST_VARIANTS: usize = 20_000;
/// How many combinations of values are tried for the labels of which one type has several.
pub(super) const MOST_COMBINATIONS: usize = 2048;
/// How many required rules of one kind, or kinds of resource, a pod may have.
pub(super) const MOST_RULES: usize = 100;

/// No more of a pod's rules than a solve takes.
pub(super) fn bounded<T>(rules: &[T]) -> &[T] {
    &rules[..rules.len().min(MOST_RULES)]
}

/// The preferences that count.
pub(super) fn lightest_first<T>(terms: &[Weighted<T>]) -> impl Iterator<Item = &T> {
    let mut terms: Vec<_> = terms.iter().collect();
    terms.sort_by_key(|term| Reverse(term.weight));
    terms.into_iter().take(MOST_PREFERENCES).rev().map(|weighted| &weighted.term)
}

/// Why no node is planned for a pod, if it has too many rules.
pub(super) fn excess(shape: &PodShape) -> Option<Cause> {
    let counts = [
        (shape.affinity.len(), "required pod affinity terms"),
        (shape.anti_affinity.len(), "required pod anti-affinity terms"),
        (shape.spread.len(), "topology spread constraints"),
        (shape.requests.0.len(), "kinds of resource"),
    ];
    let (count, what) = counts.into_iter().find(|(count, _)| *count > MOST_RULES)?;
    Some(cause!(UnsupportedPod, "it has {count} {what}, and Tenon plans for at most {MOST_RULES}"))
}
