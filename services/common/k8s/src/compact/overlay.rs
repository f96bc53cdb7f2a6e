//! NodeOverlays. A faulty one is still read, with the fault in `invalid`.

use std::sync::Arc;

use tenon_model::{self as model, CPU, EPHEMERAL_STORAGE, Kind, MEMORY, Object, Operator, PODS, keys};

use super::claim::requirement;
use super::fields::{self, each, list, resources};
use super::validate::{self, Faults, ensure};
use super::{Compact, Invalid};
use crate::crds::{NodeOverlay, NodeOverlaySpec};

impl Compact for NodeOverlay {
    const KIND: Kind = Kind::NodeOverlay;

    fn compact(&self) -> Result<Object, Invalid> {
        let (spec, mut faults) = (&self.spec, Faults::default());
        let conditions = self.status.as_ref().map_or(&[][..], |status| list(&status.conditions));
        let mut overlay = model::NodeOverlay {
            name: fields::name(&self.metadata)?.into(),
            generation: self.metadata.generation.unwrap_or(0),
            requirements: faults.keep(each("spec.requirements", &spec.requirements, requirement)).unwrap_or_default(),
            price: spec.price.clone().or_else(|| spec.price_adjustment.clone()),
            capacity: faults.keep(resources("spec.capacity", spec.capacity.as_ref())).unwrap_or_default(),
            weight: spec.weight.unwrap_or(0),
            invalid: None,
            conditions: fields::conditions(conditions),
        };
        faults.keep(check(spec, &overlay));
        overlay.invalid = faults.summary();
        Ok(Object::NodeOverlay(Arc::new(overlay)))
    }
}

fn check(spec: &NodeOverlaySpec, overlay: &model::NodeOverlay) -> Result<(), Invalid> {
    validate::at_most("spec.requirements", spec.requirements.len(), 100)?;
    each("spec.requirements", &overlay.requirements, |it| {
        ensure(it.operator != Operator::NotIn || !it.values.is_empty(), "values", "NotIn needs at least one value")?;
        if it.key == keys::NODE_POOL { validate::values(it) } else { validate::requirement(it) }
    })?;
    let is_number = |text: &str| {
        text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') && text.parse().is_ok_and(f64::is_finite)
    };
    if let Some(price) = &spec.price {
        ensure(spec.price_adjustment.is_none(), "spec.price", "cannot stand beside a priceAdjustment")?;
        ensure(is_number(price), "spec.price", format_args!("{price:?} is not a price such as 0.25"))?;
    }
    if let Some(change) = &spec.price_adjustment {
        let amount = change.strip_prefix(['+', '-']).map(|it| it.strip_suffix('%').unwrap_or(it));
        let cause = format_args!("{change:?} is not a signed amount or percentage, such as +0.02 or -10%");
        ensure(amount.is_some_and(is_number), "spec.priceAdjustment", cause)?;
    }
    for (name, amount) in overlay.capacity.iter() {
        let field = format_args!("spec.capacity.{name}");
        ensure(![CPU, MEMORY, EPHEMERAL_STORAGE, PODS].contains(&name), field, "cannot be overlaid")?;
        ensure(amount >= 0, field, "is negative")?;
        validate::qualified_name("spec.capacity", name)?;
    }
    let weight = spec.weight.unwrap_or(1);
    ensure((1..=10_000).contains(&weight), "spec.weight", format_args!("is {weight}, but must be from 1 to 10000"))
}
