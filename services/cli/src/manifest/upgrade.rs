//! Rewrites Karpenter's `v1beta1` objects in today's versions.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail};
use serde_json::{Map, Value, json};

use super::kinds::{AKS_CLASS, EC2_CLASS, KWOK_CLASS, KnownKind, NODE_CLASSES};
use super::{Document, Notes};

const PARKED_KUBELET: &str = "compatibility.karpenter.sh/v1beta1-kubelet-conversion";

type Object = Map<String, Value>;

fn object_at<'a>(value: &'a mut Value, pointer: &str) -> Option<&'a mut Object> {
    value.pointer_mut(pointer)?.as_object_mut()
}

fn take(value: &mut Value, parent: &str, key: &str) -> Option<Value> {
    object_at(value, parent)?.remove(key).filter(|taken| !taken.is_null())
}

/// Upgrades NodePools and NodeClaims. `default_class` is for references that give only a name and match no class here.
pub(crate) fn pools(documents: &mut [Document], default_class: Option<&str>, notes: &mut Notes) -> anyhow::Result<()> {
    let classes: Vec<_> = (documents.iter())
        .filter_map(|document| Some((document.name().to_owned(), NODE_CLASSES.iter().find(|c| c.matches(document))?)))
        .collect();
    for document in documents {
        let spec = match (document.api_version(), document.kind()) {
            (Some(("karpenter.sh", "v1beta1")), "NodePool") => "/spec/template/spec",
            (Some(("karpenter.sh", "v1beta1")), "NodeClaim") => "/spec",
            (Some(("karpenter.sh", "v1")), "NodePool") => {
                drop_version_from_group(document, notes);
                continue;
            }
            _ => continue,
        };
        complete_class_reference(document, spec, &classes, default_class, notes).with_context(|| document.label())?;
        if let Some(kubelet) = take(&mut document.value, spec, "kubelet")
            && let Some(metadata) = object_at(&mut document.value, "/metadata")
        {
            let annotations = metadata.entry("annotations").or_insert(Value::Null);
            if annotations.is_null() || annotations.is_object() {
                annotations[PARKED_KUBELET] = kubelet.to_string().into();
            }
        }
        if document.kind() == "NodePool" {
            pool(&mut document.value);
        }
        document.value["apiVersion"] = "karpenter.sh/v1".into();
    }
    Ok(())
}

/// Renaming `apiVersion` to `group` by hand leaves the version in it. Karpenter's own examples have this slip.
fn drop_version_from_group(pool: &mut Document, notes: &mut Notes) {
    let label = pool.label();
    if let Some(Value::String(group)) = pool.value.pointer_mut("/spec/template/spec/nodeClassRef/group")
        && let Some(slash) = group.find("/v")
    {
        group.truncate(slash);
        notes.add(format!("{label}: nodeClassRef.group is read as {group}; a cluster refuses it with a version"));
    }
}

fn pool(pool: &mut Value) {
    take(pool, "/spec/template/spec", "resources");
    if let Some(age) = take(pool, "/spec/disruption", "expireAfter")
        && let Some(template) = object_at(pool, "/spec/template/spec")
    {
        template.insert("expireAfter".into(), age);
    }
    if let Some(disruption) = object_at(pool, "/spec/disruption") {
        let policy = disruption.entry("consolidationPolicy").or_insert(json!("WhenUnderutilized"));
        if policy == "WhenUnderutilized" {
            *policy = "WhenEmptyOrUnderutilized".into();
        }
        // `Never` stays: its owner turned consolidation off, and an upgrade must not turn it on.
        disruption.entry("consolidateAfter").or_insert(json!("0s"));
    }
}

