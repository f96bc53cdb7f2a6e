//! Commitments.

use tenon_model::{self as model, CommitmentUnit, Kind, MILLION, Object};

use super::claim::requirement;
use super::fields::{self, each};
use super::validate::{self, ensure};
use super::{Compact, Invalid};
use crate::crds::Commitment;

impl Compact for Commitment {
    const KIND: Kind = Kind::Commitment;

    fn compact(&self) -> Result<Object, Invalid> {
        let (spec, dollars) = (&self.spec, self.spec.dollars_per_hour);
        let within = |field: &str, value: f64, least: f64, most: f64| {
            let cause = format_args!("is {value}, but must be from {least} to {most}");
            ensure((least..=most).contains(&value), format_args!("spec.{field}"), cause).map(|()| value)
        };
        within("dollarsPerHour", dollars, 0.0, MILLION)?;
        let (unit, quantity) = match (spec.instances, spec.vcpus, spec.discount_percent) {
            (Some(count), None, None) => (CommitmentUnit::Instances, within("instances", count.into(), 1.0, MILLION)?),
            (None, Some(count), None) => (CommitmentUnit::Vcpus, within("vcpus", count.into(), 1.0, MILLION)?),
            (None, None, Some(percent)) => {
                (CommitmentUnit::Dollars, dollars / (1.0 - within("discountPercent", percent, 0.0, 99.0)? / 100.0))
            }
            _ => return Err(Invalid::new("spec", "needs exactly one of instances, vcpus and discountPercent")),
        };
        validate::at_most("spec.requirements", spec.requirements.len(), 100)?;
        let requirements = each("spec.requirements", &spec.requirements, requirement)?;
        each("spec.requirements", &requirements, validate::values)?;
        let [quantity, price] = [quantity, dollars].map(|amount| (amount * MILLION).round() as i64);
        let name = fields::name(&self.metadata)?.into();
        Ok(Object::Commitment(
            model::Commitment { name, requirements, unit, quantity, price, expires: spec.expires }.into(),
        ))
    }
}
