//! What keeps a node, and what it says about that.

use tenon_model::conditions::DISRUPTION_REASON;

use super::*;

/// The pod of `idle` fits the last CPU of `full`, which cannot go itself.
fn idle_node(shape: PodShape) -> Scenario {
    let mut scenario = standard();
    add(&mut scenario, "full", "L", &[app("api", 7)]);
    add(&mut scenario, "idle", "S", &[shape]);
    edit(&mut scenario.cluster.nodes, "full", |node| node.do_not_disrupt = true);
    scenario
}

fn add_pdb(scenario: &mut Scenario, name: &str, disruptions_allowed: i32) {
    let (key, selector) = (format!("default/{name}").into(), Some(vec![one_of("app", &["web"])]));
    scenario
        .cluster
        .insert(Object::Pdb(Pdb { key, selector, disruptions_allowed, is_met: true, ..Pdb::default() }.into()));
}

fn mount_disk(scenario: &mut Scenario) {
    let claim = VolumeClaim { key: "default/data".into(), volume: Some("disk".into()), ..VolumeClaim::default() };
    scenario.cluster.insert(Object::VolumeClaim(claim.into()));
    scenario.cluster.insert(Object::Volume(Volume { name: "disk".into(), ..Volume::default() }.into()));
    edit(&mut scenario.cluster.pods, "default/idle-0", |pod| pod.volume_claims.push("default/data".into()));
}

fn add_unreadable(scenario: &mut Scenario, kind: Kind, key: &str) {
    let object = Unreadable { kind: kind.to_string(), key: key.into(), error: "spec: broken".into(), node: None };
    scenario.cluster.insert(Object::Unreadable(object.into()));
}

#[test]
fn each_hold_keeps_the_node_and_names_itself() {
    type Change = fn(&mut Scenario);
    let holds: [(&str, Change); 11] = [
        ("its Node has the annotation", |it| edit(&mut it.cluster.nodes, "idle", |node| node.do_not_disrupt = true)),
        ("PodDisruptionBudget default/web allows no eviction", |it| add_pdb(it, "web", 0)),
        ("two PodDisruptionBudgets", |it| ["one", "two"].into_iter().for_each(|name| add_pdb(it, name, 1))),
        ("only Ready replica", |it| it.add_pod(Pod { ready: false, ..bound_pod("sick", "full", app("web", 0)) })),
        ("resource claim of a kind", |it| run(it, "idle", &[PodShape { has_unknown_claims: true, ..app("web", 1) }])),
        ("default/web could bear on it", |it| add_unreadable(it, Kind::Pdb, "default/web")),
        ("idle could bear on it", |it| add_unreadable(it, Kind::NodeClaim, "idle")),
        ("disk could bear on it", |it| {
            mount_disk(it);
            add_unreadable(it, Kind::Volume, "disk");
        }),
        ("consolidateAfter: Never", |it| edit(&mut it.cluster.pools, "default", |pool| pool.consolidate_after = None)),
        ("is static", |it| edit(&mut it.cluster.pools, "default", |pool| pool.replicas = Some(2))),
        ("rolled back", |it| {
            let retry = labels([(keys::RETRY_AFTER, "1970-01-01T00:05:00Z 1")]);
            edit(&mut it.cluster.claims, "idle", |claim| claim.annotations = retry);
        }),
    ];
    for (words, change) in holds {
        let mut scenario = idle_node(app("web", 1));
        add_unreadable(&mut scenario, Kind::Pdb, "other/web");
        add_unreadable(&mut scenario, Kind::Volume, "unused");
        assert_eq!(removed(&solve(&scenario)), ["idle"]);
        change(&mut scenario);
        assert_kept(&solve(&scenario), "idle", None, words);
    }
}

#[test]
fn surge_frees_a_pod_from_its_budget_unless_its_volume_attaches_to_one_node() {
    let labels = labels([("app", "web"), (keys::TEMPLATE_HASH, "1")]);
    let mut scenario = idle_node(PodShape { labels, ..app("web", 1) });
    let deployment = Controller { key: "default/web".into(), replicas: 1, max_surge: 1, ..Controller::default() };
    let set = Controller { deployment: Some("web".into()), ..deployment.clone() };
    scenario.cluster.insert(Object::Deployment(deployment.into()));
    scenario.cluster.insert(Object::ReplicaSet(set.into()));
    add_pdb(&mut scenario, "web", 0);
    assert_eq!(removed(&solve(&scenario)), ["idle"]);
    mount_disk(&mut scenario);
    assert_kept(&solve(&scenario), "idle", None, "PodDisruptionBudget");
}

