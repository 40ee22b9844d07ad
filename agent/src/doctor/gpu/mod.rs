//! `doctor --gpu`: whether a kernel's counts come out right on this machine's GPU and ROCm.

mod child;
mod collect;
mod subject;

use std::fmt;
use std::path::Path;

use serde::Serialize;

use self::collect::{Collected, Trial, Way};
pub(crate) use self::subject::run_kernel;
use crate::table::table;
use crate::text::Text;

#[derive(Serialize)]
pub(super) struct GpuCheck {
    profdrain: &'static str,
    library: String,
    /// Both are `None` if no kernel ran.
    target: Option<String>,
    product: Option<String>,
    expected: [u64; 3],
    readings: Vec<Row>,
}

#[derive(Serialize)]
struct Row {
    name: Way,
    result: Verdict,
    counts: Option<Vec<u64>>,
    may_lag: Option<bool>,
    notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    Exact,
    /// Too low, in a profile that is marked as one that may be.
    Lags,
    Wrong,
    Failed,
}

impl GpuCheck {
    pub(super) fn make(library: &Path) -> Self {
        let mut check = Self {
            profdrain: env!("CARGO_PKG_VERSION"),
            library: library.to_string_lossy().into_owned(),
            target: None,
            product: None,
            expected: subject::known_counts(),
            readings: Vec::new(),
        };
        for way in Way::ALL {
            let collected = Trial::start(way, library).and_then(|trial| {
                check.target = Some(trial.running.target.clone());
                check.product = Some(trial.running.product.clone());
                trial.collect()
            });
            check.readings.push(match collected {
                Ok(collected) => Row {
                    name: way,
                    result: judge(way, &collected, &check.expected),
                    counts: Some(collected.counts),
                    may_lag: Some(collected.may_lag),
                    notes: collected.warnings,
                },
                Err(cause) => Row {
                    name: way,
                    result: Verdict::Failed,
                    counts: None,
                    may_lag: None,
                    notes: vec![format!("{cause:#}")],
                },
            });
        }
        check
    }

    pub(super) fn has_passed(&self) -> bool {
        (self.readings.iter()).all(|row| matches!(row.result, Verdict::Exact | Verdict::Lags))
    }
}

fn judge(way: Way, collected: &Collected, expected: &[u64]) -> Verdict {
    let counts = &collected.counts;
    // The first launch has finished and released its writes, so only the last can lag.
    let is_possible =
        |(got, &all): (&u64, &u64)| (all - all / subject::LAUNCHES..=all).contains(got);
    let may_be_short =
        counts.len() == expected.len() && counts.iter().zip(expected).all(is_possible);
    match counts == expected {
        true => Verdict::Exact,
        // At a normal exit so has the last.
        false if may_be_short && collected.may_lag && way != Way::Exit => Verdict::Lags,
        false => Verdict::Wrong,
    }
}

impl fmt::Display for GpuCheck {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gpu = match (&self.target, self.product.as_deref()) {
            (Some(target), None | Some("")) => target.clone(),
            (Some(target), Some(product)) => format!("{target} ({product})"),
            (None, _) => "no GPU".into(),
        };
        let (gpu, library) = (Text::of(&gpu), Text::of(&self.library));
        writeln!(out, "profdrain {} on {gpu}, with {library}", self.profdrain)?;
        let spaced = |counts: &[u64]| Vec::from_iter(counts.iter().map(u64::to_string)).join(" ");
        let mut rows = table(&["READING", "EXPECTED", "COLLECTED", "MAY LAG", "RESULT"]);
        for row in &self.readings {
            rows.add_row([
                row.name.description(),
                &spaced(&self.expected),
                &row.counts.as_deref().map_or("-".into(), spaced),
                row.may_lag.map_or("-", |it| if it { "yes" } else { "no" }),
                match row.result {
                    Verdict::Exact => "exact",
                    Verdict::Lags => "lags, as marked",
                    Verdict::Wrong => "WRONG",
                    Verdict::Failed => "FAILED",
                },
            ]);
        }
        writeln!(out, "{}", rows.trim_fmt())?;
        for alike in self.readings.chunk_by(|a, b| a.notes == b.notes) {
            let names = Vec::from_iter(alike.iter().map(|row| row.name.description()));
            for note in &alike[0].notes {
                writeln!(out, "  {}: {}", names.join("; "), Text::of(note))?;
            }
        }
        match (self.has_passed(), &self.target) {
            (true, _) => writeln!(out, "\nThe GPU check passed."),
            (false, None) => writeln!(out, "\nThe GPU check could not run its kernel."),
            (false, Some(_)) => writeln!(
                out,
                "\nThe GPU check failed. Please put all of this output into a bug report."
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_marked_reading_of_a_running_kernel_may_be_short() {
        let verdict = |way, counts: &[u64], may_lag| {
            let collected = Collected {
                counts: counts.into(),
                may_lag,
                warnings: Vec::new(),
            };
            judge(way, &collected, &[4, 2])
        };
        assert_eq!(verdict(Way::Live, &[4, 2], true), Verdict::Exact);
        assert_eq!(verdict(Way::Live, &[4, 1], true), Verdict::Lags);
        assert_eq!(verdict(Way::Live, &[1, 1], true), Verdict::Wrong);
        assert_eq!(verdict(Way::Killed, &[4, 1], false), Verdict::Wrong);
        assert_eq!(verdict(Way::Exit, &[4, 1], true), Verdict::Wrong);
        assert_eq!(verdict(Way::Live, &[3, 3], true), Verdict::Wrong);
        assert_eq!(verdict(Way::Live, &[4], true), Verdict::Wrong);
    }
}
