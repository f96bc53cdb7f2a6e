//! What must hold after every change, whatever the faults.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use tenon_model::{CPU, keys, quantity};
use tenon_tests::{Change, Json, View};

use crate::scenario::{BUDGET, NODE_MILLICORES, NODES};

/// What the scenario has done that the invariants must know of.
#[derive(Default)]
pub struct Licence {
    /// The Nodes that must go, whatever the budget.
    pub doomed: HashSet<String>,
    /// The pod that is annotated `do-not-disrupt`.
    pub protected: Option<String>,
    /// How many leaders were deposed while they were writing. Each may finish the commit that it had begun.
    pub late_commits: usize,
}

/// The first thing that went wrong, with the cluster as it was then.
pub fn check(view: &View, licence: &Licence) -> Result<(), String> {
    let (mut verdict, mut checker) = (Ok(()), Checker { licence, machines: HashMap::new(), ended: HashSet::new() });
    view.replay_changes(|change, past| {
        if verdict.is_ok() {
            verdict = checker.after(change, past).map_err(|broken| format!("{broken}. Then:\n{}", past.summary()));
        }
    });
    verdict
}

struct Checker<'a> {
    licence: &'a Licence,
    /// The UID of each claim's Node, by the claim's.
    machines: HashMap<String, Value>,
    /// The names of the claims and Nodes whose end has been judged.
    ended: HashSet<String>,
}

impl Checker<'_> {
    fn after(&mut self, change: &Change, view: &View) -> Result<(), String> {
        let object = &*change.object;
        let is_going = change.gone || object.is_deleted();
        match change.kind {
            "Node" => {
                self.one_machine_for_each_claim(object)?;
                let stopped = change.gone || !object.annotation("tenon.dev/kwok-terminated").is_empty();
                if stopped && self.ended.insert(object.name().into()) {
                    was_drained(object, view)?;
                }
                Ok(())
            }
            "NodeClaim" => {
                if is_going && self.ended.insert(object.name().into()) {
                    self.had_a_reason_to_go(object)?;
                }
                one_claim_for_each_machine(view)?;
                self.limit_holds(view)?;
                self.budget_holds(view)
            }
            "Pod" if is_going && self.licence.protected.as_deref() == Some(object.name()) => {
                Err(format!("the protected pod {} was evicted", object.name()))
            }
            _ => Ok(()),
        }
    }

    fn one_machine_for_each_claim(&mut self, node: &Value) -> Result<(), String> {
        let facts: Value = serde_json::from_str(node.annotation("tenon.dev/kwok-machine")).unwrap();
        let uid = &node["metadata"]["uid"];
        let first = self.machines.entry(facts["claimUid"].to_string()).or_insert_with(|| uid.clone());
        require(first == uid, || format!("{} is its claim's second machine", node.name()))
    }

    fn had_a_reason_to_go(&self, claim: &Value) -> Result<(), String> {
        let is_meant = claim.is("DisruptionReason") || self.licence.doomed.contains(claim.node_name());
        require(is_meant || !claim.is("Initialized"), || format!("the live {} was deleted by mistake", claim.name()))
    }

    fn limit_holds(&self, view: &View) -> Result<(), String> {
        let Some(limit) = view.all("NodePool").first().and_then(|pool| pool["spec"]["limits"][CPU].as_str()) else {
            return Ok(());
        };
        let allowed =
            (quantity::parse(CPU, limit).unwrap() / NODE_MILLICORES) as usize + NODES * self.licence.late_commits;
        let staying = view.claims().iter().filter(|claim| !claim.is_deleted()).count();
        require(staying <= allowed, || format!("there are {staying} claims, over the limit of {limit} CPUs"))
    }

    fn budget_holds(&self, view: &View) -> Result<(), String> {
        let counts = |claim: &&&Value| claim.is("DisruptionReason") && !claim.is("InstanceTerminating");
        let disrupted = view.claims().iter().filter(counts).count();
        require(disrupted <= BUDGET * (1 + self.licence.late_commits), || {
            format!("{disrupted} nodes are being disrupted, over the budget of {BUDGET}")
        })
    }
}

fn was_drained(node: &Value, view: &View) -> Result<(), String> {
    let running = view.all("Pod").into_iter().find(|pod| pod.node_name() == node.name() && !pod.is_deleted());
    running.map_or(Ok(()), |pod| Err(format!("the machine {} was stopped under the pod {}", node.name(), pod.name())))
}

fn one_claim_for_each_machine(view: &View) -> Result<(), String> {
    let mut seen = HashSet::new();
    let shared = view
        .claims()
        .into_iter()
        .filter_map(|claim| claim["status"]["providerID"].as_str())
        .find(|id| !seen.insert(*id));
    shared.map_or(Ok(()), |id| Err(format!("two claims have the machine {id}")))
}

/// Nothing is under way, and nothing is left of what was.
pub fn is_at_rest(view: &View) -> bool {
    let is_marked = |node: &&Value| {
        node.is_deleted()
            || node["spec"]["unschedulable"] == true
            || [keys::DISRUPTED_TAINT, keys::SAVED_TAINT].iter().any(|taint| node.has_taint(taint))
    };
    view.is_steady()
        && !view.nodes().iter().any(is_marked)
        && view.claims().iter().all(|claim| claim.annotation(keys::DISRUPTION).is_empty())
        && view.all("Pod").iter().all(|pod| !pod.is_deleted())
}

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(otherwise()) }
}
