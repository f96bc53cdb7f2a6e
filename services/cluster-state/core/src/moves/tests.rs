use tenon_engine::testing::{bound_pod, shape};
use tenon_model::conditions::DRIFTED;
use tenon_model::{DoNotDisrupt, PodShape, keys};

use super::Moves;
use crate::effect::{Call, Error, Patch};
use crate::evacuation::Evacuation;
use crate::memory::unwritten::Unwritten;
use crate::testing::{Bench, names};

fn step(bench: &mut Bench, refuses_nodes: bool) -> Vec<Call> {
    let (mut moves, mut evacuation, mut unwritten) = <(Moves, Evacuation, Unwritten)>::default();
    let reply = |call: &Call| match call {
        Call::Patch { patch: Patch::Node(_), .. } if refuses_nodes => {
            Err(Error::Api { operation: String::new(), code: 403, reason: String::new(), message: String::new() })
        }
        _ => Ok(().into()),
    };
    bench.answered(reply, |cx| moves.step(cx, &"a".into(), &mut evacuation, &mut unwritten))
}

fn is_rolled_back(calls: &[Call]) -> bool {
    let Some(Call::Patch { patch: Patch::Metadata(patch), .. }) = calls.last() else { return false };
    patch.annotations.get(keys::DISRUPTION) == Some(&None) && patch.annotations[keys::RETRY_AFTER].is_some()
}

fn moving(replacements: &[&str]) -> Bench {
    let mut bench = Bench::new();
    bench.begin_move("a", replacements);
    bench
}

#[test]
fn a_node_goes_once_its_replacement_is_ready_and_a_fresh_list_shows_it_empty() {
    let mut bench = moving(&["b"]);
    assert_eq!(names(&step(&mut bench, false))[..2], ["list PodsOn(\"a\")", "delete NodeClaim a"]);
    bench.add_pod(bound_pod("web", "a", shape("web", 100, 1)));
    assert!(step(&mut bench, false).is_empty());
}

#[test]
fn a_replacement_is_waited_for_ten_minutes() {
    let mut bench = moving(&["b"]);
    bench.edit_claim("b", |claim| claim.status.conditions.0.clear());
    bench.wait(599);
    assert!(step(&mut bench, false).is_empty());
    bench.wait(1);
    assert!(is_rolled_back(&step(&mut bench, false)));
}

#[test]
fn a_move_is_rolled_back_when_what_it_rests_on_has_gone() {
    assert!(is_rolled_back(&step(&mut moving(&["never-made"]), false)));

    let mut mended = moving(&[]);
    mended.edit_claim("a", |claim| claim.status.conditions.0.retain(|it| it.kind != DRIFTED));
    assert!(is_rolled_back(&step(&mut mended, false)));

    let mut protected = moving(&[]);
    protected.add_pod(bound_pod("web", "a", PodShape { do_not_disrupt: DoNotDisrupt::Always, ..shape("web", 100, 1) }));
    assert!(is_rolled_back(&step(&mut protected, false)));
}

#[test]
fn a_taint_that_the_last_leader_lifted_is_put_back_or_the_move_ends() {
    let mut bench = moving(&[]);
    bench.edit_node("a", |node| node.taints.clear());
    assert_eq!(names(&step(&mut bench, false)), ["patch Node a", "list PodsOn(\"a\")"]);
    assert!(is_rolled_back(&step(&mut bench, true)));
}
