//! `tenon explain`, `tenon history` and `tenon top`. They only read, and need nothing but a kubeconfig.
//!
//! They decide nothing either: what the leader thought comes from its [`records`].

mod devices;
pub(crate) mod explain;
pub(crate) mod history;
mod machine;
mod objects;
mod pending;
mod prices;
mod records;
mod request;
mod style;
pub(crate) mod top;

use std::path::PathBuf;

use anyhow::ensure;
use kube::Client;
use serde::Serialize;
use tenon_k8s::client::KubeArgs;

use self::style::Page;
use crate::text::Format;
use crate::{BadInput, text};

#[derive(clap::Args)]
struct Common {
    /// The cluster to look at [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The namespace of Tenon's Lease [default: wherever its records are]
    #[arg(long, env = "TENON_NAMESPACE", value_name = "NAME", value_parser = object_name)]
    tenon_namespace: Option<String>,

    #[arg(short, long, value_enum, default_value = "table")]
    output: Format,
}

impl Common {
    async fn client(&self) -> anyhow::Result<Client> {
        let args = KubeArgs { kubeconfig: self.kubeconfig.clone(), ..KubeArgs::for_file("") };
        Ok(args.client().await.map_err(BadInput::new)?)
    }

    fn print(&self, json: &impl Serialize, write: impl FnOnce(&mut Page)) -> anyhow::Result<()> {
        if self.output == Format::Json {
            return text::print(&(serde_json::to_string_pretty(json)? + "\n"));
        }
        let mut page = Page::for_stdout();
        write(&mut page);
        text::print(&page.text)
    }
}

/// Names go into selectors and paths, where other characters would mean something.
fn object_name(name: &str) -> anyhow::Result<String> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
    ensure!(plain && name.starts_with(|c: char| c.is_ascii_alphanumeric()), "{name:?} is not the name of an object");
    Ok(name.to_owned())
}
