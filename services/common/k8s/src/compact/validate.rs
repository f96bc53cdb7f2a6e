//! The rules for a NodePool: those that its schema cannot express, and those that it does, for pools read from files.

use std::fmt::Display;

use tenon_model::{NODES, NodePool, Operator, Requirement, Taint, is_label_value, keys};

use super::Invalid;
use super::fields::{each, list};
use crate::crds::{Budget, Disruption, NodePoolSpec};

/// How many of a pool's faults are spelt out.
const MAX_FAULTS: usize = 5;
const CAPACITY_TYPES: [&str; 3] = [keys::ON_DEMAND, keys::SPOT, keys::RESERVED];
const SET_BY_TENON: [&str; 4] = [keys::HOSTNAME, keys::NODE_POOL, keys::REGISTERED, keys::INITIALIZED];

/// Faults, in the order found.
#[derive(Default)]
pub(super) struct Faults(Vec<Invalid>);

impl Faults {
    pub fn keep<T>(&mut self, result: Result<T, Invalid>) -> Option<T> {
        result.map_err(|fault| self.0.push(fault)).ok()
    }

    pub fn summary(&self) -> Option<String> {
        let mut parts: Vec<_> = self.0.iter().take(MAX_FAULTS).map(ToString::to_string).collect();
        if self.0.len() > MAX_FAULTS {
            parts.push(format!("and {} more", self.0.len() - MAX_FAULTS));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}

pub fn ensure(holds: bool, field: impl Display, cause: impl Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, cause)) }
}

/// What no CRD can make right.
pub fn pool(pool: &NodePool, faults: &mut Faults) {
    faults.keep(template(pool).map_err(|fault| fault.under("spec.template")));
    faults.keep(each("spec.template.spec.requirements", &pool.spec.requirements, requirement));
    let mut seen = vec![];
    faults.keep(each("spec.template.spec.taints", &pool.spec.taints, |own| taint(own, &mut seen)));
    faults.keep(each("spec.template.spec.startupTaints", &pool.spec.startup_taints, |own| taint(own, &mut seen)));
}

/// What the CRD that Tenon knows would refuse, in a pool that has been read from `spec`.
pub fn as_the_schema(spec: &NodePoolSpec, pool: &NodePool, faults: &mut Faults) {
    faults.keep(bounds(spec, pool).map_err(|fault| fault.under("spec.template")));
    faults.keep(size(spec, pool));
}

pub fn disruption(spec: &Disruption, faults: &mut Faults) {
    faults.keep(at_most("spec.disruption.budgets", spec.budgets.len(), 50));
    faults.keep(each("spec.disruption.budgets", &spec.budgets, budget));
    faults.keep(whole_units("spec.disruption.consolidateAfter", &spec.consolidate_after));
}

fn template(pool: &NodePool) -> Result<(), Invalid> {
    let class = &pool.spec.node_class;
    for (field, text) in [("group", &class.group), ("kind", &class.kind), ("name", &class.name)] {
        ensure(!text.is_empty(), format_args!("spec.nodeClassRef.{field}"), "is empty")?;
    }
    let cause = format_args!("{:?} must be a group without a version", class.group);
    ensure(!class.group.contains('/'), "spec.nodeClassRef.group", cause)?;
    pool.labels.iter().try_for_each(|(key, value)| {
        label_key("metadata.labels", key)?;
        label_value(format_args!("metadata.labels.{key}"), value)
    })
}

fn bounds(spec: &NodePoolSpec, pool: &NodePool) -> Result<(), Invalid> {
    let template = &spec.template.spec;
    at_most("spec.requirements", template.requirements.len(), 100)?;
    each("spec.requirements", &pool.spec.requirements, |it| {
        let count = it.min_values.unwrap_or(1);
        ensure(count <= 50, "minValues", format_args!("is {count}, but must be from 1 to 50"))?;
        outside_own_domain("key", &it.key)
    })?;
    whole_units("spec.expireAfter", &template.expire_after)?;
    whole_units("spec.terminationGracePeriod", template.termination_grace_period.as_deref().unwrap_or("0s"))?;
    at_most("metadata.labels", pool.labels.len(), 100)?;
    pool.labels.keys().try_for_each(|key| outside_own_domain("metadata.labels", key))
}

fn size(spec: &NodePoolSpec, pool: &NodePool) -> Result<(), Invalid> {
    if let Some(weight) = spec.weight {
        ensure((1..=100).contains(&weight), "spec.weight", format_args!("is {weight}, but must be from 1 to 100"))?;
    }
    let Some(replicas) = spec.replicas else { return Ok(()) };
    ensure(replicas >= 0, "spec.replicas", "is negative")?;
    ensure(spec.weight.is_none(), "spec.weight", "a pool with replicas cannot have a weight")?;
    ensure(
        pool.limits.iter().all(|(name, _)| name == NODES),
        "spec.limits",
        "a pool with replicas can limit only nodes",
    )
}

