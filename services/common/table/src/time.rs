//! A column of times: seconds, Unix times, or dates in the usual spellings.

use anyhow::Result;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

use crate::{Row, Table};

const MONTHS: [&str; 12] = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAYS: [&str; 7] = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"];
/// From these on, a number is a Unix time in seconds, and in milliseconds.
const UNIX: (f64, f64) = (1e9, 1e12);
/// A spreadsheet counts the days since 1900.
const SERIAL_DATES: std::ops::Range<f64> = 36_000.0..73_000.0;
const NO_TIME: &str = "is neither seconds nor a time such as 2026-03-31 14:30";

impl Table {
    /// For each row, the seconds from the start. That is zero, or among dates the earliest. A time with no zone is in UTC.
    pub fn seconds(&self, column: &str) -> Result<Vec<f64>> {
        let read = |day_first| self.rows().map(|row| row.moment(column, day_first)).collect::<Result<Vec<_>>>();
        let times = match [true, false].map(|day_first| read(day_first).and_then(|all| self.since_start(column, all))) {
            [Ok(one), Ok(other)] => match self.rows().zip(one.iter().zip(&other)).find(|(_, (a, b))| a != b) {
                Some((row, _)) => {
                    return Err(row.fault(column, "could have the day or the month first; write dates as 2026-03-31"));
                }
                None => one,
            },
            [one, other] => one.or(other)?,
        };
        let (least, most) =
            times.iter().fold((f64::MAX, 0.0f64), |(least, most), time| (least.min(*time), most.max(*time)));
        let has_fractions = times.iter().any(|time| time.fract() != 0.0);
        match self.rows().next().filter(|_| SERIAL_DATES.contains(&least) && most - least < 400.0 && has_fractions) {
            Some(row) => Err(row.fault(column, "could be seconds or a spreadsheet's date; format the column as dates")),
            None => Ok(times),
        }
    }

    fn since_start(&self, column: &str, times: Vec<f64>) -> Result<Vec<f64>> {
        let are_dates = times[0] >= UNIX.0;
        if let Some((row, _)) = self.rows().zip(&times).find(|(_, time)| (**time >= UNIX.0) != are_dates) {
            return Err(row.fault(column, "mixes dates with seconds from the start"));
        }
        let start = if are_dates { times.iter().copied().fold(f64::MAX, f64::min) } else { 0.0 };
        Ok(times.into_iter().map(|time| time - start).collect())
    }
}

impl Row<'_> {
    fn moment(self, column: &str, day_first: bool) -> Result<f64> {
        let text = self.text(column).to_uppercase();
        if let Some(seconds) = timestamp(&text, day_first).map(|it| it.as_second() as f64).or_else(|| clock(&text)) {
            return Ok(seconds);
        }
        let is_numeric = text.chars().all(|c| !c.is_alphabetic() && !":/-".contains(c) || c == 'E');
        let number = if is_numeric { self.number(column)? } else { None };
        number.map(|it| if it >= UNIX.1 { it / 1000.0 } else { it }).ok_or_else(|| self.fault(column, NO_TIME))
    }
}

/// `14:30`, `14:30:05.5` or `36:00:00`, in seconds.
fn clock(text: &str) -> Option<f64> {
    let parts = text
        .split(':')
        .map(|part| part.parse::<f64>().ok().filter(|it| (0.0..1e5).contains(it)))
        .collect::<Option<Vec<_>>>()?;
    let is_clock = (2..=3).contains(&parts.len()) && parts[1..].iter().all(|it| *it < 60.0);
    is_clock.then(|| parts.iter().zip([3600.0, 60.0, 1.0]).map(|(count, unit)| count * unit).sum())
}

