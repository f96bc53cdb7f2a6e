//! Where types and prices come from, and `tenon catalog`.

use serde_json::{Value, json};

use crate::support::*;

fn types(objects: &[Value]) -> Vec<String> {
    column(&plan_on_ec2(objects), "launch", "instanceType")
}

#[test]
fn a_clouds_pool_or_node_without_a_catalogue_is_refused_with_how_to_get_one() {
    let how = ["--instance-types", "--from-cloud"];
    for command in ["plan", "simulate"] {
        on(&[ec2_pool("main")], &[command]).refused(&["NodePool main", "EC2NodeClass default", how[0], how[1]]);
    }
    on(&ec2_node("n1", "none", "m5.large", "web", 0), &["plan"]).refused(&["n1", "on-demand m5.large", how[0]]);
    let unknown = [vec![ec2_pool("main")], ec2_node("n1", "main", "m9.large", "web", 1)].concat();
    on(&unknown, &["plan", "--instance-types", EC2]).refused(&["no price for 1 node (n1)", "m9.large"]);
    let of_azure = json!({"nodeClassRef": {"group": "karpenter.azure.com", "kind": "AKSNodeClass"}});
    let pool = with(ec2_pool("main"), json!({"spec": {"template": {"spec": of_azure}}}));
    on(&[pool], &["plan", "--instance-types", EC2]).refused(&["AKSNodeClass default", "EC2's types"]);
}

#[test]
fn a_spot_node_needs_a_spot_price() {
    let spot = json!({"metadata": {"labels": {"karpenter.sh/capacity-type": "spot"}}});
    let node = [with(ec2_node("n1", "none", "m5.large", "web", 0).remove(0), spot)];
    assert_eq!(plan_on_ec2(&node)["pricePerHour"]["before"], 0.0384);
    let without = file(std::fs::read_to_string(EC2).unwrap().replace("spot_usd_per_hour", "other"));
    on(&node, &["plan", "--instance-types", path(&without)]).refused(&["spot m5.large", "spot_usd_per_hour"]);
}

#[test]
fn a_node_classes_zones_and_kubelet_apply_and_so_do_ec2s_labels() {
    let web = deployment("web", 8, "100m");
    assert_eq!(types(&[ec2_pool("main"), web.clone()]), ["c6i.large"]);
    let class = json!({"spec": {"kubelet": {"maxPods": 4}}, "status": {"subnets": [{"zone": "us-east-1b"}]}});
    let plan =
        plan_on_ec2(&[ec2_pool("main"), object("karpenter.k8s.aws/v1", "EC2NodeClass", "default", class), web.clone()]);
    assert_eq!(column(&plan, "launch", "zone"), ["us-east-1b"; 2]);
    let requiring =
        |rules: Value| with(ec2_pool("main"), json!({"spec": {"template": {"spec": {"requirements": rules}}}}));
    let category = |it| requiring(json!([is_in("karpenter.k8s.aws/instance-category", &[it])]));
    assert_eq!(types(&[category("m"), web]), ["m5.large"]);
    assert_eq!(types(&[category("t"), deployment("web", 1, "1")]), ["t3a.medium"], "only a pool that asks gets one");
}

#[test]
fn a_table_reads_the_same_as_a_spreadsheet_saves_it() {
    let clean = std::fs::read_to_string(EC2).unwrap();
    let local = clean.replace(',', ";").replace(";0.", ";0,").replace('\n', "\r\n;;\r\n").to_uppercase();
    let saved = file(format!("\u{feff}Prices for the review\r\n\r\n{local}"));
    let export = |path: &str| run(tenon().args(["catalog", "-o", "json", "--instance-types", path]), "").json();
    assert_eq!(export(path(&saved)), export(EC2));
    let broken = file(clean.replace("0.096", "cheap"));
    on(&[pool()], &["plan", "--instance-types", path(&broken)]).refused(&["line 6, column on_demand_usd_per_hour"]);
}

#[test]
fn a_filtered_export_is_a_catalogue() {
    let line = ["catalog", "--instance-types", EC2, "m5", "c6g", "--min-cpu", "4", "--nodepool", "main"];
    let listed = on(&[ec2_pool("main")], &line).succeeded().stdout;
    assert!(listed.starts_with("3 types") && listed.contains("0.1920") && !listed.contains("0.0768"), "{listed}");
    let export = on(&[ec2_pool("main")], &[&line[..], &["-o", "json"]].concat()).succeeded().stdout;
    let (objects, saved) = ([ec2_pool("main"), deployment("web", 1, "1")], file(&export));
    let by_flag = on(&objects, &["plan", "-o", "json", "--instance-types", path(&saved)]).json();
    assert_eq!(column(&by_flag, "launch", "instanceType"), ["m5.xlarge"]);
    let among_the_objects = on(&objects, &["plan", "-o", "json", "-f", path(&saved)]).json();
    assert_eq!(without_timing(among_the_objects), without_timing(by_flag));
}

#[test]
fn commitments_are_drafted_from_an_accounts_lists_and_a_plan_reads_them() {
    let reserved = |id: &str, rest: Value| {
        let usual = json!({
            "ReservedInstancesId": id, "InstanceType": "m5.xlarge", "InstanceCount": 8, "State": "active",
            "ProductDescription": "Linux/UNIX", "Duration": 31_536_000, "FixedPrice": 438.0, "UsagePrice": 0.0,
            "RecurringCharges": [{"Amount": 0.05, "Frequency": "Hourly"}], "End": "2999-01-01T00:00:00+00:00",
        });
        with(usual, rest)
    };
    let zonal = reserved("zonal", json!({"AvailabilityZone": "us-east-1a"}));
    let instances =
        [reserved("regional", json!({})), zonal, reserved("old", json!({"state": null, "State": "retired"}))];
    let instances = file(json!({"ReservedInstances": instances}).to_string());
    let plan = json!({"savingsPlanId": "plan", "state": "active", "savingsPlanType": "Compute", "commitment": "3.0"});
    let azure = json!({"name": "Azure", "properties": {"provisioningState": "Succeeded", "commitment": {"amount": 1, "currencyCode": "USD"}}});
    let plans = [json!({"savingsPlans": [plan]}), json!({"value": [azure]})].map(|it| file(it.to_string()));
    let line = ["catalog", "--share", "50", "--commitments", path(&instances), path(&plans[0]), path(&plans[1])];
    run(tenon().args(line), "").refused(&["plan: say with --discount"]);
    let ran = run(tenon().args(line).args(["--discount", "25"]), "").succeeded();
    assert!(ran.stderr.contains("old is left out"), "{ran:?}");
    let drafts: Vec<Value> = serde_saphyr::from_multiple(&ran.stdout).unwrap();
    let sizes = [(0, "vcpus"), (1, "instances"), (2, "discountPercent")].map(|(at, field)| &drafts[at]["spec"][field]);
    assert_eq!(sizes, [16, 4, 25]);
    assert_eq!(plan_on_ec2(&drafts)["pricePerHour"]["before"], 2.8, "0.4 + 0.4 + 1.5 + 0.5 are paid with no node");
}
