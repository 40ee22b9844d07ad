//! The least coverage that passes.

use super::notes::Notes;
use crate::coverage::{Coverage, Ratio};
use crate::text::Text;

#[derive(clap::Args)]
#[command(next_help_heading = "Thresholds, for the host and for each GPU target")]
pub(crate) struct Thresholds {
    /// Fail if the line coverage is below this
    #[arg(long, visible_alias = "fail-under-lines", value_name = "PERCENT", value_parser = percent)]
    fail_under: Option<f64>,
    /// Fail if the function coverage is below this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under_functions: Option<f64>,
    /// Fail if the region coverage is below this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under_regions: Option<f64>,
    /// Fail if the branch coverage is below this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under_branches: Option<f64>,
    /// Fail if the line coverage of any one file is below this
    #[arg(long, value_name = "PERCENT", value_parser = percent)]
    fail_under_file_lines: Option<f64>,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse().ok();
    (number.filter(|number| (0.0..=100.0).contains(number))).ok_or("give a number from 0 to 100")
}

impl Thresholds {
    pub(crate) fn are_set(&self) -> bool {
        (self.fail_under.or(self.fail_under_functions))
            .or(self.fail_under_regions.or(self.fail_under_branches))
            .or(self.fail_under_file_lines)
            .is_some()
    }

    /// Notes each figure that is too low. Having nothing to count fails too, unless the coverage is
    /// that of a patch, or only branches are lacking.
    pub(super) fn check(
        &self,
        target: &str,
        coverage: &Coverage,
        is_patch: bool,
        notes: &mut Notes,
    ) {
        let totals = coverage.totals;
        let whole = match is_patch {
            true => format!("the changed lines of {target}"),
            false => target.into(),
        };
        let mut compare = |measure, of: &str, ratio: Ratio, if_empty, flag, least: Option<f64>| {
            if let Some(least) = least.filter(|&it| ratio.percent().unwrap_or(if_empty) < it) {
                notes.problem(format!(
                    "{measure} coverage of {of} is {}, below the {least}% of --fail-under{flag}",
                    ratio.shown_percent()
                ));
            }
        };
        let empty = if is_patch { 100.0 } else { 0.0 };
        for (measure, ratio, if_empty, flag, least) in [
            ("line", totals.lines, empty, "", self.fail_under),
            (
                "function",
                totals.functions,
                empty,
                "-functions",
                self.fail_under_functions,
            ),
            (
                "region",
                totals.regions,
                empty,
                "-regions",
                self.fail_under_regions,
            ),
            (
                "branch",
                totals.branches,
                100.0,
                "-branches",
                self.fail_under_branches,
            ),
        ] {
            compare(measure, &whole, ratio, if_empty, flag, least);
        }
        for file in &coverage.files {
            let (name, least) = (Text::of(&file.path), self.fail_under_file_lines);
            let name = format!("{name} in {whole}");
            compare(
                "line",
                &name,
                file.summary.lines,
                100.0,
                "-file-lines",
                least,
            );
        }
        if self.fail_under_branches.is_some() && totals.branches.count == 0 && !is_patch {
            notes.remark(format!(
                "{target} has no branch counts, so --fail-under-branches checks nothing there"
            ));
        }
    }
}
