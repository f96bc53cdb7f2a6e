//! One page that needs no network and runs no script. All text goes through [`text`] on its way in.

mod chart;

pub(crate) use self::chart::Line;
use crate::text::printable;

/// As many as the style sheet has.
pub(crate) const COLOURS: usize = 6;

pub(crate) struct Page(String);

/// One row of a bar chart: for each series, a value and how to write it.
pub(crate) struct Bars {
    pub(crate) label: String,
    pub(crate) values: Vec<(f64, String)>,
}

fn text(text: &str) -> String {
    html_escape::encode_quoted_attribute(&printable(text)).into_owned()
}

impl Page {
    pub(crate) fn new(title: &str, headline: &str) -> Self {
        let (title, headline, style) = (text(title), text(headline), include_str!("style.css"));
        Self(format!(
            r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{style}</style>
<main>
<h1>{title}</h1>
<p class="headline">{headline}</p>
"#
        ))
    }

    fn add(&mut self, html: String) {
        self.0 += &html;
        self.0.push('\n');
    }

    pub(crate) fn heading(&mut self, title: &str) {
        self.add(format!("<h2>{}</h2>", text(title)));
    }

    pub(crate) fn paragraph(&mut self, words: &str) {
        self.add(format!("<p>{}</p>", text(words)));
    }

    pub(crate) fn figures(&mut self, figures: &[(&str, String)]) {
        let each =
            figures.iter().map(|(name, value)| format!("<div><dt>{}</dt><dd>{}</dd></div>", text(name), text(value)));
        self.add(format!("<dl>{}</dl>", String::from_iter(each)));
    }

    /// The last `numbers` columns are aligned to the right.
    pub(crate) fn table(&mut self, header: &[&str], numbers: usize, rows: &[impl AsRef<[String]>]) {
        let row = |tag: &str, cells: Vec<&str>| {
            let class = |at| if at + numbers >= header.len() { r#" class="number""# } else { "" };
            let cells =
                cells.iter().enumerate().map(|(at, cell)| format!("<{tag}{}>{}</{tag}>", class(at), text(cell)));
            format!("<tr>{}</tr>\n", String::from_iter(cells))
        };
        let body = rows.iter().map(|cells| row("td", cells.as_ref().iter().map(String::as_str).collect()));
        self.add(format!("<table>{}{}</table>", row("th", header.into()), String::from_iter(body)));
    }

    fn legend(&mut self, series: &[&str]) {
        let each =
            series.iter().enumerate().map(|(at, name)| format!(r#"<span><i class="c{at}"></i>{}</span>"#, text(name)));
        if series.len() > 1 {
            self.add(format!(r#"<p class="legend">{}</p>"#, String::from_iter(each)));
        }
    }

    pub(crate) fn bars(&mut self, series: &[&str], rows: &[Bars]) {
        self.legend(series);
        let most = rows.iter().flat_map(|it| &it.values).fold(f64::MIN_POSITIVE, |most, it| most.max(it.0));
        for row in rows {
            let bars = row.values.iter().enumerate().map(|(at, (value, written))| {
                format!(
                    r#"<div><i class="c{at}" style="width:{:.1}%"></i>{}</div>"#,
                    80.0 * value / most,
                    text(written)
                )
            });
            self.add(format!(
                r#"<div class="bars"><span>{}</span><div>{}</div></div>"#,
                text(&row.label),
                String::from_iter(bars)
            ));
        }
    }

    pub(crate) fn finish(mut self, method: &str, notes: &[String]) -> String {
        self.heading("What was assumed");
        let items =
            notes.iter().map(String::as_str).chain([method]).rev().map(|note| format!("<li>{}</li>", text(note)));
        self.0 + &format!("<ul>{}</ul>\n</main>\n</html>\n", String::from_iter(items))
    }
}
