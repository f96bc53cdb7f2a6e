//! One cluster's corner of one AWS account and region.

use std::sync::Arc;
use std::time::Duration;

use crate::api::Api;
use crate::args::Settings;
use crate::cache::{Cache, Recent};
use crate::catalog::{PriceList, Sources};
use crate::instances::Instances;
use crate::launch::Launcher;
use crate::resolve::Resolver;

const EKS_LIFETIME: Duration = Duration::from_secs(300);

/// Each module adds the methods for its own job.
pub struct Cloud {
    pub api: Arc<Api>,
    pub settings: Settings,
    pub sources: Sources,
    pub resolver: Resolver,
    pub launcher: Launcher,
    pub instances: Instances,
    pub eks_cluster: Cache<aws_sdk_eks::types::Cluster>,
    pub queue_url: tokio::sync::OnceCell<String>,
    /// Holds an entry while it is too soon to sweep again.
    pub swept: Recent<()>,
}

impl Cloud {
    pub fn new(api: Api, settings: Settings, price_file: Option<PriceList>) -> Self {
        let api = Arc::new(api);
        Self {
            sources: Sources::start(&api, &settings, price_file),
            resolver: Resolver::new(&settings),
            launcher: Launcher::new(&settings),
            instances: Instances::new(&api, &settings),
            eks_cluster: Cache::new(EKS_LIFETIME),
            queue_url: tokio::sync::OnceCell::new(),
            swept: Recent::new(settings.sweep_interval),
            api,
            settings,
        }
    }
}
