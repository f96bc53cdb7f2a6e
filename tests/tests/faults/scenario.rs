//! What a run asks of Tenon: to grow up to a limit, to replace nodes, and to shrink.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::*;
use tenon_tests::{Json, Role, View};

use crate::plan::Change;
use crate::run::Run;

/// The capacity of the one instance type, which has room for two of the pods.
pub const NODE_MILLICORES: i64 = 2100;
pub const BUDGET: usize = 1;
pub const NODES: usize = 3;
const PODS: usize = 2 * NODES;
const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Where a step must end.
#[derive(Debug, Default)]
pub struct Goal {
    nodes: usize,
    pods: usize,
    /// A node that was bought beyond the limit stays for as long as a pod needs it.
    or_more: bool,
    /// The Nodes that must have gone.
    without: Vec<String>,
}

impl Goal {
    pub fn is_reached(&self, view: &View, app: &str) -> bool {
        let is_right = |count, wanted| count == wanted || (self.or_more && count > wanted);
        is_right(view.nodes().len(), self.nodes)
            && is_right(view.ready(app), self.pods)
            && self.without.iter().all(|node| view.get("Node", node).is_null())
            && crate::invariants::is_at_rest(view)
    }
}

fn limit(nodes: usize) -> Value {
    json!({"limits": {"cpu": format!("{}m", NODE_MILLICORES * nodes as i64)}})
}

impl Run<'_> {
    /// There is one pod more than the limit has room for, so a node too many breaks it.
    pub async fn grow(&mut self) {
        let name = &self.tenant.name.clone();
        let budgets = json!({"disruption": {"budgets": [{"nodes": BUDGET.to_string()}]}});
        let objects = [class(name, &[]), pool(name, merged(limit(NODES), budgets)), pdb(name, 1)];
        self.world().apply(objects.map(|object| self.tenant.own(object))).await;
        self.world().until("the pool is Ready", |view| view.get("NodePool", name).is("Ready")).await;

        let storm = self.begin_storm().await;
        self.world().apply([self.tenant.own(deployment(name, PODS + 1, "900m", &[]))]).await;
        self.ride_out(storm, Goal { nodes: NODES, pods: PODS, or_more: true, without: vec![] }).await;
        self.world().scale(name, PODS).await;
        let full = Goal { nodes: NODES, pods: PODS, ..Goal::default() };
        self.world()
            .until("no pod is pending", |view| view.pods(name).len() == PODS && full.is_reached(view, name))
            .await;
    }

    pub async fn replace(&mut self) {
        let (name, change) = (&self.tenant.name.clone(), self.plan.change);
        let mut nodes = self.world().names("Node");
        if change == Change::Restore {
            self.licence.doomed.extend(nodes.clone());
            self.restore_without_claims().await;
        }

        let storm = self.begin_storm().await;
        if change != Change::Restore {
            let pod = self.a_pod_on(&nodes.remove(0));
            self.world()
                .patch("Pod", &pod, merged(annotated(keys::DO_NOT_DISRUPT, "true"), annotated(DELETION_COST, "1")))
                .await;
            self.licence.protected = Some(pod);
        }
        if let Change::Interruption | Change::NodeDeleted = change {
            nodes.truncate(1);
            self.licence.doomed.extend(nodes.clone());
        }
        // With room for two replacements, only the budget keeps them apart.
        let room = limit(NODES + 2);
        match change {
            Change::PoolDrift => {
                let spec = merged(room, json!({"template": annotated("revision", "2")}));
                self.world().patch("NodePool", name, json!({"spec": spec})).await;
            }
            Change::ImageDrift => {
                self.world().patch("NodePool", name, json!({"spec": room})).await;
                self.world().patch("KWOKNodeClass", name, annotated("tenon.dev/image", "v2")).await;
            }
            Change::Interruption => {
                self.world().patch("Node", &nodes[0], annotated("tenon.dev/fault-interruption", "true")).await;
            }
            Change::NodeDeleted => self.world().delete("Node", &nodes[0]).await,
            Change::Restore => {
                self.tenant.world.services.setup.cluster_state_flags.push("--orphan-brake-percent=100");
                self.restart_cluster_state().await;
            }
        }
        self.ride_out(storm, Goal { nodes: NODES, pods: PODS, or_more: false, without: nodes }).await;
    }

    /// Leaves one pod on every node, of which one then moves, or only one pod.
    pub async fn shrink(&mut self) {
        let name = &self.tenant.name.clone();
        let mut staying: Vec<_> = self.world().names("Node").iter().map(|node| self.a_pod_on(node)).collect();
        staying.sort_by_key(|pod| Some(pod) != self.licence.protected.as_ref());
        staying.truncate(if self.plan.empties { 1 } else { NODES });
        for pod in &staying {
            self.world().patch("Pod", pod, annotated(DELETION_COST, "1")).await;
        }

        let storm = self.begin_storm().await;
        self.world().scale(name, staying.len()).await;
        self.ride_out(storm, Goal { nodes: staying.len().div_ceil(2), pods: staying.len(), ..Goal::default() }).await;
    }

    /// The protected one, if it is there.
    fn a_pod_on(&self, node: &str) -> String {
        self.world().read(|view| {
            let pods = view.all("Pod").into_iter().filter(|pod| pod.node_name() == node).map(Json::name);
            pods.min_by_key(|pod| Some(*pod) != self.licence.protected.as_deref()).expect("every node is full").into()
        })
    }

    /// Kubernetes then deletes the Nodes, whose owners are missing. Tenon must keep them until it is told otherwise.
    async fn restore_without_claims(&mut self) {
        let running = |view: &View| -> BTreeSet<String> {
            view.all("Pod").iter().filter(|pod| !pod.is_deleted()).map(|pod| pod.name().into()).collect()
        };
        let before = self.world().read(running);
        self.tenant.kill(Role::ClusterState);
        self.tenant.erase("NodeClaim").await;
        self.restart_cluster_state().await;
        self.world().until("the Nodes are deleted", |view| view.nodes().iter().all(|node| node.is_deleted())).await;
        self.until_a_replica_reports("tenon_orphan_brake", 0..self.world().services.setup.cluster_states).await;
        let untouched = |view: &View| running(view) == before && view.nodes().len() == NODES;
        self.world().throughout(Duration::from_secs(6), "the brake keeps every node and pod", untouched).await;
    }
}
