use std::time::Duration;

use anyhow::Context;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use kube::api::PostParams;
use kube::runtime::wait::{Condition, conditions};
use kube::{Api, ResourceExt};

const ESTABLISH_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);

/// Creates those of Tenon's CRDs that the cluster lacks, changes none that it has, and waits until all are served.
pub async fn install_missing_crds(client: &kube::Client) -> anyhow::Result<()> {
    let api = &Api::<Crd>::all(client.clone());
    let installs = tenon_k8s::crds::all().into_iter().map(|crd| async move {
        let outcome = tokio::time::timeout(ESTABLISH_TIMEOUT, install(api, &crd)).await;
        let outcome = outcome.with_context(|| format!("it was not Established within {ESTABLISH_TIMEOUT:?}"));
        outcome.flatten().with_context(|| format!("installing the CRD {}", crd.name_any()))
    });
    futures::future::try_join_all(installs).await?;
    Ok(())
}

async fn install(api: &Api<Crd>, crd: &Crd) -> anyhow::Result<()> {
    loop {
        match api.get_opt(&crd.name_any()).await? {
            Some(found) if conditions::is_crd_established().matches_object(Some(&found)) => return Ok(()),
            Some(_) => {}
            None => match api.create(&PostParams::default(), crd).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                created => drop(created?),
            },
        }
        tokio::time::sleep(POLL).await;
    }
}
