//! What a user can do about each of the reasons that Tenon gives.

/// The first row with a phrase that the reason contains applies, so those that may quote others' words or
/// labels come first.
const REMEDIES: &[(&[&str], &str)] = &[
    (
        &["kube-scheduler refused", "rule that tenon cannot see"],
        "Find the rule in kube-scheduler's profile, extenders or plugins. Repeat it in the pod's nodeSelector or affinity, \
         or give a pool's nodes what it asks for. An edit of the pool is tried at once.",
    ),
    (
        &["is backing off", "last machines failed", "launches no replacement before"],
        "Mend the cause of the failures. Tenon tries one machine after each pause, and at once when the pool or its node \
         class is edited.",
    ),
    (
        &["buys nothing more for it"],
        "Find out why the pod did not run on that machine: tenon explain nodeclaim NAME. Tenon tries another after each \
         pause, and at once when the pool or its node class is edited.",
    ),
    (
        &["does not declare it"],
        "Have the taint removed from new nodes, or add it to the pool's taints or startupTaints.",
    ),
    (
        &["no owner that would recreate", "would lose its work", "not safe to evict"],
        "Wait for the pod to end, or annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true.",
    ),
    (&["sets nodename"], "Take nodeName out of the template. A nodeSelector lets the pod move."),
    (&["successor could come back"], "Narrow the pod's tolerations to the taints that it needs."),
    (&["could not replace pod"], "Mend what keeps its owner from creating pods."),
    (&["gate staticcapacity"], "Start cluster-state with --feature-gates StaticCapacity=true."),
    (
        &["tenon.dev/delete-first"],
        "Raise limits.nodes above replicas, or annotate the pool tenon.dev/delete-first=true so that a node goes before \
         its replacement comes.",
    ),
    (
        &["none is repaired"],
        "Look for a cause that the nodes share, such as the network. Delete a NodeClaim to replace its machine anyway.",
    ),
    (
        &["was expected"],
        "Correct the provider's catalogue or the NodeOverlay, since pods are packed by what they promise.",
    ),
    (&["has the same weight"], "Give the two overlays different weights, or requirements that do not overlap."),
    (&["in the namespace"], "Create what the buffer names, or correct the name."),
    (&["room for capacitybuffer"], "Shrink the CapacityBuffer, if you want less room kept free."),
    (&["does not tolerate"], "Add a toleration to the pod, or add a pool without that taint."),
    (&["; pool ", "which no new node"], "Change the pod's selector, or let a pool's labels or requirements meet it."),
    (
        &["quota", "limitexceeded"],
        "Raise the quota with your cloud, or add a pool that draws on another. Tenon retries by itself.",
    ),
    (&["unavailable"], "Allow more instance types, zones or capacity types, so that there are others to fall back on."),
    (&["is invalid", "this is mended", "mended first"], "Correct the field that is named."),
    (&["which is not ready", "is not ready ("], "Mend the node class. Its status has the details."),
    (&["no provider has"], "See that the node class exists, and that its provider is running and given in --provider."),
    (&["there is no nodepool"], "Create a NodePool."),
    (&["(limits.", "the limits of pool"], "Raise the pool's limits, or scale other workloads down."),
    (&["neither the pool's taints"], "Add the taint to the pool's startupTaints."),
    (&["the largest type", "no type in pool"], "Request less, or let a pool use types that have it."),
    (&["no instance type meets", "(minvalues)"], "Widen the pool's requirements."),
    (&["reservations of pool"], "Enlarge the reservation, or let the pool use spot or on-demand capacity."),
    (
        &["maxskew", "anti-affinity", "must share a", "topology spread", "topology label"],
        "Let a pool launch in more domains, or loosen the pod's spread or affinity.",
    ),
    (&["persistentvolume", "storageclass"], "Mend the volume claim or its StorageClass."),
    (&["two poddisruptionbudgets"], "Narrow the selectors, so that only one PodDisruptionBudget covers the pod."),
    (&["poddisruptionbudget", "disruption budget."], "Get more replicas Ready, or loosen the PodDisruptionBudget."),
    (
        &["karpenter.sh/do-not-disrupt"],
        "Remove the annotation karpenter.sh/do-not-disrupt, or wait for the pod to end.",
    ),
    (
        &["max-disruptions-per-hour"],
        "Wait for the hour to pass, or raise tenon.dev/max-disruptions-per-hour on the pool.",
    ),
    (
        &["disruption budgets of pool"],
        "Wait for other nodes to finish or for the schedule to open, or raise the pool's budgets.",
    ),
    (&["consolidateafter: never"], "Give the pool a consolidateAfter."),
    (&["(consolidationpolicy)"], "Set the pool's consolidationPolicy to WhenEmptyOrUnderutilized."),
    (&["(consolidateafter)"], "Wait, or shorten the pool's consolidateAfter."),
    (&["spottospotconsolidation"], "Start the scheduler with --feature-gates SpotToSpotConsolidation=true."),
    (
        &["only ready replica", "waits until the other pods", "the pods before it are ready"],
        "Get another replica Ready.",
    ),
    (&["volumes to detach"], "See that the volume's CSI driver is running."),
];

