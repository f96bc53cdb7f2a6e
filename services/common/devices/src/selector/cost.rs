//! Bounds on the time, memory and stack that one selector can take of a solve which others wait for.

use cel::IdedExpr;
use cel::common::ast::{EntryExpr, Expr, LiteralValue};

pub(super) const MOST: u64 = 50_000;
pub(super) const DEEPEST: u32 = 48;
/// How many elements a loop is taken to have, unless they are written out.
const ELEMENTS: u64 = 16;
/// A regular expression is compiled on each use.
const REGEX: u64 = 500;

/// Steps, or words of memory. A variable counts as the expression that it stands for, so growth by doubling shows.
pub(super) fn estimate(expression: &IdedExpr) -> u64 {
    cost(expression, &mut Vec::new(), 0)
}

fn cost<'e>(expression: &'e IdedExpr, variables: &mut Vec<(&'e str, u64)>, depth: u32) -> u64 {
    if depth > DEEPEST {
        return u64::MAX;
    }
    let cost = |part: &'e IdedExpr, variables: &mut Vec<_>| cost(part, variables, depth + 1);
    let sum = |parts: &[&'e IdedExpr], variables: &mut Vec<_>| {
        parts.iter().map(|part| cost(part, variables)).fold(1, u64::saturating_add)
    };
    match &expression.expr {
        Expr::Ident(name) => variables.iter().rfind(|(known, _)| known == name).map_or(1, |(_, cost)| *cost),
        Expr::Literal(LiteralValue::String(text)) => 1 + text.inner().len() as u64 / 16,
        Expr::Literal(_) | Expr::Unspecified => 1,
        // Kubernetes declares no type that can be written so.
        Expr::Struct(_) => u64::MAX,
        Expr::Select(select) => sum(&[&select.operand], variables),
        Expr::List(list) => sum(&list.elements.iter().collect::<Vec<_>>(), variables),
        Expr::Map(map) => {
            let entries = map.entries.iter().flat_map(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                EntryExpr::StructField(field) => vec![&field.value],
            });
            sum(&entries.collect::<Vec<_>>(), variables)
        }
        Expr::Call(call) => {
            let operands: Vec<_> = call.target.as_deref().into_iter().chain(&call.args).collect();
            match call.func_name.as_str() {
                "replace" | "join" | "format" => {
                    operands.iter().map(|it| cost(it, variables)).fold(ELEMENTS, u64::saturating_mul)
                }
                "strings.quote" | "quote" => sum(&operands, variables).saturating_mul(2),
                "matches" => sum(&operands, variables).saturating_add(REGEX),
                _ => sum(&operands, variables),
            }
        }
        Expr::Comprehension(it) => {
            let (range, start) = (cost(&it.iter_range, variables), cost(&it.accu_init, variables));
            let elements =
                if let Expr::List(list) = &it.iter_range.expr { list.elements.len() as u64 } else { ELEMENTS };
            let (outer, element) = (variables.len(), range.div_ceil(elements.max(1)));
            variables.push((&it.accu_var, start));
            variables.extend([&it.iter_var].into_iter().chain(&it.iter_var2).map(|name| (name.as_str(), element)));
            let turn = sum(&[&it.loop_cond, &it.loop_step], variables);
            let result = cost(&it.result, variables);
            variables.truncate(outer);
            [start, turn.saturating_mul(elements.max(1)), result].into_iter().fold(range, u64::saturating_add)
        }
    }
}
