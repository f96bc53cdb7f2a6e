//! What the families have in common.

use tenon_model::{Labels, Taint};

use crate::class::Class;
use crate::cluster::Cluster;
use crate::crd::{Amounts, Kubelet};

/// What the kubelet registers with.
#[derive(Debug, Clone, Default)]
pub struct Node {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// `None` leaves it to the class.
    pub max_pods: Option<i32>,
    /// `kubeReserved` and `systemReserved`, where the class's are expressions.
    pub reserved: Option<[Amounts; 2]>,
}

/// All that a family's generator needs.
pub(super) struct Boot<'a> {
    pub class: &'a Class,
    pub cluster: &'a Cluster,
    pub node: &'a Node,
    pub kubelet: Kubelet,
    /// The user's text.
    pub own: &'a str,
}

/// `--name="a,b"`, as systemd and Windows split a command line, or nothing if there are no items.
///
/// The kubelet has no escape for a comma, and a line break would end the setting that the flag is written into.
pub(super) fn list_flag(name: &str, items: impl IntoIterator<Item = String>) -> Result<Option<String>, String> {
    let items: Vec<_> = items.into_iter().collect();
    if let Some(bad) = items.iter().find(|item| item.contains(|c: char| c == ',' || c.is_control())) {
        return Err(format!("the kubelet's {name} cannot hold {bad:?}, which has a comma or a control character"));
    }
    let escaped = items.join(",").replace('\\', r"\\").replace('"', r#"\""#);
    Ok((!items.is_empty()).then(|| format!(r#"{name}="{escaped}""#)))
}

pub(super) fn labels_flag(node: &Node) -> Result<Option<String>, String> {
    list_flag("--node-labels", node.labels.iter().map(|(key, value)| format!("{key}={value}")))
}
