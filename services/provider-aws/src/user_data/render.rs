//! Has a class's family write its user data.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::boot::{Boot, Node};
use super::{bottlerocket, nodeadm, scripts};
use crate::class::{Class, Family, Flaw};
use crate::cluster::Cluster;

/// EC2's limit, before base64.
const MAX_BYTES: usize = 16_384;

/// No error quotes the user data, which may hold secrets.
pub fn render(class: &Class, cluster: &Cluster, node: &Node) -> Result<String, Flaw> {
    let mut kubelet = class.kubelet.clone();
    kubelet.max_pods = kubelet.pod_limit().or(node.max_pods).map(IntOrString::Int);
    if let Some(reserved) = node.reserved.clone() {
        [kubelet.kube_reserved, kubelet.system_reserved] = reserved;
    }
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
