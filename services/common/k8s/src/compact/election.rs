use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tenon_model::karpenter::{Election, Holder};

/// Tenon's identities end in `_<process ID>_<eight hex digits>`. It leaves a Lease's duration alone when it releases
/// it, where Karpenter cuts that to a second.
pub fn election(lease: &Lease) -> Election {
    let spec = lease.spec.clone().unwrap_or_default();
    let (identity, seconds) = (spec.holder_identity.unwrap_or_default(), spec.lease_duration_seconds.unwrap_or(0));
    let is_tenon = match identity.rsplitn(3, '_').collect::<Vec<_>>()[..] {
        [random, process, _] => random.len() == 8 && process.parse::<u32>().is_ok(),
        _ => identity.is_empty() && seconds > 1,
    };
    Election {
        key: format!("{}/{}", lease.namespace().unwrap_or_default(), lease.name_any()),
        holder: if is_tenon { Holder::Tenon } else { Holder::Other },
        identity,
        renewed: spec.renew_time.map(|time| time.0),
        duration: Duration::from_secs(seconds.unsigned_abs().into()),
    }
}
