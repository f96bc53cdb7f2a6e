//! Lifts what a leader has left on nodes and pods, when no other will follow it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Client;
use tenon_core::effect::Call;
use tenon_core::{NextLeader, leftovers};
use tenon_k8s::client::KubeArgs;
use tenon_k8s::crds::NodeClaim;
use tenon_model::karpenter::{self, Election, Holder};
use tenon_model::{Kind, timeouts};
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::lease::elections;
use crate::manifest;
use crate::mirror::{Mirror, Store};

const POLL: Duration = Duration::from_secs(1);
/// An object that changes under each write is given up after so many.
const ROUNDS: usize = 10;
const WRITES_AT_ONCE: usize = 16;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "CleanUp")]
pub struct Args {
    #[command(flatten)]
    kube: KubeArgs,
    /// The Lease that elected the leader, in any namespace
    #[arg(long, env = "LEADER_ELECTION_NAME", default_value = karpenter::LEASE_NAME)]
    leader_election_name: String,
}

/// Waits for the last leader's term to end, and prints what it changes and what it has to leave.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let (client, mirror) = (args.kube.client().await?, Arc::<Mirror>::default());
    let deadline = Instant::now() + 4 * timeouts::LEASE;
    let leases = loop {
        let leases = elections(&client, &args.leader_election_name).await.context("listing Leases")?;
        match held_by(&leases, Holder::Tenon) {
            None => break leases,
            Some(lease) if Instant::now() > deadline => {
                bail!("{} still holds Lease {}: stop cluster-state first", lease.identity, lease.key)
            }
            Some(_) => sleep(POLL).await,
        }
    };
    match Store::<NodeClaim>::new(&client, &mirror).list_all().await {
        // Without the CRD, Tenon has never led.
        Err(error) if error.code() == Some(404) => return Ok(()),
        listed => listed?,
    };
    Store::<Node>::new(&client, &mirror).list_all().await?;
    Store::<Pod>::new(&client, &mirror).list_all().await?;
    Store::<ReplicaSet>::new(&client, &mirror).list_all().await?;
    Store::<Deployment>::new(&client, &mirror).list_all().await?;

    let karpenter_acts = held_by(&leases, Holder::Other).is_some()
        || karpenter::controller(&mirror.read().cluster).is_some_and(|pod| pod.running);
    let next = if karpenter_acts { NextLeader::Karpenter } else { NextLeader::Nobody };
    lift(&client, &mirror, next, |done| println!("Cleaned up {done}")).await?;
    for claim in mirror.read().cluster.claims.values().filter(|_| !karpenter_acts) {
        let stage = if claim.deleted.is_some() { "being removed" } else { "starting" };
        if claim.deleted.is_some() || !claim.is_initialized() {
            println!("NodeClaim {} is still {stage}: Karpenter or Tenon can finish that", claim.name);
        }
    }
    println!("No mark of Tenon's is left");
    Ok(())
}

pub fn held_by(leases: &[Election], holder: Holder) -> Option<&Election> {
    leases.iter().find(|lease| lease.holder == holder && lease.is_held(Timestamp::now()))
}

/// One object that cannot be written holds up no other. `tell` hears of each that was.
pub(crate) async fn lift(client: &Client, mirror: &Arc<Mirror>, next: NextLeader, tell: impl Fn(&str)) -> Result {
    let mut failure = None;
    for _ in 0..ROUNDS {
        let calls = leftovers(&mirror.read(), next);
        if calls.is_empty() {
            return Ok(());
        }
        let mut replies = stream::iter(calls).map(|call| write(client, mirror, call)).buffer_unordered(WRITES_AT_ONCE);
        while let Some(reply) = replies.next().await {
            match reply {
                Ok(subject) => tell(&subject),
                Err(error) => failure = Some(error),
            }
        }
    }
    Err(failure.unwrap_or_else(|| Error::Other("the marks come back as fast as they are lifted".into())))
}

async fn write(client: &Client, mirror: &Arc<Mirror>, call: Call) -> Result<String> {
    let pods = Store::<Pod>::new(client, mirror);
    match &call {
        Call::Patch { object, guard, patch } => {
            let body = manifest::patch(object, patch);
            match object.kind() {
                Kind::Node => Store::<Node>::new(client, mirror).patch(object, *guard, None, body).await,
                Kind::NodeClaim => Store::<NodeClaim>::new(client, mirror).patch(object, *guard, None, body).await,
                _ => pods.patch(object, *guard, None, body).await,
            }
        }
        Call::Delete { object, guard, grace_seconds } => pods.delete(object, *guard, *grace_seconds).await,
        other => Err(Error::Other(format!("cleaning up does not {}", other.name().0))),
    }?;
    Ok(call.name().1.to_string())
}
