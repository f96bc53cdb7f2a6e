//! Words and numbers for people.

use std::io::{self, Write};
use std::time::Duration;

use comfy_table::{CellAlignment, Table};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum ReportFormat {
    Table,
    Json,
    /// One page with charts, which needs no network
    Html,
}

pub(crate) const HOURS_A_MONTH: f64 = 730.0;

/// As Go writes durations, or with days before that: `90m`, `7d`, `1d12h`.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let (days, rest) = text.split_once('d').unwrap_or(("0", text));
    let rest = if rest.is_empty() && !text.is_empty() { "0" } else { rest };
    let parts = [&format!("{days}h"), rest].map(tenon_model::duration::parse);
    let [Ok(days), Ok(rest)] = parts else { return Err("it is not a duration such as 30m, 12h or 7d".into()) };
    Ok(days.saturating_mul(24).saturating_add(rest))
}

/// Without the dust that adding floats leaves, and never `-0`.
pub(crate) fn rounded(amount: f64) -> f64 {
    (amount * 1e7).round() / 1e7 + 0.0
}

/// The first few, and how many more.
pub(crate) fn some_of(names: &[impl AsRef<str>]) -> String {
    const NAMED: usize = 3;
    let named = names.iter().take(NAMED).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    if names.len() > NAMED { format!("{named} and {} more", names.len() - NAMED) } else { named }
}

/// Indented columns, of which the last `numbers` are aligned to the right.
pub(crate) fn columns(header: &[&str], numbers: usize, rows: &[impl AsRef<[String]>]) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header.iter().map(|cell| printable(cell)));
    table.add_rows(rows.iter().map(|row| row.as_ref().iter().map(|cell| printable(cell))));
    let to_the_right = table.column_iter_mut().skip(header.len() - numbers);
    to_the_right.for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.lines().map(|line| format!(" {}", line.trim_end())).collect::<Vec<_>>().join("\n")
}

/// Others' text with control characters spelt out, so that it cannot move the cursor or reorder what is shown.
pub(crate) fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `1 node`, `2,000 nodes`.
pub(crate) fn count(n: usize, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(n as u64), if n == 1 { "" } else { "s" })
}

/// Without its sign.
pub(crate) fn dollars(amount: f64, decimals: usize) -> String {
    let text = format!("{:.decimals$}", amount.abs());
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    whole.parse().map_or_else(|_| format!("${text}"), |whole| format!("${}{fraction}", indicatif::HumanCount(whole)))
}

/// The full and the empty part of a bar. Only nothing looks like nothing.
pub(crate) fn bar(percent: i64, width: usize) -> (String, String) {
    let percent = percent.clamp(0, 100) as usize;
    let full = ((percent * width + 50) / 100).max(percent.min(width).min(1));
    ("█".repeat(full), "░".repeat(width - full))
}

/// The candidate that `word` is most likely a slip for.
pub(crate) fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let near = candidates.into_iter().filter(|candidate| candidate.len().abs_diff(word.len()) <= 2).map(|candidate| {
        (strsim::osa_distance(&word.to_ascii_lowercase(), &candidate.to_ascii_lowercase()), candidate)
    });
    near.filter(|(distance, candidate)| *distance <= (candidate.len() / 4).min(2)).min().map(|(_, candidate)| candidate)
}

/// Writes a command's result. A reader that has seen enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> anyhow::Result<()> {
    match io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One message on standard error. Unlike `eprintln!`, it does not panic when that is closed.
pub(crate) fn tell(message: &str) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

/// An error and its causes, each once: some libraries repeat the cause in their own message.
pub(crate) fn causes(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().skip(1).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
