//! The report as a terminal shows it.

use std::fmt;
use std::path::Path;

use comfy_table::{Attribute, Cell, Color};
use console::style;
use indicatif::HumanCount;

use super::Report;
use super::hottest::HotFunction;
use crate::coverage::{Coverage, Ratio, Summary};
use crate::table::table;
use crate::text::Text;

/// Where `llvm-cov` turns from red to yellow.
const FAIR_PERCENT: f64 = 80.0;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown =
            (self.targets.iter()).filter(|it| it.coverage.is_some() || !it.hottest.is_empty());
        for (index, target) in shown.enumerate() {
            if index != 0 {
                writeln!(out)?;
            }
            writeln!(out, "{}: {}", style(target.title()).bold(), target.extent())?;
            if let Some(coverage) = &target.coverage {
                write!(out, "{coverage}")?;
            }
            if !target.hottest.is_empty() {
                if target.coverage.is_some() {
                    writeln!(out, "\n  In the modules without line coverage:")?;
                }
                write_hottest(out, ">LARGEST COUNT", &target.hottest)?;
            }
        }
        if !self.sampled.is_empty() {
            let gap = if self.targets.is_empty() { "" } else { "\n" };
            writeln!(out, "{gap}{}", style("Sample profiles").bold())?;
            write_hottest(out, ">SAMPLES", &self.sampled)?;
        }
        Ok(())
    }
}

fn write_hottest(out: &mut fmt::Formatter<'_>, heading: &str, all: &[HotFunction]) -> fmt::Result {
    let mut rows = table(&[heading, "HOTTEST FUNCTIONS"]);
    for hot in all {
        rows.add_row([
            HumanCount(hot.count).to_string(),
            Text::of(&hot.function).to_string(),
        ]);
    }
    writeln!(out, "{}", rows.trim_fmt())
}

impl fmt::Display for Coverage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let paths = || self.files.iter().map(|file| file.path.as_path());
        let mut folders = paths()
            .next()
            .into_iter()
            .flat_map(|it| it.ancestors().skip(1));
        let shared = (folders.find(|folder| paths().all(|path| path.starts_with(folder))))
            .filter(|folder| folder.parent().is_some())
            .unwrap_or(Path::new(""));

        let headings = ["FILE", ">LINES", "", ">FUNCTIONS", ">BRANCHES", ">MC/DC"];
        let columns = headings.len() - usize::from(self.totals.mcdc.count == 0);
        let mut rows = table(&headings[..columns]);
        for (path, file) in paths().zip(&self.files) {
            let name = Text::of(path.strip_prefix(shared).unwrap_or(path));
            rows.add_row(
                cells(Cell::new(name), &file.summary)
                    .into_iter()
                    .take(columns),
            );
        }
        if self.files.len() != 1 {
            let total = cells(Cell::new("total"), &self.totals)
                .into_iter()
                .take(columns);
            rows.add_row(total.map(|cell| cell.add_attribute(Attribute::Bold)));
        }
        writeln!(out, "{}", rows.trim_fmt())
    }
}

fn cells(name: Cell, ratios: &Summary) -> [Cell; 6] {
    let fraction = |ratio: Ratio| match ratio.count {
        0 => Cell::new("-"),
        count => Cell::new(format!("{}/{count}", ratio.covered)),
    };
    let colour = match ratios.lines.percent() {
        Some(100.0) | None => Color::DarkGreen,
        Some(FAIR_PERCENT..) => Color::DarkYellow,
        Some(_) => Color::DarkRed,
    };
    [
        name,
        fraction(ratios.lines),
        Cell::new(format!("{:>6}", ratios.lines.shown_percent())).fg(colour),
        fraction(ratios.functions),
        fraction(ratios.branches),
        fraction(ratios.mcdc),
    ]
}
