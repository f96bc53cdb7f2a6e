//! One cluster's corner of one AWS account and region: the provider's parts, put together.

use std::sync::Arc;

use tenon_proto::provider::v1::{PreviewNodeClassRequest, PreviewNodeClassResponse, ResolveNodeClassRequest};

use crate::api::{Api, Mode, Result};
use crate::args::Settings;
use crate::capacity::Capacity;
use crate::catalog::{Catalogs, PriceList, Sources};
use crate::cluster::Eks;
use crate::drift::Drift;
use crate::events::Events;
use crate::images::Images;
use crate::instances::{Instances, Tagger, Terminator};
use crate::launch::{Launcher, Planner, Templates};
use crate::network::Network;
use crate::profiles::Profiles;
use crate::resolve::{Lookups, Rehearsal, Resolver, Validator};
use crate::sweep::Sweeper;

pub struct Cloud {
    pub catalogs: Arc<Catalogs>,
    pub resolver: Resolver,
    pub launcher: Launcher,
    pub instances: Arc<Instances>,
    pub tagger: Arc<Tagger>,
    pub terminator: Terminator,
    pub drift: Drift,
    pub events: Arc<Events>,
    pub sweeper: Sweeper,
}

impl Cloud {
    pub fn new(api: Api, settings: Settings, price_file: Option<PriceList>) -> Self {
        let (api, settings) = (Arc::new(api), Arc::new(settings));
        let sources = Arc::new(Sources::start(&api, &settings, price_file));
        let (api, settings, sources) = (|| api.clone(), || settings.clone(), || sources.clone());

        let eks = Arc::new(Eks::new(api(), settings()));
        let capacity = Arc::new(Capacity::new(api(), settings()));
        let network = Arc::new(Network { api: api() });
        let profiles = Arc::new(Profiles { api: api(), settings: settings() });
        let templates = Arc::new(Templates::new(api(), settings()));
        let instances = Arc::new(Instances::new(api(), settings()));

        let catalogs =
            Arc::new(Catalogs { api: api(), settings: settings(), sources: sources(), capacity: capacity.clone() });
        let tagger = Arc::new(Tagger { api: api(), sources: sources(), instances: instances.clone() });
        let planner = Arc::new(Planner::new(
            api(),
            settings(),
            eks.clone(),
            catalogs.clone(),
            network.clone(),
            templates.clone(),
        ));
        let rehearsal = Rehearsal { api: api(), templates: templates.clone() };
        let validator = Validator::new(eks.clone(), catalogs.clone(), planner.clone(), profiles.clone(), rehearsal);
        let images = Images { api: api(), eks: eks.clone() };
        let lookups =
            Lookups { images, network, profiles: profiles.clone(), capacity: capacity.clone(), sources: sources() };
        Self {
            resolver: Resolver::new(settings(), eks.clone(), lookups, validator),
            launcher: Launcher::new(api(), eks.clone(), catalogs.clone(), instances.clone(), planner),
            terminator: Terminator::new(api(), sources(), instances.clone()),
            drift: Drift { eks, catalogs: catalogs.clone(), instances: instances.clone() },
            events: Arc::new(Events::new(api(), settings(), sources(), capacity, instances.clone())),
            sweeper: Sweeper::new(settings(), instances.clone(), tagger.clone(), templates, profiles),
            catalogs,
            instances,
            tagger,
        }
    }

    /// Resolves a class, and tries what else a leader would need, with no change to the account.
    pub async fn preview(&self, request: PreviewNodeClassRequest) -> Result<PreviewNodeClassResponse> {
        let PreviewNodeClassRequest { node_class, cluster, pools } = request;
        let request = ResolveNodeClassRequest { node_class, cluster, pools, reports: vec![] };
        let (resolved, instances, queue) = tokio::join!(
            self.resolver.resolve(request, Mode::Preview),
            self.terminator.check_rights(),
            self.events.check_rights()
        );
        let (resolved, mut denials) = resolved?;
        for error in [instances, queue].into_iter().filter_map(Result::err) {
            if error.is_transient() {
                return Err(error);
            }
            denials.push(error.message);
        }
        Ok(PreviewNodeClassResponse { resolved: Some(resolved), denials })
    }
}
