//! Draws an [`Overview`] on whatever size of terminal there is, and follows the keys.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use clap::ValueEnum;
use jiff::Timestamp;
use ratatui::Frame;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Borders, Paragraph, Table, TableState, Wrap};

use super::overview::{DEVICES, EXPENDABLE, Fill, HEADER, Order, Overview, Row};
use crate::inspect::style::{Cell, Tone, plain, wants_colour, with_local_times};
use crate::text::bar;

const GAP: usize = 2;
const STATE: usize = 1;
const CPU: usize = 7;
const MEMORY: usize = 8;
const AGE: usize = 10;
/// A percentage and a space, and then the bar.
const SHARE: usize = 5;
const BAR: std::ops::RangeInclusive<usize> = 5..=20;

static COLOURED: LazyLock<bool> = LazyLock::new(wants_colour);

pub(super) struct Screen {
    overview: Overview,
    order: Order,
    table: TableState,
    /// Rows in view.
    page: usize,
}

impl Screen {
    pub(super) fn new(order: Order) -> Self {
        Self { overview: Overview::default(), order, table: TableState::new().with_selected(0), page: 1 }
    }

    fn selected(&self) -> Option<&Row> {
        self.overview.nodes.get(self.table.selected()?)
    }

    /// The selection stays with its machine, unless it is at the top.
    pub(super) fn show(&mut self, mut overview: Overview) {
        overview.sort(self.order);
        let old = self.selected().filter(|_| self.table.selected() != Some(0));
        let is_same = |old: &Row, new: &Row| {
            new.name() == old.name() || (old.node_claim.is_some() && new.node_claim == old.node_claim)
        };
        let index = old.and_then(|old| overview.nodes.iter().position(|new| is_same(old, new)));
        self.overview = overview;
        self.select(index.or(self.table.selected()).unwrap_or(0));
    }

    fn select(&mut self, index: usize) {
        self.table.select(Some(index.min(self.overview.nodes.len().saturating_sub(1))));
    }

