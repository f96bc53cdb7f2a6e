//! Why a pod is pending, or what is to become of its node.

use tenon_model::{CPU, Cause, Code, Key, MEMORY, PODS, Pod, PodClaim, cause};

use super::facts::Facts;
use super::node::{describe, on_its_way};
use super::{Explanation, amount, standby};
use crate::inspect::pending::{Wait, Waits};
use crate::inspect::style::Tone;

pub(super) fn explain(facts: &Facts, key: &str) -> Option<Explanation> {
    let pod = facts.cluster.pods.get(key)?;
    let mut it = match &pod.node_name {
        _ if !pod.is_active() => {
            let mut it = Explanation::new(if pod.terminal { "Finished" } else { "Terminating" }, Tone::Faint, None);
            it.why.push("It needs no node any more.".into());
            it
        }
        Some(node) => bound(facts, pod, node),
        None => pending(facts, pod),
    };
    let requests = pod.shape.requests.iter().filter(|(name, amount)| *name != PODS && *amount > 0);
    let mut requests: Vec<_> = requests.collect();
    requests.sort_by_key(|(name, _)| (*name != CPU, *name != MEMORY));
    let requests: Vec<_> = requests.into_iter().map(|(name, it)| format!("{} {name}", amount(name, it))).collect();
    it.detail("requests", requests.join(", "));
    let claims = pod.shape.resource_claims.iter().map(|PodClaim { name, source, is_template }| {
        format!("{name} ({} {source})", if *is_template { "ResourceClaimTemplate" } else { "ResourceClaim" })
    });
    it.detail("resourceClaims", Vec::from_iter(claims).join(", "));
    it.detail("provisioningRequest", pod.shape.provisioning_request.as_deref().unwrap_or_default());
    let selector: Vec<_> = pod.shape.node_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    it.detail("nodeSelector", selector.join(", "));
    it.detail("owner", pod.shape.owner.as_ref().map_or_else(String::new, |it| format!("{} {}", it.kind, it.name)));
    it.detail("kube-scheduler", &facts.scheduler_says);
    Some(it)
}

fn pending(facts: &Facts, pod: &Pod) -> Explanation {
    let mut it = Explanation::new("Pending", Tone::Going, Some(pod.created));
    let (reasons, workload) = (&facts.records.pods, pod.workload());
    if let Some(rejection) = reasons.rejections.iter().find(|it| *it.subject == *workload) {
        it.because(cause!(SchedulerRejected, "kube-scheduler has a rule that Tenon cannot see: it refused nodes that seemed to fit, saying \"{message}\"", message = rejection.message));
    }
    let wait = Waits::new(&facts.cluster, reasons).of(pod);
    if let Some(leader) = &facts.records.other_leader
        && matches!(wait, Wait::Unplanned | Wait::Placed(_))
    {
        standby::explain(facts, pod, leader, &mut it);
        return it;
    }
    match wait {
        Wait::Gated => {
            it.why.push("It has a scheduling gate, and no node is bought for a gated pod.".into());
            it.remedies.push("Whatever set spec.schedulingGates, such as a job queue, must lift it.".into());
        }
        Wait::OwnNode => {
            it.why
                .push("It belongs to a DaemonSet, so only its own node can run it, and none is bought for it.".into());
            let term = pod.shape.node_affinity.first().and_then(|term| term.fields.first()?.values.first());
            it.remedies.extend(
                term.map(|node| format!("Tenon replaces a node that has no room for it: tenon explain node {node}")),
            );
        }
        Wait::Bought(host) => planned(facts, &mut it, host, &format!("Tenon has bought nodeclaim/{host} for it")),
        Wait::Placed(host) => planned(facts, &mut it, host, &format!("It fits {host}, so nothing more is bought")),
        Wait::NoNode(group) => {
            it.tone = Tone::Bad;
            it.why.push("No node can take it, and no pool can launch one that could.".into());
            group.causes().into_iter().for_each(|cause| it.block(with_subject(cause)));
        }
        Wait::Untried => {
            it.why
                .push("kube-scheduler has not tried it yet, and Tenon buys nodes for the pods that it refuses.".into());
            it.remedies.push("If that lasts, see that the scheduler in spec.schedulerName is running.".into());
        }
        Wait::Unplanned if reasons.partial => {
            it.why
                .push("More pods are pending than Tenon's record has room for. Ask about one of its replicas.".into());
        }
        Wait::Unplanned => {
            it.why.push("Tenon has recorded no plan for it yet. That normally takes less than 20 s.".into());
            it.remedies
                .push("If that lasts, see that Tenon's scheduler service is running and reaches cluster-state.".into());
        }
    }
    it
}

fn planned(facts: &Facts, it: &mut Explanation, host: &str, lead: &str) {
    it.tone = Tone::Coming;
    let machine = facts.machine(host);
    let offering = machine.as_ref().map(|it| describe(facts, it)).filter(|text| !text.is_empty());
    it.why.push(format!("{lead}{}.", offering.map_or_else(String::new, |text| format!(" ({text})"))));
    match machine.filter(|machine| machine.claim.is_some_and(|claim| !claim.is_initialized())) {
        Some(machine) => on_its_way(&machine, it),
        None => {
            it.why.push("The node is up, and it is for kube-scheduler to bind the pod.".into());
            it.remedies
                .push("If kube-scheduler will not, Tenon stops counting the node after 30 s and provisions.".into());
        }
    }
}

fn bound(facts: &Facts, pod: &Pod, node: &Key) -> Explanation {
    let (state, tone) = if pod.ready { ("Running", Tone::Good) } else { ("NotReady", Tone::Going) };
    let mut it = Explanation::new(state, tone, pod.started.filter(|_| pod.ready));
    let machine = facts.machine(node);
    let fate = match machine.and_then(|machine| Some((machine, machine.claim?))) {
        None => "which Tenon does not manage".to_owned(),
        Some((machine, claim)) if claim.is_leaving() => {
            let to = claim.planned_moves().find(|(moving, _)| **moving == *pod.key);
            let to = to.map_or_else(String::new, |(_, to)| format!(", and is planned to move to {to}"));
            format!("which is going away ({}){to}", machine.disruption().unwrap_or("deleted"))
        }
        Some((machine, _)) => match facts.kept(&machine).and_then(|kept| kept.wanted.as_ref()) {
            Some(reason) => format!("which should go ({reason}) but is held back"),
            None => "and Tenon has no plan to move it".to_owned(),
        },
    };
    it.why.push(format!("It is bound to node {node}, {fate}."));
    if let Some(blocker) = facts.cluster.move_blocker(pod, facts.now) {
        it.block(blocker.reworded(|why| format!("{why}, so Tenon does not move it")));
    }
    it.detail("node", machine.as_ref().map(|it| describe(facts, it)).unwrap_or_default());
    it.detail("see also", format!("tenon explain node {node}"));
    it
}

/// These leave the pod itself unsaid.
fn with_subject(cause: Cause) -> Cause {
    let needs = cause.fields.contains_key("request") || cause.fields.contains_key("selector");
    let is_bare = needs || matches!(cause.code, Code::TaintNotTolerated | Code::UndeclaredTaintExists);
    if is_bare { cause.reworded(|why| format!("it {why}")) } else { cause }
}
