//! What a user can do about each of the reasons that Tenon gives.

use tenon_model::Code;

pub(super) fn remedy(code: Code) -> Option<&'static str> {
    use Code::*;
    Some(match code {
        SchedulerRejected => {
            "Find the rule in kube-scheduler's profile, extenders or plugins. Repeat it in the pod's nodeSelector or \
             affinity, or give a pool's nodes what it asks for. An edit of the pool is tried at once."
        }
        PoolBackingOff => {
            "Mend the cause of the failures. Tenon tries one machine after each pause, and at once when the pool or \
             its node class is edited."
        }
        PurchaseBraked => {
            "Find out why the pod did not run on that machine: tenon explain nodeclaim NAME. Tenon tries another after \
             each pause, and at once when the pool or its node class is edited."
        }
        UndeclaredTaintExists => {
            "Have the taint removed from new nodes, or add it to the pool's taints or startupTaints."
        }
        NoOwner | RunsToCompletion | NotSafeToEvict => {
            "Wait for the pod to end, or annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true."
        }
        TemplateNamesNode => "Take nodeName out of the template. A nodeSelector lets the pod move.",
        TemplateChanged => "Delete the pod once a node can run its successor, or undo the edit of the template.",
        ToleratesDisruption => "Narrow the pod's tolerations to the taints that it needs.",
        SuccessorFailed => "Mend what keeps its owner from creating pods, or the pods from starting.",
        NoRoomForReplacement => {
            "Raise limits.nodes above replicas, or annotate the pool tenon.dev/delete-first=true so that a node goes \
             before its replacement comes."
        }
        NodeRepairBlocked => {
            "Look for a cause that the nodes share, such as the network. Delete a NodeClaim to replace its machine anyway."
        }
        ConsistencyCheckFailed => {
            "Correct the provider's catalogue or the NodeOverlay, since pods are packed by what they promise."
        }
        Conflict => "Give the two overlays different weights, or requirements that do not overlap.",
        PodTemplateNotFound | ScalableRefNotFound => "Create what the buffer or request names, or correct the name.",
        HoldsBuffer => "Shrink the CapacityBuffer, if you want less room kept free.",
        HoldsSpareRoom => "Lower tenon.dev/eviction-cost on the pool, if its pods may wait for nodes more often.",
        HoldsOnDemand => "Lower tenon.dev/min-on-demand on the pool, if more of it may run on spot.",
        Prepaid => "Correct the Commitment, if this cluster has less of it than it says.",
        TaintNotTolerated => "Add a toleration to the pod, or add a pool without that taint.",
        SelectorNotMet => "Change the pod's selector, or let a pool's labels or requirements meet it.",
        OfferingsUnavailable => {
            "Allow more instance types, zones or capacity types, so that there are others to fall back on. Raise the \
             quota, if the cloud names one. Tenon retries by itself."
        }
        PoolInvalid | InvalidObject | RuntimeValidation => {
            "Correct the field that is named, or turn on the feature gate that it needs."
        }
        NodeClassNotReady => "Mend the node class. Its status has the details.",
        NoProvider => "See that the node class exists, and that its provider is running and given in --provider.",
        NoNodePool => "Create a NodePool.",
        LimitReached => "Raise the pool's limits, or scale other workloads down.",
        PodTooLarge => "Request less, or let a pool use types that have it.",
        NoInstanceType | MinValuesNotMet => "Widen the pool's requirements.",
        ReservationsUsedUp => "Enlarge the reservation, or let the pool use spot or on-demand capacity.",
        TopologyNotMet => "Let a pool launch in more domains, or loosen the pod's spread or affinity.",
        VolumeUnusable => "Mend the volume claim or its StorageClass.",
        ResourceClaimUnusable => "Create or mend the claim, its template or its DeviceClass.",
        DeviceSelectorInvalid => "Correct or simplify the CEL expression, in the claim or in its DeviceClass.",
        DevicesNotOffered => "Ask for fewer or other devices, or let a pool use types that have them.",
        AwaitingProvisioningRequest => "See what the request waits for: tenon explain provisioningrequest NAME.",
        HoldsBooking => "Wait: a booking ends when its pods have come, or after 10 minutes.",
        CapacityIsNotFound => {
            "Raise the limit or quota that is named, allow more instance types or zones, or ask for fewer pods."
        }
        TwoDisruptionBudgets => "Narrow the selectors, so that only one PodDisruptionBudget covers the pod.",
        DisruptionBudgetSpent => "Get more replicas Ready, or loosen the PodDisruptionBudget.",
        DoNotDisrupt => "Remove the annotation karpenter.sh/do-not-disrupt, or wait for the pod to end.",
        HourlyCapReached => "Wait for the hour to pass, or raise tenon.dev/max-disruptions-per-hour on the pool.",
        NodeBudgetSpent => "Wait for other nodes to finish or for the schedule to open, or raise the pool's budgets.",
        ConsolidationDisabled => "Give the pool a consolidateAfter.",
        OnlyWhenEmpty => "Set the pool's consolidationPolicy to WhenEmptyOrUnderutilized.",
        NotSettled => "Wait, or shorten the pool's consolidateAfter.",
        SpotToSpotRestricted => {
            "Start the scheduler with --feature-gates SpotToSpotConsolidation=true, and allow more types."
        }
        ReplicasNotReady => "Get another replica Ready.",
        AwaitingVolumeDetachment => "See that the volume's CSI driver is running.",
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tenon_engine::testing::*;
    use tenon_model::*;

    use super::*;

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
            Object::UnavailableOffering(
                UnavailableOffering {
                    node_class: node_class(),
                    scope,
                    until,
                    message: message.clone(),
                    key: "k".into(),
                    last_resort: false,
                }
                .into(),
            ),
            Object::SchedulerRejection(
                SchedulerRejection { workload, pools: vec!["g".into()], ..SchedulerRejection::default() }.into(),
            ),
            Object::Backoff(Backoff { pool: "h".into(), until, message }.into()),
        ] {
            scenario.cluster.insert(object);
        }
        scenario.add_pods("web", 1, PodShape { node_selector: labels([(keys::ZONE, "a")]), ..shape("web", 4000, 1) });
        let starts = |scenario: &Scenario| -> Vec<_> {
            scenario.provision().unschedulable[0]
                .causes
                .iter()
                .map(|cause| &remedy(cause.code).unwrap()[..12])
                .collect()
        };
        let expected = [
            "Allow more i",
            "Request less",
            "Allow more i",
            "Find the rul",
            "Mend the cau",
            "Correct the ",
            "Add a tolera",
            "Change the p",
            "Widen the po",
        ];
        assert_eq!(starts(&scenario), expected);

        scenario.cluster.unavailable_offerings.clear();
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
        let starts: Vec<_> =
            scenario.disrupt().kept.iter().map(|kept| &remedy(kept.cause.code).unwrap()[..10]).collect();
        assert_eq!(starts, ["Give the p", "Wait, or s", "Set the po", "Wait for o", "Remove the"]);
    }
}