    pub(super) fn press(&mut self, key: KeyEvent) -> ControlFlow<()> {
        let at = self.table.selected().unwrap_or(0);
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return ControlFlow::Break(()),
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return ControlFlow::Break(()),
            KeyCode::Down | KeyCode::Char('j') => self.select(at + 1),
            KeyCode::Up | KeyCode::Char('k') => self.select(at.saturating_sub(1)),
            KeyCode::PageDown | KeyCode::Char(' ') => self.select(at + self.page),
            KeyCode::PageUp => self.select(at.saturating_sub(self.page)),
            KeyCode::Home | KeyCode::Char('g') => self.select(0),
            KeyCode::End | KeyCode::Char('G') => self.select(usize::MAX),
            KeyCode::Char('s') => {
                let mut orders = Order::value_variants().iter().cycle().skip_while(|order| **order != self.order);
                self.order = orders.nth(1).copied().unwrap_or(self.order);
                self.overview.sort(self.order);
                self.select(0);
            }
            _ => {}
        }
        ControlFlow::Continue(())
    }

    pub(super) fn draw(&mut self, frame: &mut Frame, now: Timestamp) {
        let area = frame.area().inner(Margin::new(1, 0));
        let pending = self.pending(usize::from(area.width), usize::from(area.height / 3), now);
        let heights = [3 + self.overview.notes.len().min(3), 3, pending.len() + usize::from(!pending.is_empty()), 1];
        let [head, detail, queue, keys] = heights.map(|height| Constraint::Length(height as u16));
        let [head, nodes, detail, queue, keys] =
            Layout::vertical([head, Constraint::Min(3), detail, queue, keys]).areas(area);

        self.draw_head(frame, head);
        self.draw_nodes(frame, nodes, now);
        if let Some(row) = self.selected() {
            let title =
                row.node_claim.as_ref().map_or_else(|| format!("node/{}", row.name()), |it| format!("nodeclaim/{it}"));
            let reason = Paragraph::new(plain(&with_local_times(&row.reason, now))).wrap(Wrap { trim: true });
            frame.render_widget(reason.block(rule(&title)), detail);
        }
        frame.render_widget(Paragraph::new(pending).block(rule("Pending")), queue);
        let order = format!("{:?}", self.order).to_lowercase();
        let help = [("↑↓", " select   ".to_owned()), ("s", format!(" sort: {order}   ")), ("q", " quit".to_owned())];
        frame.render_widget(
            Line::from_iter(
                help.into_iter().flat_map(|(key, text)| [span(Tone::Strong, key), span(Tone::Faint, &text)]),
            ),
            keys,
        );
        let place = self
            .selected()
            .map(|_| format!("{} of {}", self.table.selected().unwrap_or(0) + 1, self.overview.nodes.len()));
        frame.render_widget(Line::from(span(Tone::Faint, &place.unwrap_or_default())).right_aligned(), keys);
    }

    fn draw_head(&self, frame: &mut Frame, area: Rect) {
        let overview = &self.overview;
        let spans = |cells: Vec<Cell>| cells.into_iter().map(|(tone, text)| span(tone, &text));
        let mut second: Vec<_> = spans(overview.bill()).collect();
        let taken = second.iter().map(Span::width).sum::<usize>() + "    CPU     Memory ".len() + 2 * SHARE;
        let width = (usize::from(area.width).saturating_sub(taken) / 2).min(*BAR.end());
        for (title, fill) in
            [("    CPU ", overview.total(|row| row.cpu)), ("    Memory ", overview.total(|row| row.memory))]
        {
            second.extend(fill.percent().map(|_| span(Tone::Faint, title)));
            second.extend(gauge(fill, width));
        }
        let notes = overview.notes.iter().map(|note| Line::from(span(Tone::Bad, &format!("! {note}"))));
        let lines = [Line::from_iter(spans(overview.summary())), Line::from(second)].into_iter().chain(notes);
        frame.render_widget(Paragraph::new(lines.collect::<Vec<_>>()), area);
    }

    fn draw_nodes(&mut self, frame: &mut Frame, area: Rect, now: Timestamp) {
        self.page = usize::from(area.height.saturating_sub(1)).max(1);
        let mut rows: Vec<_> = self.overview.nodes.iter().map(|row| row.cells(now)).collect();
        if rows.is_empty() {
            return frame.render_widget(span(Tone::Faint, "No nodes."), area);
        }
        let (mut header, available) = (HEADER, usize::from(area.width));
        let widths = widths(&rows, available, &EXPENDABLE[..2], *BAR.start()).unwrap_or_else(|_| {
            // A claim's name is shorter than its Node's, and does as well for `tenon explain`.
            header[0] = "NAME";
            for (cells, claim) in rows.iter_mut().zip(self.overview.nodes.iter().map(|row| &row.node_claim)) {
                claim.iter().for_each(|claim| cells[0].1 = claim.to_string());
            }
            let with_bars = widths(&rows, available, &EXPENDABLE[..4], *BAR.start());
            with_bars.or_else(|_| widths(&rows, available, &EXPENDABLE, 0)).unwrap_or_else(|cramped| cramped)
        });
        let shown = || (0..HEADER.len()).filter(|column| widths[*column] > 0);
        let body = rows.iter().zip(&self.overview.nodes).map(|(cells, row)| {
            ratatui::widgets::Row::new(shown().map(|column| match column {
                CPU => Line::from(gauge(row.cpu, widths[CPU].saturating_sub(SHARE))),
                MEMORY => Line::from(gauge(row.memory, widths[MEMORY].saturating_sub(SHARE))),
                _ => Line::from(span(cells[column].0, &cells[column].1)),
            }))
        });
        let table = Table::new(body, shown().map(|column| Constraint::Length(widths[column] as u16)))
            .header(ratatui::widgets::Row::new(shown().map(|column| span(Tone::Faint, header[column]))))
            .column_spacing(GAP as u16)
            .highlight_symbol("▸ ")
            .row_highlight_style(Style::new().bold());
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn pending(&self, width: usize, height: usize, now: Timestamp) -> Vec<Line<'static>> {
        let queues = self.overview.waiting(now);
        let mut lines = vec![];
        for (index, queue) in queues.iter().enumerate() {
            if lines.len() + 2 + usize::from(index + 1 < queues.len()) > height.max(3) {
                let others: usize = queues[index..].iter().map(|queue| queue.members).sum();
                lines.push(Line::from(span(Tone::Faint, &format!("and {others} more, which --once shows"))));
                break;
            }
            lines.push(Line::from(span(queue.tone, &queue.who)));
            let (why, room) = (plain(&queue.why), (height / queues.len()).max(2) - 1);
            let parts = textwrap::wrap(&why, width.saturating_sub(4).max(1));
            let cut = |at: usize| if at + 1 == room && parts.len() > room { " …" } else { "" };
            lines.extend(
                parts.iter().take(room).enumerate().map(|(at, part)| Line::from(format!("  {part}{}", cut(at)))),
            );
        }
        lines
    }
}

