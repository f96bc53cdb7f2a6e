//! The rules that depend on other pods, all reduced to counting the members of a group in each domain.
//!
//! Topology spread, pod affinity and anti-affinity select their members by label. A host port is anti-affinity to the
//! pods whose ports clash with it, and a shared volume is a group whose first member on a node attaches it.

use rustc_hash::FxHashMap;
use tenon_model::{Cluster, HostPort, Operator, PodShape, PodTerm, Selector, spread_counts};

use super::by_site::BySite;
use super::hosts::Host;
use super::market::{KindCache, Market};
use super::reach::Reach;
use crate::bits::Bits;
use crate::interner::Interner;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Group<'a> {
    pub rule: Rule,
    pub members: Members<'a>,
    /// `None` where each node is its own domain.
    pub topology: Option<usize>,
    /// For a spread over nodes, the reach of those that count towards its minimum.
    pub eligible: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Rule {
    Spread { max_skew: u32, min_domains: u32 },
    Apart,
    Together,
    Attach { dimension: usize },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Members<'a> {
    /// Pods of one namespace that are not being deleted.
    Live(&'a str, &'a Selector),
    /// Pods that match all of the terms, which is how kube-scheduler reads several affinity terms.
    Matching(&'a [PodTerm]),
    Clashing(&'a HostPort),
    Mounting(&'a str),
    /// The pods that use a ResourceClaim.
    Claiming(&'a str),
}

/// A class's part in a group.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Role {
    pub group: usize,
    pub rule: Rule,
    /// Its pods are members.
    pub counted: bool,
    /// The rule applies to its pods.
    pub obeys: bool,
    /// The rule is no mere preference, so members that come later must not break it.
    pub insists: bool,
}

/// Finds the groups that a pod is a member of, without trying them all.
pub(super) struct Membership<'g, 'a> {
    cluster: &'a Cluster,
    groups: &'g [Group<'a>],
    by_label: FxHashMap<(&'a str, &'a str), Vec<usize>>,
    by_claim: FxHashMap<&'a str, Vec<usize>>,
    by_resource_claim: FxHashMap<&'a str, usize>,
    by_port: FxHashMap<u16, Vec<usize>>,
    others: Vec<usize>,
}

impl<'g, 'a> Membership<'g, 'a> {
    pub fn new(cluster: &'a Cluster, groups: &'g [Group<'a>]) -> Self {
        let (by_label, by_claim, by_resource_claim, by_port, others) = Default::default();
        let mut index = Self { cluster, groups, by_label, by_claim, by_resource_claim, by_port, others };
        for (id, group) in groups.iter().enumerate() {
            let selector = match group.members {
                Members::Live(_, selector) => selector,
                Members::Matching(terms) => &terms[0].selector,
                Members::Clashing(port) => {
                    index.by_port.entry(port.port).or_default().push(id);
                    continue;
                }
                Members::Mounting(claim) => {
                    index.by_claim.entry(claim).or_default().push(id);
                    continue;
                }
                Members::Claiming(claim) => {
                    index.by_resource_claim.insert(claim, id);
                    continue;
                }
            };
            match selector.iter().flatten().find(|requirement| requirement.operator == Operator::In) {
                Some(listed) => {
                    listed
                        .values
                        .iter()
                        .for_each(|value| index.by_label.entry((&listed.key, value)).or_default().push(id));
                }
                None => index.others.push(id),
            }
        }
        index
    }

    pub fn of_claim(&self, resource_claim: &str) -> Option<usize> {
        self.by_resource_claim.get(resource_claim).copied()
    }

    pub fn of(&self, shape: &'a PodShape, terminating: bool, claims: impl Iterator<Item = &'a str>) -> Vec<usize> {
        let labelled =
            shape.labels.iter().filter_map(|(key, value)| self.by_label.get(&(key.as_str(), value.as_str())));
        let ported = shape.host_ports.iter().filter_map(|port| self.by_port.get(&port.port));
        let mounted = claims.filter_map(|claim| self.by_claim.get(claim));
        let candidates = labelled.chain(ported).chain(mounted).flatten().chain(&self.others).copied();
        let is_member = |id: &usize| match self.groups[*id].members {
            // kube-scheduler counts nothing for a spread whose selector is empty.
            Members::Live(namespace, selector) => !terminating && spread_counts(namespace, selector, shape),
            Members::Matching(terms) => terms.iter().all(|term| self.cluster.term_selects(term, shape)),
            Members::Clashing(port) => shape.host_ports.iter().any(|own| own.clashes_with(port)),
            Members::Mounting(_) | Members::Claiming(_) => true,
        };
        let mut groups: Vec<_> = candidates.filter(is_member).collect();
        groups.sort_unstable();
        groups.dedup();
        groups
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Domain {
    In(u32),
    /// The node lacks the label, or does not count.
    Outside,
    /// The cloud has yet to pick.
    Unknown,
}

/// How one label divides the nodes that count into domains.
#[derive(Debug)]
pub(crate) struct Topology<'a> {
    pub key: &'a str,
    pub domains: usize,
    pub of_host: Vec<Domain>,
    pub of_site: BySite<Domain>,
    /// The domains in which a node could appear.
    pub possible: Bits,
    /// The domains in which a claim that is not launched yet may come up.
    pub impending: Bits,
    /// By site, the types that count. A site is in a domain if any does.
    pub kinds: BySite<Bits>,
}

impl<'a> Topology<'a> {
    pub(super) fn new(key: &'a str, eligible: &Reach, hosts: &[Host], market: &Market, cache: &mut KindCache) -> Self {
        let (mut names, mut possible) = (Interner::default(), Bits::default());
        let (mut of_host, mut of_site) = (Vec::new(), Vec::new());
        for host in hosts {
            let looks = host.outlook.looks.iter().filter(|_| host.may_be_within(eligible));
            let mut found: Vec<_> = looks.map(|labels| labels.get(key).map(|it| names.intern(it.as_str()))).collect();
            found.dedup();
            of_host.push(match found[..] {
                [] | [None] => Domain::Outside,
                [Some(domain)] if host.is_within(eligible) => Domain::In(domain as u32),
                _ => {
                    found.into_iter().flatten().for_each(|domain| possible.insert(domain));
                    Domain::Unknown
                }
            });
        }
        let impending = possible.clone();
        let kinds = BySite::new(market.pools.iter().flat_map(|it| market.within(it, eligible, cache)), Bits::default());
        for (at, kinds) in kinds.iter() {
            let site = &market.sites[at];
            let domain = market.label(site, key).flatten().map(|it| names.intern(it));
            if let Some(domain) = domain.filter(|_| site.offers.iter().any(|offer| kinds.has(offer.kind))) {
                possible.insert(domain);
            }
            of_site.extend(domain.map(|domain| (at, Domain::In(domain as u32))));
        }
        let of_site = BySite::new(of_site, Domain::Outside);
        Self { key, domains: names.len(), of_host, of_site, possible, impending, kinds }
    }
}
