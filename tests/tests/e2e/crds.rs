//! Our CRDs on a real API server: what they accept, refuse and default.

use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tenon::control_plane::Options;
use tenon_k8s::compact::Compact;
use tenon_k8s::crds::{KwokNodeClass, NodeClaim, NodePool};
use tenon_model::Object;
use tenon_tests::{Setup, World};

const REQUIREMENTS: &str = "template.spec.requirements";

/// A field of a pool's spec, a value for it, and whether the API server takes it.
fn pool_cases() -> Vec<(&'static str, Value, bool)> {
    let on = |key: &str, operator: &str, values: Value| json!([{"key": key, "operator": operator, "values": values}]);
    let at_least = |count: u32| json!([{"key": "a", "operator": "In", "values": ["1", "2"], "minValues": count}]);
    let many = |count: usize, item: Value| Value::Array(vec![item; count]);
    vec![
        (REQUIREMENTS, on("karpenter.sh/capacity-type", "In", json!(["spot"])), true),
        (REQUIREMENTS, on("node.kubernetes.io/anything", "NotIn", json!([])), true),
        (REQUIREMENTS, on("a", "Gte", json!(["0"])), true),
        (REQUIREMENTS, json!([{"key": "a", "operator": "Exists", "minValues": 50}]), true),
        (REQUIREMENTS, at_least(2), true),
        (REQUIREMENTS, many(100, json!({"key": "a", "operator": "Exists"})), true),
        (REQUIREMENTS, many(101, json!({"key": "a", "operator": "Exists"})), false),
        (REQUIREMENTS, at_least(3), false),
        (REQUIREMENTS, at_least(0), false),
        (REQUIREMENTS, on("a", "In", json!([])), false),
        (REQUIREMENTS, json!([{"key": "a", "operator": "In"}]), false),
        (REQUIREMENTS, json!([{"key": "a", "operator": "Lt"}]), false),
        (REQUIREMENTS, on("a", "Gt", json!(["-1"])), false),
        (REQUIREMENTS, on("a", "Gt", json!(["1", "2"])), false),
        (REQUIREMENTS, on("a", "Lte", json!(["many"])), false),
        (REQUIREMENTS, on("a", "Equals", json!(["1"])), false),
        (REQUIREMENTS, on("not a key", "Exists", json!([])), false),
        (REQUIREMENTS, on("karpenter.sh/nodepool", "Exists", json!([])), false),
        (REQUIREMENTS, on("my.karpenter.sh/own", "Exists", json!([])), false),
        (REQUIREMENTS, on("kubernetes.io/hostname", "Exists", json!([])), false),
        (REQUIREMENTS, Value::Null, false),
        ("template.metadata.labels", json!({"team": "", "karpenter.sh/capacity-type": "spot"}), true),
        ("template.metadata.labels", json!({"team": "a b"}), false),
        ("template.metadata.labels", json!({"team": "a".repeat(64)}), false),
        ("template.metadata.labels", json!({"karpenter.sh/nodepool": "a"}), false),
        ("template.metadata.labels", json!({"karpenter.sh/own": "a"}), false),
        ("template.metadata.labels", json!({"kubernetes.io/hostname": "a"}), false),
        ("template.spec.taints", json!([{"key": "example.com/a", "value": "b", "effect": "NoExecute"}]), true),
        ("template.spec.taints", Value::Null, true),
        ("template.spec.taints", json!([{"key": "a"}]), false),
        ("template.spec.taints", json!([{"key": "", "effect": "NoSchedule"}]), false),
        ("template.spec.startupTaints", json!([{"key": "a", "effect": "Never"}]), false),
        ("template.spec.nodeClassRef.group", json!("example.com/v1"), false),
        ("template.spec.nodeClassRef.kind", json!(""), false),
        ("template.spec.nodeClassRef.name", Value::Null, false),
        ("template.spec.expireAfter", json!("Never"), true),
        ("template.spec.expireAfter", json!("1h30m0s"), true),
        ("template.spec.expireAfter", json!("30d"), false),
        ("template.spec.expireAfter", json!("1.5h"), false),
        ("template.spec.terminationGracePeriod", json!("Never"), false),
        ("disruption.consolidationPolicy", json!("Balanced"), true),
        ("disruption.consolidationPolicy", json!("WhenUnderutilized"), false),
        ("disruption.consolidateAfter", json!("500ms"), false),
        ("disruption.budgets", json!([]), true),
        ("disruption.budgets", json!([{"nodes": "100%", "reasons": ["Empty", "Drifted"]}]), true),
        ("disruption.budgets", json!([{"schedule": "0 9 * * mon-fri", "duration": "8h30m"}]), true),
        ("disruption.budgets", json!([{"nodes": "101%"}]), false),
        ("disruption.budgets", json!([{"nodes": 1}]), false),
        ("disruption.budgets", json!([{"reasons": ["Expired"]}]), false),
        ("disruption.budgets", json!([{"reasons": ["Empty", "Empty"]}]), false),
        ("disruption.budgets", json!([{"schedule": "@daily"}]), false),
        ("disruption.budgets", json!([{"duration": "1h"}]), false),
        ("disruption.budgets", json!([{"schedule": "@daily", "duration": "30s"}]), false),
        ("disruption.budgets", many(51, json!({})), false),
        ("limits", json!({"cpu": 1000, "memory": "1.5Ti", "nodes": "3"}), true),
        ("limits", json!({"memory": "1GB"}), false),
        ("weight", json!(100), true),
        ("weight", json!(0), false),
        ("weight", json!(101), false),
        ("replicas", json!(0), true),
        ("replicas", json!(-1), false),
    ]
}

