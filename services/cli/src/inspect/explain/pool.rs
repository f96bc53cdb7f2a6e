//! What keeps a pool from launching, or from shrinking.

use std::collections::BTreeMap;

use tenon_model::conditions::{
    NODE_CLASS_READY, NODE_REGISTRATION_HEALTHY, READY, SHORT_OF_REPLICAS, VALIDATION_SUCCEEDED,
};
use tenon_model::{Cause, Code, NodePool, Reason, Status, cause, duration, keys};

use super::facts::Facts;
use super::{Explanation, amount};
use crate::inspect::history;
use crate::inspect::machine::{Machine, Stage, percent};
use crate::inspect::pending::by_member;
use crate::inspect::style::Tone;
use crate::text::{count, dollars};

pub(super) fn explain(facts: &Facts, name: &str) -> Option<Explanation> {
    let pool = facts.cluster.pools.get(name)?;
    let mut it = launching(facts, pool);
    let (reasons, class) = (&facts.records.pods, pool.spec.node_class.key());
    let own = |subject: &str| *class == *subject || (subject.ends_with('/') && class.starts_with(subject));
    for closed in reasons.unavailable_offerings.iter().filter(|closed| own(&closed.subject) && facts.now < closed.until)
    {
        let scope =
            if closed.scope.is_empty() { String::new() } else { format!(" with {}", closed.scope.join(" and ")) };
        it.block(cause!(
            OfferingsUnavailable,
            "offerings{scope} are unavailable until {until:.0} (the cloud said \"{error}\")",
            until = closed.until,
            error = closed.message
        ));
    }
    for group in &reasons.unschedulable {
        let ours = group.causes.iter().find(|cause| cause.fields.get("pool").is_some_and(|pool| pool == name));
        if let (Some(cause), Some(pod)) = (ours, group.members.first()) {
            let pods = count(group.members.len(), "pod");
            it.block(cause.clone().reworded(|why| format!("no node for {pods}, such as {pod}: {why}")));
        }
    }
    if let Some(fault) = pool.budget_fault() {
        it.block(cause!(InvalidObject, "no node is disrupted until this is mended: {fault}", error = fault));
    }

    let kept = by_member(&facts.records.nodes.kept);
    let (mut stages, mut held, mut price) = (BTreeMap::<Stage, usize>::new(), BTreeMap::<_, Vec<_>>::new(), 0.0);
    let mut unpriced = 0;
    for machine in Machine::all(&facts.cluster).iter().filter(|machine| machine.label(keys::NODE_POOL) == name) {
        let Some(claim) = machine.claim else { continue };
        let kept = kept.get(&*claim.name).copied();
        let stage = machine.stage(kept);
        *stages.entry(stage).or_default() += 1;
        price += facts.costs.of(machine).unwrap_or(0.0);
        unpriced += usize::from(claim.is_launched() && facts.costs.of(machine).is_none());
        if let Some(kept) = kept.filter(|_| stage == Stage::Held) {
            held.entry((kept.wanted.as_deref().unwrap_or_default(), kept.causes().remove(0)))
                .or_default()
                .push(&claim.name);
        }
    }
    for ((wanted, why), claims) in held {
        let others = if claims.len() > 1 { format!(" and {} more", claims.len() - 1) } else { String::new() };
        it.block(why.reworded(|why| format!("nodeclaim/{}{others} should go ({wanted}), but {why}", claims[0])));
    }
    let stages: Vec<_> = stages.iter().rev().map(|(stage, count)| format!("{count} {stage:?}")).collect();
    it.detail("nodes", if stages.is_empty() { "none".into() } else { stages.join(", ") });
    let without =
        if unpriced > 0 { format!(", without {} of no known price", count(unpriced, "node")) } else { String::new() };
    it.detail("price", format!("{} an hour{without}", dollars(price, 3)));
    details(facts, pool, &mut it);
    it.history = history::about(&facts.records.history, name);
    Some(it)
}

