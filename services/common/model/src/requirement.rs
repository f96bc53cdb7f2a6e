use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Labels;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operator {
    #[default]
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    Gte,
    Lte,
}

impl Operator {
    pub const ALL: [Self; 8] =
        [Self::In, Self::NotIn, Self::Exists, Self::DoesNotExist, Self::Gt, Self::Lt, Self::Gte, Self::Lte];
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for Operator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|operator| operator.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not one of In, NotIn, Exists, DoesNotExist, Gt, Lt, Gte and Lte"))
    }
}

/// A condition on one label. A list of them holds when all do, so an empty list matches everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
    /// On pools and claims: how many values of this key the listed instance types must cover.
    pub min_values: Option<u32>,
}

impl Requirement {
    pub fn new<S: Into<String>>(key: &str, operator: Operator, values: impl IntoIterator<Item = S>) -> Self {
        Self { key: key.to_owned(), operator, values: values.into_iter().map(Into::into).collect(), min_values: None }
    }

    /// Whether a label with this value, or an absent one, meets the requirement.
    pub fn allows(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|candidate| candidate == value));
        let order = || Some(value?.parse::<i64>().ok()?.cmp(&self.values.first()?.parse().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => order().is_some_and(|order| order.is_gt()),
            Operator::Lt => order().is_some_and(|order| order.is_lt()),
            Operator::Gte => order().is_some_and(|order| order.is_ge()),
            Operator::Lte => order().is_some_and(|order| order.is_le()),
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.operator {
            Operator::Exists | Operator::DoesNotExist => write!(f, "{} {}", self.key, self.operator),
            _ => write!(f, "{} {} [{}]", self.key, self.operator, self.values.join(", ")),
        }
    }
}

/// Whether `labels` meet every requirement.
pub fn matches(requirements: &[Requirement], labels: &Labels) -> bool {
    requirements.iter().all(|requirement| requirement.allows(labels.get(&requirement.key).map(String::as_str)))
}

/// Whether a label can hold this text.
pub fn is_label_value(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    let is_word = text.starts_with(is_end) && text.ends_with(is_end);
    text.is_empty() || (text.len() <= 63 && is_word && text.chars().all(|c| is_end(c) || "-_.".contains(c)))
}

/// A label selector. `None` selects nothing and an empty list everything, as in Kubernetes.
pub type Selector = Option<Vec<Requirement>>;

/// One of the alternatives of a node affinity. Unlike a selector, an empty term matches no node.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// `matchFields`, whose only key is `metadata.name`.
    pub fields: Vec<Requirement>,
}

impl NodeTerm {
    pub fn matches(&self, node_name: &str, labels: &Labels) -> bool {
        !(self.labels.is_empty() && self.fields.is_empty())
            && matches(&self.labels, labels)
            && self.fields.iter().all(|field| field.allows(Some(node_name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_negative_operators_allow_an_absent_label() {
        let allowing: Vec<_> =
            Operator::ALL.into_iter().filter(|operator| Requirement::new("k", *operator, ["1"]).allows(None)).collect();
        assert_eq!(allowing, [Operator::NotIn, Operator::DoesNotExist]);
    }

    #[test]
    fn bounds_compare_integers_only() {
        let above_nine = Requirement::new("k", Operator::Gt, ["9"]);
        assert!(above_nine.allows(Some("10")));
        assert!(!above_nine.allows(Some("9")));
        assert!(!above_nine.allows(Some("large")));
        assert!(Requirement::new("k", Operator::Lte, ["9"]).allows(Some("9")));
    }
}
