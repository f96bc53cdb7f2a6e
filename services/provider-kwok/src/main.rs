use clap::Parser;

/// A Tenon provider whose machines are fake Nodes.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    args: tenon_provider_kwok::Args,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tenon_provider_kwok::run(Command::parse().args).await
}
