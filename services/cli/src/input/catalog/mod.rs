//! Where a command gets its instance types and their prices.

mod classes;
mod cloud;
mod provider;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde_json::Value;
use tenon_model::{Catalog, Catalogs, NodeClassRef, keys};
use tenon_provider_kwok::catalog::File;
use tenon_rpc::TlsArgs;

pub(crate) use self::classes::Classes;
use self::provider::Provider;
use crate::BadInput;
use crate::manifest::Notes;
use crate::manifest::kinds::{AKS_CLASS, KWOK_CLASS};

/// Volumes from the large clouds name their zone by these keys, which a cloud's own provider would declare.
const CSI_ZONE_KEYS: [&str; 3] =
    ["topology.ebs.csi.aws.com/zone", "topology.disk.csi.azure.com/zone", "topology.gke.io/zone"];

#[derive(clap::Args)]
#[command(next_help_heading = "The catalogue [default: the running Tenon's, or the snapshot's]")]
pub(crate) struct Source {
    /// A CSV table of EC2's types, an export of tenon catalog, or JSON in the format of Karpenter's KWOK provider
    #[arg(long, value_name = "FILE", conflicts_with_all = ["providers", "from_cloud"])]
    pub(crate) instance_types: Option<PathBuf>,

    /// Ask AWS or Azure, with the credentials in the environment. It only reads, and keeps the answer for an hour
    #[arg(long)]
    from_cloud: bool,

    /// Ask a provider that you can reach. Repeat the flag for each provider
    #[arg(long = "provider", value_name = "HOST:PORT")]
    providers: Vec<String>,

    #[command(flatten)]
    tls: TlsArgs,
}

impl Source {
    pub(crate) const HOW: &str = "Give one with --instance-types FILE (a CSV table or an export of tenon catalog), \
        --from-cloud (with read-only credentials) or --provider HOST:PORT. A cluster that runs Tenon has its own, and so \
        has its snapshot";

    pub(crate) fn is_given(&self) -> bool {
        self.instance_types.is_some() || self.from_cloud || !self.providers.is_empty()
    }

    /// As [`Self::real_catalogs`], with the KWOK provider's own types for its classes, and where there is no class.
    pub(crate) async fn catalogs(&self, classes: &Classes, notes: &mut Notes) -> anyhow::Result<Catalogs> {
        let mut catalogs = self.real_catalogs(classes, notes).await?;
        let none = NodeClassRef::default();
        let simulated = classes.used().filter(|class| class.kind == KWOK_CLASS.kind);
        for class in simulated.chain(classes.used().next().is_none().then_some(&none)) {
            catalogs.entry(class.clone()).or_insert_with(|| Arc::new(tenon_provider_kwok::catalog::default()));
        }
        for (class, catalog) in &mut catalogs {
            if catalog.prices_estimated {
                notes.add(format!(
                    "{class}: its provider has no prices yet, so these are guesses, and no saving is sought"
                ));
            }
            Arc::make_mut(catalog).label_aliases.extend(CSI_ZONE_KEYS.map(|key| (key.into(), keys::ZONE.into())));
        }
        Ok(catalogs)
    }

    /// For each class in use that has one. With no such class, a file's is under the empty name, to price nodes by.
    pub(crate) async fn real_catalogs(&self, classes: &Classes, notes: &mut Notes) -> anyhow::Result<Catalogs> {
        if let Some(path) = &self.instance_types {
            return Ok(File::read(path).and_then(|file| of_file(&file, classes)).map_err(BadInput::new)?);
        }
        let mut catalogs = classes.saved.clone();
        for address in &self.providers {
            let provider = Provider::connect(address, &self.tls).await.with_context(|| format!("asking {address}"))?;
            for class in classes.used().filter(|class| provider.serves(class)) {
                let catalog = provider.catalog(class, classes.object(class)).await;
                catalogs.insert(class.clone(), catalog.with_context(|| format!("asking {address} for {class}"))?);
            }
        }
        if self.from_cloud {
            catalogs.extend(cloud::catalogs(classes, notes).await.map_err(BadInput::new)?);
        }
        if let Some(any) = catalogs.get(&NodeClassRef::default()).cloned() {
            classes.used().for_each(|class| _ = catalogs.entry(class.clone()).or_insert_with(|| any.clone()));
        }
        Ok(catalogs)
    }
}

fn of_file(file: &File, classes: &Classes) -> anyhow::Result<Catalogs> {
    let of_class = |class: &NodeClassRef| -> anyhow::Result<Arc<Catalog>> {
        let is_ec2 = matches!(file, File::Table(rows) if rows.iter().all(|row| row.name.contains('.')));
        ensure!(!is_ec2 || class.kind != AKS_CLASS.kind, "--instance-types has EC2's types; use --from-cloud");
        Ok(Arc::new(file.catalog(classes.object(class).unwrap_or(&Value::Null))?))
    };
    let none = NodeClassRef::default();
    let wanted = classes.used().chain(classes.used().next().is_none().then_some(&none));
    wanted.map(|class| Ok((class.clone(), of_class(class).with_context(|| class.to_string())?))).collect()
}