pub fn requirement(requirement: &Requirement) -> Result<(), Invalid> {
    label_key("key", &requirement.key)?;
    values(requirement)
}

pub fn values(requirement: &Requirement) -> Result<(), Invalid> {
    let Requirement { key, operator, values, min_values } = requirement;
    each("values", values, |value| label_value("", value))?;
    match operator {
        Operator::In => {
            ensure(!values.is_empty(), "values", "In needs at least one value")?;
            let is_usable = |value: &&String| key != keys::CAPACITY_TYPE || CAPACITY_TYPES.contains(&value.as_str());
            let usable = values.iter().filter(is_usable).count();
            ensure(usable > 0, "values", format_args!("none is a capacity type: {}", CAPACITY_TYPES.join(", ")))?;
            let wanted = min_values.unwrap_or(0) as usize;
            ensure(
                wanted <= usable,
                "minValues",
                format_args!("is {wanted}, but the values to choose from are {usable}"),
            )
        }
        Operator::Gt | Operator::Lt | Operator::Gte | Operator::Lte => {
            let is_bound = matches!(&values[..], [bound] if bound.parse::<i64>().is_ok_and(|bound| bound >= 0));
            ensure(is_bound, "values", format_args!("{operator} takes exactly one value, an integer of 0 or more"))
        }
        Operator::NotIn | Operator::Exists | Operator::DoesNotExist => Ok(()),
    }
}

fn taint<'a>(taint: &'a Taint, seen: &mut Vec<&'a Taint>) -> Result<(), Invalid> {
    qualified_name("key", &taint.key)?;
    label_value("value", &taint.value)?;
    let cause = format_args!("{}:{} is there twice among taints and startupTaints", taint.key, taint.effect);
    ensure(!seen.iter().any(|other| other.same_slot(taint)), "", cause)?;
    seen.push(taint);
    Ok(())
}

fn budget(budget: &Budget) -> Result<(), Invalid> {
    let reasons = list(&budget.reasons);
    at_most("reasons", reasons.len(), 50)?;
    ensure((1..reasons.len()).all(|at| !reasons[..at].contains(&reasons[at])), "reasons", "has a reason twice")?;
    let Some(duration) = &budget.duration else { return Ok(()) };
    let units = duration.strip_suffix("0s").unwrap_or(duration).replace(|c: char| c.is_ascii_digit(), "");
    let is_coarse = ["h", "m", "hm"].contains(&units.as_str()) && duration.trim_end_matches("0s").ends_with(['h', 'm']);
    ensure(is_coarse, "duration", format_args!("{duration:?} must be in whole hours and minutes, such as 1h30m"))
}

/// The schema allows fewer spellings than Go does. What is no duration at all has been reported by the reader.
fn whole_units(field: &str, text: &str) -> Result<(), Invalid> {
    let is_whole = text != "0" && !text.contains(['.', 'u', 'µ', 'n']) && !text.contains("ms");
    let cause = format_args!("{text:?} must be in whole hours, minutes and seconds, such as 1h30m or 0s");
    ensure(is_whole || tenon_model::duration::parse(text).is_err(), field, cause)
}

pub fn at_most(field: &str, count: usize, limit: usize) -> Result<(), Invalid> {
    ensure(count <= limit, field, format_args!("has {count} entries, but may have at most {limit}"))
}

fn label_key(field: &str, key: &str) -> Result<(), Invalid> {
    qualified_name(field, key)?;
    ensure(!SET_BY_TENON.contains(&key), field, format_args!("{key} is reserved: a pool cannot set or require it"))
}

fn outside_own_domain(field: &str, key: &str) -> Result<(), Invalid> {
    let is_own = key.split('/').next().is_some_and(|domain| domain.ends_with("karpenter.sh"));
    let is_allowed = !is_own || key == keys::CAPACITY_TYPE || SET_BY_TENON.contains(&key);
    ensure(is_allowed, field, format_args!("{key} is reserved: a pool cannot set or require it"))
}

pub fn is_subdomain(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part =
        |it: &str| it.starts_with(is_end) && it.ends_with(is_end) && it.chars().all(|c| is_end(c) || c == '-');
    text.len() <= 253 && text.split('.').all(is_part)
}

pub fn qualified_name(field: &str, text: &str) -> Result<(), Invalid> {
    let is_valid = match text.split_once('/') {
        Some((domain, name)) => is_subdomain(domain) && is_name(name),
        None => is_name(text),
    };
    ensure(is_valid, field, format_args!("{text:?} is not a key such as team or example.com/team"))
}

fn label_value(field: impl Display, text: &str) -> Result<(), Invalid> {
    let rule = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    ensure(is_label_value(text), field, format_args!("{text:?} is not a label value: {rule}"))
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && is_label_value(text)
}
