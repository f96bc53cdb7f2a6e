//! `tenon plan`: what Tenon would do next with the given objects, and where that would end.

mod page;
mod projection;
mod report;
mod settled;
mod solve;
mod table;

use self::report::Report;
use crate::input::{self, Objects};
use crate::manifest::Notes;
use crate::text::{self, ReportFormat};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// How to print the plan
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: ReportFormat,

    #[command(flatten)]
    input: input::Args,
}

pub(crate) async fn run(Args { output, input }: Args) -> anyhow::Result<()> {
    let mut notes = Notes::default();
    let objects = Objects::read(&input.files, input.kubeconfig.as_ref(), &input.source, &mut notes).await?;
    let loaded = objects.load(&input.source, &input.settings, &mut notes).await?;
    loaded.ensure_catalogs()?;
    let solution = solve::solve(&loaded);
    let report = Report::new(&loaded, &solution, &mut notes)?;
    notes.tell();
    text::print(&match output {
        ReportFormat::Table => table::render(&report),
        ReportFormat::Json => serde_json::to_string_pretty(&report)? + "\n",
        ReportFormat::Html => page::render(&report),
    })
}
