use clap::Parser;

/// Issues and renews the certificates of Tenon's services.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    args: tenon_certificates::Args,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    tenon_certificates::run(Command::parse().args).await
}
