//! Pools on AWS, Azure and KWOK in one cluster.

use serde_json::{Value, json};
use tenon_model::keys;
use tenon_tests::objects::{deployment, in_pool, is_in, merged, never_consolidates, only_types, requesting};
use tenon_tests::{Json, Role, Setup, View};
use tenon_tests_aws::Aws;
use tenon_tests_azure::{Azure, Mode, objects as aks};

use crate::{PROGRAM, add_pool, run_kubelets};

const POOLS: [&str; 3] = ["aws", "azure", "kwok"];

/// One pod, of which a small node holds only one.
fn app(name: &str, memory: &str, more: &[Value]) -> Value {
    let requests = requesting(json!({"cpu": "1500m", "memory": memory}));
    deployment(name, 1, "1500m", &[&[requests], more].concat())
}

fn pool_of<'a>(view: &'a View, app: &str) -> &'a str {
    view.get("Node", view.pods(app)[0].node_name()).label(keys::NODE_POOL)
}

#[tokio::test]
async fn the_cheapest_cloud_wins_and_one_that_stops_harms_nothing() {
    let (aws, azure) = tokio::join!(Aws::start(), Azure::start());
    let clouds = vec![aws.cloud(PROGRAM, 1), azure.cloud(PROGRAM, Mode::Machines, 1)];
    let setup = Setup { clouds, cluster_state_flags: vec!["--orphan-grace-period=3s"], ..Setup::new(PROGRAM) };
    let mut world = setup.prepare().await;
    let _kubelets = (azure.attach(&world).await, run_kubelets(&world, &aws));
    world.services.start();

    // Azure has 4 GiB for 0.0846 an hour, AWS 8 GiB for 0.096, and KWOK 8 GiB for 0.1 or 16 GiB for 0.2.
    let only = |size| [is_in(keys::INSTANCE_TYPE, &[size]), is_in(keys::CAPACITY_TYPE, &[keys::ON_DEMAND])];
    let azure_pool = aks::pool("azure", &only("Standard_F2s_v2"), never_consolidates());
    world.apply([aks::class("default", json!({})), azure_pool]).await;
    let m5 = json!({"template": {"spec": {"requirements": only("m5.large")}}});
    add_pool(&world, "aws", json!({}), merged(m5, never_consolidates())).await;
    world.add_pool("kwok", merged(only_types(&["S", "M"]), never_consolidates()), &[]).await;
    world.apply(POOLS.map(|pool| app(pool, "1Gi", &[in_pool(pool)]))).await;
    world.until("each cloud runs a pod", |view| POOLS.iter().all(|pool| view.ready(pool) == 1)).await;

    for (name, memory, cheapest) in [("small", "1Gi", "azure"), ("medium", "4Gi", "aws")] {
        world.apply([app(name, memory, &[])]).await;
        world.until_running(name, 1).await;
        world.check(&format!("{name} runs on {cheapest}"), |view| pool_of(view, name) == cheapest);
    }

    let (nodes, machines) = (world.names("Node"), azure.state().inventory().join(" "));
    world.services.process(Role::Cloud(Mode::Machines.name()), 0).kill();
    world.apply([app("late", "1Gi", &[])]).await;
    world.until("a new pod runs all the same", |view| view.ready("late") == 1).await;
    world.check("it has gone to the next cheapest", |view| pool_of(view, "late") == "aws");
    world.apply([app("large", "12Gi", &[])]).await;
    world.until("so does one for KWOK", |view| view.ready("large") == 1).await;
    world.check("only KWOK fits it", |view| pool_of(view, "large") == "kwok");

    world.services.start();
    world.until("every claim is settled", View::is_steady).await;
    assert_eq!(azure.state().inventory().join(" "), machines);
    world.check("no node was touched", |view| {
        let mut theirs =
            view.history().filter(|it| it.kind == "Node" && nodes.iter().any(|name| name == it.object.name()));
        theirs.all(|it| !it.gone && !it.object.is_deleted() && !it.object.has_taint(keys::DISRUPTED_TAINT))
    });
}
