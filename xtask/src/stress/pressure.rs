//! A round in which the agent is short of descriptors, memory and time.

use std::thread::sleep;

use fastrand::Rng;
use profdrain_tests::{Start, calls_so_far, judge};

use super::{Bench, LONGEST_RUN, STATUS, set_off};

impl Bench<'_> {
    /// Returns whether nothing was lost.
    pub(super) fn run_pressed(&self, random: &mut Rng) -> bool {
        // With fewer descriptors the agent says so, and starts nothing.
        let mut command = self.command(["prlimit"]);
        command
            .arg(format!("--nofile={}", random.u32(40..80)))
            .arg(format!("--as={}", random.u64(128..400) << 20))
            .arg(&self.agent)
            .args([
                "run",
                "--strict",
                self.mode,
                "-o",
                "out",
                "--interval",
                "5ms",
            ])
            .arg(format!("--hold-timeout={}ms", 1 << random.u8(..10)))
            .arg(format!("--memory-limit={}KiB", 256 << random.u8(..8)));
        let mut run = command.args(self.target).start();
        set_off(&mut run);
        sleep(LONGEST_RUN.mul_f64(5.0 * random.f64()));
        let run = run.finish();
        assert!(run.stdout.ends_with("started\nright\n"), "{run}");
        let said = run.stderr.split_once("rounds ");
        let rounds = said.and_then(|(_, rest)| rest.lines().next()?.parse().ok());
        let rounds = rounds.unwrap_or_else(|| panic!("{run}"));
        let counted = calls_so_far(&self.scratch.out(), ["main", "work", "plugin_work"]);
        assert_eq!(
            judge(&run, STATUS, counted, [1, rounds, rounds]),
            Ok(()),
            "{run}"
        );
        run.status.code() == Some(STATUS)
    }
}
