use std::net::SocketAddr;
use std::path::PathBuf;

/// The flags that every service has.
#[derive(clap::Args, Clone, Debug)]
pub struct ServiceArgs {
    /// Where to serve gRPC [default: the service's own port on 127.0.0.1]
    #[arg(long, env = "LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// Where to serve /metrics, /healthz and /readyz [default: the service's own port + 1000 on 127.0.0.1]
    #[arg(long, env = "METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,

    /// error, warn, info, debug or trace; or directives such as info,kube=debug
    #[arg(long, env = "LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: String,

    /// How to write logs to standard error
    #[arg(long, env = "LOG_FORMAT", value_name = "FORMAT", default_value = "json")]
    pub log_format: LogFormat,

    #[command(flatten)]
    pub tls: TlsArgs,
}

/// How gRPC is protected, served and called alike.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct TlsArgs {
    /// Use mutual TLS, with the tls.crt, tls.key and ca.crt in this folder. They are read again when they change
    #[arg(long, env = "TLS_DIR", value_name = "DIR")]
    pub tls_dir: Option<PathBuf>,

    /// Without --tls-dir, use plain text beyond loopback too. Whoever can connect may then do anything
    #[arg(long, env = "ALLOW_PLAINTEXT")]
    pub allow_plaintext: bool,
}

/// Where the providers are.
#[derive(clap::Args, Clone, Debug)]
pub struct ProviderArgs {
    /// The replicas of one provider. Repeat the flag for each provider
    #[arg(
        long = "provider",
        value_name = "ADDR[,ADDR]",
        env = "PROVIDERS",
        value_delimiter = ' ',
        default_value = "127.0.0.1:7402"
    )]
    providers: Vec<String>,
}

impl ProviderArgs {
    /// The addresses of each provider's replicas.
    pub fn each(&self) -> impl Iterator<Item = Vec<String>> {
        self.providers.iter().map(|replicas| replicas.split(',').map(str::to_owned).collect())
    }
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Json,
    Text,
}
