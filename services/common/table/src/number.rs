//! Numbers with either decimal mark, and with or without groups of thousands.

const MARKS: [char; 2] = ['.', ','];

/// Without its currency, and without the spaces or apostrophes between thousands.
fn bare(text: &str) -> String {
    text.replace("USD", "").replace("US$", "").chars().filter(|c| !c.is_whitespace() && !"$'’".contains(*c)).collect()
}

fn other(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

/// Whether marks could set thousands apart in it.
fn is_grouped(digits: &str, mark: char) -> bool {
    let mut groups = digits.split(mark);
    groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'))
        && groups.all(|group| group.len() == 3)
}

/// The decimal mark that a number shows its file to use, if it does.
pub fn decimal_mark(text: &str) -> Option<char> {
    let text = Some(bare(text)).filter(|it| it.chars().all(|c| c.is_ascii_digit() || ".,eE+-".contains(c)))?;
    let last = text.chars().rfind(|c| MARKS.contains(c))?;
    match text.matches(last).count() {
        1 if text.contains(other(last)) || !is_grouped(&text, last) => Some(last),
        1 => None,
        _ => is_grouped(&text, last).then(|| other(last)),
    }
}

pub fn parse(text: &str, decimal: Option<char>) -> Result<f64, &'static str> {
    let text = bare(text);
    let mark = match decimal {
        None if MARKS.into_iter().any(|mark| text.contains(mark) && is_grouped(&text, mark)) => {
            return Err(
                "could be a fraction or thousands; write numbers without a mark for thousands, and whole ones without decimals",
            );
        }
        mark => mark.unwrap_or('.'),
    };
    let (whole, fraction) = text.split_once(mark).unwrap_or((&text, ""));
    let whole = if is_grouped(whole, other(mark)) { whole.replace(other(mark), "") } else { whole.replace('.', "?") };
    let plain = if fraction.is_empty() { whole } else { format!("{whole}.{fraction}") };
    plain
        .parse()
        .ok()
        .filter(|number: &f64| number.is_finite() && *number >= 0.0)
        .ok_or("is not a number of zero or more")
}
