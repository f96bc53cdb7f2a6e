//! NodePools. A faulty one is still read, with the fault in `invalid`, so that its status can say what is wrong.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use tenon_model::{
    self as model, Budget, BudgetSize, ClaimSpec, ConsolidationPolicy, Kind, Object, PoolStatus, Reason, Window, keys,
};

use super::claim::{class_reference, period, period_or_never, requirement, taint};
use super::fields::{self, choice, each, list, resources, text, time};
use super::validate::Faults;
use super::{Compact, Invalid, validate};
use crate::crds::{self, NodePool};

impl Compact for NodePool {
    const KIND: Kind = Kind::NodePool;

    fn compact(&self) -> Result<Object, Invalid> {
        let (meta, spec, disruption) = (&self.metadata, &self.spec, &self.spec.disruption);
        // The API server has held it against its CRD, which may be newer than Tenon and allow more.
        let is_stored = meta.uid.is_some();
        let template = spec.template.metadata.clone().unwrap_or_default();
        let policies = [
            ("WhenEmptyOrUnderutilized", ConsolidationPolicy::WhenEmptyOrUnderutilized),
            ("WhenEmpty", ConsolidationPolicy::WhenEmpty),
            ("Balanced", ConsolidationPolicy::Balanced),
        ];
        let policy = choice("spec.disruption.consolidationPolicy", Some(&disruption.consolidation_policy), &policies);
        let consolidate_after = period_or_never("spec.disruption.consolidateAfter", &disruption.consolidate_after);
        let budgets = each("spec.disruption.budgets", &disruption.budgets, |it| budget(it, is_stored));

        // What cannot be read takes the value that disrupts least.
        let (mut faults, mut disruption_faults) = (Faults::default(), Faults::default());
        let mut pool = model::NodePool {
            name: fields::name(meta)?.into(),
            uid: fields::uid(meta),
            generation: meta.generation.unwrap_or(0),
            deleted: time(&meta.deletion_timestamp),
            settings: (meta.annotations.iter().flatten())
                .filter(|(key, _)| key.starts_with("tenon.dev/") || key.starts_with("karpenter.sh/"))
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
            labels: template.labels.unwrap_or_default(),
            annotations: template.annotations.unwrap_or_default(),
            spec: claim_spec(&spec.template.spec, &mut faults, is_stored.then_some(&mut disruption_faults)),
            weight: spec.weight.unwrap_or(0),
            limits: faults.keep(resources("spec.limits", spec.limits.as_ref())).unwrap_or_default(),
            replicas: spec.replicas.map(|replicas| replicas.clamp(0, u32::MAX.into()) as u32),
            consolidation_policy: disruption_faults.keep(policy).unwrap_or(ConsolidationPolicy::WhenEmpty),
            consolidate_after: disruption_faults.keep(consolidate_after).flatten(),
            budgets: (disruption_faults.keep(budgets))
                .unwrap_or_else(|| vec![Budget { size: BudgetSize::Nodes(0), reasons: vec![], window: None }]),
            invalid: None,
            invalid_disruption: None,
            stamped_by_karpenter: is_stamped_by_karpenter(meta),
            status: self.status.as_ref().map(status).transpose()?.unwrap_or_default(),
        };
        validate::pool(&pool, &mut faults);
        if !is_stored {
            validate::as_the_schema(spec, &pool, &mut faults);
            validate::disruption(disruption, &mut disruption_faults);
        }
        (pool.invalid, pool.invalid_disruption) = (faults.summary(), disruption_faults.summary());
        Ok(Object::NodePool(Arc::new(pool)))
    }
}

/// By the field's manager, since the annotation alone may have come with a manifest or a backup.
fn is_stamped_by_karpenter(meta: &ObjectMeta) -> bool {
    let by_karpenter = list(&meta.managed_fields).iter().filter(|entry| text(&entry.manager) == Some("karpenter"));
    let mut fields = by_karpenter.filter_map(|entry| entry.fields_v1.as_ref());
    fields.any(|it| it.0["f:metadata"]["f:annotations"].get(format!("f:{}", keys::POOL_HASH_VERSION)).is_some())
}

/// Periods bear only on disruption, so their faults go to `disruption_faults`, if that is given.
fn claim_spec(spec: &crds::TemplateSpec, faults: &mut Faults, disruption_faults: Option<&mut Faults>) -> ClaimSpec {
    let requirements = faults.keep(each("spec.template.spec.requirements", &spec.requirements, requirement));
    let taints = faults.keep(each("spec.template.spec.taints", list(&spec.taints), taint));
    let startup_taints = faults.keep(each("spec.template.spec.startupTaints", list(&spec.startup_taints), taint));
    let faults = disruption_faults.unwrap_or(faults);
    let grace_period = period("spec.template.spec.terminationGracePeriod", &spec.termination_grace_period);
    ClaimSpec {
        node_class: class_reference(&spec.node_class_ref),
        requirements: requirements.unwrap_or_default(),
        taints: taints.unwrap_or_default(),
        startup_taints: startup_taints.unwrap_or_default(),
        expire_after: faults.keep(period_or_never("spec.template.spec.expireAfter", &spec.expire_after)).flatten(),
        termination_grace_period: faults.keep(grace_period).flatten(),
    }
}

fn budget(budget: &crds::Budget, is_stored: bool) -> Result<Budget, Invalid> {
    let count = |digits: &str| {
        (!digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
            .then(|| digits.parse().unwrap_or(u32::MAX))
    };
    let size = match budget.nodes.strip_suffix('%') {
        Some(percent) => count(percent).filter(|percent| *percent <= 100).map(BudgetSize::Percent),
        None => count(&budget.nodes).map(BudgetSize::Nodes),
    };
    let size = size.ok_or_else(|| {
        Invalid::new("nodes", format_args!("{:?} is neither a count nor a percentage up to 100%", budget.nodes))
    })?;
    let known = [
        ("Underutilized", Reason::Underutilized),
        ("Empty", Reason::Empty),
        ("Drifted", Reason::Drifted),
        ("Unhealthy", Reason::Unhealthy),
    ];
    let window = match (&budget.schedule, period("duration", &budget.duration)?) {
        (Some(schedule), Some(duration)) => Some(Window { schedule: schedule.clone(), duration }),
        (None, None) => None,
        _ => return Err(Invalid::new("", "needs both a schedule and a duration, or neither")),
    };
    let named = each("reasons", list(&budget.reasons), |reason| match choice("", Some(reason), &known) {
        // Tenon makes no move for a reason that it does not know.
        Err(_) if is_stored => Ok(None),
        read => read.map(Some),
    })?;
    let reasons: Vec<_> = named.iter().flatten().copied().collect();
    // Without reasons it would apply to all, so one that applies to none is read as no cap.
    let applies = named.is_empty() || !reasons.is_empty();
    Ok(Budget { size: if applies { size } else { BudgetSize::Percent(100) }, reasons, window })
}

fn status(status: &crds::NodePoolStatus) -> Result<PoolStatus, Invalid> {
    Ok(PoolStatus {
        conditions: fields::conditions(list(&status.conditions)),
        resources: resources("status.resources", status.resources.as_ref())?,
        nodes: status.nodes,
        node_class_observed_generation: status.node_class_observed_generation.unwrap_or(0),
    })
}