fn claim_spec() -> Value {
    json!({"requirements": [], "nodeClassRef": {"group": "example.com", "kind": "Class", "name": "default"}})
}

fn pool_spec(fields: &[(&str, Value)]) -> Value {
    let mut spec = json!({"template": {"spec": claim_spec()}});
    for (path, value) in fields {
        *path.split('.').fold(&mut spec, |parent, field| &mut parent[field]) = value.clone();
    }
    spec
}

/// Sends JSON as it is, where the typed API would mend or refuse it first.
struct Raw(Api<DynamicObject>, ApiResource);

impl Raw {
    fn of<K: Resource<DynamicType = ()>>(client: &Client) -> Self {
        let resource = ApiResource::erase::<K>(&());
        Self(Api::all_with(client.clone(), &resource), resource)
    }

    async fn create(&self, name: &str, body: Value, dry_run: bool) -> Option<Value> {
        let object = DynamicObject::new(name, &self.1).data(body);
        verdict(self.0.create(&PostParams { dry_run, field_manager: None }, &object).await)
    }

    async fn accepts(&self, spec: Value) -> bool {
        self.create("trial", json!({"spec": spec}), true).await.is_some()
    }

    async fn accepts_change(&self, name: &str, spec: Value) -> bool {
        verdict(self.0.patch(name, &PatchParams::default().dry_run(), &Patch::Merge(json!({"spec": spec}))).await)
            .is_some()
    }
}

fn verdict(result: kube::Result<DynamicObject>) -> Option<Value> {
    match result {
        Err(kube::Error::Api(status)) if status.code == 422 => None,
        other => Some(json!(other.unwrap())),
    }
}

fn typed<K: DeserializeOwned>(object: Value) -> K {
    serde_json::from_value(object).unwrap()
}

/// Whether a pool would be used if it came from a file.
fn is_sound_in_a_file(spec: &Value) -> bool {
    let pool = serde_json::from_value::<NodePool>(json!({"metadata": {"name": "trial"}, "spec": spec}));
    pool.is_ok_and(|pool| matches!(pool.compact(), Ok(Object::NodePool(pool)) if pool.invalid.is_none() && pool.invalid_disruption.is_none()))
}

