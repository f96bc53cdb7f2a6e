//! Properties of plans for seeded clusters that mix all the rules.

use super::*;

const CLUSTERS: u64 = 3000;

#[test]
fn plans_pass_the_checker_and_need_no_second_round() {
    hold_for(CLUSTERS, random_cluster);
}

#[test]
fn so_do_plans_for_pods_with_claims() {
    hold_for(CLUSTERS / 6, random_cluster_with_claims);
}

fn hold_for(clusters: u64, cluster: fn(u64) -> Scenario) {
    for seed in 0..clusters {
        let scenario = cluster(seed);
        let plan = scenario.provision();
        assert_eq!(check(scenario.input(), &plan), [], "seed {seed}");
        for launched in [false, true] {
            let mut after = scenario.clone();
            after.bind(&plan);
            after.commit(&plan, launched.then_some(&mut |outcomes| seed as usize % outcomes));
            // The cloud's pick can free some of a limit or drop a domain, and so help a pod that was left out.
            let was_left_out = |pod| launched && plan.unschedulable.iter().any(|it| it.pods.contains(&pod));
            // Pods that were bound may have taken the last room of a group, which then starts over.
            let groups = after.cluster.split_groups(after.now);
            let split: Vec<_> =
                groups.iter().flat_map(|it| it.bound.iter().chain(&it.pending)).map(|it| &it.key).collect();
            let served = after.provision().launches.into_iter().flat_map(|launch| launch.pods);
            let mut served = served.filter(|pod| !split.contains(&&pod.key));
            assert!(served.all(was_left_out), "seed {seed}, launched: {launched}");
        }
    }
}

#[test]
fn the_same_input_gives_the_same_plan() {
    for seed in 0..100 {
        assert_eq!(random_cluster(seed).provision(), random_cluster(seed).provision(), "seed {seed}");
        assert_eq!(
            random_cluster_with_claims(seed).provision(),
            random_cluster_with_claims(seed).provision(),
            "seed {seed}"
        );
    }
}
