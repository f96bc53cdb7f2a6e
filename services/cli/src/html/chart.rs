//! Lines over time, as SVG.

use super::{Page, text};

const SIZE: (f64, f64) = (900.0, 240.0);
/// Room for the axes' labels: to the left, and on each other side.
const MARGIN: (f64, f64) = (64.0, 24.0);

pub(crate) struct Line<'a> {
    pub(crate) name: &'a str,
    /// Evenly spaced, and each holds until the next.
    pub(crate) values: Vec<f64>,
}

/// The least of 1, 2 or 5 times a power of ten that divides a range into at most five steps.
fn step(range: f64) -> f64 {
    let power = 10f64.powf((range / 5.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|it| it * power).find(|it| range / it <= 5.0).unwrap_or(10.0 * power)
}

impl Page {
    /// `unit` goes before each number on the upright axis.
    pub(crate) fn lines(&mut self, title: &str, unit: &str, hours: f64, lines: &[Line]) {
        self.heading(title);
        self.legend(&Vec::from_iter(lines.iter().map(|it| it.name)));
        let most = lines.iter().flat_map(|it| &it.values).fold(0.0, |most, it| it.max(most));
        let rise = step(if most > 0.0 { most } else { 5.0 });
        let steps = (most / rise).ceil().max(1.0);
        let x = |share: f64| MARGIN.0 + share * (SIZE.0 - MARGIN.0 - MARGIN.1);
        let y = |value: f64| SIZE.1 - MARGIN.1 - value / (steps * rise) * (SIZE.1 - 2.0 * MARGIN.1);
        let written = crate::text::rounded;
        let mut svg = format!(r#"<svg viewBox="0 0 {} {}" role="img" aria-label="{}">"#, SIZE.0, SIZE.1, text(title));
        for value in (0..=steps as u32).map(|it| f64::from(it) * rise) {
            svg += &format!(r#"<path class="grid" d="M{} {:.1}H{}"/>"#, x(0.0), y(value), x(1.0));
            svg += &format!(
                r#"<text x="{}" y="{:.1}" text-anchor="end">{}{}</text>"#,
                x(0.0) - 8.0,
                y(value) + 4.0,
                text(unit),
                written(value)
            );
        }
        let (span, name) = if hours > 72.0 { (hours / 24.0, "day") } else { (hours, "hour") };
        let pace = if (5.0..=14.0).contains(&span) { 1.0 } else { step(span) };
        for time in (0..=(span / pace) as u32).map(|it| f64::from(it) * pace) {
            svg += &format!(
                r#"<text x="{:.1}" y="{}" text-anchor="middle">{name} {}</text>"#,
                x(time / span),
                SIZE.1 - 4.0,
                written(time)
            );
        }
        for (colour, Line { values, .. }) in lines.iter().enumerate() {
            let level = |(at, value): (usize, &f64)| {
                format!("V{:.1}H{:.1}", y(*value), x((at + 1) as f64 / values.len() as f64))
            };
            let (start, path) =
                (y(values.first().copied().unwrap_or(0.0)), String::from_iter(values.iter().enumerate().map(level)));
            svg += &format!(r#"<path class="line c{colour}" d="M{} {start:.1}{path}"/>"#, x(0.0));
        }
        self.add(svg + "</svg>");
    }
}
