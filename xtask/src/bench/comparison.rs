//! One line of the benchmark's table.

use std::fmt;
use std::time::Duration;

pub const HEADING: &str = "| measured | time | peer | time | ratio | 95% interval | goal | verdict |\n\
                           | --- | --- | --- | --- | --- | --- | --- | --- |";

pub struct Comparison {
    names: [String; 2],
    medians: [Duration; 2],
    /// Of each round, sorted.
    ratios: Vec<f64>,
    goal: Option<f64>,
}

impl Comparison {
    /// Both give a name, and their times in the order of the rounds.
    pub fn new(measured: (&str, &[Duration]), peer: (&str, &[Duration])) -> Self {
        let mut ratios: Vec<_> = (measured.1.iter().zip(peer.1))
            .map(|(measured, peer)| measured.div_duration_f64(*peer))
            .collect();
        ratios.sort_by(f64::total_cmp);
        let median = |times: &[Duration]| *times.to_vec().select_nth_unstable(times.len() / 2).1;
        Self {
            names: [measured.0.into(), peer.0.into()],
            medians: [median(measured.1), median(peer.1)],
            ratios,
            goal: None,
        }
    }

    pub fn at_most(self, ratio: f64) -> Self {
        Self {
            goal: Some(ratio),
            ..self
        }
    }

    /// The median ratio between the bounds that the sign test gives it.
    fn ratio(&self) -> [f64; 3] {
        let rounds = self.ratios.len();
        let outside = ((rounds as f64 - 1.96 * (rounds as f64).sqrt() - 1.0) / 2.0) as usize;
        [outside, rounds / 2, rounds - 1 - outside].map(|rank| self.ratios[rank])
    }

    fn verdict(&self) -> &'static str {
        let [low, median, high] = self.ratio();
        match self.goal {
            None => "",
            Some(goal) if high <= goal => "met",
            Some(goal) if median <= goal => "met, within noise",
            Some(goal) if low <= goal => "missed, within noise",
            Some(_) => "missed",
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([name, peer], [time, peer_time]) = (&self.names, self.medians);
        let [low, ratio, high] = self.ratio();
        let goal = self
            .goal
            .map(|goal| format!("≤ {goal}"))
            .unwrap_or_default();
        write!(
            out,
            "| {name} | {time:.2?} | {peer} | {peer_time:.2?} | {ratio:.3} | {low:.3}–{high:.3} \
             | {goal} | {} |",
            self.verdict()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_says_when_noise_could_change_it() {
        let times: Vec<_> = (1..=21).rev().map(Duration::from_secs).collect();
        let compare = || Comparison::new(("", &times), ("", &[Duration::from_secs(1); 21]));
        assert_eq!(compare().ratio(), [6.0, 11.0, 16.0]);
        let verdicts = [16.0, 11.0, 6.0, 5.0].map(|goal| compare().at_most(goal).verdict());
        assert_eq!(
            verdicts,
            ["met", "met, within noise", "missed, within noise", "missed"]
        );
    }
}
