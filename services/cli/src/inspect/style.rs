//! Colours, columns and times. All text goes through [`plain`] on its way to the terminal.

use std::io::IsTerminal;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ratatui::crossterm::style::Stylize;
use ratatui::crossterm::terminal;
use tenon_model::duration::between;
use textwrap::core::display_width;

use crate::text::printable;

/// Prose is hard to read on longer lines.
const PROSE_WIDTH: usize = 110;
const LEAST_WIDTH: usize = 24;
const GAP: &str = "  ";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Tone {
    #[default]
    Plain,
    Strong,
    Faint,
    Good,
    /// On its way in.
    Coming,
    /// On its way out, or held back from it.
    Going,
    Bad,
}

pub(super) type Cell = (Tone, String);

/// Text for standard output.
pub(super) struct Page {
    pub(super) text: String,
    /// `None` if it is no terminal: then lines stay whole, for grep.
    pub(super) width: Option<usize>,
    coloured: bool,
}

impl Page {
    pub(super) fn for_stdout() -> Self {
        let is_terminal = std::io::stdout().is_terminal();
        let width = is_terminal.then(terminal::size).and_then(Result::ok).map(|(columns, _)| usize::from(columns));
        Self { text: String::new(), width: width.filter(|it| *it > 0), coloured: is_terminal && wants_colour() }
    }

    fn paint(&self, tone: Tone, text: &str) -> String {
        match tone {
            _ if !self.coloured || text.is_empty() => text.to_owned(),
            Tone::Plain => text.to_owned(),
            Tone::Strong => text.bold().to_string(),
            Tone::Faint => text.dim().to_string(),
            Tone::Good => text.dark_green().to_string(),
            Tone::Coming => text.dark_cyan().to_string(),
            Tone::Going => text.dark_yellow().to_string(),
            Tone::Bad => text.dark_red().to_string(),
        }
    }

    pub(super) fn line(&mut self, parts: &[(Tone, &str)]) {
        let line: String = parts.iter().map(|(tone, text)| self.paint(*tone, &plain(text))).collect();
        self.text += line.trim_end();
        self.text.push('\n');
    }

    pub(super) fn heading(&mut self, title: &str) {
        self.line(&[]);
        self.line(&[(Tone::Strong, title)]);
    }

    /// `lead`, then `text`, whose further lines start under its first.
    pub(super) fn paragraph(&mut self, lead: (Tone, &str), text: (Tone, &str)) {
        let width = self.width.map(|width| width.min(PROSE_WIDTH));
        self.hang(self.paint(lead.0, &plain(lead.1)), text, width);
    }

    fn hang(&mut self, mut lead: String, (tone, text): (Tone, &str), width: Option<usize>) {
        let (indent, text) = (display_width(&lead), plain(text));
        let room = width.map_or(usize::MAX, |width| width.saturating_sub(indent).max(LEAST_WIDTH));
        // Names stay in one piece, so that they can be copied.
        let options =
            textwrap::Options::new(room).break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation);
        for line in textwrap::wrap(&text, options) {
            let line = format!("{lead}{}", self.paint(tone, &line));
            self.text += line.trim_end();
            self.text.push('\n');
            lead = " ".repeat(indent);
        }
    }

    /// Aligned columns, the last of which wraps. Columns that are empty throughout take no room.
    pub(super) fn table(&mut self, indent: &str, rows: &[Vec<Cell>]) {
        let widths = column_widths(rows);
        for row in rows {
            let Some(((tone, last), cells)) = row.split_last() else { continue };
            let mut lead = indent.to_owned();
            for ((tone, text), width) in cells.iter().zip(&widths).filter(|(_, width)| **width > 0) {
                let text = plain(text);
                lead += &format!("{}{}{GAP}", self.paint(*tone, &text), " ".repeat(width - display_width(&text)));
            }
            self.hang(lead, (*tone, last), self.width);
        }
    }

    /// Takes away the `expendable` columns, in that order, until `wanted` cells are left for the last.
    pub(super) fn narrow(&self, rows: &mut [Vec<Cell>], expendable: &[usize], wanted: usize) {
        for column in expendable {
            let widths = column_widths(rows);
            let used: usize = widths.iter().rev().skip(1).filter(|it| **it > 0).map(|it| it + GAP.len()).sum();
            if self.width.is_some_and(|width| used + wanted > width) {
                rows.iter_mut().for_each(|row| row[*column].1.clear());
            }
        }
    }
}

pub(super) fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty())
        && std::env::var_os("TERM").is_none_or(|it| it != "dumb")
}

fn column_widths(rows: &[Vec<Cell>]) -> Vec<usize> {
    let width = |column: usize| rows.iter().map(|row| display_width(&plain(&row[column].1))).max().unwrap_or(0);
    (0..rows.first().map_or(0, Vec::len)).map(width).collect()
}

/// On one line, and with nothing that a terminal would act on.
pub(super) fn plain(text: &str) -> String {
    printable(text).replace('\n', " ")
}

/// Its two largest units, as kubectl shows ages.
pub(super) fn age(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large, unit, small, next| match small {
        1.. if large < 10 => format!("{large}{unit}{small}{next}"),
        _ => format!("{large}{unit}"),
    };
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => pair(seconds / 60, 'm', seconds % 60, 's'),
        3600..86_400 => pair(seconds / 3600, 'h', seconds / 60 % 60, 'm'),
        _ => pair(seconds / 86_400, 'd', seconds / 3600 % 24, 'h'),
    }
}

/// In the local time zone, with the date unless it is today's.
pub(super) fn clock(time: Timestamp, now: Timestamp) -> String {
    let [time, now] = [time, now].map(|it| it.to_zoned(TimeZone::system()));
    time.strftime(if time.date() == now.date() { "%H:%M:%S" } else { "%b %d %H:%M:%S" }).to_string()
}

/// Rewrites the timestamps in a sentence for a reader who is in a hurry.
pub(super) fn with_local_times(text: &str, now: Timestamp) -> String {
    let rewrite = |word: &str| {
        let (stamp, rest) = word.split_at(word.find('Z')? + 1);
        let time: Timestamp = stamp.parse().ok()?;
        let ahead = if time > now { format!(", in {}", age(between(now, time))) } else { String::new() };
        Some(format!("{}{ahead}{rest}", clock(time, now)))
    };
    text.split(' ').map(|word| rewrite(word).unwrap_or_else(|| word.to_owned())).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_stay_text_and_the_last_wraps_under_itself() {
        let mut page = Page { text: String::new(), width: Some(40), coloured: false };
        let row = |cells: [&str; 3]| cells.map(|text| (Tone::Bad, text.to_owned())).to_vec();
        page.table("", &[row(["\u{1b}c", "", "one\ntwo three four five six seven eight"]), row(["日本", "", ""])]);
        assert_eq!(page.text, "\\u{1b}c  one two three four five six\n         seven eight\n日本\n");
    }

    #[test]
    fn times_to_come_say_how_soon() {
        let text = with_local_times("Zone a (next try at 1970-01-01T00:02:05Z)", Timestamp::UNIX_EPOCH);
        assert!(text.starts_with("Zone a (next try at ") && text.ends_with(":05, in 2m5s)"), "{text}");
        assert_eq!([59, 60, 700, 90_000].map(|it| age(Duration::from_secs(it))), ["59s", "1m", "11m", "1d1h"]);
    }
}
