//! Words and numbers for people.

use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

pub(crate) const HOURS_A_MONTH: f64 = 730.0;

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
