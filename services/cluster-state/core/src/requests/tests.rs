use tenon_engine::testing::{bound_pod, pod_term, shape};
use tenon_model::{Condition, Finding, PodSet, PodShape, keys};

use super::*;
use crate::effect::{Call, PodSource};
use crate::testing::{Bench, names};

const KEY: &str = "default/job";

/// A request for three pods, which has got the nodes `a` and `b`.
struct Case {
    bench: Bench,
    requests: Requests,
    findings: Findings,
    worker: PodShape,
}

impl Case {
    fn new(worker: PodShape, edit: impl FnOnce(&mut ProvisioningRequest)) -> Self {
        let mut case =
            Self { bench: Bench::new(), requests: Requests::default(), findings: Findings::default(), worker };
        let mut request = ProvisioningRequest {
            key: KEY.into(),
            created: case.bench.state.now,
            class: Some(ProvisioningClass::AtomicScaleUp),
            pod_sets: vec![PodSet { template: "worker".into(), count: 3 }],
            valid_for: ProvisioningRequest::LONGEST_WAIT,
            ..ProvisioningRequest::default()
        };
        edit(&mut request);
        case.bench.state.insert(Object::ProvisioningRequest(request.into()));
        case.step();
        for name in ["a", "b"] {
            case.bench
                .edit_claim(name, |it| drop(it.annotations.insert(keys::PROVISIONING_REQUEST.into(), KEY.into())));
        }
        case
    }

    /// The writes to NodeClaims. A status is stored.
    fn step(&mut self) -> Vec<String> {
        let source = PodSource { shape: Ok(self.worker.clone().into()), replicas: 0, generation: 1 };
        let reply =
            |call: &Call| Ok(if let Call::ReadSource { .. } = call { Some(source.clone()).into() } else { ().into() });
        let calls = self
            .bench
            .answered(reply, |cx| self.requests.step(cx, &KEY.into(), &mut self.findings, &Health::default()));
        for call in &calls {
            if let Call::Patch {
                object: Object::ProvisioningRequest(it),
                patch: Patch::Status { conditions, .. },
                ..
            } = call
            {
                let request = ProvisioningRequest { conditions: conditions.clone(), ..ProvisioningRequest::clone(it) };
                self.bench.state.insert(Object::ProvisioningRequest(request.into()));
            }
        }
        names(&calls).into_iter().filter(|name| name.contains("NodeClaim")).collect()
    }

    fn find(&mut self, fault: Option<Cause>) -> Vec<String> {
        let finding =
            Finding { kind: Kind::ProvisioningRequest, key: KEY.into(), generation: self.requests.last_try, fault };
        self.bench.step(|cx| self.findings.note(cx, &[finding]));
        self.step()
    }

    fn lose_nodes(&mut self) {
        ["a", "b"].into_iter().for_each(|name| self.bench.state.remove(Kind::NodeClaim, &name.into()));
    }

    fn condition(&self, kind: &str) -> Condition {
        self.bench.state.cluster.requests[KEY].conditions.get(kind).cloned().unwrap_or_default()
    }

    fn room(&self) -> Option<&PodShape> {
        self.bench.state.cluster.headroom_of(KEY).next().map(|room| &*room.shape)
    }
}

fn refusal() -> Option<Cause> {
    Some(cause!(CapacityIsNotFound, "Sold out"))
}

#[test]
fn a_failed_try_gives_back_what_nothing_else_uses_and_pauses() {
    let mut case = Case::new(shape("job", 100, 1), |_| {});
    case.bench.add_pod(bound_pod("guest", "b", shape("guest", 100, 1)));
    assert_eq!(case.find(refusal()), ["delete NodeClaim a", "patch NodeClaim b"]);
    assert!(case.condition(PROVISIONED).message.starts_with("Sold out. The 2 nodes"));
    case.lose_nodes();
    for (seconds, is_tried) in [(59, false), (1, true)] {
        case.bench.wait(seconds);
        case.step();
        assert_eq!(case.room().is_some(), is_tried);
    }
}

#[test]
fn pods_that_need_one_zone_try_the_next_without_a_pause() {
    let zonal = PodShape { affinity: vec![pod_term(keys::ZONE, "job")], ..shape("job", 100, 1) };
    let mut case = Case::new(zonal, |request| request.no_retry = true);
    assert_eq!(case.find(refusal()), ["delete NodeClaim a", "delete NodeClaim b"]);
    case.lose_nodes();
    case.step();
    assert_eq!(case.room().unwrap().node_affinity[0].labels[0].to_string(), "topology.kubernetes.io/zone NotIn [a]");

    case.find(refusal());
    assert_eq!(case.condition(FAILED).status, Status::True);
}

#[test]
fn a_booking_ends_after_ten_minutes_or_when_its_pods_have_come() {
    for pods_come in [false, true] {
        let mut case = Case::new(shape("job", 100, 1), |_| {});
        case.find(None);
        assert_eq!(case.step(), ["patch NodeClaim a", "patch NodeClaim b"]);
        case.bench.wait(599);
        case.step();
        assert_eq!(
            [PROVISIONED, BOOKING_EXPIRED].map(|kind| case.condition(kind).status),
            [Status::True, Status::Unknown]
        );

        let consumer = PodShape { provisioning_request: Some(KEY.into()), ..shape("job", 100, 1) };
        (0..3)
            .filter(|_| pods_come)
            .for_each(|at| case.bench.add_pod(bound_pod(&format!("job-{at}"), "a", consumer.clone())));
        case.bench.wait(u64::from(!pods_come));
        case.step();
        case.step();
        assert_eq!((case.condition(BOOKING_EXPIRED).status, case.room()), (Status::True, None));
    }
}

#[test]
fn the_nodes_of_a_request_that_expires_or_is_deleted_are_given_back() {
    for is_deleted in [false, true] {
        let mut case = Case::new(shape("job", 100, 1), |request| request.valid_for = Duration::from_secs(30));
        if is_deleted {
            case.bench.state.remove(Kind::ProvisioningRequest, &KEY.into());
        }
        case.bench.wait(30);
        case.step();
        case.step();
        assert_eq!(
            (case.step(), case.room()),
            (vec!["delete NodeClaim a".to_owned(), "delete NodeClaim b".to_owned()], None)
        );
    }
}
