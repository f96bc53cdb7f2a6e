//! What makes an instance join the cluster: the user's own user data, merged with settings in the form of its family.

mod bottlerocket;
mod mime;
mod nodeadm;
mod scripts;
#[cfg(test)]
mod tests;

use tenon_model::{Labels, Taint};

use crate::class::{Class, Family, Flaw};
use crate::cluster::Cluster;
use crate::crd::Kubelet;

/// EC2's limit, before base64.
const MAX_BYTES: usize = 16_384;

/// What the kubelet registers with.
#[derive(Debug, Clone, Default)]
pub struct Node {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// `None` leaves it to the class.
    pub max_pods: Option<i32>,
}

/// All that a family's generator needs.
struct Boot<'a> {
    class: &'a Class,
    cluster: &'a Cluster,
    node: &'a Node,
    kubelet: Kubelet,
    /// The user's text.
    own: &'a str,
}

/// No error quotes the user data, which may hold secrets.
pub fn render(class: &Class, cluster: &Cluster, node: &Node) -> Result<String, Flaw> {
    let mut kubelet = class.kubelet.clone();
    kubelet.max_pods = kubelet.max_pods.or(node.max_pods);
    if kubelet.cluster_dns.is_empty() {
        kubelet.cluster_dns.extend(cluster.dns_address.map(|address| address.to_string()));
    }
    let boot = Boot { class, cluster, node, kubelet, own: class.spec.user_data.as_deref().unwrap_or_default() };
    let text = match class.family {
        Family::Custom => Ok(boot.own.to_owned()),
        Family::Al2023 => nodeadm::render(&boot),
        Family::Al2 => scripts::amazon_linux_2(&boot),
        Family::Bottlerocket => bottlerocket::render(&boot),
        Family::Windows(_) => scripts::windows(&boot),
    };
    let text = text.map_err(|why| Flaw::new("InvalidUserData", why))?;
    if text.len() > MAX_BYTES {
        let message =
            format!("spec.userData: with Tenon's part it has {} bytes, and EC2 takes {MAX_BYTES}", text.len());
        return Err(Flaw::new("UserDataSizeLimitExceeded", message));
    }
    Ok(text)
}

/// `--name="a,b"`, as systemd and Windows split a command line, or nothing if there are no items.
///
/// The kubelet has no escape for a comma, and a line break would end the setting that the flag is written into.
fn list_flag(name: &str, items: impl IntoIterator<Item = String>) -> Result<Option<String>, String> {
    let items: Vec<_> = items.into_iter().collect();
    if let Some(bad) = items.iter().find(|item| item.contains(|c: char| c == ',' || c.is_control())) {
        return Err(format!("the kubelet's {name} cannot hold {bad:?}, which has a comma or a control character"));
    }
    let escaped = items.join(",").replace('\\', r"\\").replace('"', r#"\""#);
    Ok((!items.is_empty()).then(|| format!(r#"{name}="{escaped}""#)))
}

fn labels_flag(node: &Node) -> Result<Option<String>, String> {
    list_flag("--node-labels", node.labels.iter().map(|(key, value)| format!("{key}={value}")))
}