fn complete_class_reference(
    document: &mut Document,
    spec: &str,
    classes: &[(String, &'static KnownKind)],
    default_class: Option<&str>,
    notes: &mut Notes,
) -> anyhow::Result<()> {
    let pointer = format!("{spec}/nodeClassRef");
    let field = |name: &str| document.text(&format!("{pointer}/{name}"));
    let stated_group = field("apiVersion").or(field("group")).and_then(|version| version.split('/').next());
    let (group, kind) = match (stated_group, field("kind")) {
        (Some(group), Some(kind)) => (group, kind),
        (None, None) => {
            let only = |kinds: BTreeSet<&'static str>| kinds.first().copied().filter(|_| kinds.len() == 1);
            let named = classes.iter().filter(|(name, _)| Some(name.as_str()) == field("name"));
            let text = document.value.to_string();
            let kind = only(named.map(|(_, class)| class.kind).collect())
                .or(default_class)
                // A pool that uses a provider's labels is that provider's.
                .or_else(|| only(NODE_CLASSES.iter().filter(|c| text.contains(c.group)).map(|c| c.kind).collect()))
                .or_else(|| only(classes.iter().map(|(_, class)| class.kind).collect()));
            let class = NODE_CLASSES.iter().find(|class| Some(class.kind) == kind).unwrap_or_else(|| {
                notes.add(format!(
                    "{}: nothing says what kind its node class is, so it is taken to be a KWOKNodeClass; to choose, \
                     add the class to the input or a kind to nodeClassRef",
                    document.label()
                ));
                &KWOK_CLASS
            });
            (class.group, class.kind)
        }
        (group, kind) => {
            let class = NODE_CLASSES.iter().find(|class| Some(class.group) == group || Some(class.kind) == kind);
            class.map(|class| (class.group, class.kind)).context("nodeClassRef needs both an apiVersion and a kind")?
        }
    };
    let completed = [("group", group), ("kind", kind)].map(|(key, text)| (key.to_owned(), Value::from(text)));
    if let Some(reference) = object_at(&mut document.value, &pointer) {
        reference.remove("apiVersion");
        reference.extend(completed);
    }
    Ok(())
}

/// Upgrades node classes, and gives them the kubelet settings that [`pools`] took from their pools.
pub(crate) fn node_classes(documents: &mut [Document], notes: &mut Notes) -> anyhow::Result<()> {
    for document in documents.iter_mut() {
        match document.api_version() {
            Some((_, "v1beta1")) if EC2_CLASS.matches(document) => {
                ec2_class(document, notes).with_context(|| document.label())?;
            }
            Some((_, "v1alpha2")) if AKS_CLASS.matches(document) => {
                document.value["apiVersion"] = AKS_CLASS.api_version().into();
            }
            _ => {}
        }
    }
    move_kubelet_settings(documents, notes);
    Ok(())
}

fn ec2_class(class: &mut Document, notes: &mut Notes) -> anyhow::Result<()> {
    let label = class.label();
    class.value["apiVersion"] = EC2_CLASS.api_version().into();
    let Some(spec) = object_at(&mut class.value, "/spec") else { return Ok(()) };
    let has_terms = spec.get("amiSelectorTerms").and_then(Value::as_array).is_some_and(|terms| !terms.is_empty());
    match spec.get("amiFamily").and_then(Value::as_str) {
        Some("Ubuntu") => {
            bail!("spec.amiFamily: v1 has no Ubuntu family; use Custom, with amiSelectorTerms and userData")
        }
        _ if has_terms => {}
        Some("Custom") | None => bail!("spec.amiSelectorTerms: it is needed unless amiFamily names a family"),
        Some(family) => {
            let alias = format!("{}@latest", family.to_lowercase());
            notes.add(format!("{label}: it follows the newest image, as before, by the alias {alias}"));
            spec.insert("amiSelectorTerms".into(), json!([{"alias": alias}]));
        }
    }
    // The default fell from 2 to 1, which would cut pods off from the instance's metadata.
    if let Some(options) = spec.entry("metadataOptions").or_insert(json!({})).as_object_mut() {
        options.entry("httpPutResponseHopLimit").or_insert(json!(2));
    }
    Ok(())
}

/// A class can take the settings only if every pool that uses it has the same.
fn move_kubelet_settings(documents: &mut [Document], notes: &mut Notes) {
    let parked = |pool: &Document| pool.value["metadata"]["annotations"][PARKED_KUBELET].as_str().map(str::to_owned);
    let mut users = BTreeMap::<_, Vec<usize>>::new();
    for (at, pool) in documents.iter().enumerate().filter(|(_, document)| document.kind() == "NodePool") {
        let reference =
            |key| pool.text(&format!("/spec/template/spec/nodeClassRef/{key}")).unwrap_or_default().to_owned();
        users.entry((reference("kind"), reference("name"))).or_default().push(at);
    }
    for ((kind, name), pools) in users {
        let settings: BTreeSet<_> = pools.iter().map(|at| parked(&documents[*at])).collect();
        let agreed = settings.first().filter(|_| settings.len() == 1 && kind == EC2_CLASS.kind);
        let agreed = agreed.and_then(|text| serde_json::from_str::<Value>(text.as_ref()?).ok());
        let class = documents.iter_mut().find(|class| class.kind() == kind && class.name() == name);
        let spec = class.and_then(|class| object_at(&mut class.value, "/spec")).filter(|s| !s.contains_key("kubelet"));
        let moved = spec.zip(agreed).map(|(spec, settings)| spec.insert("kubelet".into(), settings)).is_some();
        for at in pools {
            let pool = &mut documents[at];
            if moved {
                take(&mut pool.value, "/metadata/annotations", PARKED_KUBELET);
                if pool.value["metadata"]["annotations"] == json!({}) {
                    take(&mut pool.value, "/metadata", "annotations");
                }
            } else if parked(pool).is_some() {
                notes.add(format!(
                    "{}: move its kubelet settings by hand, from the annotation {PARKED_KUBELET} to a node class of \
                     its own; they have no effect until then",
                    pool.label()
                ));
            }
        }
    }
}
