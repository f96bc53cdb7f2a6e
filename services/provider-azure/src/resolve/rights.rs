//! What the provider's identity would be refused, found out without changing anything.

use serde_json::Value;

use crate::args::{Mode, Settings};
use crate::arm::{Arm, items, text};
use crate::class::Class;

const API_VERSION: &str = "2022-04-01";
const VMS: [&str; 3] = [
    "Microsoft.Compute/virtualMachines/read",
    "Microsoft.Compute/virtualMachines/write",
    "Microsoft.Compute/virtualMachines/delete",
];
const INTERFACES: [&str; 3] = [
    "Microsoft.Network/networkInterfaces/read",
    "Microsoft.Network/networkInterfaces/write",
    "Microsoft.Network/networkInterfaces/delete",
];
const MACHINES: [&str; 3] = [
    "Microsoft.ContainerService/managedClusters/agentPools/machines/read",
    "Microsoft.ContainerService/managedClusters/agentPools/machines/write",
    "Microsoft.ContainerService/managedClusters/agentPools/deleteMachines/action",
];
const JOIN: &str = "Microsoft.Network/virtualNetworks/subnets/join/action";
const ASSIGN: &str = "Microsoft.ManagedIdentity/userAssignedIdentities/assign/action";

/// Scopes, each with the actions that launches and deletions need there.
fn needs(settings: &Settings, class: &Class) -> Vec<(String, Vec<&'static str>)> {
    let group = format!("/subscriptions/{}/resourceGroups/{}", settings.subscription_id, settings.node_resource_group);
    if settings.provision_mode != Mode::Scriptless {
        return vec![(settings.managed_cluster(), MACHINES.into()), (group, vec![VMS[0], INTERFACES[0]])];
    }
    let subnet = class.subnet(settings).ok().map(|subnet| (subnet.id, vec![JOIN]));
    let identities = settings.node_identities.iter().map(|id| (id.clone(), vec![ASSIGN]));
    [(group, [VMS, INTERFACES].concat())].into_iter().chain(subnet).chain(identities).collect()
}

/// A role's pattern has at most one star.
fn covers(patterns: &Value, action: &str) -> bool {
    let action = action.to_lowercase();
    items(patterns).map(|pattern| text(pattern).to_lowercase()).any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => action.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == action,
    })
}

fn allows(roles: &[Value], action: &str) -> bool {
    roles.iter().any(|role| covers(&role["actions"], action) && !covers(&role["notActions"], action))
}

pub async fn denials(settings: &Settings, arm: &Arm, class: &Class) -> Vec<String> {
    let mut denials = vec![];
    for (scope, actions) in needs(settings, class) {
        let url = arm.url(&format!("{scope}/providers/Microsoft.Authorization/permissions"), API_VERSION, &[]);
        match arm.list(url, |role| Some(role.clone())).await {
            Ok(roles) => {
                let lacking = actions.into_iter().filter(|action| !allows(&roles, action));
                denials.extend(lacking.map(|action| format!("the identity has no role with {action} on {scope}")));
            }
            Err(error) if error.is_denial() => denials.push(format!("{}: {}", error.code, error.message)),
            Err(error) => tracing::warn!(%error, scope, "cannot read the identity's rights"),
        }
    }
    denials.dedup();
    denials
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn roles_add_up_and_each_has_its_own_exceptions() {
        let reader = json!({"actions": ["*/read"]});
        let careful = json!({"actions": ["microsoft.compute/*"], "notActions": ["Microsoft.Compute/*/Delete"]});
        let allowed = |roles: &[&Value]| VMS.map(|it| allows(&roles.iter().copied().cloned().collect::<Vec<_>>(), it));
        assert_eq!(allowed(&[&reader]), [true, false, false]);
        assert_eq!(allowed(&[&reader, &careful]), [true, true, false]);
        assert_eq!(allowed(&[&careful, &json!({"actions": [VMS[2]]})]), [true; 3]);
    }
}
