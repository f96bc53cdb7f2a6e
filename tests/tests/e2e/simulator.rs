//! Keeps the simulator's model honest: each scenario runs there and on a real control plane, and must end alike.

use std::time::Duration;

use serde_json::{Value, json};
use tenon_engine::testing as model;
use tenon_model::{Budget, BudgetSize, PodShape, keys};
use tenon_simulator::{Count, DisruptionBudget, Happening, Scenario, Workload, WorkloadKind};
use tenon_tests::objects::*;
use tenon_tests::{Json, World};

use crate::setup;

/// A workload runs on one large node. Then its pool is edited.
struct Case {
    name: &'static str,
    kind: WorkloadKind,
    replicas: u32,
    millicores: i64,
    /// Of a Deployment: its strategy is not `Recreate`.
    surges: bool,
    min_available: Option<u32>,
    /// Otherwise the pool comes to allow every type.
    drifts: bool,
}

const CASES: [Case; 4] = {
    use WorkloadKind::{Deployment, StatefulSet};
    let one = Case {
        name: "surging",
        kind: Deployment,
        replicas: 1,
        millicores: 1000,
        surges: true,
        min_available: None,
        drifts: false,
    };
    [
        Case { name: "recreated", surges: false, drifts: true, ..one },
        Case { name: "ordered", kind: StatefulSet, replicas: 3, drifts: true, ..one },
        Case { name: "budgeted", replicas: 3, millicores: 500, surges: false, min_available: Some(2), ..one },
        one,
    ]
};

#[derive(Debug, PartialEq, Eq)]
struct Ending {
    instance_types: Vec<String>,
    machines_bought: u32,
    pods_made: u32,
    least_serving: u32,
}

fn simulated(case: &Case) -> Ending {
    let &Case { name, kind, replicas, millicores, min_available, .. } = case;
    let mut pool = model::pool(name);
    pool.spec.requirements.push(model::one_of(keys::INSTANCE_TYPE, &["L"]));
    pool.budgets.push(Budget { size: BudgetSize::Percent(100), reasons: vec![], window: None });
    pool.consolidate_after = Some(Default::default());
    let (max_surge, max_unavailable) = if case.surges { (1, 0) } else { (0, 1) };
    let workload = Workload {
        name: name.into(),
        kind,
        replicas,
        shape: PodShape { termination_grace_period: Duration::from_secs(30), ..model::shape(name, millicores, 256) },
        max_surge: Count::Pods(max_surge),
        max_unavailable: Count::Pods(max_unavailable),
        budget: min_available.map(|count| DisruptionBudget::MinAvailable(Count::Pods(count))),
        ..Workload::default()
    };
    let scenario = Scenario {
        catalogs: model::catalogs(
            [("S", 2), ("M", 4), ("L", 8)]
                .map(|(name, cpus)| model::instance_type(name, cpus, cpus * 4, cpus as f64 / 20.0))
                .into(),
        ),
        pools: vec![pool],
        workloads: vec![workload],
        schedulers: 1,
        boot: (1, 2),
        script: vec![(60, if case.drifts { Happening::EditPool(0, 1) } else { Happening::LoosenPool(0) })],
        calm: 600,
        ..Scenario::default()
    };
    let outcome = tenon_simulator::run(&scenario, 0);
    assert_eq!(outcome.failure(), None);
    let tenon_simulator::Outcome { instance_types, machines_bought, pods_made, least_serving, .. } = outcome;
    Ending { instance_types, machines_bought, pods_made, least_serving: least_serving[name] }
}

async fn real(whole: &World, case: &Case) -> Ending {
    let (name, replicas) = (case.name, case.replicas as usize);
    let world = whole.part(name).await;
    let kind = if case.kind == WorkloadKind::StatefulSet { "StatefulSet" } else { "Deployment" };
    let mut manifest = workload(kind, name, &format!("{}m", case.millicores), &[in_pool(name)]);
    manifest["spec"]["replicas"] = replicas.into();
    if !case.surges {
        manifest["spec"]["strategy"] = json!({"type": "Recreate"});
    }
    world.add_pool(name, only_types(&["L"]), &[]).await;
    world.apply([manifest].into_iter().chain(case.min_available.map(|count| pdb(name, count as usize)))).await;
    world.until_running(name, replicas).await;

    let first = world.names("NodeClaim").remove(0);
    let edit = if case.drifts {
        json!({"template": {"metadata": {"labels": {"revision": "1"}}}})
    } else {
        only_types(&["S", "M", "L"])
    };
    world.patch("NodePool", name, json!({"spec": edit})).await;
    world.until("the first node has gone", |view| view.get("NodeClaim", &first) == &Value::Null).await;
    world.until_running(name, replicas).await;
    world.read(|view| {
        let mut least = None;
        view.replay(|past| {
            least = Some(past.ready(name))
                .filter(|it| least.is_some() || *it == replicas)
                .map(|it| it.min(least.unwrap_or(it)))
        });
        let pods = view.history().filter(|it| it.kind == "Pod" && it.added && it.object.label("app") == name);
        Ending {
            instance_types: view.types().into_iter().map(Into::into).collect(),
            machines_bought: view.ever("Node") as u32,
            pods_made: pods.count() as u32,
            least_serving: least.unwrap() as u32,
        }
    })
}

#[tokio::test]
async fn the_simulator_and_a_control_plane_agree() {
    let world = setup().start().await;
    let endings = futures::future::join_all(CASES.iter().map(|case| real(&world, case))).await;
    for (case, ending) in CASES.iter().zip(endings) {
        assert_eq!(simulated(case), ending, "the simulator, on the left, disagrees on {}", case.name);
    }
}