/// Zero for a column that is left out. The bars get what the text leaves. It fails with its best attempt if
/// leaving out the `spared` columns is not enough.
fn widths(rows: &[Vec<Cell>], available: usize, spared: &[usize], least_bar: usize) -> Result<Vec<usize>, Vec<usize>> {
    let widest = |column: usize| rows.iter().map(|row| span(Tone::Plain, &row[column].1).width()).max().unwrap_or(0);
    let mut widths: Vec<_> = HEADER.iter().enumerate().map(|(column, title)| widest(column).max(title.len())).collect();
    if widest(DEVICES) == 0 {
        widths[DEVICES] = 0;
    }
    // Room for the longest of each, so that the columns stand still.
    (widths[STATE], widths[AGE]) = ("Terminating".len(), "9h59m".len());
    (widths[CPU], widths[MEMORY]) = (SHARE + least_bar, (SHARE + least_bar).max(HEADER[MEMORY].len()));
    let used = |widths: &[usize]| widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum::<usize>();
    for column in spared {
        if used(&widths) > available {
            widths[*column] = 0;
        }
    }
    let Some(spare) = available.checked_sub(used(&widths)) else { return Err(widths) };
    let bar = (least_bar + spare / 2).min(*BAR.end());
    if bar >= *BAR.start() {
        (widths[CPU], widths[MEMORY]) = (SHARE + bar, SHARE + bar);
    }
    Ok(widths)
}

/// A full node is what Tenon is after, so it is the empty ones that stand out.
fn gauge(fill: Fill, width: usize) -> Vec<Span<'static>> {
    let Some(percent) = fill.percent() else { return vec![] };
    let (full, empty) = bar(percent, if width < *BAR.start() { 0 } else { width });
    let tone = if percent < 40 { Tone::Going } else { Tone::Good };
    vec![span(tone, &full), span(Tone::Faint, &empty), span(Tone::Plain, &format!(" {percent:>3}%"))]
}

fn rule(title: &str) -> Block<'static> {
    let title = Line::from(vec![span(Tone::Faint, "── "), span(Tone::Strong, title), Span::raw(" ")]);
    Block::new().borders(Borders::TOP).border_style(Style::new().dim()).title(title)
}

fn span(tone: Tone, text: &str) -> Span<'static> {
    let coloured = |colour| if *COLOURED { Style::new().fg(colour) } else { Style::new() };
    let style = match tone {
        Tone::Plain => Style::new(),
        Tone::Strong => Style::new().bold().not_dim(),
        Tone::Faint => Style::new().dim(),
        Tone::Good => coloured(Color::Green),
        Tone::Coming => coloured(Color::Cyan),
        Tone::Going => coloured(Color::Yellow),
        Tone::Bad => coloured(Color::Red),
    };
    Span::styled(plain(text), style)
}

#[cfg(test)]
mod tests {
    use ratatui::Terminal;
    use ratatui::backend::TestBackend;
    use tenon_engine::testing::*;
    use tenon_k8s::records::Group;

    use super::*;
    use crate::inspect::records::Records;

    fn drawn(screen: &mut Screen, width: u16, height: u16) -> String {
        let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
        terminal.draw(|frame| screen.draw(frame, Timestamp::UNIX_EPOCH)).unwrap();
        terminal.backend().to_string()
    }

    #[test]
    fn it_fits_any_terminal_and_the_clusters_text_stays_text() {
        let mut scenario = Scenario::new(vec![instance_type("L", 8, 32, 0.4)], [pool("default")]);
        (0..100).for_each(|index| scenario.add_node(&format!("node-{index:02}"), "L", "a", Some("default")));
        scenario.add_pod(bound_pod("web", "node-99", shape("web", 6000, 1)));
        scenario.add_pods("big", 2, shape("big", 500_000, 1));
        let group = |text: &str, member: &str| Group {
            causes: vec![],
            text: text.into(),
            wanted: None,
            members: vec![member.into()],
        };
        let mut records = Records::default();
        records.pods.unschedulable.push(group("too \u{1b}[2J large", "default/big-0"));
        records.nodes.kept.push(group("it is \u{202e}needed", "node-99"));
        let mut screen = Screen::new(Order::Name);
        screen.show(Overview::new(&scenario.cluster, &records, &Default::default(), None));

        assert!(screen.press(KeyCode::End.into()).is_continue());
        let text = drawn(&mut screen, 80, 24);
        for part in ["100 nodes", "2 Pending", "▸ node-99", " 75%", "too \\u{1b}[2J large", "it is \\u{202e}needed"] {
            assert!(text.contains(part), "{part} in\n{text}");
        }
        for (width, height) in [(1, 0), (1, 1), (3, 40), (20, 5), (300, 2)] {
            drawn(&mut screen, width, height);
        }

        scenario.add_node("node-00a", "L", "a", None);
        screen.show(Overview::new(&scenario.cluster, &records, &Default::default(), None));
        assert_eq!(screen.selected().unwrap().name(), "node-99");
        assert!(screen.press(KeyCode::Char('q').into()).is_break());
    }
}
