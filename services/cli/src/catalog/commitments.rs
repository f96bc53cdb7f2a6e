//! Drafts Commitments from what the clouds' own commands say of an account.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use tenon_catalog::eks::Name;
use tenon_model::{Catalogs, Labels, keys};

use crate::manifest::Notes;
use crate::text::rounded;

const MOST_MEBIBYTES: u64 = 64;
const FAMILY: &str = "karpenter.k8s.aws/instance-family";
/// A regional reservation of these covers only its own size.
const INFLEXIBLE: [&str; 11] = ["g4ad", "g4dn", "g5", "g5g", "g6", "g6e", "gr6", "hpc7a", "p5", "inf1", "inf2"];

#[derive(clap::Args)]
#[command(next_help_heading = "Drafting Commitments")]
#[group(id = "drafts")]
pub(super) struct Args {
    /// The JSON of aws ec2 describe-reserved-instances, aws savingsplans describe-savings-plans, or Azure's lists
    #[arg(long, value_name = "FILE", num_args = 1..)]
    commitments: Vec<PathBuf>,

    /// This cluster's share of each
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    share: u8,

    /// How far below list prices the savings plans and Azure's reservations are, which no such list says
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(0..=99))]
    discount: Option<u8>,
}

/// The whole account's.
struct Draft {
    labels: Vec<(&'static str, String)>,
    /// The field that gives its size, and that size.
    size: (&'static str, f64),
    dollars_per_hour: f64,
    expires: Value,
}

fn text<'a>(item: &'a Value, pointer: &str) -> anyhow::Result<&'a str> {
    item.pointer(pointer).and_then(Value::as_str).with_context(|| format!("{pointer}: is missing"))
}

fn number(item: &Value, pointer: &str) -> anyhow::Result<f64> {
    let number = item.pointer(pointer).and_then(|it| it.as_f64().or_else(|| it.as_str()?.parse().ok()));
    number.filter(|it| it.is_finite() && *it >= 0.0).with_context(|| format!("{pointer}: is no number of zero or more"))
}

impl Args {
    pub(super) fn is_wanted(&self) -> bool {
        !self.commitments.is_empty()
    }

    /// As YAML documents.
    pub(super) fn draft(&self, catalogs: &Catalogs, notes: &mut Notes) -> anyhow::Result<String> {
        let mut yaml = String::new();
        for path in &self.commitments {
            let read = || anyhow::Ok(serde_json::from_str::<Value>(&tenon_table::read_text(path, MOST_MEBIBYTES)?)?);
            let list = read().with_context(|| path.display().to_string())?;
            let items = ["ReservedInstances", "savingsPlans", "value"].iter().find_map(|key| list.get(key));
            let items = items.unwrap_or(&list).as_array();
            for item in
                items.with_context(|| format!("{}: it lists no reservations or savings plans", path.display()))?
            {
                let id = ["ReservedInstancesId", "savingsPlanId", "name"].iter().find_map(|key| item[key].as_str());
                let id = id.with_context(|| format!("{}: one of its items has no ID", path.display()))?;
                let draft = self.read(item, catalogs).with_context(|| format!("{}: {id}", path.display()))?;
                match draft.and_then(|draft| self.object(id, draft)) {
                    Some(object) => yaml += &format!("---\n{}", serde_saphyr::to_string(&object)?),
                    None => notes
                        .add(format!("{id} is left out: it is not active, or covers no Linux machine of this share")),
                }
            }
        }
        Ok(yaml)
    }