#[test]
fn a_timed_protection_is_looked_at_again_when_it_ends() {
    let mut scenario =
        idle_node(PodShape { do_not_disrupt: DoNotDisrupt::For(Duration::from_secs(90)), ..app("web", 1) });
    edit(&mut scenario.cluster.pods, "default/idle-0", |pod| pod.started = Some(at(5)));
    let plan = solve(&scenario);
    assert_kept(&plan, "idle", None, keys::DO_NOT_DISRUPT);
    assert_eq!(plan.recheck, Some(at(95)));
    scenario.now = at(95);
    assert_eq!(removed(&solve(&scenario)), ["idle"]);
}

#[test]
fn an_empty_node_waits_for_its_grace_and_consolidate_after_but_needs_no_catalogue() {
    let mut scenario = Scenario { now: at(1), ..standard() };
    add(&mut scenario, "empty", "S", &[]);
    add_unreadable(&mut scenario, Kind::Volume, "disk");
    scenario.catalogs.clear();
    assert_eq!(solve(&scenario).recheck, Some(at(10)));
    edit(&mut scenario.cluster.pools, "default", |pool| pool.consolidate_after = Some(Duration::from_secs(30)));
    let plan = solve(&scenario);
    assert_kept(&plan, "empty", None, "30s (consolidateAfter)");
    scenario.now = plan.recheck.unwrap();
    assert_eq!((scenario.now, solve(&scenario).moves[0].reason), (at(30), Reason::Empty));
}

#[test]
fn a_scale_down_is_waited_out_but_steady_turnover_is_not() {
    let mut scenario = idle_node(app("web", 1));
    edit(&mut scenario.cluster.claims, "full", |claim| claim.status.last_pod_event = Some(at(58)));
    let plan = solve(&scenario);
    assert_kept(&plan, "idle", None, "scaling down");
    assert_eq!(plan.recheck, Some(at(68)));
    edit(&mut scenario.cluster.pods, "default/full-0", |pod| pod.created = at(58));
    assert_eq!(removed(&solve(&scenario)), ["idle"]);
    edit(&mut scenario.cluster.claims, "idle", |claim| claim.status.last_pod_event = Some(at(55)));
    assert_kept(&solve(&scenario), "idle", None, "no pod has come or gone for 10s");
}

#[test]
fn a_roll_out_is_waited_out_until_it_stalls() {
    let revision = |hash: &str, cpus| PodShape {
        labels: labels([("pod-template-hash", hash)]),
        ..app(&format!("web-{hash}"), cpus)
    };
    let mut scenario = idle_node(revision("old", 1));
    scenario.add_pod(Pod { created: at(30), ..bound_pod("next", "full", revision("new", 0)) });
    let plan = solve(&scenario);
    assert_kept(&plan, "idle", None, "Deployment web has rolled out");
    scenario.now = plan.recheck.unwrap();
    assert_eq!(removed(&solve(&scenario)), ["idle"]);
}

#[test]
fn pending_pods_keep_their_room_and_hopeless_ones_block_nothing() {
    let mut scenario = idle_node(app("web", 1));
    scenario.add_pods("huge", 1, app("huge", 64));
    assert_eq!(removed(&solve(&scenario)), ["idle"]);
    scenario.add_pods("late", 1, app("late", 1));
    assert_eq!(solve(&scenario).moves, []);
}

#[test]
fn a_move_under_way_keeps_its_destination() {
    let mut scenario = standard();
    add(&mut scenario, "old", "S", &[app("web", 1)]);
    add(&mut scenario, "new", "L", &[]);
    set_condition(&mut scenario, "old", DISRUPTION_REASON);
    edit(&mut scenario.cluster.claims, "old", |it| {
        it.annotations = labels([(keys::PLANNED_MOVES, "default/old-0=new")])
    });
    assert_kept(&solve(&scenario), "new", None, "on their way");
}
