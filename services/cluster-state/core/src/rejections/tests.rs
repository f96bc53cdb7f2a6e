//! The whole of it on a clock that the tests turn, with plans made by hand.

use std::sync::Arc;

use jiff::Timestamp;
use tenon_model::conditions::INITIALIZED;
use tenon_model::*;

use super::Rejections;
use crate::effect::Call;
use crate::state::{Change, State};
use crate::testing::drive;

#[derive(Default)]
struct Bench {
    state: State,
    memory: Rejections,
    plan: Plan,
    second: i64,
}

fn shape(app: &str) -> PodShape {
    let owner = Some(Owner { kind: "ReplicaSet".into(), name: app.into() });
    PodShape { namespace: "n".into(), labels: [("app".into(), app.into())].into(), owner, ..PodShape::default() }
}

fn reference(name: &str) -> PodRef {
    PodRef { key: format!("n/{name}").into(), uid: name.into() }
}

impl Bench {
    /// With the node `old`, of the pool `p`, and the pending pod `web-0` planned for it.
    fn new() -> Self {
        let mut bench = Self::default();
        bench.state.insert(Object::NodePool(Arc::new(NodePool { name: "p".into(), ..NodePool::default() })));
        bench.add_node("old");
        bench.second = 1000;
        bench.add_pod("web-0", shape("web"), true);
        bench.place("web-0", "old");
        bench
    }

    fn now(&self) -> Timestamp {
        Timestamp::from_second(self.second).unwrap()
    }

    fn add_node(&mut self, name: &str) {
        let (created, labels) = (self.now(), Labels::from([(keys::NODE_POOL.into(), "p".into())]));
        let ready =
            Condition { kind: INITIALIZED.into(), status: Status::True, since: created, ..Condition::default() };
        let status =
            ClaimStatus { provider_id: name.into(), conditions: Conditions(vec![ready]), ..Default::default() };
        let claim = NodeClaim { name: name.into(), created, labels, status, ..NodeClaim::default() };
        let node = Node { name: name.into(), provider_id: name.into(), ready: true, ..Node::default() };
        self.state.insert(Object::NodeClaim(claim.into()));
        self.state.insert(Object::Node(node.into()));
    }

    fn add_pod(&mut self, name: &str, shape: PodShape, unschedulable: bool) {
        let PodRef { key, uid } = reference(name);
        let pod = Pod { key, uid, created: self.now(), unschedulable, shape: shape.into(), ..Pod::default() };
        self.state.insert(Object::Pod(pod.into()));
    }

    fn bind(&mut self, name: &str, node: &str) {
        let key = reference(name).key;
        let old = self.state.cluster.pods[&key].clone();
        let new = Object::Pod(Arc::new(Pod { node_name: Some(node.into()), ..Pod::clone(&old) }));
        self.state.insert(new.clone());
        self.memory.observe(
            &Change { kind: Kind::Pod, key, old: Some(Object::Pod(old)), new: Some(new), pending_alike: 0 },
            self.now(),
        );
    }

    fn place(&mut self, pod: &str, node: &str) {
        let placement =
            Placement { node: Some(node.into()), claim: Some(node.into()), pods: vec![reference(pod)], slots: vec![] };
        self.plan = Plan { placements: vec![placement], ..Plan::default() };
    }

    fn strand(&mut self, pod: &str) {
        let unschedulable = vec![Unschedulable { pods: vec![reference(pod)], ..Unschedulable::default() }];
        self.plan = Plan { unschedulable, ..Plan::default() };
    }

    fn run(&mut self, seconds: i64) -> Option<Arc<SchedulerRejection>> {
        for _ in 0..seconds {
            self.second += 1;
            (self.state.now, self.state.is_live) = (self.now(), true);
            drive(
                &mut self.state,
                &crate::Settings::default(),
                |_| Ok(().into()),
                |cx| {
                    self.memory.planned(cx, self.plan.clone().into());
                    Ok(())
                },
            );
            let says_no = |call: &Call| {
                Ok(if let Call::ReadSchedulerMessage(_) = call { Some("no".to_owned()).into() } else { ().into() })
            };
            drive(&mut self.state, &crate::Settings::default(), says_no, |cx| self.memory.step(cx));
        }
        self.state.cluster.rejections.get("n/ReplicaSet/web").cloned()
    }

