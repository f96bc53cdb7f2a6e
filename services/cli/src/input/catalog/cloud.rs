//! Catalogues straight from a cloud. Its SDK is too large for this program, so its provider runs for a moment, on loopback.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, ensure};
use serde_json::json;
use sha2::{Digest, Sha256};
use tenon_catalog::Saved;
use tenon_model::{Catalog, Catalogs, NodeClassRef};
use tenon_rpc::TlsArgs;
use tokio::time::{Instant, sleep};

use super::Classes;
use super::provider::Provider;
use crate::control_plane::cache_dir;
use crate::free_port;
use crate::manifest::Notes;
use crate::manifest::kinds::{AKS_CLASS, EC2_CLASS};
use crate::process::Process;
use crate::text::tell;

const LIFETIME: Duration = Duration::from_secs(3600);
/// A provider reads its price list in the background.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(250);

struct Cloud {
    kind: &'static str,
    program: &'static str,
    /// Variables with these prefixes choose the account and the region.
    scope: &'static [&'static str],
    /// What a provider insists on but needs only to launch, unless the environment has it.
    placeholders: &'static [(&'static str, &'static str)],
}

const CLOUDS: [Cloud; 2] = [
    Cloud {
        kind: EC2_CLASS.kind,
        program: "tenon-provider-aws",
        scope: &["AWS_", "VM_MEMORY_", "RESERVED_ENIS", "PRICE_FILE"],
        placeholders: &[("DISABLE_DRY_RUN", "true"), ("SERVICE_CIDR", "10.100.0.0/16")],
    },
    Cloud {
        kind: AKS_CLASS.kind,
        program: "tenon-provider-azure",
        scope: &["AZURE_", "ARM_", "LOCATION", "VM_MEMORY_", "NETWORK_", "PRICING_ENDPOINT"],
        placeholders: &[
            ("AZURE_NODE_RESOURCE_GROUP", "none"),
            ("SSH_PUBLIC_KEY", "none"),
            (
                "VNET_SUBNET_ID",
                "/subscriptions/none/resourceGroups/none/providers/Microsoft.Network/virtualNetworks/none/subnets/none",
            ),
        ],
    },
];

pub(super) async fn catalogs(classes: &Classes, notes: &mut Notes) -> anyhow::Result<Catalogs> {
    let mut catalogs = Catalogs::new();
    for cloud in &CLOUDS {
        let mut running = None;
        for class in classes.used().filter(|class| class.kind == cloud.kind) {
            let path = cloud.cache_path(class, classes);
            if let Some(catalog) = path.as_deref().and_then(cached) {
                catalogs.insert(class.clone(), Arc::new(catalog));
                continue;
            }
            tell(&format!("Asking the cloud what {class} can launch"));
            if running.is_none() {
                running = Some(Running::start(cloud).await?);
            }
            let asked = running.as_mut().context("no provider")?.catalog(class, classes).await;
            let catalog = asked.with_context(|| format!("--from-cloud: {class}"))?;
            if let Some(Err(error)) =
                path.filter(|_| !catalog.prices_estimated).map(|path| keep(&path, class, &catalog))
            {
                notes.add(format!("the catalogue of {class} cannot be cached: {error}"));
            }
            catalogs.insert(class.clone(), catalog);
        }
    }
    ensure!(
        !catalogs.is_empty(),
        "--from-cloud: the input has no EC2NodeClass or AKSNodeClass, nor a pool that names one"
    );
    Ok(catalogs)
}

impl Cloud {
    fn cache_path(&self, class: &NodeClassRef, classes: &Classes) -> Option<PathBuf> {
        let is_scope = |name: &str| self.scope.iter().any(|prefix| name.starts_with(prefix));
        let mut scope: Vec<_> = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_scope)).collect();
        scope.sort();
        let object = classes.object(class).map(|it| json!([it["spec"], it["status"]["subnets"]]));
        let digest = Sha256::digest(format!("{scope:?} {class} {}", json!(object)));
        let name: String = digest.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        Some(cache_dir().ok()?.join("catalogs").join(name))
    }
}

fn cached(path: &Path) -> Option<Catalog> {
    fs::metadata(path).ok()?.modified().ok()?.elapsed().ok().filter(|age| *age < LIFETIME)?;
    Some(Saved::read(&Saved::unpack(&fs::read_to_string(path).ok()?).ok()?).ok()?.spec)
}

fn keep(path: &Path, class: &NodeClassRef, catalog: &Catalog) -> anyhow::Result<()> {
    let folder = path.parent().context("it has no folder")?;
    fs::create_dir_all(folder)?;
    let file = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&file, Saved::new(class.clone(), catalog.clone()).pack()?)?;
    Ok(file.persist(path).map(drop)?)
}

struct Running {
    provider: Provider,
    process: Process,
    _folder: tempfile::TempDir,
}

impl Running {
    async fn start(cloud: &Cloud) -> anyhow::Result<Self> {
        let path = env::var_os("PATH").unwrap_or_default();
        let folders = env::split_paths(&path).chain(env::current_exe()?.parent().map(Path::to_owned));
        let program = folders.map(|folder| folder.join(cloud.program)).find(|it| it.is_file()).with_context(|| {
            let source = cloud.program.trim_start_matches("tenon-");
            format!("--from-cloud needs {} on PATH: cargo install --locked --path services/{source}", cloud.program)
        })?;
        let folder = tempfile::tempdir()?;
        let [address, metrics, nobody] =
            [free_port()?, free_port()?, free_port()?].map(|port| format!("127.0.0.1:{port}"));
        // It must not reach whichever cluster the user's kubeconfig names.
        let (kubeconfig, cluster) = (folder.path().join("kubeconfig"), json!({"server": format!("http://{nobody}")}));
        let contexts = json!([{"name": "none", "context": {"cluster": "none", "user": "none"}}]);
        let config = json!({"current-context": "none", "contexts": contexts, "clusters": [{"name": "none", "cluster": cluster}]});
        fs::write(&kubeconfig, config.to_string())?;

        let mut command = Command::new(program);
        command.args(["--listen", &address, "--metrics-listen", &metrics, "--log-level=error", "--log-format=text"]);
        let common = [("CLUSTER_NAME", "tenon-plan"), ("CLUSTER_ENDPOINT", "https://plan.invalid")];
        command.envs(cloud.placeholders.iter().copied().chain(common).filter(|(name, _)| env::var_os(name).is_none()));
        command.env("KUBECONFIG", kubeconfig);
        for name in ["TLS_DIR", "INTERRUPTION_QUEUE", "KUBERNETES_SERVICE_HOST", "FEATURE_GATES"] {
            command.env_remove(name);
        }
        let (mut process, end) =
            (Process::spawn(cloud.program, command, &folder.path().join("log"))?, Instant::now() + PATIENCE);
        loop {
            process.ensure_running()?;
            match Provider::connect(&address, &TlsArgs::default()).await {
                Ok(provider) => return Ok(Self { provider, process, _folder: folder }),
                Err(error) if Instant::now() > end => return Err(error.context(process.log_tail())),
                Err(_) => sleep(POLL).await,
            }
        }
    }

    async fn catalog(&mut self, class: &NodeClassRef, classes: &Classes) -> anyhow::Result<Arc<Catalog>> {
        let end = Instant::now() + PATIENCE;
        loop {
            let catalog = self.provider.catalog(class, classes.object(class)).await;
            self.process.ensure_running()?;
            if !catalog.as_ref().is_ok_and(|it| it.prices_estimated) || Instant::now() > end {
                return catalog;
            }
            sleep(POLL).await;
        }
    }
}
