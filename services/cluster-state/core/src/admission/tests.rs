use rand::SeedableRng;
use rand::rngs::StdRng;
use tenon_engine::testing::{bound_pod, pod, pool, shape};
use tenon_model::*;

use super::checks::{Demand, Tally};
use super::ledger::Ledger;
use super::work::{NotAccepted, Work};
use crate::effect::WorkKind;
use crate::memory::health::Health;
use crate::memory::unwritten::Unwritten;
use crate::settings::Settings;
use crate::step::Outcome;
use crate::testing::Bench;

fn with_pool(edit: impl FnOnce(&mut NodePool)) -> Bench {
    let (mut bench, mut pool) = (Bench::new(), NodePool { consolidate_after: Some(Default::default()), ..pool("p") });
    edit(&mut pool);
    bench.state.insert(Object::NodePool(pool.into()));
    bench.add_pod(pod("web", shape("web", 100, 1)));
    bench
}

fn launch() -> Launch {
    let (pods, max_capacity) =
        (vec![pod("web", shape("web", 100, 1)).reference()], [(CPU, 4000)].into_iter().collect());
    Launch { pool: "p".into(), pods, max_capacity, ..Launch::default() }
}

fn removal(claim: &str, launches: usize) -> Move {
    let removals = vec![Removal { claim: claim.into(), claim_uid: claim.into(), ..Removal::default() }];
    Move { reason: Reason::Underutilized, removals, launches: vec![launch(); launches], ..Move::default() }
}

/// Why each launch is dropped, if each is of a commit of its own and none has been written.
fn launches(bench: &Bench, all: &[Launch]) -> Vec<Option<Code>> {
    let (mut random, mut health, mut unwritten) = (StdRng::seed_from_u64(0), Health::default(), Unwritten::default());
    let demand = Demand::new(&bench.state, false, [].into_iter());
    let admit = |it| demand.admit(&mut Ledger::new(&bench.state, &mut random, &mut health, &mut unwritten), it).err();
    all.iter().map(admit).map(|cause| Some(cause?.code)).collect()
}

fn moves(bench: &Bench, health: &mut Health, all: &[Move]) -> Vec<Option<Code>> {
    let (mut random, mut unwritten) = (StdRng::seed_from_u64(0), Unwritten::default());
    let (mut ledger, mut tally) = (Ledger::new(&bench.state, &mut random, health, &mut unwritten), Tally::default());
    all.iter().map(|it| Some(tally.admit(&mut ledger, it).err()?.code)).collect()
}

#[test]
fn claims_that_are_not_written_yet_count_against_limits() {
    let bench = with_pool(|pool| pool.limits.set(CPU, 12_000));
    assert_eq!(launches(&bench, &[launch(), launch()]), [None, Some(Code::LimitReached)]);
}

#[test]
fn a_launch_is_dropped_once_its_pool_has_changed_or_its_pods_are_bound() {
    assert_eq!(launches(&with_pool(|pool| pool.generation = 2), &[launch()]), [Some(Code::OutOfDate)]);
    let mut bench = with_pool(|_| {});
    bench.add_pod(bound_pod("web", "a", shape("web", 100, 1)));
    assert_eq!(launches(&bench, &[launch()]), [Some(Code::NoLongerNeeded)]);
}

#[test]
fn moves_stop_at_the_budget_and_at_a_pod_that_the_plan_does_not_know() {
    let mut bench =
        with_pool(|pool| pool.budgets.push(Budget { size: BudgetSize::Nodes(1), reasons: vec![], window: None }));
    let both = [removal("a", 0), removal("b", 0)];
    assert_eq!(moves(&bench, &mut Health::default(), &both), [None, Some(Code::NodeBudgetSpent)]);
    bench.add_pod(bound_pod("new", "a", shape("new", 100, 1)));
    assert_eq!(moves(&bench, &mut Health::default(), &both), [Some(Code::PodsArriving), None]);
}

#[test]
fn a_pool_in_doubt_tries_one_move_with_all_its_replacements() {
    let (mut bench, mut health) = (with_pool(|_| {}), Health::default());
    bench.step(|cx| health.note(cx, &"p".into(), &"old".into(), Outcome::LaunchFailed("broken".into())));
    assert_eq!(moves(&bench, &mut health, &[removal("a", 1)]), [Some(Code::PoolBackingOff)]);
    bench.wait(30);
    assert_eq!(moves(&bench, &mut health, &[removal("a", 2), removal("b", 1)]), [None, Some(Code::PoolBackingOff)]);
}

#[test]
fn independent_pools_go_to_different_schedulers_and_pods_never_wait_for_a_search() {
    let (mut bench, mut work) = (Bench::new(), Work::default());
    for name in ["p", "q"] {
        bench.state.insert(Object::NodePool(pool(name).into()));
        bench.add_pod(pod(
            name,
            PodShape { node_selector: [(keys::NODE_POOL.into(), name.into())].into(), ..shape(name, 100, 1) },
        ));
    }
    let waiting = ["one", "two"].map(Key::from);
    work.start(bench.state.now);
    let grants: Vec<_> = std::iter::from_fn(|| work.grant(&bench.state, &Settings::default(), &waiting)).collect();
    let told: Vec<_> = grants.iter().map(|it| (it.kind, &*it.scheduler, it.scope.has("p"))).collect();
    use WorkKind::{Disrupt, Provision};
    assert_eq!(
        told,
        [(Provision, "one", true), (Provision, "two", false), (Disrupt, "one", true), (Disrupt, "two", false)]
    );

    let first = &grants[0];
    assert_eq!(work.accept(&first.id, Some(first.sequence - 1)), Err(NotAccepted::TooOld));
    assert!(work.accept(&first.id, Some(first.sequence)).is_ok());
    assert_eq!(work.accept(&first.id, Some(first.sequence)), Err(NotAccepted::NoLease));
    work.finish(first, true, &Plan::default(), bench.state.now);
    bench.wait(1);
    assert_eq!(work.grant(&bench.state, &Settings::default(), &waiting).map(|it| it.kind), Some(Provision));
}