    /// Launches a node whenever the refusal allows it, and returns the seconds at which it did.
    fn launch_in_vain(&mut self, seconds: i64, keep_nodes: bool) -> Vec<i64> {
        let (start, mut launches) = (self.second, vec![]);
        while self.second < start + seconds {
            let pod = self.state.cluster.pods["n/web-0"].clone();
            if self.run(1).is_none_or(|refusal| !refusal.pools_closed_to(&pod).is_empty()) {
                self.strand("web-0");
                continue;
            }
            launches.push(self.second - start);
            let name = format!("new-{}", launches.len());
            self.add_node(&name);
            self.place("web-0", &name);
            self.run(35);
            if !keep_nodes {
                self.state.remove(Kind::NodeClaim, &name.into());
            }
        }
        launches
    }
}

#[test]
fn an_old_node_is_given_up_and_its_pool_is_not() {
    let mut bench = Bench::new();
    assert_eq!(bench.run(25), None);
    let refusal = bench.run(10).unwrap();
    assert_eq!((&refusal.nodes[..], &refusal.pools[..]), (&[Key::from("old")][..], &[][..]));

    bench.add_node("new");
    assert!(!refusal.covers(&bench.state.node("new").unwrap(), bench.state.claim("new").as_deref()));
    bench.bind("web-0", "new");
    assert!(bench.run(3600).is_some(), "consolidation must not send it back");
    assert_eq!(bench.run(6 * 3600), None);
}

#[test]
fn a_late_binding_ends_the_case() {
    let mut bench = Bench::new();
    assert!(bench.run(35).is_some());
    bench.bind("web-0", "old");
    assert_eq!(bench.run(1), None);
}

#[test]
fn a_backlog_is_waited_out_until_a_newer_pod_overtakes() {
    let mut bench = Bench::new();
    (0..30).for_each(|index| bench.add_pod(&format!("job-{index}"), shape("job"), true));
    for index in 0..30 {
        assert_eq!(bench.run(10), None);
        bench.bind(&format!("job-{index}"), "elsewhere");
    }
    bench.add_pod("urgent", PodShape { priority: 1, ..shape("urgent") }, false);
    bench.bind("urgent", "elsewhere");
    assert_eq!(bench.run(1), None, "a higher priority jumps the queue");
    bench.add_pod("late", shape("late"), false);
    bench.bind("late", "elsewhere");
    assert!(bench.run(1).is_some());
}

#[test]
fn a_scheduler_that_has_stopped_refuses_nothing() {
    let mut bench = Bench::new();
    bench.add_pod("untried", shape("other"), false);
    assert_eq!(bench.run(500), None);
}

#[test]
fn a_pod_may_wait_for_its_volume_or_for_the_rest_of_its_spread() {
    let mut bench = Bench::new();
    let volume = VolumeClaim { key: "n/data".into(), selected_node: Some("old".into()), ..VolumeClaim::default() };
    bench.state.insert(Object::VolumeClaim(volume.into()));
    let pod = Pod { volume_claims: vec!["n/data".into()], ..Pod::clone(&bench.state.cluster.pods["n/web-0"]) };
    bench.state.insert(Object::Pod(pod.into()));
    assert_eq!(bench.run(300), None);

    let selector = Some(vec![Requirement::new("app", Operator::In, ["web"])]);
    let spreading = PodShape { spread: vec![Spread { required: true, selector, ..Spread::default() }], ..shape("web") };
    ["web-0", "web-1"].into_iter().for_each(|name| bench.add_pod(name, spreading.clone(), true));
    bench.plan.placements.push(Placement {
        node: None,
        claim: Some("booting".into()),
        pods: vec![reference("web-1")],
        slots: vec![],
    });
    assert_eq!(bench.run(300), None);
    bench.plan.placements.pop();
    assert!(bench.run(35).is_some());
}

#[test]
fn launches_in_vain_thin_out_and_never_pile_up() {
    let mut bench = Bench::new();
    bench.run(35);
    let launches = bench.launch_in_vain(4 * 3600, false);
    let minutes: Vec<_> = launches.iter().map(|second| second / 60).collect();
    assert_eq!(minutes, [0, 1, 3, 12, 44, 105, 165, 226]);

    let mut bench = Bench::new();
    bench.run(35);
    assert_eq!(bench.launch_in_vain(12 * 3600, true).len(), 4);

    let edited = NodePool { name: "p".into(), generation: 2, ..NodePool::default() };
    bench.state.insert(Object::NodePool(edited.into()));
    assert_eq!(bench.run(1).unwrap().pools, []);
}

#[test]
fn a_pool_stays_open_while_its_new_nodes_take_some_replicas() {
    let mut bench = Bench::new();
    bench.add_pod("web-1", shape("web"), true);
    bench.add_node("new");
    bench.bind("web-1", "new");
    bench.place("web-0", "new");
    assert_eq!(bench.run(35).unwrap().pools, []);
}