fn timestamp(text: &str, day_first: bool) -> Option<Timestamp> {
    let utc = |time: DateTime| time.to_zoned(TimeZone::UTC).ok().map(|it| it.timestamp());
    // Eight digits alone are seconds, though ISO 8601 would read a date.
    if text.contains('-')
        && let Some(time) = text.parse().ok().or_else(|| utc(text.parse().ok()?))
    {
        return Some(time);
    }
    let (mut date, mut seconds, mut offset, mut half) = (Vec::new(), 0.0, 0.0, None);
    let text = text.replace("AM", " AM").replace("PM", " PM").replace('+', " +");
    for word in text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty()) {
        match word {
            "AM" | "PM" => half = Some(word == "PM"),
            "UTC" | "GMT" | "Z" | "AT" => {}
            _ if WEEKDAYS.iter().any(|day| word.starts_with(day)) => {}
            _ if word.starts_with(['+', '-']) => {
                let digits: f64 = word.replace(':', "").parse().ok()?;
                offset = (digits / 100.0).trunc() * 3600.0 + digits % 100.0 * 60.0;
            }
            _ if word.contains(':') => seconds = clock(word.trim_end_matches('Z'))?,
            _ => date.extend(word.split(['-', '/', '.']).filter(|part| !part.is_empty())),
        }
    }
    if let Some(is_afternoon) = half {
        seconds = seconds % 43_200.0 + if is_afternoon { 43_200.0 } else { 0.0 };
    }
    let midnight =
        utc(calendar_date(date.try_into().ok()?, day_first || text.split(' ').next()?.contains('.'))?.into())?;
    Timestamp::from_second(midnight.as_second().checked_add((seconds - offset) as i64)?).ok()
}

fn calendar_date(parts: [&str; 3], day_first: bool) -> Option<Date> {
    let named = |part: &str| MONTHS.iter().position(|month| part.starts_with(month)).map(|at| at as i8 + 1);
    let [year, month, day] = match parts {
        [year, month, day] if year.len() == 4 && named(year).is_none() => [year, month, day],
        [day, month, year] if named(month).is_some() || (day_first && named(day).is_none()) => [year, month, day],
        [month, day, year] => [year, month, day],
    };
    let year = Some(year).filter(|it| matches!(it.len(), 2 | 4))?.parse::<i16>().ok()?;
    let day = day.trim_end_matches(char::is_alphabetic).parse().ok()?;
    Date::new(if year < 100 { 2000 + year } else { year }, named(month).or_else(|| month.parse().ok())?, day).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(times: &[&str]) -> Result<Vec<f64>> {
        Table::parse(&format!("time;x\n{}", times.join(";\n")), &["time", "x"], &["time"])?.seconds("time")
    }

    #[test]
    fn each_spelling_gives_the_same_times() {
        for times in [
            ["0", "135000"],
            ["0:00", "37:30:00"],
            ["1774915200000", "1775050200000"],
            ["2026-03-31T00:00:00Z", "2026-04-01T15:30:00+02:00"],
            ["2026-03-31", "2026-04-01 13:30"],
            ["2026/03/31 00:00 UTC", "2026/4/1 08:30:00 -0500"],
            ["31.03.2026 00:00", "01.04.26 13:30"],
            ["31/03/2026 00:00", "01/04/2026 13:30"],
            ["3/31/26 12:00 AM", "4/1/26 1:30 pm"],
            ["Tue, 31 Mar 2026 00:00:00 GMT", "April 1st, 2026 1:30PM"],
            ["31-Mar-26", "1-Apr-2026 13:30"],
        ] {
            assert_eq!(seconds(&times).unwrap(), [0.0, 135_000.0], "{times:?}");
        }
        assert_eq!(seconds(&["1/2/2026 1:00", "1/2/2026 0:00"]).unwrap(), [3600.0, 0.0], "either reading gives this");
    }

    #[test]
    fn times_that_could_mean_two_things_are_refused() {
        for (times, error) in [
            (["1/2/2026", "1/3/2026"], "line 3, column time: \"1/3/2026\" could have the day or the month first"),
            (["46112", "46113,5625"], "could be seconds or a spreadsheet's date"),
            (["60", "2026-03-31"], "mixes dates with seconds"),
            (["0", "soon"], "is neither seconds nor a time"),
            (["0", "-5"], "is neither seconds nor a time"),
        ] {
            let said = seconds(&times).unwrap_err().to_string();
            assert!(said.contains(error), "{times:?}: {said}");
        }
    }
}