async fn check_pools(client: &Client) {
    let pools = Raw::of::<NodePool>(client);
    let single = pool_cases().into_iter().map(|(path, value, is_valid)| (vec![(path, value)], is_valid));
    let with_replicas =
        [("limits", json!({"nodes": 3}), true), ("limits", json!({"cpu": 3}), false), ("weight", json!(1), false)]
            .map(|(path, value, is_valid)| (vec![("replicas", json!(2)), (path, value)], is_valid));
    for (fields, is_valid) in single.chain(with_replicas) {
        let spec = pool_spec(&fields);
        assert_eq!(is_sound_in_a_file(&spec), is_valid, "in a file: {fields:?}");
        assert_eq!(pools.accepts(spec).await, is_valid, "on the server: {fields:?}");
    }

    let stored = pools.create("plain", json!({"spec": pool_spec(&[])}), false).await.unwrap();
    let defaults = json!({"consolidateAfter": "0s", "consolidationPolicy": "WhenEmptyOrUnderutilized", "budgets": [{"nodes": "10%"}]});
    assert_eq!(stored["spec"], pool_spec(&[("disruption", defaults), ("template.spec.expireAfter", json!("720h"))]));
    let from_file: NodePool = typed(json!({"metadata": {}, "spec": pool_spec(&[])}));
    assert_eq!(typed::<NodePool>(stored).spec, from_file.spec);

    let class = |field: &str| json!({"template": {"spec": {"nodeClassRef": {field: "other"}}}});
    for (change, is_valid) in
        [(class("name"), true), (class("kind"), false), (class("group"), false), (json!({"replicas": 1}), false)]
    {
        assert_eq!(pools.accepts_change("plain", change.clone()).await, is_valid, "{change}");
    }

    pools.create("static", json!({"spec": pool_spec(&[("replicas", json!(1))])}), false).await.unwrap();
    assert!(!pools.accepts_change("static", json!({"replicas": null})).await);
    pools
        .0
        .patch_scale("static", &PatchParams::default(), &Patch::Merge(json!({"spec": {"replicas": 4}})))
        .await
        .unwrap();
    assert_eq!(pools.0.get("static").await.unwrap().data["spec"]["replicas"], 4);
}

