//! One line of the benchmark's table.

use std::fmt;
use std::time::Duration;

use super::conditions::Conditions;
use super::median;

pub const HEADING: &str = "| measured | result | compared with | result | ratio | 95% interval | goal | verdict |\n\
                           | --- | --- | --- | --- | --- | --- | --- | --- |";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Share,
    Count,
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{:.2?}", Duration::from_secs_f64(value)),
            Self::Bytes => format!("{:.1} MB", value / 1e6),
            Self::Share => format!("{:.3}%", value * 100.0),
            Self::Count => value.to_string(),
        }
    }
}

pub struct Comparison {
    unit: Unit,
    /// A name and a median.
    measured: (String, f64),
    peer: Option<(String, f64)>,
    /// Each round's ratio, sorted, or without a peer the amount.
    rounds: Vec<f64>,
    goal: Option<f64>,
}

impl Comparison {
    /// Both give a name, and their times in the order of the rounds.
    pub fn new(measured: (&str, &[Duration]), peer: (&str, &[Duration])) -> Self {
        let [ours, theirs] = [measured.1, peer.1]
            .map(|times| times.iter().map(Duration::as_secs_f64).collect::<Vec<_>>());
        Self::of(Unit::Seconds, (measured.0, &ours), (peer.0, &theirs))
    }

    pub fn of(unit: Unit, measured: (&str, &[f64]), peer: (&str, &[f64])) -> Self {
        let mut rounds: Vec<_> = (measured.1.iter().zip(peer.1))
            .map(|(measured, peer)| measured / peer)
            .collect();
        rounds.sort_by(f64::total_cmp);
        Self {
            unit,
            measured: (measured.0.into(), median(measured.1)),
            peer: Some((peer.0.into(), median(peer.1))),
            rounds,
            goal: None,
        }
    }

    /// A figure whose goal is no ratio.
    pub fn amount(name: &str, amount: f64, unit: Unit) -> Self {
        Self {
            unit,
            measured: (name.into(), amount),
            peer: None,
            rounds: vec![amount],
            goal: None,
        }
    }

    pub fn at_most(self, goal: f64) -> Self {
        Self {
            goal: Some(goal),
            ..self
        }
    }

    pub fn under(mut self, conditions: Conditions) -> Self {
        self.measured.0 += conditions.remark();
        self.goal = self.goal.filter(|_| !conditions.is_aside);
        self
    }

    /// The rounds' median between the bounds that the sign test gives it.
    fn judged(&self) -> [f64; 3] {
        let rounds = self.rounds.len();
        let outside = ((rounds as f64 - 1.96 * (rounds as f64).sqrt() - 1.0) / 2.0) as usize;
        [outside, rounds / 2, rounds - 1 - outside].map(|rank| self.rounds[rank])
    }

    fn verdict(&self) -> &'static str {
        let [low, median, high] = self.judged();
        match self.goal {
            None => "",
            Some(goal) if high <= goal => "met",
            Some(goal) if median <= goal => "met, within noise",
            Some(goal) if low <= goal => "missed, within noise",
            Some(_) => "missed",
        }
    }
}

fn show_ratio(ratio: f64) -> String {
    match ratio {
        ..0.1 => format!("1/{:.0}", ratio.recip()),
        ..2.0 => format!("{ratio:.3}"),
        _ => format!("{ratio:.1}"),
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, amount) = &self.measured;
        write!(out, "| {name} | {} | ", self.unit.show(*amount))?;
        let goal = match &self.peer {
            Some((peer, amount)) => {
                let [low, ratio, high] = self.judged().map(show_ratio);
                let amount = self.unit.show(*amount);
                write!(out, "{peer} | {amount} | {ratio} | {low}–{high}")?;
                self.goal.map(show_ratio)
            }
            None => {
                write!(out, "| | |")?;
                self.goal.map(|goal| self.unit.show(goal))
            }
        };
        let goal = goal.map(|goal| format!("≤ {goal}")).unwrap_or_default();
        write!(out, " | {goal} | {} |", self.verdict())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_says_when_noise_could_change_it() {
        let times: Vec<_> = (1..=21).rev().map(Duration::from_secs).collect();
        let compare = || Comparison::new(("", &times), ("", &[Duration::from_secs(1); 21]));
        assert_eq!(compare().judged(), [6.0, 11.0, 16.0]);
        let verdicts = [16.0, 11.0, 6.0, 5.0].map(|goal| compare().at_most(goal).verdict());
        assert_eq!(
            verdicts,
            ["met", "met, within noise", "missed, within noise", "missed"]
        );
    }
}
