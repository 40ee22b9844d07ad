//! `top` on a terminal.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Row, Table};
use ratatui::{DefaultTerminal, Frame};
use tracing::subscriber::{NoSubscriber, with_default};

use super::{Activity, HEADINGS, Interval, Meter, shown_rate};
use crate::format::HOST;
use crate::text::Text;

/// How soon a signal is noticed, and the first rates are shown.
const TICK: Duration = Duration::from_millis(200);
const MODULE_COLUMN: usize = 5;
const MAX_MODULE_WIDTH: usize = 20;
/// A narrower terminal gives the module's room to the function.
const WIDTH_FOR_MODULE: u16 = 100;
const KEYS: [(&str, &str); 5] = [
    ("q", "quit"),
    ("space", "pause"),
    ("tab", "host/device"),
    ("s", "sort"),
    ("↑↓", "scroll"),
];

#[derive(Clone, Copy, Default)]
enum Side {
    #[default]
    Both,
    Host,
    Device,
}

#[derive(Default)]
struct Screen {
    side: Side,
    is_by_total: bool,
    is_paused: bool,
    lacks_children: bool,
    first_row: usize,
    page: usize,
}

/// Runs until the user quits. False if the process ended first.
pub(crate) fn show_live(
    meter: &mut Meter,
    period: Duration,
    lacks_children: bool,
) -> anyhow::Result<bool> {
    // These would otherwise leave the terminal in raw mode.
    let endings = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT, Signal::SIGQUIT]);
    endings.thread_block()?;
    let signals = SignalFd::with_flags(&endings, SfdFlags::SFD_NONBLOCK)?;
    let mut terminal = ratatui::try_init()?;
    // A message on stderr would tear the picture.
    let outcome = with_default(NoSubscriber::new(), || {
        let mut screen = Screen {
            lacks_children,
            ..Screen::default()
        };
        screen.run(&mut terminal, meter, period, &signals)
    });
    ratatui::restore();
    outcome
}

impl Screen {
    fn run(
        &mut self,
        terminal: &mut DefaultTerminal,
        meter: &mut Meter,
        period: Duration,
        signals: &SignalFd,
    ) -> anyhow::Result<bool> {
        let Some(mut interval) = meter.measure()? else {
            return Ok(false);
        };
        let mut due = Instant::now() + period.min(TICK);
        while signals.read_signal()?.is_none() {
            terminal.draw(|frame| self.draw(frame, &interval))?;
            if event::poll(due.saturating_duration_since(Instant::now()).min(TICK))?
                && let Event::Key(key) = event::read()?
                && !self.press(key)
            {
                break;
            }
            if Instant::now() >= due {
                if !self.is_paused {
                    let Some(next) = meter.measure()? else {
                        return Ok(false);
                    };
                    interval = next;
                }
                due = Instant::now() + period;
            }
        }
        Ok(true)
    }

    /// False to quit.
    fn press(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return false,
            KeyCode::Char('q' | 'Q') | KeyCode::Esc => return false,
            KeyCode::Char(' ') => self.is_paused ^= true,
            KeyCode::Char('s') => self.is_by_total ^= true,
            KeyCode::Tab => {
                self.side = match self.side {
                    Side::Both => Side::Host,
                    Side::Host => Side::Device,
                    Side::Device => Side::Both,
                }
            }
            KeyCode::Down | KeyCode::Char('j') => self.first_row += 1,
            KeyCode::Up | KeyCode::Char('k') => self.first_row = self.first_row.saturating_sub(1),
            KeyCode::PageDown => self.first_row += self.page,
            KeyCode::PageUp => self.first_row = self.first_row.saturating_sub(self.page),
            KeyCode::Home => self.first_row = 0,
            _ => {}
        }
        true
    }

    fn draw(&mut self, frame: &mut Frame<'_>, interval: &Interval) {
        let parts = [
            Constraint::Length(2),
            Constraint::Fill(1),
            Constraint::Length(1),
        ];
        let [head, body, foot] = Layout::vertical(parts).areas(frame.area());
        frame.render_widget(self.title(interval), head);
        self.page = usize::from(body.height.saturating_sub(1));
        frame.render_widget(self.table(interval, body.width), body);
        let keys = KEYS.map(|(key, action)| [key.bold(), format!(" {action}   ").dim()]);
        frame.render_widget(Line::from(keys.concat()), foot);
    }

    fn title(&self, interval: &Interval) -> Line<'static> {
        let rate = shown_rate(interval.rate(interval.counts));
        let side = match self.side {
            Side::Both => "",
            Side::Host => "   host only",
            Side::Device => "   device only",
        };
        Line::from_iter([
            Text::of(&interval.subject.name).to_string().bold(),
            Span::raw(format!(" {}   {rate} counts/s", interval.subject.which())),
            side.cyan(),
            if self.is_paused { "   paused" } else { "" }.yellow(),
            if self.lacks_children {
                "   --tree adds its children"
            } else {
                ""
            }
            .dim(),
        ])
    }

    fn table(&mut self, interval: &Interval, width: u16) -> Table<'static> {
        let is_on_host = |activity: &Activity| activity.owner.target == HOST;
        let mut chosen: Vec<_> = (interval.functions.iter())
            .filter(|activity| match self.side {
                Side::Both => true,
                Side::Host => is_on_host(activity),
                Side::Device => !is_on_host(activity),
            })
            .collect();
        if self.is_by_total {
            chosen.sort_by_key(|activity| Reverse(activity.total));
        }
        self.first_row = self.first_row.min(chosen.len().saturating_sub(self.page));
        let visible = chosen.into_iter().skip(self.first_row).take(self.page);
        let rows: Vec<_> = visible.map(|it| (it, interval.row(it).cells())).collect();

        let sorted_by = if self.is_by_total {
            "TOTAL"
        } else {
            "COUNTS/S"
        };
        let headings = HEADINGS.map(|heading| match heading.trim_start_matches('>') {
            name if name == sorted_by => format!("▼{name}"),
            name => name.into(),
        });
        let columns =
            || (0..HEADINGS.len()).filter(|&it| it != MODULE_COLUMN || width >= WIDTH_FOR_MODULE);
        let widths = columns().map(|column| {
            let cells = rows.iter().map(|(_, cells)| cells).chain([&headings]);
            let widest = cells
                .map(|it| Span::raw(&it[column]).width())
                .max()
                .unwrap_or(0);
            match column {
                MODULE_COLUMN => Constraint::Length(widest.min(MAX_MODULE_WIDTH) as u16),
                ..MODULE_COLUMN => Constraint::Length(widest as u16),
                _ => Constraint::Fill(1),
            }
        });
        let row = |cells: &[String]| {
            Row::new(
                columns().map(|column| match HEADINGS[column].starts_with('>') {
                    true => Line::from(cells[column].clone()).right_aligned(),
                    false => Line::from(cells[column].clone()),
                }),
            )
        };
        let styled = rows.iter().map(|(activity, cells)| match activity.counts {
            0 => row(cells).dim(),
            _ if is_on_host(activity) => row(cells),
            _ => row(cells).cyan(),
        });
        let header = row(&headings).style(Style::new().reversed());
        Table::new(styled, widths).header(header).column_spacing(2)
    }
}
