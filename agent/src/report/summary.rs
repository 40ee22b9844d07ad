//! The report as a terminal shows it.

use std::fmt;
use std::path::Path;

use comfy_table::{Attribute, Cell, Color};
use console::style;
use indicatif::HumanCount;

use super::Report;
use super::by_test::ByTest;
use super::difference::FileDifference;
use super::hottest::HotFunction;
use super::line_set::LineSet;
use super::target::TargetReport;
use crate::coverage::{Coverage, Ratio, Summary};
use crate::table::table;
use crate::text::Text;

/// A killed server may have threads on hundreds of lines.
const MAX_FILES_IN_FLIGHT: usize = 10;

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(answers) = &self.asked_lines {
            return answers.iter().try_for_each(|it| write!(out, "{it}"));
        }
        let shown =
            (self.targets.iter()).filter(|it| it.coverage.is_some() || !it.hottest.is_empty());
        for (index, target) in shown.enumerate() {
            if index != 0 {
                writeln!(out)?;
            }
            writeln!(out, "{}: {}", style(target.title()).bold(), target.extent())?;
            if let Some(coverage) = &target.coverage {
                write_coverage(out, target, coverage, self.shows_missing_lines)?;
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

fn write_coverage(
    out: &mut fmt::Formatter<'_>,
    target: &TargetReport,
    coverage: &Coverage,
    shows_missing_lines: bool,
) -> fmt::Result {
    if target.is_patch && coverage.files.is_empty() {
        return writeln!(out, "  No changed line has code.");
    }
    let folder = shared_folder(coverage);
    let name = |path: &Path| Text::of(path.strip_prefix(folder).unwrap_or(path)).to_string();
    write_files(out, coverage, name, shows_missing_lines)?;
    write_in_flight(out, coverage, name)?;
    if let Some(files) = &target.diff {
        write_differences(out, files, name)?;
    }
    (target.tests.iter()).try_for_each(|tests| write_tests(out, tests))
}

fn shared_folder(coverage: &Coverage) -> &Path {
    let paths = || coverage.files.iter().map(|file| file.path.as_path());
    let mut folders = paths().take(1).flat_map(|it| it.ancestors().skip(1));
    (folders.find(|folder| paths().all(|path| path.starts_with(folder))))
        .filter(|folder| folder.parent().is_some())
        .unwrap_or(Path::new(""))
}

fn write_files(
    out: &mut fmt::Formatter<'_>,
    coverage: &Coverage,
    name: impl Fn(&Path) -> String,
    shows_missing_lines: bool,
) -> fmt::Result {
    let headings = ["FILE", ">LINES", "", ">FUNCTIONS", ">BRANCHES", ">MC/DC"];
    let columns = headings.len() - usize::from(coverage.totals.mcdc.count == 0);
    let mut rows = table(&headings[..columns]);
    for file in &coverage.files {
        let name = name(&file.path) + if file.has_bounds { " ~" } else { "" };
        rows.add_row(
            cells(Cell::new(name), &file.summary)
                .into_iter()
                .take(columns),
        );
    }
    if coverage.files.len() != 1 {
        let total = cells(Cell::new("total"), &coverage.totals).into_iter();
        rows.add_row((total.take(columns)).map(|cell| cell.add_attribute(Attribute::Bold)));
    }
    // As a column, one long list would make every row as long.
    let lists = (coverage.files.iter()).map(|file| LineSet::missing(file).to_string());
    let heading = style("MISSING").dim().to_string();
    let mut lists = [heading]
        .into_iter()
        .chain(lists)
        .take_while(|_| shows_missing_lines);
    for row in rows.lines() {
        let row = format!("{row}  {}", lists.next().unwrap_or_default());
        writeln!(out, "{}", row.trim_end())?;
    }
    if coverage.has_bounds {
        writeln!(
            out,
            "  ~ Some counts are only bounds: a function may have been running at an unknown line."
        )?;
    }
    Ok(())
}

fn write_in_flight(
    out: &mut fmt::Formatter<'_>,
    coverage: &Coverage,
    name: impl Fn(&Path) -> String,
) -> fmt::Result {
    let mut files = coverage.files.iter().filter(|it| !it.in_flight.is_empty());
    for file in files.by_ref().take(MAX_FILES_IN_FLIGHT) {
        let lines: LineSet = file.in_flight.iter().map(|&it| (it, it)).collect();
        writeln!(
            out,
            "  In flight at the last reading: {}:{lines}",
            name(&file.path)
        )?;
    }
    match files.count() {
        0 => Ok(()),
        more => writeln!(out, "  and in {more} more; --json lists them all"),
    }
}

fn write_differences(
    out: &mut fmt::Formatter<'_>,
    files: &[FileDifference],
    name: impl Fn(&Path) -> String,
) -> fmt::Result {
    if files.is_empty() {
        return writeln!(out, "\n  The same lines ran as in the base.");
    }
    let gained = Vec::from_iter(files.iter().map(|it| (&it.path, &it.newly_covered)));
    let lost = Vec::from_iter(files.iter().map(|it| (&it.path, &it.no_longer_covered)));
    for (heading, mut files) in [("NEWLY COVERED", gained), ("NO LONGER COVERED", lost)] {
        files.retain(|it| !it.1.is_empty());
        if files.is_empty() {
            continue;
        }
        let mut rows = table(&[heading, ">LINES"]);
        rows.add_rows((files.iter()).map(|(path, lines)| [name(path), lines.len().to_string()]));
        let mut rows = rows.lines();
        writeln!(out, "\n{}", rows.next().unwrap_or_default())?;
        for (row, (_, lines)) in rows.zip(files) {
            writeln!(out, "{row}  {lines}")?;
        }
    }
    Ok(())
}

fn write_tests(out: &mut fmt::Formatter<'_>, tests: &ByTest) -> fmt::Result {
    let tests = tests.summaries();
    if tests.is_empty() {
        return Ok(());
    }
    let mut rows = table(&[">LINES", ">UNIQUE", "TEST"]);
    for test in tests {
        let name = Text::of(&test.name).to_string();
        rows.add_row([test.lines.to_string(), test.unique_lines.to_string(), name]);
    }
    writeln!(out, "\n{}", rows.trim_fmt())
}

fn cells(name: Cell, ratios: &Summary) -> [Cell; 6] {
    let fraction = |ratio: Ratio| match ratio.count {
        0 => Cell::new("-"),
        count => Cell::new(format!("{}/{count}", ratio.covered)),
    };
    let colour = match ratios.lines.percent() {
        Some(100.0) | None => Color::DarkGreen,
        Some(Ratio::FAIR_PERCENT..) => Color::DarkYellow,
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
