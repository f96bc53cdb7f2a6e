use std::fmt;
use std::time::Duration;

use croner::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Why a node is disrupted voluntarily.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Reason {
    #[default]
    Empty,
    Underutilized,
    Drifted,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BudgetSize {
    Nodes(u32),
    Percent(u32),
}

/// A cap on how many of a pool's nodes are disrupted at once.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Budget {
    pub size: BudgetSize,
    /// Empty for every reason.
    pub reasons: Vec<Reason>,
    /// `None` for always.
    pub window: Option<Window>,
}

/// Opens whenever `schedule`, a cron expression in UTC, fires.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Window {
    pub schedule: String,
    pub duration: Duration,
}

impl Window {
    /// Fails if the schedule does not parse.
    pub fn is_open(&self, now: Timestamp) -> Result<bool, String> {
        let schedule = if self.schedule == "@midnight" { "@daily" } else { &self.schedule };
        let cron: Cron =
            schedule.parse().map_err(|error| format!("{:?} is not a cron schedule: {error}", self.schedule))?;
        let opened = cron.find_previous_occurrence(&now.to_zoned(TimeZone::UTC), true);
        Ok(opened.is_ok_and(|opened| now < crate::duration::after(opened.timestamp(), self.duration)))
    }
}

impl Budget {
    /// How many of `nodes` may be disrupted at once, or `None` if the budget does not apply.
    pub fn cap(&self, reason: Reason, nodes: usize, now: Timestamp) -> Option<usize> {
        if !self.reasons.is_empty() && !self.reasons.contains(&reason) {
            return None;
        }
        match (self.window.as_ref().map_or(Ok(true), |window| window.is_open(now)), self.size) {
            (Ok(false), _) => None,
            // The user meant to hold something back, and we cannot tell when.
            (Err(_), _) => Some(0),
            (Ok(true), BudgetSize::Nodes(count)) => Some(count as usize),
            (Ok(true), BudgetSize::Percent(percent)) => Some((nodes * percent as usize).div_ceil(100)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn during(schedule: &str, hours: u64) -> Budget {
        let window = Window { schedule: schedule.into(), duration: Duration::from_secs(hours * 3600) };
        Budget { size: BudgetSize::Nodes(2), reasons: vec![], window: Some(window) }
    }

    #[test]
    fn percentages_round_up_and_reasons_select() {
        let budget = Budget { size: BudgetSize::Percent(10), reasons: vec![Reason::Empty], window: None };
        assert_eq!(budget.cap(Reason::Empty, 11, Timestamp::UNIX_EPOCH), Some(2));
        assert_eq!(budget.cap(Reason::Drifted, 11, Timestamp::UNIX_EPOCH), None);
    }

    #[test]
    fn a_window_applies_only_while_open() {
        let office_hours = during("0 9 * * mon-fri", 8);
        let cap = |time: &str| office_hours.cap(Reason::Empty, 10, time.parse().unwrap());
        assert_eq!(cap("2026-01-05T08:59:59Z"), None);
        assert_eq!(cap("2026-01-05T09:00:00.5Z"), Some(2));
        assert_eq!(cap("2026-01-05T16:59:59Z"), Some(2));
        assert_eq!(cap("2026-01-05T17:00:00Z"), None);
        assert_eq!(cap("2026-01-04T12:00:00Z"), None);
    }

    #[test]
    fn an_unreadable_schedule_allows_nothing() {
        assert_eq!(during("61 * * * *", 1).cap(Reason::Empty, 10, Timestamp::UNIX_EPOCH), Some(0));
    }
}