fn launching(facts: &Facts, pool: &NodePool) -> Explanation {
    let conditions = &pool.status.conditions;
    let failing = |kind| conditions.get(kind).filter(|condition| condition.status == Status::False);
    let mut backoffs = facts.records.pods.backoffs.iter();
    let backoff = backoffs.find(|backoff| backoff.subject == pool.name && facts.now < backoff.until);
    let usage = facts.cluster.usage(&pool.name);
    let full = pool.limits.iter().find(|(resource, most)| usage.get(resource) >= *most);

    let (state, tone, why, blocker) = if pool.deleted.is_some() {
        ("Terminating", Tone::Going, "It is being deleted, and its nodes with it.", None)
    } else if let Some(fault) = pool.invalid.as_ref().or(failing(VALIDATION_SUCCEEDED).map(|it| &it.message)) {
        (
            "NotReady",
            Tone::Bad,
            "It launches nothing.",
            Some(cause!(PoolInvalid, "it is invalid ({fault})", error = fault)),
        )
    } else if let Some(class) = failing(NODE_CLASS_READY) {
        let blocker = cause!(
            NodeClassNotReady,
            "it uses {class}, which is not Ready ({error})",
            error = class.message,
            class = pool.spec.node_class
        );
        ("NotReady", Tone::Bad, "It launches nothing.", Some(blocker))
    } else if !conditions.is_true(READY) {
        let blocker = cause!(NoProvider, "no provider has answered for {class}", class = pool.spec.node_class);
        ("NotReady", Tone::Bad, "Tenon has not taken it on.", Some(blocker))
    } else if let Some(backoff) = backoff {
        let blocker = cause!(
            PoolBackingOff,
            "it is backing off until {until:.0} ({error})",
            until = backoff.until,
            error = backoff.message
        );
        ("BackingOff", Tone::Bad, "Its machines keep failing, so pods go to other pools.", Some(blocker))
    } else if let Some(health) = failing(NODE_REGISTRATION_HEALTHY) {
        let blocker = cause!(PoolBackingOff, "its last machines failed ({error})", error = health.message);
        ("Failing", Tone::Bad, "It launches, but its machines have not been working.", Some(blocker))
    } else if let Some(short) = conditions.get(SHORT_OF_REPLICAS).filter(|it| it.status == Status::True) {
        let code = if full.is_some() { Code::LimitReached } else { Code::CannotLaunch };
        ("Short", Tone::Bad, "It has fewer nodes than its replicas.", Some(Cause { code, ..Cause::from(short) }))
    } else if pool.replicas.is_some() {
        ("Ready", Tone::Good, "It is static: it keeps its replicas, whatever the pods need.", None)
    } else if let Some((resource, most)) = full {
        let blocker = cause!(
            LimitReached,
            "it is at its limit of {limit} {resource} (limits.{resource})",
            limit = amount(resource, most),
            resource
        );
        ("Full", Tone::Going, "It launches nothing more.", Some(blocker))
    } else {
        ("Ready", Tone::Good, "It launches nodes as pods need them.", None)
    };
    let mut it = Explanation::new(state, tone, conditions.true_since(READY).filter(|_| tone == Tone::Good));
    it.why.push(why.into());
    blocker.into_iter().for_each(|blocker| it.block(blocker));
    it
}

fn details(facts: &Facts, pool: &NodePool, it: &mut Explanation) {
    let usage = facts.cluster.usage(&pool.name);
    let limits = pool.limits.iter().map(|(resource, most)| {
        let (used, share) = (usage.get(resource), percent(usage.get(resource), most).unwrap_or(100));
        format!("{} of {} {resource} ({share}%)", amount(resource, used), amount(resource, most))
    });
    it.detail("limits", limits.collect::<Vec<_>>().join(", "));
    it.detail("nodeclass", pool.spec.node_class.to_string());
    it.detail("weight", if pool.weight == 0 { String::new() } else { pool.weight.to_string() });
    it.detail("replicas", pool.replicas.map_or_else(String::new, |replicas| replicas.to_string()));
    let policy =
        pool.consolidate_after.map(|it| format!("{:?}, after {}", pool.consolidation_policy, duration::format(it)));
    let policy = policy.filter(|_| pool.replicas.is_none());
    it.detail("consolidation", policy.unwrap_or_else(|| "Never".into()));
    let nodes = facts.cluster.claims_of(&pool.name).count();
    let allowed = [Reason::Empty, Reason::Underutilized, Reason::Drifted]
        .map(|reason| format!("{} {reason}", facts.cluster.allowance(pool, reason, facts.now).ready_nodes.min(nodes)));
    it.detail("budgets allow", if nodes == 0 { String::new() } else { allowed.join(", ") });
}
