//! YAML or JSON text into values.

use anyhow::anyhow;
use serde_json::Value;

use super::template;

const MAX_DEPTH: usize = 128;
/// Values that aliases may add to a file. It stops a few nested anchors from filling memory.
const MAX_ALIASED_VALUES: usize = 2_000_000;

/// How `yes`, `on` and the like are read without quotes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Words {
    /// A pool may be named `on` and a zone `y`. Fields that are booleans take those spellings later.
    AsText,
    /// As kubectl reads them.
    AsBooleans,
}

/// The text of each YAML document, beginning with its `---`.
pub(super) fn split(text: &str) -> Vec<String> {
    let mut parts = vec![String::from("---\n")];
    for line in text.split_inclusive('\n') {
        match parts.last_mut() {
            Some(part) if !is_separator(line) => part.push_str(line),
            _ => parts.push(line.to_owned()),
        }
    }
    parts
}

fn is_separator(line: &str) -> bool {
    line.strip_prefix("---").is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace))
}

pub(super) fn documents(text: &str, words: Words) -> anyhow::Result<Vec<Value>> {
    // JSON goes first because it is far quicker to read, and several values may follow each other without `---`.
    let json_error = if text.trim_start().starts_with(['{', '[']) {
        match serde_json::Deserializer::from_str(text).into_iter().collect() {
            Ok(values) => return Ok(values),
            Err(error) => Some(error),
        }
    } else {
        None
    };
    serde_saphyr::from_multiple_with_options(text, yaml_options(words)).map_err(|error| {
        let line = error.location().map(|location| location.line() as usize);
        match (template::explain_syntax_error(text, line).or_else(|| missing_separator(text, line?)), json_error) {
            (Some(explanation), _) => anyhow!(explanation),
            (None, Some(error)) => anyhow!("it is not valid JSON: {error}"),
            (None, None) => {
                anyhow!("it is not valid YAML: {error}{}", invisible_culprit(text, line).unwrap_or_default())
            }
        }
    })
}

/// Two dumps in one file repeat the keys at the top.
fn missing_separator(text: &str, line: usize) -> Option<String> {
    let lines: Vec<_> = text.lines().take(line).collect();
    let (last, earlier) = lines.split_last()?;
    let key = ["apiVersion:", "kind:", "items:"].into_iter().find(|key| last.starts_with(key))?;
    let is_repeated = earlier.iter().rev().take_while(|line| !is_separator(line)).any(|line| line.starts_with(key));
    is_repeated.then(|| format!("line {line} begins another object; put a line with --- before it"))
}

/// Text copied from a web page may hold no-break spaces. The parser notices on that line or the next.
fn invisible_culprit(text: &str, line: Option<usize>) -> Option<String> {
    let mut near = text.lines().zip(1..).take(line?).skip(line?.saturating_sub(2));
    let (_, number) = near.find(|(text, _)| text.contains('\u{a0}'))?;
    Some(format!("; line {number} has a no-break space where a plain one may be meant"))
}

/// The library's default budget is for settings files. A dump of a cluster is bounded by the file's size instead.
fn yaml_options(words: Words) -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.enforce_alias_anchor_ratio = false;
    for limit in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_documents,
        &mut budget.max_aliases,
        &mut budget.max_anchors,
        &mut budget.max_merge_keys,
    ] {
        *limit = usize::MAX;
    }
    budget.max_total_scalar_bytes = 1 << 30;

    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED_VALUES;
    options.strict_booleans = words == Words::AsText;
    // To kubectl, the mode 0644 is octal.
    options.legacy_octal_numbers = true;
    options.emit_comments = false;
    options.with_snippet = false;
    options
}
