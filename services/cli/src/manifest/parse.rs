//! YAML or JSON text into values.

use anyhow::anyhow;
use serde_json::Value;

use super::template;

const MAX_DEPTH: usize = 128;
/// Values that aliases may add to a file. It stops a few nested anchors from filling memory.
const MAX_ALIASED_VALUES: usize = 2_000_000;

pub(super) fn documents(text: &str) -> anyhow::Result<Vec<Value>> {
    // JSON goes first because it is far quicker to read, and several values may follow each other without `---`.
    let json_error = if text.trim_start().starts_with(['{', '[']) {
        match serde_json::Deserializer::from_str(text).into_iter().collect() {
            Ok(values) => return Ok(values),
            Err(error) => Some(error),
        }
    } else {
        None
    };
    serde_saphyr::from_multiple_with_options(text, yaml_options()).map_err(|error| {
        let line = error.location().map(|location| location.line() as usize);
        match (template::explain_syntax_error(text, line), json_error) {
            (Some(explanation), _) => anyhow!(explanation),
            (None, Some(error)) => anyhow!("it is not valid JSON: {error}"),
            (None, None) => {
                anyhow!("it is not valid YAML: {error}{}", invisible_culprit(text, line).unwrap_or_default())
            }
        }
    })
}

/// Text copied from a web page may hold no-break spaces. The parser notices on that line or the next.
fn invisible_culprit(text: &str, line: Option<usize>) -> Option<String> {
    let mut near = text.lines().zip(1..).take(line?).skip(line?.saturating_sub(2));
    let (_, number) = near.find(|(text, _)| text.contains('\u{a0}'))?;
    Some(format!("; line {number} has a no-break space where a plain one may be meant"))
}

/// The library's default budget is for settings files. A dump of a cluster is bounded by the file's size instead.
fn yaml_options() -> serde_saphyr::Options {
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
    // A pool may be named `on` and a zone `y`. Fields that are booleans take those spellings later.
    options.strict_booleans = true;
    options.emit_comments = false;
    options.with_snippet = false;
    options
}
