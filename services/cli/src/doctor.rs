//! `tenon doctor`: prints what would go wrong in a takeover.

use anyhow::ensure;
use tenon_cluster_state::doctor::{self, Finding, Severity};

use crate::text::{self, Format, count, printable};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    checks: doctor::Args,
    /// How to print the findings
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let findings = doctor::examine(args.checks).await?;
    let errors = findings.iter().filter(|it| it.severity == Severity::Error).count();
    match args.output {
        Format::Json => {
            text::print(&format!("{:#}\n", serde_json::json!({"safe": errors == 0, "findings": findings})))?
        }
        Format::Table => {
            let verdict = if errors == 0 { "Nothing was found that makes a takeover unsafe.\n" } else { "" };
            let alike = findings.chunk_by(|a, b| (a.code, a.remedy) == (b.code, b.remedy));
            text::print(&(alike.map(paragraph).collect::<String>() + verdict))?;
        }
    }
    ensure!(errors == 0, "a takeover is unsafe: {} to mend", count(errors, "error"));
    Ok(())
}

fn paragraph(alike: &[Finding]) -> String {
    let Finding { severity, code, remedy, .. } = &alike[0];
    let messages: String =
        alike.iter().map(|it| format!("  {}\n", printable(&it.message).replace('\n', " "))).collect();
    format!("{severity:?}: {code}\n{messages}  To do: {remedy}.\n\n")
}
