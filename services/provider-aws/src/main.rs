use clap::Parser;

/// The Tenon provider for EC2.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    args: tenon_provider_aws::Args,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tenon_provider_aws::run(Command::parse().args).await
}
