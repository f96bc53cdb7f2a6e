//! Readers for the fields that many kinds have. Paths are built only on the way out of a failure.

use std::str::FromStr;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, NodeSelectorTerm};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, ObjectMeta, Time};
use tenon_model::{
    Condition, Conditions, Key, Labels, NodeTerm, Operator, Requirement, Resources, Selector, Status, Taint, quantity,
};

use super::Invalid;
use crate::crds::{self, Quantities};

pub fn name(meta: &ObjectMeta) -> Result<&str, Invalid> {
    text(&meta.name).or(text(&meta.generate_name)).ok_or_else(|| Invalid::new("metadata.name", "is missing"))
}

pub fn namespace(meta: &ObjectMeta) -> &str {
    text(&meta.namespace).unwrap_or("default")
}

pub fn namespaced_key(meta: &ObjectMeta) -> Result<Key, Invalid> {
    Ok(format!("{}/{}", namespace(meta), name(meta)?).into())
}

pub fn uid(meta: &ObjectMeta) -> Key {
    meta.uid.as_deref().unwrap_or_default().into()
}

pub fn annotation<'a>(meta: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    meta.annotations.as_ref()?.get(key).map(String::as_str)
}

/// Kubernetes makes no difference between an empty string and none.
pub fn text(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

pub fn list<T>(field: &Option<Vec<T>>) -> &[T] {
    field.as_deref().unwrap_or_default()
}

pub fn time(field: &Option<Time>) -> Option<Timestamp> {
    field.as_ref().map(|time| time.0)
}

/// Reads every item of the list at `path`.
pub fn each<'a, T, U>(
    path: &str,
    items: &'a [T],
    mut read: impl FnMut(&'a T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    let read = |(index, item)| read(item).map_err(|error| error.under(format_args!("{path}[{index}]")));
    items.iter().enumerate().map(read).collect()
}

pub fn parse<T: FromStr<Err = String>>(path: &str, text: &str) -> Result<T, Invalid> {
    text.parse().map_err(|cause| Invalid::new(path, cause))
}

/// What an enumerated field stands for. The first choice is the default.
pub fn choice<T: Copy>(path: &str, text: Option<&str>, choices: &[(&str, T)]) -> Result<T, Invalid> {
    let chosen = choices.iter().find(|(name, _)| text.is_none_or(|text| text == *name));
    chosen.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        Invalid::new(path, format_args!("{:?} is not one of {}", text.unwrap_or_default(), names.join(", ")))
    })
}

pub fn resources(path: &str, quantities: Option<&Quantities>) -> Result<Resources, Invalid> {
    let amounts = quantities.into_iter().flatten().map(|(name, text)| match quantity::parse(name, &text.0) {
        Ok(amount) => Ok((name, amount)),
        Err(cause) => Err(Invalid::new(format_args!("{path}.{}", name.escape_debug()), cause)),
    });
    amounts.collect()
}

pub fn taint(key: &str, value: &Option<String>, effect: &str) -> Result<Taint, Invalid> {
    Ok(Taint { key: key.to_owned(), value: value.clone().unwrap_or_default(), effect: parse("effect", effect)? })
}

pub fn conditions(conditions: &[crds::Condition]) -> Conditions {
    let read = |condition: &crds::Condition| Condition {
        kind: condition.type_.clone(),
        status: match condition.status.as_str() {
            "True" => Status::True,
            "False" => Status::False,
            _ => Status::Unknown,
        },
        reason: condition.reason.clone().unwrap_or_default(),
        message: condition.message.clone().unwrap_or_default(),
        since: time(&condition.last_transition_time).unwrap_or_default(),
        observed_generation: condition.observed_generation.unwrap_or(0),
    };
    Conditions(conditions.iter().map(read).collect())
}

pub fn selector(path: &str, selector: &Option<LabelSelector>) -> Result<Selector, Invalid> {
    let Some(selector) = selector else { return Ok(None) };
    let expressions = each("matchExpressions", list(&selector.match_expressions), |expression| {
        Ok(Requirement::new(&expression.key, parse("operator", &expression.operator)?, list(&expression.values)))
    });
    Ok(Some(
        all_of(selector.match_labels.as_ref())
            .into_iter()
            .chain(expressions.map_err(|error| error.under(path))?)
            .collect(),
    ))
}

/// A selector that is only a map of labels.
pub fn all_of(labels: Option<&Labels>) -> Vec<Requirement> {
    labels.into_iter().flatten().map(|(key, value)| Requirement::new(key, Operator::In, [value])).collect()
}

pub fn node_term(term: &NodeSelectorTerm) -> Result<NodeTerm, Invalid> {
    let read = |expression: &NodeSelectorRequirement| {
        Ok(Requirement::new(&expression.key, parse("operator", &expression.operator)?, list(&expression.values)))
    };
    Ok(NodeTerm {
        labels: each("matchExpressions", list(&term.match_expressions), read)?,
        fields: each("matchFields", list(&term.match_fields), read)?,
    })
}

pub fn node_terms(path: &str, selector: Option<&NodeSelector>) -> Result<Vec<NodeTerm>, Invalid> {
    match selector.map(|selector| &selector.node_selector_terms[..]) {
        None => Ok(vec![]),
        // A selector without terms matches no node, which the model spells as one empty term.
        Some([]) => Ok(vec![NodeTerm::default()]),
        Some(terms) => each("nodeSelectorTerms", terms, node_term).map_err(|error| error.under(path)),
    }
}
