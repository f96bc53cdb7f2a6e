//! A plan for a person to read. Alike nodes share a row, so that thousands still fit a screen.

use std::collections::BTreeMap;

use super::report::{Launch, Prices, Report};
use super::settled::Side;
use crate::text::{HOURS_A_MONTH, columns, count, dollars, printable, some_of};

const MAX_ROWS: usize = 40;

pub(super) fn render(report: &Report) -> String {
    let mut sections: Vec<_> = [
        launches(report),
        placements(report),
        removals(report),
        held_back(report),
        unschedulable(report),
        requests(report),
    ]
    .into_iter()
    .flatten()
    .collect();
    if sections.is_empty() {
        sections.push("Nothing to do: no pod needs a node, and no node can go.".into());
    }
    if report.price_per_hour.before > 0.0 {
        sections.extend([settled_pools(report), commitments(report), holds(report)].into_iter().flatten());
    }
    sections.push(price(report));
    printable(&sections.join("\n\n")) + "\n"
}

/// The last `numbers` columns are aligned to the right.
fn section<const N: usize>(title: String, header: [&str; N], numbers: usize, rows: Vec<[String; N]>) -> Option<String> {
    let hidden = rows.len().checked_sub(1)?.saturating_sub(MAX_ROWS - 1);
    Some(format!("{title}\n{}{}", columns(&header, numbers, &rows[..rows.len() - hidden]), more(hidden, "row")))
}

fn more(hidden: usize, noun: &str) -> String {
    if hidden > 0 { format!("\n  and {} that -o json shows", count(hidden, noun)) } else { String::new() }
}

fn launches(report: &Report) -> Option<String> {
    let mut alike = BTreeMap::<_, Vec<&Launch>>::new();
    for launch in &report.launch {
        alike
            .entry([launch.node_pool, launch.instance_type, launch.zone, launch.capacity_type])
            .or_default()
            .push(launch);
    }
    let cost = |nodes: &[&Launch]| nodes.iter().map(|node| node.price_per_hour).sum::<f64>();
    let mut groups: Vec<_> = alike.into_iter().collect();
    groups.sort_by(|(_, a), (_, b)| cost(b).total_cmp(&cost(a)));
    let rows = groups.into_iter().map(|(names, nodes)| {
        let [pool, instance_type, zone, capacity_type] = names.map(str::to_owned);
        let [cpu, memory] = [0, 1].map(|resource| {
            format!("{:.0}%", 100.0 * nodes.iter().map(|node| node.fill[resource]).sum::<f64>() / nodes.len() as f64)
        });
        let pods = nodes.iter().map(|node| node.pods.len()).sum::<usize>().to_string();
        [
            pool,
            instance_type,
            zone,
            capacity_type,
            nodes.len().to_string(),
            pods,
            cpu,
            memory,
            format!("{:.3}", cost(&nodes)),
        ]
    });
    let pods = report.launch.iter().map(|launch| launch.pods.len()).sum();
    let mut title = format!("Launch {} for {}", count(report.launch.len(), "node"), count(pods, "pod"));
    if let headroom @ 1.. = report.launch.iter().map(|launch| launch.headroom).sum::<usize>() {
        title += &format!(", and as headroom for {headroom} more");
    }
    section(title, ["POOL", "TYPE", "ZONE", "CAPACITY", "NODES", "PODS", "CPU", "MEMORY", "$/HOUR"], 5, rows.collect())
}

fn placements(report: &Report) -> Option<String> {
    let pods = report.place.iter().map(|place| place.pods.len()).sum();
    let title = format!("Place {} on {}", count(pods, "pod"), count(report.place.len(), "existing node"));
    let rows = report.place.iter().map(|place| [place.node.to_owned(), some_of(&place.pods)]);
    section(title, ["NODE", "PODS"], 0, rows.collect())
}

fn removals(report: &Report) -> Option<String> {
    let rows = report.remove.iter().map(|remove| {
        [
            remove.node.to_owned(),
            remove.reason.clone(),
            remove.pods.len().to_string(),
            format!("{:.3}", remove.price_per_hour),
        ]
    });
    let title = format!("Remove {}", count(report.remove.len(), "node"));
    section(title, ["NODE", "REASON", "EVICTIONS", "$/HOUR"], 2, rows.collect())
}

