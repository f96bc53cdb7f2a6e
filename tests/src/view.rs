//! What the API server has said, as plain JSON, with its history.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;
use tenon_model::keys;

/// Ways to read an object.
pub trait Json {
    fn name(&self) -> &str;
    fn label(&self, key: &str) -> &str;
    fn annotation(&self, key: &str) -> &str;
    fn condition(&self, kind: &str) -> &Value;
    fn is(&self, condition: &str) -> bool;
    fn is_deleted(&self) -> bool;
    fn has_taint(&self, key: &str) -> bool;
    /// Of a pod or a NodeClaim.
    fn node_name(&self) -> &str;
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn find<'a>(list: &'a Value, field: &str, wanted: &str) -> &'a Value {
    list.as_array().into_iter().flatten().find(|item| item[field] == wanted).unwrap_or(&Value::Null)
}

impl Json for Value {
    fn name(&self) -> &str {
        text(&self["metadata"]["name"])
    }

    fn label(&self, key: &str) -> &str {
        text(&self["metadata"]["labels"][key])
    }

    fn annotation(&self, key: &str) -> &str {
        text(&self["metadata"]["annotations"][key])
    }

    fn condition(&self, kind: &str) -> &Value {
        find(&self["status"]["conditions"], "type", kind)
    }

    fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    fn is_deleted(&self) -> bool {
        !self["metadata"]["deletionTimestamp"].is_null()
    }

    fn has_taint(&self, key: &str) -> bool {
        !find(&self["spec"]["taints"], "key", key).is_null()
    }

    fn node_name(&self) -> &str {
        self["spec"]["nodeName"].as_str().unwrap_or(text(&self["status"]["nodeName"]))
    }
}

/// One version of an object.
#[derive(Debug, Clone)]
pub struct Change {
    pub kind: &'static str,
    pub object: Arc<Value>,
    pub added: bool,
    pub gone: bool,
}

#[derive(Debug, Default)]
pub struct View {
    objects: BTreeMap<(&'static str, String), Arc<Value>>,
    /// By resource version, which etcd gives out in one order for all kinds, and then by whether the object has gone.
    history: BTreeMap<(u64, bool), Change>,
}

impl View {
    pub(crate) fn record(&mut self, kind: &'static str, object: Arc<Value>, gone: bool) {
        let version = text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(0);
        let key = (kind, object.name().to_owned());
        let known = if gone { self.objects.remove(&key) } else { self.objects.insert(key, object.clone()) };
        self.history.entry((version, gone)).or_insert(Change { kind, object, added: known.is_none() && !gone, gone });
    }

    /// Takes the objects of a kind that a new list did not have to have gone just after they were last seen.
    pub(crate) fn retain(&mut self, kind: &'static str, names: &[String]) {
        let missing = self.objects.iter().filter(|((other, name), _)| *other == kind && !names.contains(name));
        for object in missing.map(|(_, object)| object.clone()).collect::<Vec<_>>() {
            self.record(kind, object, true);
        }
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|((other, _), _)| *other == kind).map(|(_, object)| &**object).collect()
    }

    /// `Null` if there is none.
    pub fn get(&self, kind: &'static str, name: &str) -> &Value {
        self.objects.get(&(kind, name.to_owned())).map_or(&Value::Null, |object| object)
    }

    pub fn nodes(&self) -> Vec<&Value> {
        self.all("Node")
    }

    pub fn claims(&self) -> Vec<&Value> {
        self.all("NodeClaim")
    }

    pub fn pods(&self, app: &str) -> Vec<&Value> {
        self.all("Pod").into_iter().filter(|pod| pod.label("app") == app).collect()
    }

    /// How many pods of an app are Ready and not being deleted.
    pub fn ready(&self, app: &str) -> usize {
        self.pods(app).iter().filter(|pod| pod.is("Ready") && !pod.is_deleted()).count()
    }

    /// Every claim is Ready and staying, and there is no other node.
    pub fn is_steady(&self) -> bool {
        let claims = self.claims();
        claims.len() == self.nodes().len()
            && claims.iter().all(|claim| claim.is("Ready") && !claim.is_deleted() && !claim.is("DisruptionReason"))
    }

    pub fn is_empty(&self) -> bool {
        self.nodes().is_empty() && self.claims().is_empty()
    }

    /// The instance type of each node, sorted.
    pub fn types(&self) -> Vec<&str> {
        let mut types: Vec<_> = self.nodes().into_iter().map(|node| node.label(keys::INSTANCE_TYPE)).collect();
        types.sort_unstable();
        types
    }

    /// The messages of the events with a reason on objects of a kind.
    pub fn events(&self, kind: &str, reason: &str) -> Vec<&str> {
        let events = self
            .all("Event")
            .into_iter()
            .filter(|event| event["involvedObject"]["kind"] == kind && event["reason"] == reason);
        events.map(|event| text(&event["message"])).collect()
    }

    pub fn has_event(&self, kind: &str, reason: &str, containing: &str) -> bool {
        self.events(kind, reason).iter().any(|message| message.contains(containing))
    }

    pub fn history(&self) -> impl Iterator<Item = &Change> {
        self.history.values()
    }

    /// How many objects of a kind there have ever been.
    pub fn ever(&self, kind: &str) -> usize {
        self.history().filter(|change| change.kind == kind && change.added).count()
    }

    /// The place in the history of the first change of a kind that meets a condition.
    pub fn first(&self, kind: &str, condition: impl Fn(&Change) -> bool) -> Option<usize> {
        self.history().position(|change| change.kind == kind && condition(change))
    }

    /// Calls `visit` with the cluster as it was after each change.
    pub fn replay(&self, mut visit: impl FnMut(&View)) {
        self.replay_changes(|_, past| visit(past));
    }

    /// Calls `visit` with each change, and the cluster as it left it.
    pub fn replay_changes(&self, mut visit: impl FnMut(&Change, &View)) {
        let mut past = View::default();
        for change in self.history().filter(|change| change.kind != "Event") {
            past.record(change.kind, change.object.clone(), change.gone);
            visit(change, &past);
        }
    }

    /// For the message of a failed test.
    pub fn summary(&self) -> String {
        let mut lines = vec![];
        for claim in self.claims().into_iter().take(20) {
            let conditions = claim["status"]["conditions"].as_array().into_iter().flatten();
            let conditions: Vec<_> = conditions
                .map(|it| format!("{}={}({})", text(&it["type"]), text(&it["status"]), text(&it["reason"])))
                .collect();
            let (name, kind) = (claim.name(), claim.label(keys::INSTANCE_TYPE));
            lines.push(format!("claim {name} {kind} deleted={} {}", claim.is_deleted(), conditions.join(" ")));
        }
        lines.extend(self.nodes().iter().take(20).map(|node| format!("node {} {}", node.name(), node["spec"])));
        lines.extend(
            self.all("Pod")
                .iter()
                .take(30)
                .map(|pod| format!("pod {} on {:?} ready={}", pod.name(), pod.node_name(), pod.is("Ready"))),
        );
        let ours =
            self.history().filter(|change| change.kind == "Event" && change.object["source"]["component"] == "tenon");
        let events: Vec<_> = ours
            .map(|it| {
                format!(
                    "event {} {}: {}",
                    it.object["involvedObject"]["name"], it.object["reason"], it.object["message"]
                )
            })
            .collect();
        lines.extend_from_slice(&events[events.len().saturating_sub(25)..]);
        lines.join("\n")
    }
}
