//! A class's status. It tries what a launch will need, so that a fault shows before a pod waits for it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tenon_model::conditions::READY;
use tenon_proto::Convert;
use tenon_proto::provider::v1::{self as pb, Instance, NodeClassCondition, ResolveNodeClassResponse};
use tenon_provider_kit::Transient;

use super::drift::{Standard, hash_annotations};
use super::galleries::{Galleries, numbers};
use super::image_hold::held_until;
use crate::args::{Mode, Settings};
use crate::arm::{self, Arm, Error, NETWORK, items, pruned, text};
use crate::catalog::Market;
use crate::class::{Class, ImageName, Version};
use crate::cluster::{Cluster, Window};
use crate::crd::{Image, Status, default_quota_period};
use crate::fleet::Fleet;
use crate::names::annotation::{IMAGES_HELD, MACHINE};
use crate::network::Networks;

/// Azure keeps five addresses of every subnet.
const RESERVED_ADDRESSES: usize = 5;
const UNPUBLISHED: &str = "No maintenance window is published, so a new image drifts nodes at once. A NodePool's budget for Drifted, with a schedule, says when they may be replaced";
const RECHECK_FAILING: Duration = Duration::from_secs(15);

/// A condition that holds, with anything that is worth saying all the same, or why it does not.
type Check = Result<String, Fault>;

#[derive(Clone)]
struct Fault {
    reason: &'static str,
    message: String,
    transient: bool,
}

fn fault(reason: &'static str, message: impl Into<String>) -> Fault {
    Fault { reason, message: message.into(), transient: false }
}

fn failed(reason: &'static str, doing: &str) -> impl Fn(Error) -> Fault {
    move |error| Fault {
        reason,
        message: format!("{doing}: {error}"),
        transient: error.is_transient() && !error.is_denial(),
    }
}

