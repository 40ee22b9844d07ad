//! What became of a pass, as read from the test program's output.

use std::fmt;

#[derive(Default)]
pub struct Outcome {
    /// The test runner counts a test that skips as passed.
    passed: usize,
    skipped: usize,
    failed: Vec<String>,
    /// Known once the test runner has summed up.
    time: Option<String>,
    is_ok: bool,
}

impl Outcome {
    pub fn read(&mut self, line: &str) {
        // Skips go to stderr, and so can land in the middle of a line.
        self.skipped += usize::from(line.contains("SKIPPED "));
        if let Some(name) = between(line, "---- ", " stdout ----") {
            self.failed.push(name.into());
        }
        if let Some(sum) = line.strip_prefix("test result: ") {
            self.is_ok = sum.starts_with("ok.");
            let passed = between(sum, ". ", " passed").and_then(|count| count.parse().ok());
            self.passed = passed.unwrap_or(0);
            self.time = sum.split_once("finished in ").map(|(_, time)| time.into());
        }
    }

    /// How many tests ran to their end and passed.
    pub fn passed(&self) -> usize {
        self.passed.saturating_sub(self.skipped)
    }

    pub fn is_success(&self) -> bool {
        self.is_ok && self.passed > 0
    }
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(time) = &self.time else {
            return f.write_str("did not finish");
        };
        let (passed, skipped, failed) = (self.passed(), self.skipped, self.failed.len());
        write!(
            f,
            "{passed} passed, {skipped} skipped, {failed} failed in {time}"
        )?;
        self.failed
            .iter()
            .try_for_each(|name| write!(f, "\n    {name}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outcome(output: &str) -> Outcome {
        let mut outcome = Outcome::default();
        output.lines().for_each(|line| outcome.read(line));
        outcome
    }

    #[test]
    fn a_skip_is_not_a_pass() {
        let outcome = outcome(
            "test a ... SKIPPED b: needs root\nok\ntest b ... ok\n\
             test result: ok. 2 passed; 0 failed; 7 filtered out; finished in 1.50s",
        );
        assert!(outcome.is_success());
        assert_eq!(
            outcome.to_string(),
            "1 passed, 1 skipped, 0 failed in 1.50s"
        );
    }

    #[test]
    fn a_failure_no_tests_and_a_missing_end_all_fail() {
        for output in [
            "---- a stdout ----\ntest result: FAILED. 1 passed; 1 failed; finished in 1s",
            "test result: ok. 0 passed; 0 failed; 9 filtered out; finished in 0.00s",
            "test a ... ok",
        ] {
            assert!(!outcome(output).is_success(), "{output}");
        }
    }
}