async fn check_claims_and_classes(client: &Client) {
    let claims = Raw::of::<NodeClaim>(client);
    for (key, is_valid) in
        [("karpenter.sh/nodepool", true), ("karpenter.sh/own", false), ("kubernetes.io/hostname", false)]
    {
        let mut spec = claim_spec();
        spec["requirements"] = json!([{"key": key, "operator": "In", "values": ["a"]}]);
        assert_eq!(claims.accepts(spec).await, is_valid, "{key}");
    }
    claims.create("claim", json!({"spec": claim_spec()}), false).await.unwrap();
    assert!(!claims.accepts_change("claim", json!({"expireAfter": "1h"})).await);
    let bare = json!({"type": "Launched", "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status =
        Patch::Merge(json!({"status": {"providerID": "kwok://a", "capacity": {"cpu": 2}, "conditions": [bare]}}));
    let stored = verdict(claims.0.patch_status("claim", &PatchParams::default(), &status).await).unwrap();
    let Ok(Object::NodeClaim(claim)) = typed::<NodeClaim>(stored).compact() else { panic!("the claim is unreadable") };
    assert!(claim.is_launched() && claim.status.conditions.is_true("Launched"));
    assert_eq!(claim.spec.expire_after.unwrap().as_secs(), 720 * 3600);

    let classes = Raw::of::<KwokNodeClass>(client);
    assert!(classes.accepts(json!({"nodeRegistrationDelay": "1m30s"})).await);
    assert!(!classes.accepts(json!({"nodeRegistrationDelay": "soon"})).await);
    classes.create("bare", json!({}), false).await.unwrap();
    let class = Api::<KwokNodeClass>::all(client.clone()).get("bare").await.unwrap();
    let ready = &class.status.unwrap().conditions.unwrap()[0];
    assert_eq!((ready.type_.as_str(), ready.status.as_str()), ("Ready", "True"));
}

async fn api_server(crds: Vec<Value>) -> World {
    let control_plane = Options { without_controller_manager: true, ..Options::default() };
    Setup { crds, control_plane, ..crate::setup() }.prepare().await
}

#[tokio::test]
async fn our_crds_accept_refuse_and_default_as_documented() {
    let world = api_server(vec![]).await;
    check_pools(&world.client).await;
    check_claims_and_classes(&world.client).await;
}

#[cfg(feature = "shared")]
mod upstream {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
    use kube::ResourceExt;

    use super::*;

    #[tokio::test]
    async fn karpenters_crds_give_the_same_verdicts_and_have_the_same_shape() {
        let shared = std::env::var("TENON_SHARED").expect("the feature `shared` needs the folder in TENON_SHARED");
        let is_theirs =
            |it: &CustomResourceDefinition| !["Commitment", "ProvisioningRequest"].contains(&&*it.spec.names.kind);
        let karpenters = || tenon_k8s::crds::all().into_iter().filter(is_theirs);
        let read = |ours: CustomResourceDefinition| {
            let path = format!("{shared}/outside/crds/{}_{}.yaml", ours.spec.group, ours.spec.names.plural);
            serde_saphyr::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
        };
        let world = api_server(karpenters().map(read).collect()).await;
        check_pools(&world.client).await;
        check_claims_and_classes(&world.client).await;

        // A dry run under another group gives ours the server's defaults too.
        let api = Api::<CustomResourceDefinition>::all(world.client.clone());
        for mut ours in karpenters() {
            let theirs = api.get(&ours.name_any()).await.unwrap();
            ours.spec.group = "example.com".into();
            ours.metadata.name = Some(format!("{}.example.com", ours.spec.names.plural));
            let mut ours = api.create(&PostParams { dry_run: true, field_manager: None }, &ours).await.unwrap();
            ours.spec.group = theirs.spec.group.clone();
            let is_pool = ours.spec.names.kind == "NodePool";
            let [mut ours, theirs] = [ours, theirs].map(|crd| facts("", &json!(crd.spec)));
            // The one thing that ours has from a later release of theirs.
            let newer = ours.extract_if(.., |fact| fact.ends_with(r#"reasons.items.enum[3] = "Unhealthy""#));
            assert_eq!(newer.count(), usize::from(is_pool));
            let differences: Vec<_> = ours
                .iter()
                .filter(|fact| !theirs.contains(fact))
                .map(|fact| ("ours", fact))
                .chain(theirs.iter().filter(|fact| !ours.contains(fact)).map(|fact| ("theirs", fact)))
                .collect();
            assert!(differences.is_empty(), "{differences:#?}");
        }
    }

    /// One line for each leaf, less wording and spellings that make no difference.
    fn facts(path: &str, value: &Value) -> Vec<String> {
        let field = path.rsplit('.').next().unwrap_or_default();
        match (field, value) {
            ("description" | "title", _) => vec![],
            // kube leaves these to the API server.
            ("apiVersion" | "kind" | "metadata", _)
                if path.ends_with(&format!("openAPIV3Schema.properties.{field}")) =>
            {
                vec![]
            }
            // Implied by x-kubernetes-int-or-string, and the width of an integer that is at most 50.
            ("anyOf", _) => vec![],
            ("format", _) if path.ends_with("minValues.format") => vec![],
            // These apply to strings, and upstream has them on the list.
            ("pattern" | "maxLength", _) if path.ends_with(&format!("properties.values.{field}")) => vec![],
            ("pattern", Value::String(pattern)) => {
                vec![format!(
                    "{path} = {}",
                    pattern.replace(r"(\/)", "/").replace("{1}", "").replace(['(', ')', '^', '$'], "")
                )]
            }
            ("x-kubernetes-validations", Value::Array(rules)) => vec![format!("{path} = {} rules", rules.len())],
            ("required", Value::Array(names)) => names.iter().map(|name| format!("{path} has {name}")).collect(),
            (_, Value::Object(fields)) if !fields.is_empty() => {
                fields.iter().flat_map(|(name, value)| facts(&format!("{path}.{name}"), value)).collect()
            }
            (_, Value::Array(items)) => {
                items.iter().enumerate().flat_map(|(index, item)| facts(&format!("{path}[{index}]"), item)).collect()
            }
            _ => vec![format!("{path} = {value}")],
        }
    }
}