pub(super) fn remedy(reason: &str) -> Option<&'static str> {
    let reason = reason.to_lowercase();
    REMEDIES.iter().find(|(phrases, _)| phrases.iter().any(|phrase| reason.contains(phrase))).map(|(_, remedy)| *remedy)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tenon_engine::testing::*;
    use tenon_model::*;

    use super::*;
    use crate::inspect::explain::pod::by_pool;

    /// The phrases are the engine's, so they are checked against it.
    #[test]
    fn the_engines_reasons_for_a_pod_each_get_their_remedy() {
        let edited = |name: &str, edit: fn(&mut NodePool)| {
            let mut pool = pool(name);
            edit(&mut pool);
            pool
        };
        let pools = [
            edited("a", |it| it.spec.taints.push(Taint::new("quota", Effect::NoSchedule))),
            edited("b", |it| it.limits.set(CPU, 1000)),
            edited("c", |it| it.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["S"]))),
            edited("d", |it| it.spec.requirements.push(one_of(keys::ZONE, &["b"]))),
            edited("e", |it| it.spec.requirements.push(one_of(keys::INSTANCE_TYPE, &["none"]))),
            pool("f"),
            pool("g"),
            pool("h"),
            edited("i", |it| it.invalid = Some("weight".into())),
        ];
        let mut scenario = Scenario::new(vec![instance_type("S", 2, 8, 0.1), instance_type("L", 8, 32, 0.4)], pools);
        let (until, message) = (jiff::Timestamp::MAX, "Over quota. Sorry".to_owned());
        let scope = vec![one_of(keys::INSTANCE_TYPE, &["L"])];
        let workload = "default/ReplicaSet/web".into();
        for object in [
            Object::Closure(
                Closure { node_class: node_class(), scope, until, message: message.clone(), key: "k".into() }.into(),
            ),
            Object::Refusal(Refusal { workload, pools: vec!["g".into()], ..Refusal::default() }.into()),
            Object::Backoff(Backoff { pool: "h".into(), until, message }.into()),
        ] {
            scenario.cluster.insert(object);
        }
        scenario.add_pods("web", 1, PodShape { node_selector: labels([(keys::ZONE, "a")]), ..shape("web", 4000, 1) });
        let starts = |scenario: &Scenario| -> Vec<_> {
            by_pool(&scenario.provision().unschedulable[0].reason)
                .iter()
                .map(|part| &remedy(part).unwrap()[..12])
                .collect()
        };
        let expected = [
            "Raise the qu",
            "Request less",
            "Raise the qu",
            "Find the rul",
            "Mend the cau",
            "Correct the ",
            "Add a tolera",
            "Change the p",
            "Widen the po",
        ];
        assert_eq!(starts(&scenario), expected);

        scenario.cluster.closures.clear();
        scenario.cluster.remove(Kind::NodePool, "f");
        assert_eq!(starts(&scenario)[0], "Raise the po");
    }

    #[test]
    fn the_engines_reasons_for_a_node_each_get_their_remedy() {
        let after = |name, seconds| NodePool { consolidate_after: Some(Duration::from_secs(seconds)), ..pool(name) };
        let none = vec![Budget { size: BudgetSize::Nodes(0), reasons: vec![], window: None }];
        let pools = [
            pool("a"),
            after("b", 3600),
            NodePool { consolidation_policy: ConsolidationPolicy::WhenEmpty, ..after("c", 0) },
            NodePool { budgets: none, ..after("d", 0) },
            after("e", 0),
        ];
        let mut scenario = Scenario::new(vec![instance_type("L", 8, 32, 0.4)], pools);
        ["a", "b", "c", "d", "e"].into_iter().for_each(|name| scenario.add_node(name, "L", "a", Some(name)));
        scenario.add_pod(bound_pod("c", "c", shape("c", 100, 1)));
        scenario.add_pod(bound_pod("e", "e", PodShape { do_not_disrupt: DoNotDisrupt::Always, ..shape("e", 100, 1) }));
        scenario.wait(60);
        let starts: Vec<_> = scenario.disrupt().kept.iter().map(|kept| &remedy(&kept.message).unwrap()[..10]).collect();
        assert_eq!(starts, ["Give the p", "Wait, or s", "Set the po", "Wait for o", "Remove the"]);
    }
}