fn condition(class: &Class, kind: &str, check: Check) -> NodeClassCondition {
    let held = class.condition(kind).filter(|old| old.status == "True" && !class.is_behind(old));
    let (holds, reason, message) = match (check, held) {
        (Ok(remark), _) => (true, "", remark),
        // A hiccup of Azure's must not stop a class that worked.
        (Err(Fault { transient: true, message, .. }), Some(old)) => {
            tracing::warn!(class = class.name(), condition = kind, message, "cannot check a node class just now");
            (true, "", old.message.clone().unwrap_or_default())
        }
        // Without the request's ID, which would make every answer a new one to write.
        (Err(fault), _) => (false, fault.reason, fault.message.split(" (request ").next().unwrap_or_default().into()),
    };
    NodeClassCondition { r#type: kind.into(), status: Some(holds), reason: reason.into(), message }
}

/// Reads only.
pub struct Resolver {
    pub settings: Arc<Settings>,
    pub arm: Arc<Arm>,
    pub cluster: Arc<Cluster>,
    pub market: Arc<Market>,
    pub networks: Arc<Networks>,
    pub fleet: Arc<Fleet>,
    pub galleries: Galleries,
}

impl Resolver {
    pub async fn resolve(&self, class: Option<&pb::NodeClass>, cluster: pb::ClusterFacts) -> ResolveNodeClassResponse {
        let interval = self.settings.class_recheck_interval;
        let class = match Class::read(class) {
            Ok(class) => class,
            Err(pb::Failure { reason, message, .. }) => {
                let ready = NodeClassCondition { r#type: READY.into(), status: Some(false), reason, message };
                return ResolveNodeClassResponse { conditions: vec![ready], ..Default::default() };
            }
        };
        let version = Version::parse(&cluster.kubernetes_version).max(class.version());
        let known = version.ok_or_else(|| fault("KubernetesVersionUnknown", "the API server has not said its version"));
        let held = held_until(&class, Timestamp::now());
        let (images, subnet, valid) = tokio::join!(
            self.images(&class, known.clone(), held),
            self.subnet(&class),
            self.validate(&class, &cluster)
        );
        let mut status = Status {
            images: class.status.images.clone(),
            kubernetes_version: version.map(|version| version.to_string()),
            local_dns_state: Some(if class.has_local_dns() { "Enabled" } else { "Disabled" }.into()),
            conditions: vec![],
        };
        let images = images.map(|(images, remark)| {
            status.images = images;
            remark
        });
        if images.is_err() {
            // The version is what tells the next attempt that images must move with it.
            status.kubernetes_version = class.status.kubernetes_version.clone().or(status.kubernetes_version);
        }

        let checks = [
            ("KubernetesVersionReady", known.map(|_| String::new())),
            ("ImagesReady", images),
            ("SubnetsReady", subnet),
            ("ValidationSucceeded", valid),
            ("LocalDNSReady", Ok(String::new())),
        ];
        let mut conditions: Vec<_> = checks.map(|(kind, check)| condition(&class, kind, check)).into();
        let faults: Vec<_> = (conditions.iter().filter(|condition| condition.status != Some(true)))
            .map(|condition| format!("{}=False ({})", condition.r#type, condition.message))
            .collect();
        conditions.push(NodeClassCondition {
            r#type: READY.into(),
            status: Some(faults.is_empty()),
            reason: if faults.is_empty() { "" } else { "UnhealthyDependents" }.into(),
            message: faults.join(", "),
        });
        let mut annotations = hash_annotations(&class);
        annotations.extend(held.map(|until| (IMAGES_HELD.into(), format!("{until:.0}"))));
        ResolveNodeClassResponse {
            status_json: pruned(json!(status)).to_string(),
            conditions,
            annotations,
            recheck_after: if faults.is_empty() { interval } else { interval.min(RECHECK_FAILING) }.to_wire(),
        }
    }

    /// Reasons by provider ID.
    pub async fn check_drift(&self, class: &Class, instances: &[Instance]) -> arm::Result<BTreeMap<String, String>> {
        let settings = &self.settings;
        let mut outdated = HashSet::new();
        if instances.iter().any(|instance| instance.annotations.contains_key(MACHINE)) {
            let machines = self.fleet.machines(settings.class_recheck_interval).await?;
            outdated.extend(machines.iter().filter(|machine| machine.is_outdated).map(|machine| machine.vm.clone()));
        }
        let standard = Standard::new(class, &settings.kubelet_identity_client_id);
        let reasons = instances.iter().filter_map(|instance| {
            let vm = settings.vm_of(&instance.provider_id)?;
            let reason = standard.reason(instance, self.cluster.node(&vm));
            Some((
                instance.provider_id.clone(),
                reason.or(outdated.contains(&vm).then_some("ClusterConfigDrift"))?.into(),
            ))
        });
        Ok(reasons.collect())
    }

    async fn images(
        &self,
        class: &Class,
        version: Result<Version, Fault>,
        held: Option<Timestamp>,
    ) -> Result<(Vec<Image>, String), Fault> {
        let (settings, version) = (&self.settings, version?);
        if class.is_fips() && !settings.use_sig {
            return Err(fault(
                "SIGRequiredForFIPS",
                "only the shared gallery has FIPS images: use --provision-mode=aksmachineapi",
            ));
        }
        let (may_move, remark) = match held.filter(|until| *until > Timestamp::now()) {
            _ if class.version().is_some_and(|own| own != version) => (true, String::new()),
            Some(until) => (
                false,
                format!("The images that Karpenter chose stay until {until:.0}, by the annotation {IMAGES_HELD}"),
            ),
            None => match self.cluster.maintenance_window().await {
                Ok(Window::Open) => (true, String::new()),
                Ok(Window::Closed) => (false, String::new()),
                Ok(Window::Unpublished) => (true, UNPUBLISHED.into()),
                Err(why) => (false, format!("Images stay as they are, because {why}")),
            },
        };
        let (distro, mut images) = (class.distro_at(version), vec![]);
        let definitions = class.definitions(distro);
        for definition in &definitions {
            let mut names = class.status.images.iter().filter_map(|image| ImageName::parse(&image.id));
            let current = names.find(|name| name.definition == definition).map(|name| name.version.to_owned());
            let look_up = |max_age| self.galleries.newest(distro, definition, max_age);
            let chosen = match current {
                Some(current) if !may_move => Ok(Some(current)),
                current => match look_up(settings.class_recheck_interval * 5).await {
                    // Another replica has seen a newer list, or the version has been withdrawn.
                    Ok(found) if found.as_deref().map(numbers) < current.as_deref().map(numbers) => {
                        look_up(Duration::ZERO).await.map(|found| found.or(current))
                    }
                    found => found,
                },
            };
            let chosen = chosen.map_err(failed("ImagesNotFound", "listing images"))?;
            images.extend(chosen.map(|version| distro.image(settings, definition, &version)));
        }
        if images.is_empty() {
            return Err(fault(
                "ImagesNotFound",
                format!("{} has none of the images {definitions:?}", settings.location),
            ));
        }
        Ok((images, remark))
    }

    async fn subnet(&self, class: &Class) -> Check {
        let (settings, usual) = (&self.settings, &self.settings.vnet_subnet_id);
        let invalid = |why: String| fault("SubnetIDInvalid", format!("spec.vnetSubnetID: {why}"));
        let subnet = class.subnet(settings).map_err(invalid)?;
        if !subnet.vnet_id().eq_ignore_ascii_case(usual.vnet_id()) {
            return Err(invalid(format!("it is not in the cluster's virtual network, {}", usual.vnet_id())));
        }
        if usual.is_managed(settings) && !subnet.is_managed(settings) {
            return Err(invalid("AKS manages the cluster's virtual network, and allows no other subnet in it".into()));
        }
        let found = self.arm.get(self.arm.url(&subnet.id, NETWORK, &[])).await.map_err(|error| {
            failed(if error.status == 404 { "SubnetNotFound" } else { "SubnetUnknownError" }, "reading the subnet")(
                error,
            )
        })?;
        let properties = &found["properties"];
        let prefixes = items(&properties["addressPrefixes"]).chain([&properties["addressPrefix"]]).map(text);
        let bits = prefixes
            .filter(|prefix| prefix.contains('.'))
            .filter_map(|prefix| prefix.split_once('/')?.1.parse::<u32>().ok());
        let size: usize =
            bits.map(|bits| (1_usize << 32_u32.saturating_sub(bits)).saturating_sub(RESERVED_ADDRESSES)).sum();
        let needed = if settings.is_node_subnet() { usize::try_from(class.max_pods(settings)).unwrap_or(1) } else { 1 };
        // It stays Ready, or its pools could not remove the nodes that hold the addresses.
        let is_full = size > 0 && size < items(&properties["ipConfigurations"]).count() + needed;
        Ok(if is_full {
            format!("Subnet {} is full: a node needs {needed} of its {size} addresses", subnet.name)
        } else {
            String::new()
        })
    }

    async fn validate(&self, class: &Class, cluster: &pb::ClusterFacts) -> Check {
        let (settings, arm) = (&self.settings, &self.arm);
        class.validate(settings).map_err(|why| fault("InvalidNodeClass", why))?;
        self.market.sizes().await.map_err(failed("InstanceTypesNotFound", "listing VM sizes"))?;
        if !settings.disk_encryption_set.is_empty() {
            let read = arm.get(arm.url(&settings.disk_encryption_set, "2025-01-02", &[])).await;
            read.map_err(failed(
                "DiskEncryptionSetRBACMissing",
                "reading the disk encryption set, which needs the role Reader",
            ))?;
        }
        if settings.provision_mode != Mode::Scriptless {
            let name = &settings.aks_machines_pool_name;
            let pool = arm.get(arm.url(&settings.machines_pool(), &settings.aks_api_version, &[])).await;
            let pool = pool.map_err(failed("MachinesPoolNotReady", &format!("reading the agent pool {name}")))?;
            return match text(&pool["properties"]["mode"]) {
                "Machines" => Ok(String::new()),
                mode => Err(fault(
                    "MachinesPoolNotReady",
                    format!("the agent pool {name} has the mode {mode:?}, not Machines"),
                )),
            };
        }

        if cluster.ca_bundle.is_empty() {
            return Err(fault("ClusterCANotFound", "cluster-state cannot read the ConfigMap kube-root-ca.crt"));
        }
        self.cluster.bootstrap_token().await.map_err(failed("BootstrapTokenNotFound", "nodes could not join"))?;
        self.networks.get().await.map_err(failed("NetworkNotFound", "reading the cluster's network"))?;
        let spec = &class.spec;
        let dropped = [
            ("localDNS", class.has_local_dns()),
            ("linuxOSConfig", spec.linux_os_config.is_some()),
            ("artifactStreaming", class.streams_artifacts()),
            (
                "kubelet.cpuCFSQuotaPeriod",
                spec.kubelet.as_ref().is_some_and(|it| it.cpu_cfs_quota_period != default_quota_period()),
            ),
        ];
        let dropped: Vec<_> = dropped.into_iter().filter_map(|(field, is_set)| is_set.then_some(field)).collect();
        Ok(if dropped.is_empty() { String::new() } else { format!("aksscriptless ignores {}", dropped.join(", ")) })
    }
}
