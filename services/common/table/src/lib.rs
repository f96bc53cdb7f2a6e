//! Reads CSV files as people and spreadsheets save them: with any usual separator, a title above the header, empty rows,
//! and numbers and dates in local spellings. What could mean two things is an error that names its line.

mod number;
mod time;

use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};

const SEPARATORS: [u8; 4] = *b",;\t|";
/// The header is among the first so many rows.
const MOST_TITLE_ROWS: usize = 100;
const NO_VALUE: [&str; 6] = ["", "-", "na", "n/a", "#n/a", "null"];

/// A file in UTF-8 or, with a byte-order mark, UTF-16.
pub fn read_text(path: &Path, most_mebibytes: u64) -> Result<String> {
    let mut bytes = vec![];
    std::fs::File::open(path)?.take((most_mebibytes << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most_mebibytes << 20, "the file is larger than {most_mebibytes} MiB");
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_damaged, "the file is neither UTF-8 nor UTF-16; save it as UTF-8");
    Ok(text.into_owned())
}

pub struct Table {
    columns: Vec<String>,
    records: Vec<StringRecord>,
    /// The decimal mark, if the file shows which it uses.
    decimal: Option<char>,
}

#[derive(Clone, Copy)]
pub struct Row<'t> {
    table: &'t Table,
    record: &'t StringRecord,
}

/// `On-demand USD per hour` is `on_demand_usd_per_hour`.
fn column_name(cell: &str) -> String {
    let words = cell.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

impl Table {
    /// The header is the first row that has the `required` columns. `numeric` are those that hold numbers.
    pub fn parse(text: &str, required: &[&str], numeric: &[&str]) -> Result<Self> {
        let records = |separator| {
            let mut builder = ReaderBuilder::new();
            builder
                .delimiter(separator)
                .has_headers(false)
                .flexible(true)
                .trim(Trim::All)
                .from_reader(text.as_bytes())
                .into_records()
        };
        let names = |record: &StringRecord| record.iter().map(column_name).collect::<Vec<_>>();
        let lacking = |record: &StringRecord| {
            Vec::from_iter(required.iter().copied().filter(|it| !record.iter().any(|own| column_name(own) == *it)))
        };
        let heads = SEPARATORS.into_iter().flat_map(|separator| {
            records(separator)
                .take(MOST_TITLE_ROWS)
                .flatten()
                .enumerate()
                .map(move |(at, record)| (lacking(&record), separator, at, names(&record)))
        });
        let Some((lacking, separator, at, columns)) = heads.min_by_key(|(lacking, ..)| lacking.len()) else {
            bail!("the file is empty")
        };
        ensure!(
            lacking.is_empty(),
            "no header row has the columns {}: it lacks {}",
            required.join(", "),
            lacking.join(", ")
        );
        if let Some(twice) =
            required.iter().chain(numeric).find(|it| columns.iter().filter(|own| own == *it).count() > 1)
        {
            bail!("the header has the column {twice} twice");
        }
        let mut table = Self { columns, records: Vec::new(), decimal: None };
        for record in records(separator).skip(at + 1) {
            let record = record?;
            let is_header = required
                .first()
                .is_some_and(|first| column_name(Row { table: &table, record: &record }.text(first)) == *first)
                && names(&record) == table.columns;
            if !is_header
                && record
                    .iter()
                    .find(|cell| !cell.is_empty())
                    .is_some_and(|cell| cell != "#" && !cell.starts_with("# "))
            {
                let is_wider = record.iter().skip(table.columns.len()).any(|cell| !cell.is_empty());
                ensure!(
                    !is_wider,
                    "line {}: it has more cells than the header; put a value that holds the separator in quotes",
                    line(&record)
                );
                table.records.push(record);
            }
        }
        ensure!(!table.records.is_empty(), "there is no row under the header");
        let mut marks = table
            .rows()
            .flat_map(|row| numeric.iter().filter_map(move |column| number::decimal_mark(row.text(column))));
        let decimal = marks.next().or((separator == b',').then_some('.'));
        drop(marks);
        Ok(Self { decimal, ..table })
    }

    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.records.iter().map(|record| Row { table: self, record })
    }
}

