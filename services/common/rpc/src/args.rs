use std::net::SocketAddr;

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
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Json,
    Text,
}
