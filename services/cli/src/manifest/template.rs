//! Tells a Helm template from a broken file. `{{` alone proves nothing: alerts and annotations hold it rightly.

use anyhow::bail;
use serde_json::Value;

const ADVICE: &str = "is an unrendered Helm template; render it first: helm template CHART | tenon plan -f -";
const MAX_QUOTED: usize = 60;

fn action(text: &str) -> Option<String> {
    let from_open = &text[text.find("{{")?..];
    let action = from_open.find("}}").map_or(from_open, |close| &from_open[..close + 2]);
    Some(action.chars().take(MAX_QUOTED).collect())
}

/// Blames a template action if the document that failed to parse, at `line`, has one outside comments and quotes.
pub(super) fn explain_syntax_error(text: &str, line: Option<usize>) -> Option<String> {
    let lines: Vec<_> = text.lines().collect();
    let failed = line.unwrap_or(1).clamp(1, lines.len().max(1)) - 1;
    let is_separator = |at: &usize| lines[*at].starts_with("---");
    let start = (0..failed).rev().find(is_separator).unwrap_or(0);
    let end = (failed + 1..lines.len()).find(is_separator).unwrap_or(lines.len());

    let is_bare = |line: &str| line.split_once("{{").is_some_and(|(before, _)| !before.contains(['#', '"', '\'']));
    let at = (start..end).find(|at| is_bare(lines[*at]))?;
    let field = |key: &str| lines[start..end].iter().find_map(|line| Some(line.strip_prefix(key)?.trim()));
    let object = match (field("kind:"), field("  name:")) {
        (Some(kind), Some(name)) => format!("{kind} {name}: "),
        (Some(kind), None) => format!("{kind}: "),
        (None, _) => String::new(),
    };
    Some(format!("{object}line {}: {} {ADVICE}", at + 1, action(lines[at])?))
}

/// Fails if a template action stands where a plan would take it for a value.
pub(crate) fn ensure_rendered(value: &Value) -> anyhow::Result<()> {
    match find(value) {
        Some((path, action)) => bail!("{}: {action} {ADVICE}", path.trim_start_matches('.')),
        None => Ok(()),
    }
}

fn find(value: &Value) -> Option<(String, String)> {
    match value {
        Value::String(text) => Some((String::new(), action(text)?)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(at, item)| find(item).map(|(path, action)| (format!("[{at}]{path}"), action))),
        Value::Object(fields) => fields
            .iter()
            .filter(|(key, _)| !["annotations", "status"].contains(&key.as_str()))
            .find_map(|(key, field)| find(field).map(|(path, action)| (format!(".{key}{path}"), action))),
        _ => None,
    }
}
