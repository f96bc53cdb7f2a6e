//! An instance, and the Node that it would register.

use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use serde::Deserialize;
use tenon_model::{Labels, Resources, Taint, keys};
use tenon_tests::kubelets::Machine;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::market::Shape;
use crate::{REGION, Tags};

const MEBIBYTE: i64 = 1 << 20;

/// What user data tells a kubelet.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Kubelet {
    pub windows: bool,
    pub labels: Labels,
    /// The key, value and effect of each.
    pub taints: Vec<(String, String, String)>,
    pub max_pods: i64,
}

impl Kubelet {
    pub(crate) async fn read(python: &Path, user_data: &str) -> Result<Self, String> {
        let mut command = Command::new(python);
        command.args(["-X", "utf8", "-c", include_str!("boot.py")]).env_clear().kill_on_drop(true);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(user_data.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("unreadable user data: {}\n{user_data}", String::from_utf8_lossy(&output.stderr)))
    }
}

#[derive(Debug, Clone)]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub capacity_type: String,
    /// Empty for none.
    pub reservation: String,
    pub image: String,
    /// At launch.
    pub tags: Tags,
    pub user_data: String,
    /// `None` for one that joins no cluster.
    pub kubelet: Option<Kubelet>,
    pub launched: Instant,
    pub terminated: bool,
}

impl Instance {
    pub fn provider_id(&self) -> String {
        format!("aws:///{}/{}", self.zone, self.id)
    }

    pub fn node_name(&self) -> String {
        format!("{}.ec2.internal", self.id)
    }

    pub(crate) fn machine(&self, shape: &Shape) -> Option<Machine> {
        let kubelet = self.kubelet.as_ref()?;
        let mut labels = kubelet.labels.clone();
        let own = [
            (keys::ARCH, if shape.architecture == "arm64" { "arm64" } else { "amd64" }),
            (keys::OS, if kubelet.windows { "windows" } else { "linux" }),
            (keys::INSTANCE_TYPE, &self.instance_type),
            (keys::ZONE, &self.zone),
            (keys::REGION, REGION),
        ];
        labels.extend(own.map(|(key, value)| (key.into(), value.into())));
        let taint = |(key, value, effect): &(String, String, String)| Taint {
            key: key.clone(),
            value: value.clone(),
            effect: effect.parse().unwrap(),
        };
        let amounts = |cpu, mebibytes, storage: i64| -> Resources {
            let (memory, storage) = (mebibytes * MEBIBYTE, storage * 1024 * MEBIBYTE);
            [("cpu", cpu), ("memory", memory), ("ephemeral-storage", storage), ("pods", kubelet.max_pods)]
                .into_iter()
                .chain((shape.gpus > 0).then_some(("nvidia.com/gpu", shape.gpus)))
                .collect()
        };
        // The hypervisor and the kernel keep some memory, and the kubelet reserves more.
        let memory = shape.mebibytes * 94 / 100;
        Some(Machine {
            name: self.node_name(),
            provider_id: self.provider_id(),
            labels,
            taints: kubelet.taints.iter().map(taint).collect(),
            capacity: amounts(shape.cpus * 1000, memory, 20),
            allocatable: amounts(shape.cpus * 1000 - 70, memory - 355 - 11 * kubelet.max_pods, 17),
        })
    }
}