fn line(record: &StringRecord) -> u64 {
    record.position().map_or(0, |position| position.line())
}

impl<'t> Row<'t> {
    pub fn line(self) -> u64 {
        line(self.record)
    }

    /// Empty if there is no such column.
    pub fn text(self, column: &str) -> &'t str {
        self.table.columns.iter().position(|own| own == column).and_then(|at| self.record.get(at)).unwrap_or_default()
    }

    pub fn is_empty(self, column: &str) -> bool {
        NO_VALUE.iter().any(|it| it.eq_ignore_ascii_case(self.text(column)))
    }

    /// An error that names the line, the column and the value.
    pub fn fault(self, column: &str, cause: impl Display) -> anyhow::Error {
        anyhow!(
            "line {}, column {column}: {:?} {cause}",
            self.line(),
            self.text(column).chars().take(64).collect::<String>()
        )
    }

    /// `None` if the cell has no value. It is never negative.
    pub fn number(self, column: &str) -> Result<Option<f64>> {
        let number = (!self.is_empty(column)).then(|| number::parse(self.text(column), self.table.decimal));
        number.transpose().map_err(|cause| self.fault(column, cause))
    }

    pub fn whole(self, column: &str) -> Result<Option<u32>> {
        match self.number(column)? {
            Some(number) if f64::from(number as u32) != number => {
                Err(self.fault(column, "is not a whole number below 4 billion"))
            }
            number => Ok(number.map(|it| it as u32)),
        }
    }

    pub fn flag(self, column: &str) -> Result<Option<bool>> {
        match self.text(column).to_lowercase().as_str() {
            _ if self.is_empty(column) => Ok(None),
            "true" | "yes" | "y" | "1" | "x" => Ok(Some(true)),
            "false" | "no" | "n" | "0" => Ok(Some(false)),
            _ => Err(self.fault(column, "is neither true nor false")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<(String, f64)>> {
        let table = Table::parse(text, &["name", "usd_per_hour"], &["usd_per_hour"])?;
        table.rows().map(|row| Ok((row.text("name").to_owned(), row.number("usd_per_hour")?.unwrap_or(-1.0)))).collect()
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        for text in [
            "name,usd_per_hour\na,0.25\nb,1200\nc,\n",
            "sep=;\r\nPrices, as of today;\r\n\r\nName;USD per hour\r\na;0,25\r\n;\r\nb;1.200\r\nc;N/A\r\n",
            "\"USD-PER-HOUR\"\tnote\t NAME \n$0.25\t\ta\n\"1,200.00\"\t\tb\nusd per hour\tnote\tname\n# none\n-\t\tc",
            "name|usd_per_hour\ra|2.5E-01\rb|1\u{a0}200\rc\r",
        ] {
            assert_eq!(read(text).unwrap(), [("a".into(), 0.25), ("b".into(), 1200.0), ("c".into(), -1.0)], "{text}");
        }
    }

    #[test]
    fn what_is_wrong_or_ambiguous_is_named() {
        for (text, error) in [
            ("", "the file is empty"),
            ("name,price\na,1", "it lacks usd_per_hour"),
            ("name,usd_per_hour\n", "no row under the header"),
            ("name,usd_per_hour,Name\na,1,b", "the column name twice"),
            ("name,usd_per_hour\na,0,25", "line 2: it has more cells"),
            ("name;usd_per_hour\n\na;1.250", "column usd_per_hour: \"1.250\" could be"),
            ("name,usd_per_hour\na,0.5\nb,\"1,25\"", "line 3, column usd_per_hour: \"1,25\" is not a number"),
            ("usd_per_hour,name\n#DIV/0!,a", "line 2, column usd_per_hour"),
            ("name,usd_per_hour\na,-1", "is not a number"),
            ("name,usd_per_hour\na,NaN", "is not a number"),
        ] {
            let said = read(text).unwrap_err().to_string();
            assert!(said.contains(error), "{text:?}: {said}");
        }
    }
}
