//! A plan for a person to read. Alike nodes share a row, so that thousands still fit a screen.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table};

use super::report::{Launch, Report};
use crate::text::{HOURS_A_MONTH, count, dollars, printable};

const MAX_ROWS: usize = 40;
const PODS_NAMED: usize = 3;

pub(super) fn render(report: &Report) -> String {
    let mut sections: Vec<_> =
        [launches(report), placements(report), removals(report), held_back(report), unschedulable(report)]
            .into_iter()
            .flatten()
            .collect();
    if sections.is_empty() {
        sections.push("Nothing to do: no pod needs a node, and no node can go.".into());
    }
    sections.push(price(report));
    printable(&sections.join("\n\n")) + "\n"
}

/// The last `numbers` columns are aligned to the right.
fn section<const N: usize>(title: String, header: [&str; N], numbers: usize, rows: Vec<[String; N]>) -> Option<String> {
    let (mut table, hidden) = (Table::new(), rows.len().checked_sub(1)?.saturating_sub(MAX_ROWS - 1));
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.iter().take(MAX_ROWS).map(|row| row.each_ref().map(|cell| printable(cell))));
    table.column_iter_mut().skip(N - numbers).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    let rows: Vec<_> = table.lines().map(|line| format!(" {}", line.trim_end())).collect();
    Some(format!("{title}\n{}{}", rows.join("\n"), more(hidden, "row")))
}

fn more(hidden: usize, noun: &str) -> String {
    if hidden > 0 { format!("\n  and {} that -o json shows", count(hidden, noun)) } else { String::new() }
}

fn some_of(pods: &[&str]) -> String {
    match pods.split_at_checked(PODS_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{} and {} more", named.join(", "), rest.len()),
        _ => pods.join(", "),
    }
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

fn price(report: &Report) -> String {
    let (before, after) = (report.price_per_hour.before, report.price_per_hour.after);
    let monthly = (after - before) * HOURS_A_MONTH;
    let change = match monthly {
        ..-0.005 => format!("{} less a month", dollars(monthly, 2)),
        0.005.. => format!("{} more a month", dollars(monthly, 2)),
        _ => "no change".into(),
    };
    let solved = report.solve_seconds * 1000.0;
    format!(
        "Price: {} an hour now, {} after: {change}\nSolved in {solved:.1} ms",
        dollars(before, 3),
        dollars(after, 3)
    )
}
