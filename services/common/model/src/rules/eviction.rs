//! PodDisruptionBudgets, as the Eviction API applies them.

use std::ops::Bound;

use rustc_hash::FxHashMap;

use crate::{Cause, Cluster, Key, Operator, Pod, PodShape, Selector, cause};

/// A PodDisruptionBudget.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Pdb {
    pub key: Key,
    pub selector: Selector,
    pub disruptions_allowed: i32,
    /// `maxUnavailable: 0` or `minAvailable: 100%`, which is how users ask for no eviction of a healthy pod.
    pub never_allows: bool,
    /// `unhealthyPodEvictionPolicy: AlwaysAllow`.
    pub always_allows_unhealthy: bool,
    /// It asks for some healthy pods, and has them.
    pub is_met: bool,
    /// It is `maxUnavailable` or a percentage, which Kubernetes can work out only for an owner that has a scale.
    pub is_relative: bool,
}

impl Pdb {
    pub fn covers(&self, pod: &PodShape) -> bool {
        self.key.split_once('/').is_some_and(|(namespace, _)| namespace == pod.namespace)
            && self.selector.as_deref().is_some_and(|selector| crate::matches(selector, &pod.labels))
    }
}

/// Why the Eviction API would refuse a pod that `pdbs` cover, once `taken` more of their pods have been evicted.
pub fn pdb_refusal(pod: &Pod, pdbs: &[&Pdb], taken: usize) -> Option<Cause> {
    if !pod.is_active() || !(pod.running || pod.ready) {
        return None;
    }
    match pdbs {
        [] => None,
        [pdb] => {
            let is_free = !pod.ready && (pdb.always_allows_unhealthy || pdb.is_met);
            let is_spent = usize::try_from(pdb.disruptions_allowed).unwrap_or(0) <= taken;
            (is_spent && !is_free).then(|| {
                cause!(
                    DisruptionBudgetSpent,
                    "PodDisruptionBudget {pdb} allows no eviction of pod {pod}",
                    pdb = pdb.key,
                    pod = pod.key
                )
            })
        }
        [first, second, ..] => Some(cause!(
            TwoDisruptionBudgets,
            "pod {pod} is under two PodDisruptionBudgets, {pdb} and {other}, and Kubernetes evicts no such pod",
            pod = pod.key,
            pdb = first.key,
            other = second.key
        )),
    }
}

/// Whether a DaemonSet's pod can never be evicted, however healthy its fellows. It then ends with its machine, as
/// under `kubectl drain`.
pub fn is_unevictable_daemon(pod: &Pod, pdbs: &[&Pdb]) -> bool {
    pod.shape.belongs_to_node() && (pdbs.len() > 1 || pdbs.iter().any(|pdb| pdb.is_relative))
}

impl Cluster {
    /// The PodDisruptionBudgets that cover a pod. For many pods, use a [`PdbIndex`].
    pub fn pdbs_of(&self, pod: &PodShape) -> Vec<&Pdb> {
        let prefix = format!("{}/", pod.namespace);
        let from_namespace = self.pdbs.range::<str, _>((Bound::Included(prefix.as_str()), Bound::Unbounded));
        let in_namespace = from_namespace.take_while(|(key, _)| key.starts_with(&prefix));
        in_namespace.map(|(_, pdb)| &**pdb).filter(|pdb| pdb.covers(pod)).collect()
    }
}

type Label<'a> = (&'a str, &'a str);

/// Finds the PodDisruptionBudgets of a pod without trying them all.
pub struct PdbIndex<'a> {
    /// By namespace, and a label that its pods must have if there is one.
    by_label: FxHashMap<(&'a str, Option<Label<'a>>), Vec<&'a Pdb>>,
}

impl<'a> PdbIndex<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut by_label = FxHashMap::<_, Vec<_>>::default();
        for pdb in cluster.pdbs.values() {
            let namespace = pdb.key.split_once('/').unwrap_or_default().0;
            let listed = pdb.selector.iter().flatten().filter(|it| it.operator == Operator::In);
            let choices = listed.map(|it| it.values.iter().map(|value| Some((&*it.key, &**value))).collect::<Vec<_>>());
            // The rarest so far, since selectors often share a label such as the chart's name.
            let sharing = |labels: &Vec<_>| -> usize {
                labels.iter().filter_map(|label| by_label.get(&(namespace, *label))).map(Vec::len).sum()
            };
            for label in choices.min_by_key(sharing).unwrap_or_else(|| vec![None]) {
                by_label.entry((namespace, label)).or_default().push(&**pdb);
            }
        }
        Self { by_label }
    }

    pub fn covering(&self, pod: &PodShape) -> Vec<&'a Pdb> {
        let labels = pod.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str()))).chain([None]);
        let mut pdbs = Vec::new();
        for label in labels.filter(|_| !self.by_label.is_empty()) {
            let listed = self.by_label.get(&(pod.namespace.as_str(), label));
            pdbs.extend(listed.into_iter().flatten().copied().filter(|pdb| pdb.covers(pod)));
        }
        pdbs.sort_unstable_by_key(|pdb| &pdb.key);
        pdbs.dedup_by_key(|pdb| &pdb.key);
        pdbs
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Object, Requirement};

    #[test]
    fn a_spent_budget_lets_go_only_of_pods_that_it_does_not_count() {
        let pod = |running, ready| Pod { running, ready, ..Pod::default() };
        let refuses = |pod: Pod, pdb: Pdb| pdb_refusal(&pod, &[&pdb], 0).is_some();
        assert!(refuses(pod(true, true), Pdb { is_met: true, always_allows_unhealthy: true, ..Pdb::default() }));
        assert!(refuses(pod(true, false), Pdb::default()));
        assert!(!refuses(pod(true, false), Pdb { is_met: true, ..Pdb::default() }));
        assert!(!refuses(pod(true, false), Pdb { always_allows_unhealthy: true, ..Pdb::default() }));
        assert!(!refuses(pod(false, false), Pdb::default()), "a pod in the phase Pending is never refused");

        let two = Pdb { disruptions_allowed: 2, ..Pdb::default() };
        assert_eq!([1, 2].map(|taken| pdb_refusal(&pod(true, true), &[&two], taken).is_some()), [false, true]);
    }

    #[test]
    fn the_index_finds_what_a_search_does() {
        let is = |key, values: &[&str]| Requirement::new(key, Operator::In, values.iter().copied());
        let selectors = [
            ("a/all", Some(vec![])),
            ("a/none", None),
            ("a/either", Some(vec![is("app", &["web", "db", "web"])])),
            ("a/both", Some(vec![is("app", &["web"]), is("tier", &["front"])])),
            ("a/not", Some(vec![Requirement::new("app", Operator::NotIn, ["db"])])),
            ("a/other", Some(vec![is("app", &["web"]), is("tier", &["back"])])),
            ("b/web", Some(vec![is("app", &["web"])])),
        ];
        let pdb = |(key, selector): (&str, _)| Object::Pdb(Pdb { key: key.into(), selector, ..Pdb::default() }.into());
        let cluster: Cluster = selectors.into_iter().map(pdb).collect();
        let labels = [("app".into(), "web".into()), ("tier".into(), "front".into())].into();
        let pod = PodShape { namespace: "a".into(), labels, ..PodShape::default() };
        assert_eq!(cluster.pdbs_of(&pod).len(), 4);
        assert_eq!(PdbIndex::new(&cluster).covering(&pod), cluster.pdbs_of(&pod));
    }
}