    fn read(&self, item: &Value, catalogs: &Catalogs) -> anyhow::Result<Option<Draft>> {
        // The Azure CLI lifts some objects' properties to the top.
        let own = item.get("properties").unwrap_or(item);
        let currencies = [&item["CurrencyCode"], &item["currency"], &own["commitment"]["currencyCode"]];
        ensure!(currencies.iter().all(|it| it.is_null() || *it == "USD"), "it is not in US dollars");
        let states = [&item["State"], &item["state"], &own["provisioningState"]];
        if !states.iter().any(|it| *it == "active" || *it == "Succeeded") {
            return Ok(None);
        }
        let discount = || self.discount.map(f64::from).context("say with --discount how far below list prices it is");
        let plan = |labels, dollars_per_hour, expires: &Value| {
            Ok(Some(Draft {
                labels,
                size: ("discountPercent", discount()?),
                dollars_per_hour,
                expires: expires.clone(),
            }))
        };
        match (item["savingsPlanType"].as_str(), own["reservedResourceType"].as_str()) {
            _ if item.get("ReservedInstancesId").is_some() => reserved_instances(item),
            (Some("Compute"), _) => plan(vec![], number(item, "/commitment")?, &item["end"]),
            (Some("EC2Instance"), _) => {
                let labels = vec![
                    (FAMILY, text(item, "/ec2InstanceFamily")?.into()),
                    (keys::REGION, text(item, "/region")?.into()),
                ];
                plan(labels, number(item, "/commitment")?, &item["end"])
            }
            (None, None) => plan(vec![], number(own, "/commitment/amount")?, &own["expiryDateTime"]),
            (None, Some("VirtualMachines")) => {
                let (name, count) = (text(item, "/sku/name")?, number(own, "/quantity")?);
                let Some(price) = catalogs.values().find_map(|it| it.instance_type(name)?.price_of(&Labels::new()))
                else {
                    bail!("its price follows from that of {name}, so give a catalogue too, as with --from-cloud")
                };
                Ok(Some(Draft {
                    labels: vec![(keys::INSTANCE_TYPE, name.into()), (keys::REGION, text(item, "/location")?.into())],
                    size: ("instances", count),
                    dollars_per_hour: count * price * (1.0 - discount()? / 100.0),
                    expires: own["expiryDateTime"].clone(),
                }))
            }
            _ => Ok(None),
        }
    }

    /// `None` if the cluster's share comes to nothing.
    fn object(
        &self,
        id: &str,
        Draft { labels, size: (field, size), dollars_per_hour, expires }: Draft,
    ) -> Option<Value> {
        let share = f64::from(self.share) / 100.0;
        let (own, share) = if field == "discountPercent" {
            (size, share)
        } else {
            ((size * share).floor(), (size * share).floor() / size)
        };
        let requirements = labels.iter().map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
        let mut spec = json!({field: own as u32, "dollarsPerHour": rounded(dollars_per_hour * share)});
        if !labels.is_empty() {
            spec["requirements"] = requirements.collect();
        }
        if let Some(time) = expires.as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok()) {
            spec["expires"] = format!("{time:.0}").into();
        }
        let name: String =
            id.to_lowercase().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-').take(63).collect();
        (share > 0.0).then(|| json!({"apiVersion": "tenon.dev/v1alpha1", "kind": "Commitment", "metadata": {"name": name}, "spec": spec}))
    }
}

fn reserved_instances(item: &Value) -> anyhow::Result<Option<Draft>> {
    if !text(item, "/ProductDescription")?.starts_with("Linux/UNIX") || item["InstanceTenancy"] == "dedicated" {
        return Ok(None);
    }
    let (kind, count) = (text(item, "/InstanceType")?, number(item, "/InstanceCount")?);
    let recurring = item["RecurringCharges"].as_array().into_iter().flatten().map(|it| number(it, "/Amount"));
    let up_front = number(item, "/FixedPrice")? * 3600.0 / number(item, "/Duration")?.max(3600.0);
    let each = up_front + number(item, "/UsagePrice")? + recurring.sum::<anyhow::Result<f64>>()?;
    let zone = item["AvailabilityZone"].as_str().filter(|zone| !zone.is_empty());
    // A burstable family's sizes differ in memory, and not in vCPUs.
    let flexible =
        Name::parse(kind).filter(|it| zone.is_none() && !it.is_burstable() && !INFLEXIBLE.contains(&it.family));
    let vcpus = |size: &str| match size {
        "medium" => Some(1.0),
        "large" => Some(2.0),
        "xlarge" => Some(4.0),
        _ => size.strip_suffix("xlarge")?.parse().ok().map(|times: f64| 4.0 * times),
    };
    let (mut labels, size) = match flexible.and_then(|it| Some((it.family, vcpus(it.size)?))) {
        Some((family, vcpus)) => (vec![(FAMILY, family.to_owned())], ("vcpus", count * vcpus)),
        None => (vec![(keys::INSTANCE_TYPE, kind.to_owned())], ("instances", count)),
    };
    labels.extend(zone.map(|zone| (keys::ZONE, zone.to_owned())));
    Ok(Some(Draft { labels, size, dollars_per_hour: count * each, expires: item["End"].clone() }))
}
