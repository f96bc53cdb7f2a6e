//! A plan for a manager to read.

use super::report::{Prices, Report};
use super::settled::PoolSaving;
use super::table::{COMMITMENTS, change, commitment_rows};
use crate::html::{Bars, Page};
use crate::text::{HOURS_A_MONTH, count, dollars};

pub(super) fn render(report: &Report) -> String {
    let (Prices { before, settled, .. }, end) = (report.price_per_hour, &report.settled);
    let monthly = |price: f64| dollars(price * HOURS_A_MONTH, 0);
    let percent = if before > 0.0 { format!(" ({:.0}%)", end.saving.percent.abs()) } else { String::new() };
    let mut page = Page::new("What this cluster would cost with Tenon", &(change(before, settled, 0) + &percent));
    let nodes = |side: fn(&PoolSaving) -> usize| end.pools.iter().map(side).sum::<usize>();
    page.figures(&[
        ("A month, now", monthly(before)),
        ("A month, once settled", monthly(settled)),
        ("Nodes", format!("{} → {}", nodes(|it| it.before.nodes), nodes(|it| it.settled.nodes))),
        ("Pods moved to get there", end.evictions.to_string()),
    ]);
    if !report.unschedulable.is_empty() {
        let pods = count(report.unschedulable.len(), "pod");
        page.paragraph(&format!("These figures leave out {pods} that no pool can run."));
    }

    page.heading("By pool, a month");
    let bars = |it: &PoolSaving| {
        let values = [&it.before, &it.settled].map(|side| (side.price_per_hour, monthly(side.price_per_hour)));
        Bars { label: it.name().into(), values: values.into() }
    };
    page.bars(&["Now", "Once settled"], &Vec::from_iter(end.pools.iter().map(bars)));
    let mix = |it: &PoolSaving| {
        let saving = change(it.before.price_per_hour, it.settled.price_per_hour, 0);
        [it.name().into(), it.before.mix().join(", "), it.settled.mix().join(", "), saving]
    };
    page.table(&["Pool", "Machines now", "Once settled", "Change"], 1, &Vec::from_iter(end.pools.iter().map(mix)));

    if !end.commitments.is_empty() {
        page.heading("What is prepaid");
        page.table(&COMMITMENTS, 3, &commitment_rows(report));
    }
    if !end.held_back.is_empty() {
        page.heading("What holds back the rest, a month");
        page.paragraph("Each is the most that lifting it alone would save. They may overlap, so do not add them up.");
        let bars = end.held_back.iter().map(|it| Bars {
            label: format!("{} ({})", it.message, count(it.nodes, "node")),
            values: vec![(it.cost_per_month, dollars(it.cost_per_month, 0))],
        });
        page.bars(&[], &Vec::from_iter(bars));
    }
    page.finish(
        "This is a forecast, for pods that stay as they are. A month is 730 hours. Prices are for machines alone, unless a \
         pool states a cost for each node.",
        &report.notes,
    )
}
