//! What the demonstration shows: a live panel in a terminal, and a line for each change anywhere else.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

use comfy_table::Table;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use k8s_openapi::api::core::v1::{Node, Pod};
use tenon_k8s::compact::Compact;
use tenon_model::{CPU, Catalog, Object, keys};

use crate::text::{self, count, dollars, printable};

/// With its heading and total, the panel then fits a terminal of 24 lines.
const MAX_ROWS: usize = 14;
const BAR_WIDTH: usize = 12;

pub(super) struct View {
    pub(super) nodes: Vec<NodeRow>,
    pub(super) running: usize,
    pub(super) pending: usize,
}

pub(super) struct NodeRow {
    node: Arc<tenon_model::Node>,
    pods: usize,
    cpu: i64,
    price: f64,
}

impl View {
    pub(super) fn new(nodes: &[Arc<Node>], pods: &[Arc<Pod>], catalog: &Catalog) -> Self {
        let mut view = Self { nodes: Vec::new(), running: 0, pending: 0 };
        let mut load = HashMap::<_, (usize, i64)>::new();
        for pod in pods {
            let Ok(Object::Pod(pod)) = pod.compact() else { continue };
            if pod.is_active() {
                *(if pod.ready { &mut view.running } else { &mut view.pending }) += 1;
                let (pods, cpu) = load.entry(pod.node_name.clone()).or_default();
                (*pods, *cpu) = (*pods + 1, cpu.saturating_add(pod.shape.requests.get(CPU)));
            }
        }
        for node in nodes {
            let Ok(Object::Node(node)) = node.compact() else { continue };
            let (pods, cpu) = load.remove(&Some(node.name.clone())).unwrap_or_default();
            let kind = node.labels.get(tenon_model::keys::INSTANCE_TYPE).and_then(|name| catalog.instance_type(name));
            view.nodes.push(NodeRow {
                price: kind.and_then(|it| it.price_of(&node.labels)).unwrap_or(0.0),
                node,
                pods,
                cpu,
            });
        }
        view.nodes.sort_by_key(|row| (row.node.created, row.node.name.clone()));
        view
    }

    pub(super) fn summary(&self) -> String {
        let price = dollars(self.nodes.iter().map(|row| row.price).sum(), 3);
        let (nodes, pods) = (count(self.nodes.len(), "node"), count(self.running, "pod"));
        format!("{nodes}, {pods} running, {} pending, {price} an hour", self.pending)
    }

    fn panel(&self) -> String {
        let mut table = Table::new();
        table.load_style(comfy_table::presets::NOTHING);
        table.set_header(["INSTANCE TYPE", "ZONE", "STATE", "PODS", "CPU REQUESTED", "$/HOUR"]);
        table.add_rows(self.nodes.iter().take(MAX_ROWS).map(NodeRow::cells));
        let table = if self.nodes.is_empty() { String::new() } else { table.trim_fmt() + "\n" };
        let more = self.nodes.len().saturating_sub(MAX_ROWS);
        let more = if more > 0 { format!(" and {more} more\n") } else { String::new() };
        format!("\n{table}{more} {}", self.summary())
    }
}

impl NodeRow {
    fn cells(&self) -> [String; 6] {
        let node = &self.node;
        let label = |key| printable(node.labels.get(key).map_or("", String::as_str));
        let state = match (node.deleted, node.ready) {
            (Some(_), _) => "leaving",
            (None, true) => "ready",
            (None, false) => "booting",
        };
        let percent = (self.cpu.saturating_mul(100) / node.allocatable.get(CPU).max(1)).clamp(0, 100);
        let (full, empty) = text::bar(percent, BAR_WIDTH);
        [
            label(keys::INSTANCE_TYPE),
            label(keys::ZONE),
            state.into(),
            format!("{:>4}", self.pods),
            format!("{full}{empty} {percent:>3}%"),
            format!("{:>6.3}", self.price),
        ]
    }
}

pub(super) struct Screen {
    /// Hidden unless standard output is a terminal.
    panel: ProgressBar,
    shown: RefCell<String>,
}

impl Screen {
    pub(super) fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is valid");
        let panel = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style);
        Self { panel, shown: RefCell::default() }
    }

    /// A line that stays, above the panel.
    pub(super) fn say(&self, line: &str) {
        // The demonstration goes on whether or not anyone is reading.
        let _ = self.panel.suspend(|| text::print(&format!("{}\n", printable(line))));
    }

    pub(super) fn show(&self, view: &View) {
        let now = if self.panel.is_hidden() { format!("  {}", view.summary()) } else { view.panel() };
        if self.shown.replace(now.clone()) == now {
            return;
        }
        if self.panel.is_hidden() { self.say(&now) } else { self.panel.set_message(now) }
    }
}
