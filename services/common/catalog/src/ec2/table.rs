//! The rows of the table.

use std::collections::BTreeMap;

use anyhow::Result;
use tenon_model::is_label_value;
use tenon_table::Table;

use crate::eks::Name;

const ON_DEMAND: &str = "on_demand_usd_per_hour";
const SPOT: &str = "spot_usd_per_hour";
const REQUIRED: [&str; 5] = ["name", "vcpu", "memory_mib", ON_DEMAND, "zones"];
const NUMERIC: [&str; 8] =
    [ON_DEMAND, SPOT, "vcpu", "memory_mib", "gpu_count", "max_enis", "ipv4_per_eni", "local_nvme_gb"];
const MOST_ZONES: usize = 100;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Row {
    pub name: String,
    pub is_arm: bool,
    pub vcpus: i64,
    pub memory_mib: i64,
    pub gpus: i64,
    pub gpu_manufacturer: String,
    pub gpu_name: String,
    /// How many, and how many addresses each has.
    pub interfaces: Option<(i64, i64)>,
    pub nvme_gb: i64,
    pub is_metal: bool,
    pub is_burstable: bool,
    /// Dollars an hour, if it is sold so.
    pub on_demand: Option<f64>,
    pub spot: Option<f64>,
    pub zones: Vec<String>,
}

/// In the order of their names. A row may be there twice, but not with other values.
pub fn parse(text: &str) -> Result<Vec<Row>> {
    let mut rows = BTreeMap::new();
    for cells in Table::parse(text, &REQUIRED, &NUMERIC)?.rows() {
        let row = read(cells)?;
        if rows.insert(row.name.clone(), row.clone()).is_some_and(|earlier| earlier != row) {
            return Err(cells.fault("name", "is there twice, with other values"));
        }
    }
    Ok(rows.into_values().collect())
}

fn read(cells: tenon_table::Row) -> Result<Row> {
    let count = |column| cells.whole(column).map(|count| count.map_or(0, i64::from));
    let needed = |column| {
        Some(count(column)?).filter(|it| *it > 0).ok_or_else(|| cells.fault(column, "is not a number above zero"))
    };
    let price = |column| cells.number(column).map(|price| price.filter(|it| *it > 0.0));
    let word = |column| if cells.is_empty(column) { String::new() } else { cells.text(column).to_lowercase() };
    // EC2's names are in lower case, whatever a spreadsheet has made of them. Those of other clouds have no dot.
    let name = if cells.text("name").contains('.') { word("name") } else { cells.text("name").to_owned() };
    if name.is_empty() || !is_label_value(&name) {
        return Err(cells.fault("name", "cannot be the name of an instance type"));
    }
    let zones = word("zones");
    let mut zones: Vec<_> = zones
        .split(|c: char| c.is_whitespace() || ",;|".contains(c))
        .filter(|it| !it.is_empty())
        .map(str::to_owned)
        .collect();
    zones.sort_unstable();
    zones.dedup();
    if zones.len() > MOST_ZONES || !zones.iter().all(|zone| is_label_value(zone)) {
        return Err(cells.fault("zones", format_args!("is not a list of up to {MOST_ZONES} zones")));
    }
    Ok(Row {
        is_arm: match word("arch").as_str() {
            "" | "amd64" | "x86_64" => false,
            "arm64" | "aarch64" => true,
            _ => return Err(cells.fault("arch", "is neither amd64 nor arm64")),
        },
        vcpus: needed("vcpu")?,
        memory_mib: needed("memory_mib")?,
        gpus: count("gpu_count")?,
        gpu_manufacturer: word("gpu_manufacturer"),
        gpu_name: word("gpu_name"),
        interfaces: Some((count("max_enis")?, count("ipv4_per_eni")?)).filter(|(count, each)| *count > 0 && *each > 0),
        nvme_gb: count("local_nvme_gb")?,
        is_metal: cells.flag("bare_metal")?.unwrap_or_else(|| name.contains(".metal")),
        is_burstable: cells
            .flag("burstable")?
            .unwrap_or_else(|| Name::parse(&name).is_some_and(|it| it.is_burstable())),
        on_demand: price(ON_DEMAND)?,
        spot: price(SPOT)?,
        zones,
        name,
    })
}
