//! Which of Azure's clouds to speak to, and as whom.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::http::{ClientOptions, Transport};
use azure_identity::{
    ClientSecretCredential, ClientSecretCredentialOptions, ManagedIdentityCredential, ManagedIdentityCredentialOptions,
    UserAssignedId, WorkloadIdentityCredential, WorkloadIdentityCredentialOptions,
};
use serde::Deserialize;
use url::Url;

use crate::args::{Mode, Settings, SignIn};

const PUBLIC: &str = "AzurePublicCloud";
/// Each with its Resource Manager and its sign-in host.
const CLOUDS: [(&str, &str, &str); 3] = [
    (PUBLIC, "https://management.azure.com", "https://login.microsoftonline.com"),
    ("AzureUSGovernmentCloud", "https://management.usgovcloudapi.net", "https://login.microsoftonline.us"),
    ("AzureChinaCloud", "https://management.chinacloudapi.cn", "https://login.chinacloudapi.cn"),
];

#[derive(Debug)]
pub struct Environment {
    pub name: String,
    pub tenant: String,
    pub resource_manager: Url,
    pub audience: String,
    authority: Url,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File {
    #[serde(default)]
    name: String,
    resource_manager_endpoint: String,
    active_directory_endpoint: String,
    token_audience: String,
}

impl Environment {
    pub fn choose(args: &SignIn) -> Result<Self> {
        let name = args.arm_cloud.as_deref().filter(|name| !name.is_empty());
        let Some(path) = &args.environment_file else {
            let name = name.unwrap_or(PUBLIC);
            let cloud = CLOUDS.iter().find(|cloud| cloud.0.eq_ignore_ascii_case(name));
            let (name, manager, authority) = cloud.with_context(|| {
                format!("--arm-cloud: {name:?} is not one of {}", CLOUDS.map(|cloud| cloud.0).join(", "))
            })?;
            return Self::new(args, name, manager, authority, manager);
        };
        ensure!(name.is_none(), "give only one of --arm-cloud and --environment-file");
        let read = || {
            let file: File = serde_json::from_str(std::fs::read_to_string(path)?.trim_start_matches('\u{feff}'))?;
            let (manager, authority) = (&file.resource_manager_endpoint, &file.active_directory_endpoint);
            Self::new(args, &file.name, manager, authority, &file.token_audience)
        };
        read().with_context(|| format!("reading the environment file {}", path.display()))
    }

    fn new(args: &SignIn, name: &str, manager: &str, authority: &str, audience: &str) -> Result<Self> {
        let https = |text: &str| {
            Url::parse(text)
                .ok()
                .filter(|url| url.scheme() == "https")
                .with_context(|| format!("{text:?} is no https URL"))
        };
        Ok(Self {
            name: name.into(),
            tenant: args.tenant_id.clone(),
            resource_manager: https(manager).context("resourceManagerEndpoint")?,
            authority: https(authority).context("activeDirectoryEndpoint")?,
            audience: audience.trim_end_matches('/').into(),
        })
    }

    /// The name that the scripts in AKS's images know this cloud by, if it is one of Azure's own.
    pub fn known_name(&self) -> Option<&'static str> {
        CLOUDS.iter().map(|cloud| cloud.0).find(|name| name.eq_ignore_ascii_case(&self.name))
    }

    /// Refuses a mode whose nodes could never join in this cloud.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(
            settings.provision_mode != Mode::Scriptless || self.known_name().is_none_or(|name| name == PUBLIC),
            "aksscriptless needs the public cloud's image gallery and registry, which {} lacks; use --provision-mode=aksmachineapi",
            self.name
        );
        Ok(())
    }

    /// Only the public cloud publishes prices.
    pub fn pricing_endpoint(&self) -> Option<Url> {
        let is_public = self.resource_manager.as_str().trim_end_matches('/') == CLOUDS[0].1;
        is_public.then(|| "https://prices.azure.com/api/retail/prices".parse().ok())?
    }

    /// There is no chain to fall through: the machine's own identity is used only when asked for.
    pub fn credential(&self, args: &SignIn, http: &reqwest::Client) -> Result<Arc<dyn TokenCredential>> {
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = self.authority.to_string();
        let client_options = ClientOptions {
            transport: Some(Transport::new(Arc::new(http.clone()))),
            cloud: Some(Arc::new(cloud.into())),
            ..ClientOptions::default()
        };
        let client = args.client_id.clone();
        if args.use_managed_identity {
            let user_assigned_id = (!client.is_empty()).then_some(UserAssignedId::ClientId(client));
            let options = ManagedIdentityCredentialOptions { user_assigned_id, client_options };
            return Ok(ManagedIdentityCredential::new(Some(options)).context("setting up the managed identity")?);
        }
        let secret = args.client_secret.clone().filter(|secret| !secret.secret().is_empty());
        let identified = || {
            ensure!(!client.is_empty() && !self.tenant.is_empty(), "AZURE_CLIENT_ID and AZURE_TENANT_ID are needed");
            Ok(())
        };
        match (secret, &args.federated_token_file) {
            (Some(secret), _) => {
                identified()?;
                let options = Some(ClientSecretCredentialOptions { client_options });
                Ok(ClientSecretCredential::new(&self.tenant, client, secret, options)
                    .context("using the client secret")?)
            }
            (None, Some(file)) => {
                identified()?;
                let mut options = WorkloadIdentityCredentialOptions {
                    client_id: Some(client),
                    tenant_id: Some(self.tenant.clone()),
                    token_file_path: Some(file.clone()),
                    ..Default::default()
                };
                options.credential_options.client_options = client_options;
                Ok(WorkloadIdentityCredential::new(Some(options)).context("setting up workload identity")?)
            }
            (None, None) => bail!(
                "there is no way to sign in to Azure: set AZURE_FEDERATED_TOKEN_FILE (workload identity does), \
                 AZURE_CLIENT_SECRET or --use-managed-identity"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::args::tests::settings;

    #[test]
    fn only_aks_can_build_nodes_in_a_national_cloud() {
        let works = |mode: &str| {
            CLOUDS.map(|(name, manager, authority)| {
                let (resource_manager, authority) = (manager.parse().unwrap(), authority.parse().unwrap());
                let cloud = Environment {
                    name: name.into(),
                    tenant: String::new(),
                    resource_manager,
                    audience: String::new(),
                    authority,
                };
                cloud.check(&settings(&["--provision-mode", mode]).unwrap()).is_ok()
            })
        };
        assert_eq!((works("aksscriptless"), works("aksmachineapi")), ([true, false, false], [true; 3]));
    }
}
