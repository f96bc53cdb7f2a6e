//! A KWOKNodeClass, and the faults that its annotations ask for.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kube::ResourceExt;
use tenon_k8s::crds::KwokNodeClass;
use tenon_model::{AttachLimits, Operator, Requirement, Taint, duration};

const FAULT_PREFIX: &str = "tenon.dev/fault-";
const IMAGE: &str = "tenon.dev/image";
pub const DEFAULT_IMAGE: &str = "kwok";
/// Their names are kept in one ConfigMap.
const MAX_FIRST_MACHINES: usize = 1000;

#[derive(Debug, Clone, Default)]
pub struct Class {
    pub name: String,
    pub image: String,
    pub registration_delay: Duration,
    pub faults: Faults,
    /// The faults apply only to this many machines, counted afresh whenever `fault_settings` changes.
    pub first_machines: Option<usize>,
    pub fault_settings: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Faults {
    /// Alternatives, each a list of conditions on an offering's labels and its type's.
    pub no_capacity: Vec<Vec<Requirement>>,
    pub vcpu_quota: Option<u32>,
    pub create_error: Option<String>,
    pub error_after_create: Option<String>,
    pub never_joins: bool,
    pub boot_delay: Option<Delay>,
    pub startup_taint_delay: Option<Delay>,
    pub driver_delay: Option<Delay>,
    /// Taints that the machine brings and its claim does not declare.
    pub boot_taints: Vec<Taint>,
    pub missing_resources: Vec<String>,
    pub attach_limits: AttachLimits,
}

/// `30s`, `10s..60s` or `Never`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Delay(Duration, Duration);

impl Delay {
    pub fn parse(text: &str) -> Result<Self> {
        if text == "Never" {
            return Ok(Self(Duration::MAX, Duration::MAX));
        }
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let (least, most) = (duration::parse(least)?, duration::parse(most)?);
        ensure!(least <= most, "the range ends before it starts");
        Ok(Self(least, most))
    }

    /// The same for the same `seed`, so that replicas agree.
    pub fn pick(self, seed: u64) -> Duration {
        self.0 + (self.1 - self.0) / 1000 * (seed % 1001) as u32
    }
}

impl Class {
    pub fn from_json(json: &str) -> Result<Self> {
        let object: KwokNodeClass = serde_json::from_str(json).context("not a KWOKNodeClass")?;
        let delay = object.spec.node_registration_delay.as_deref().unwrap_or("0s");
        let mut class = Self {
            name: object.name_any(),
            image: object.annotations().get(IMAGE).map_or(DEFAULT_IMAGE, String::as_str).to_owned(),
            registration_delay: duration::parse(delay).context("spec.nodeRegistrationDelay")?,
            fault_settings: object.uid().unwrap_or_default(),
            ..Self::default()
        };
        for (key, value) in object.annotations() {
            if let Some(fault) = key.strip_prefix(FAULT_PREFIX) {
                class.set(fault, value.trim()).with_context(|| format!("annotation {key}"))?;
                class.fault_settings += &format!(" {fault}={value}");
            }
        }
        Ok(class)
    }

    fn set(&mut self, fault: &str, value: &str) -> Result<()> {
        let faults = &mut self.faults;
        match fault {
            "no-capacity" => faults.no_capacity = items(value, ';').map(selector).collect::<Result<_>>()?,
            "vcpu-quota" => faults.vcpu_quota = Some(count(value)?),
            "create-error" => faults.create_error = Some(value.into()),
            "error-after-create" => faults.error_after_create = Some(value.into()),
            "never-joins" => faults.never_joins = value.parse()?,
            "boot-delay" => faults.boot_delay = Some(Delay::parse(value)?),
            "startup-taint-delay" => faults.startup_taint_delay = Some(Delay::parse(value)?),
            "driver-delay" => faults.driver_delay = Some(Delay::parse(value)?),
            "boot-taints" => faults.boot_taints = items(value, ',').map(taint).collect::<Result<_>>()?,
            "missing-resources" => faults.missing_resources = items(value, ',').map(Into::into).collect(),
            "attach-limits" => {
                for item in items(value, ',') {
                    let (driver, limit) = pair(item)?;
                    faults.attach_limits.insert(driver.into(), count(limit)?);
                }
            }
            "first-machines" => {
                let machines = count(value)? as usize;
                ensure!(machines <= MAX_FIRST_MACHINES, "may be at most {MAX_FIRST_MACHINES}");
                self.first_machines = Some(machines);
            }
            _ => bail!("there is no such fault"),
        }
        Ok(())
    }
}

fn items(text: &str, separator: char) -> impl Iterator<Item = &str> {
    text.split(separator).map(str::trim).filter(|item| !item.is_empty())
}

fn count(text: &str) -> Result<u32> {
    text.parse().map_err(|_| anyhow!("{text:?} is not a whole number"))
}

fn pair(text: &str) -> Result<(&str, &str)> {
    let (key, value) = text.split_once('=').with_context(|| format!("{text:?} is not of the form key=value"))?;
    Ok((key.trim(), value.trim()))
}

fn selector(text: &str) -> Result<Vec<Requirement>> {
    let conditions = items(text, ',').filter(|condition| *condition != "*");
    conditions
        .map(|item| pair(item).map(|(key, values)| Requirement::new(key, Operator::In, items(values, '|'))))
        .collect()
}

fn taint(text: &str) -> Result<Taint> {
    let (name, effect) =
        text.rsplit_once(':').with_context(|| format!("{text:?} is not of the form key[=value]:Effect"))?;
    let (key, value) = name.split_once('=').unwrap_or((name, ""));
    Ok(Taint { key: key.into(), value: value.into(), effect: effect.parse().map_err(anyhow::Error::msg)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(fault: &str, value: &str) -> Result<Class> {
        let annotations = serde_json::json!({format!("{FAULT_PREFIX}{fault}"): value});
        Class::from_json(&serde_json::json!({"metadata": {"name": "c", "annotations": annotations}}).to_string())
    }

    #[test]
    fn selectors_are_alternatives_of_conditions() {
        let selectors = class("no-capacity", "a=1|2, b=3; *").unwrap().faults.no_capacity;
        let first = vec![Requirement::new("a", Operator::In, ["1", "2"]), Requirement::new("b", Operator::In, ["3"])];
        assert_eq!(selectors, [first, vec![]]);
    }

    #[test]
    fn a_range_of_delays_covers_both_ends() {
        let delay = Delay::parse("10s..1m").unwrap();
        assert_eq!([0, 500, 1000].map(|seed| delay.pick(seed).as_secs()), [10, 35, 60]);
        assert_eq!(Delay::parse("Never").unwrap().pick(7), Duration::MAX);
    }

    #[test]
    fn a_misspelt_fault_is_an_error() {
        let error = |fault, value| format!("{:#}", class(fault, value).unwrap_err());
        assert_eq!(error("boot-dealy", "1s"), "annotation tenon.dev/fault-boot-dealy: there is no such fault");
        assert_eq!(error("vcpu-quota", "-1"), "annotation tenon.dev/fault-vcpu-quota: \"-1\" is not a whole number");
    }
}