fn held_back(report: &Report) -> Option<String> {
    let held = report.keep.iter().filter_map(|it| Some([it.node.to_owned(), it.wanted.clone()?, it.reason.to_owned()]));
    let rows: Vec<_> = held.collect();
    section(format!("Hold back {}", count(rows.len(), "node")), ["NODE", "REASON", "HELD BECAUSE"], 0, rows)
}

fn unschedulable(report: &Report) -> Option<String> {
    let groups: Vec<_> = report.unschedulable.chunk_by(|a, b| a.reason == b.reason).collect();
    let mut text = format!("No node for {}", count(report.unschedulable.len(), "pod"));
    for group in groups.iter().take(MAX_ROWS) {
        let pods: Vec<_> = group.iter().map(|entry| entry.pod).collect();
        text += &format!("\n  {}\n    {}", some_of(&pods), group[0].reason.replace('\n', "\n    "));
    }
    (!groups.is_empty()).then(|| text + &more(groups.len().saturating_sub(MAX_ROWS), "reason"))
}

fn requests(report: &Report) -> Option<String> {
    let rows = report.provisioning_requests.iter();
    let rows = rows.map(|it| [it.name, if it.met { "yes" } else { "no" }, it.reason].map(str::to_owned));
    section("ProvisioningRequests".into(), ["NAME", "MET", "BECAUSE"], 0, rows.collect())
}

fn settled_pools(report: &Report) -> Option<String> {
    let rows = report.settled.pools.iter().flat_map(|pool| {
        let row = |name: &str, when: &str, side: &Side| {
            let monthly = dollars(side.price_per_hour * HOURS_A_MONTH, 0);
            [name.into(), when.into(), some_of(&side.mix()), side.nodes.to_string(), monthly]
        };
        [row(pool.name(), "now", &pool.before), row("", "settled", &pool.settled)]
    });
    section("Once it has settled".into(), ["POOL", "", "TYPES", "NODES", "A MONTH"], 2, rows.collect())
}

fn commitments(report: &Report) -> Option<String> {
    section("Commitments".into(), COMMITMENTS, 3, commitment_rows(report))
}

pub(super) const COMMITMENTS: [&str; 4] = ["NAME", "A MONTH", "USED NOW", "ONCE SETTLED"];

pub(super) fn commitment_rows(report: &Report) -> Vec<[String; 4]> {
    let rows = report.settled.commitments.iter().map(|it| {
        let [before, settled] = [it.used_before, it.used_settled].map(|share| format!("{:.0}%", 100.0 * share));
        [it.name.clone(), dollars(it.price_per_hour * HOURS_A_MONTH, 0), before, settled]
    });
    rows.collect()
}

fn holds(report: &Report) -> Option<String> {
    let rows = report.settled.held_back.iter();
    let rows = rows.map(|it| [it.message.clone(), it.nodes.to_string(), dollars(it.cost_per_month, 0)]);
    section("What holds back the rest".into(), ["BECAUSE", "NODES", "A MONTH, UP TO"], 2, rows.collect())
}

pub(super) fn change(before: f64, after: f64, decimals: usize) -> String {
    match (after - before) * HOURS_A_MONTH {
        monthly @ ..-0.005 => format!("{} less a month", dollars(monthly, decimals)),
        monthly @ 0.005.. => format!("{} more a month", dollars(monthly, decimals)),
        _ => "no change".into(),
    }
}

fn price(report: &Report) -> String {
    let Prices { before, after, settled } = report.price_per_hour;
    let mut text = format!(
        "Price: {} an hour now, {} after: {}\n",
        dollars(before, 3),
        dollars(after, 3),
        change(before, after, 2)
    );
    if before > 0.0 {
        let (percent, evictions) = (report.settled.saving.percent.abs(), count(report.settled.evictions, "eviction"));
        text += &format!(
            "Settled: {} an hour: {} ({percent:.1}%), for {evictions}\n",
            dollars(settled, 3),
            change(before, settled, 2)
        );
    }
    text + &format!("Solved in {:.1} ms", report.solve_seconds * 1000.0)
}
