//! What happened in a run, a line for each thing.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;
use tenon_model::duration::between;

use crate::time::START;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Trace {
    lines: Vec<(Timestamp, String)>,
    said: BTreeSet<String>,
}

impl Trace {
    pub(crate) fn add(&mut self, now: Timestamp, line: String) {
        self.lines.push((now, line));
    }

    /// For what a level-triggered controller says again and again.
    pub(crate) fn add_once(&mut self, now: Timestamp, line: String) {
        if !self.said.contains(&line) {
            self.said.insert(line.clone());
            self.add(now, line);
        }
    }

    pub fn tail(&self, lines: usize) -> Self {
        Self { lines: self.lines[self.lines.len().saturating_sub(lines)..].to_vec(), ..Self::default() }
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|(time, line)| writeln!(f, "{:9.3} {line}", between(START, *time).as_secs_f64()))
    }
}
