//! What a live cluster's nodes cost, whoever launched them.

use std::collections::HashMap;

use jiff::Timestamp;
use kube::Client;
use tenon_engine::{Bill, Input};
use tenon_model::{Catalogs, Cluster};

use super::machine::Machine;
use crate::BadInput;
use crate::input::catalog::Source;
use crate::input::{Loaded, Objects, live};
use crate::manifest::Notes;

const SETTINGS: [&str; 3] = ["NodePool", "NodeOverlay", "Commitment"];

#[derive(Default)]
pub(super) struct Prices {
    /// The pools and commitments.
    settings: Cluster,
    catalogs: Catalogs,
}

/// In dollars an hour.
#[derive(Default)]
pub(super) struct Costs {
    /// By the name of a machine that has a price.
    paid: HashMap<String, f64>,
    /// For commitments that no node uses.
    pub(super) waste: f64,
}

/// The `wanted` kinds of a cluster, with its catalogues once NodeOverlays are applied.
pub(super) async fn load(
    client: &Client,
    wanted: impl Fn(&str) -> bool,
    home: Option<&str>,
    source: &Source,
) -> anyhow::Result<(Loaded, Catalogs)> {
    let notes = &mut Notes::default();
    let objects = Objects::of_cluster(live::read(client, wanted, home, notes).await?);
    let loaded = objects.load(source, &Default::default(), notes).await?;
    let catalogs = tenon_engine::apply_overlays(&loaded.cluster, loaded.catalogs.clone()).0;
    Ok((loaded, catalogs))
}

impl Prices {
    /// Only a source that the user named can fail it. Without any, each claim still has its price at launch.
    pub(super) async fn read(client: &Client, home: Option<&str>, source: &Source) -> anyhow::Result<Self> {
        match load(client, |kind| SETTINGS.contains(&kind), home, source).await {
            Ok((loaded, catalogs)) => Ok(Self { settings: loaded.cluster, catalogs }),
            Err(error) if source.is_given() => Err(if error.is::<BadInput>() { error } else { BadInput(error).into() }),
            Err(_) => Ok(Self::default()),
        }
    }

    pub(super) fn of(&self, cluster: &Cluster) -> Costs {
        let input = Input {
            cluster: &self.settings,
            catalogs: &self.catalogs,
            now: Timestamp::now(),
            seed: 0,
            options: Default::default(),
        };
        let machines = Machine::all(cluster)
            .into_iter()
            .filter(|it| it.node.is_some() || it.claim.is_some_and(|it| it.is_launched()));
        let labelled = machines.filter_map(|it| {
            Some((it.name(), it.node.map(|it| &it.labels).or(it.claim.map(|it| &it.labels))?, it.claim))
        });
        let bill = Bill::of(input, labelled);
        let priced = bill.machines.iter().filter(|it| it.list_price.is_some());
        Costs { paid: priced.map(|it| (it.name.to_owned(), it.paid)).collect(), waste: bill.waste() }
    }
}

impl Costs {
    pub(super) fn of(&self, machine: &Machine) -> Option<f64> {
        self.paid.get(machine.name()).copied()
    }
}
