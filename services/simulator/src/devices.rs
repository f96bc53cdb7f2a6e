//! DRA drivers, and the controller that takes back the claims of pods that have ended.

use tenon_model::{Cluster, DevicePool, Key, Kind, Object, Pod, ResourceClaim, ResourceSlice};

use crate::api::ApiServer;

pub fn has_published(cluster: &Cluster, node: &Key) -> bool {
    cluster.slices.values().any(|slice| slice.node.as_ref() == Some(node))
}

pub fn publish(api: &mut ApiServer, node: &Key, devices: &[DevicePool]) {
    ResourceSlice::of_node(node, devices).for_each(|slice| api.put(Object::ResourceSlice(slice.into())));
}

pub fn withdraw(api: &mut ApiServer, node: &Key) {
    let own = api.objects.slices.values().filter(|slice| slice.node.as_ref() == Some(node));
    Vec::from_iter(own.map(|slice| slice.name.clone())).iter().for_each(|name| api.remove(Kind::ResourceSlice, name));
}

pub fn release(api: &mut ApiServer, pod: &Pod) {
    for key in pod.claim_keys() {
        let Some(mut claim) = api.objects.resource_claims.get(&key).map(|it| ResourceClaim::clone(it)) else {
            continue;
        };
        claim.reserved_for.retain(|it| it.uid != pod.uid);
        claim.allocation.take_if(|_| claim.reserved_for.is_empty());
        match pod.lasting_claims().any(|it| *it == key) {
            true => api.put(Object::ResourceClaim(claim.into())),
            false => api.remove(Kind::ResourceClaim, &key),
        }
    }
}
