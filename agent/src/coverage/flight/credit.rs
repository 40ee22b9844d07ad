//! What a mapping credits one call in flight with, although it has not run it.

use std::collections::HashSet;

use super::outline::{Node, Outline, Spot};
use super::walk::Walker;
use crate::coverage::function::{Function, RegionCounts};
use crate::coverage::region::{Kind, Position, Span, Term};
use crate::format::SourcePlace;

#[derive(PartialEq, Eq)]
pub(super) struct Credit {
    /// Each region with the index of one of its counts.
    pub(super) regions: Vec<(usize, usize)>,
    /// The regions that it has entered, each from where it has not got to.
    pub(super) rests: Vec<(Span, Position)>,
    /// It is in a macro, of whose own lines it may have run only some.
    pub(super) is_rough: bool,
}

/// A frame's position among the nodes.
struct Halt<'a> {
    outline: &'a Outline<'a>,
    at: Spot,
    /// What ends between `at` and here has run, as the arguments of a call have.
    reached: Spot,
    /// Outermost first. All are in the function's own text.
    around: Vec<&'a Node>,
}

impl Credit {
    /// None unless it can be told.
    pub(super) fn of(outline: &Outline<'_>, place: &SourcePlace) -> Option<Self> {
        let spot = |(line, column)| vec![Position { line, column }];
        let at = spot(place.at?);
        let around: Vec<_> = outline.around(&at).collect();
        let innermost = *around.last().filter(|it| it.kind == Kind::Code)?;
        // Destructors run at a closing brace, whichever way the block is left.
        let (line, column) = place.at?;
        let is_at_brace =
            innermost.end == spot((line, column.saturating_add(1))) && innermost.start != at;
        let is_out_of_order = place.passed.is_some_and(|it| innermost.holds(&spot(it)));
        if is_at_brace || is_out_of_order && !place.optimized {
            return None;
        }
        let next = place
            .next
            .map(spot)
            .filter(|it| at < *it && *it < innermost.end);
        let halt = Halt {
            outline,
            reached: next.unwrap_or_else(|| innermost.end.clone()),
            at,
            around,
        };
        // A line table puts all of a macro's code at its use, so each part of it must give the same.
        let in_macro = outline
            .nodes
            .iter()
            .filter(|it| it.start.len() > 1 && it.start[0] == halt.at[0]);
        let in_macro: Vec<_> = in_macro.filter(|it| it.kind == Kind::Code).collect();
        let mut walker = Walker::new(outline);
        let mut credit = halt.credit(&mut walker, innermost)?;
        for &node in in_macro
            .iter()
            .filter(|it| ![Term::Zero, innermost.term].contains(&it.term))
        {
            (halt.credit(&mut walker, node)? == credit).then_some(())?;
        }
        credit.is_rough = in_macro.iter().any(|it| {
            it.term != innermost.term
                || it.start.last().map(|it| it.line) != it.end.last().map(|it| it.line)
        });
        Some(credit)
    }
}

impl Halt<'_> {
    /// If it is in `innermost`.
    fn credit(&self, walker: &mut Walker<'_>, innermost: &Node) -> Option<Credit> {
        let outline = self.outline;
        let way = walker.way_to(innermost)?;
        let counts = walker.counts(&way);
        let passed: Vec<_> = (way.iter())
            .map(|counter| {
                (
                    &outline.nodes[outline.homes[counter]],
                    walker.counts(&[*counter]),
                )
            })
            .collect();
        // Only a loop's condition and step are counted by what comes later in the text.
        let by_later_text = |node: &Node| -> i64 {
            let later = passed.iter().filter(|(home, _)| home.start >= node.end);
            later.fold(0, |sum, (_, counts)| {
                sum.saturating_add(counts[node.index][0])
            })
        };
        // In a step, the loop's body is behind it.
        let step = self.around.iter().find(|it| by_later_text(it) != 0);
        let body =
            step.and_then(|step| passed.iter().map(|it| it.0).find(|it| it.start >= step.end));
        let is_in_body = |node: &Node| {
            step.zip(body)
                .is_some_and(|(step, body)| step.end <= node.start && node.end <= body.end)
        };
        let is_ahead =
            |node: &Node| node.start > self.at && node.end > self.reached && !is_in_body(node);
        let is_repeated = |node: &Node| {
            node.kind == Kind::Code
                && node.end <= self.at
                && step.is_none_or(|it| node.end <= it.start)
        };
        let excess_of = |node: &Node| match () {
            () if is_ahead(node) => counts[node.index][0],
            () if is_repeated(node) => by_later_text(node),
            () => 0,
        };

        let mut excess = vec![[0; 2]; counts.len()];
        for node in &outline.nodes {
            excess[node.index][0] = excess_of(node);
        }
        let conditions: HashSet<_> = outline
            .nodes
            .iter()
            .map(|it| (&it.start, &it.end))
            .collect();
        let repeated = outline
            .nodes
            .iter()
            .filter(|it| is_repeated(it) && excess_of(it) != 0);
        let repeated: HashSet<_> = repeated.map(|it| (&it.start, &it.end)).collect();
        // A switch has chosen among all its cases before it runs any.
        let switch = self.around.iter().find(|it| it.term == Term::Zero);
        for branch in &outline.branches {
            let span = (&branch.start, &branch.end);
            let is_chosen =
                !conditions.contains(&span) && switch.is_some_and(|it| it.contains(branch));
            if branch.holds(&self.at) || is_ahead(branch) && !is_chosen {
                excess[branch.index] = counts[branch.index];
            } else if repeated.contains(&span) {
                excess[branch.index] = self.derived_outcome(branch);
            }
        }
        count_expansions(outline.function, &mut excess);
        (excess.as_flattened().iter().all(|it| (0..=1).contains(it))).then_some(())?;
        let sides = (0..excess.len()).flat_map(|index| [(index, 0), (index, 1)]);

        let first_ahead = outline.nodes.iter().find(|it| is_ahead(it));
        let mut from = first_ahead.map_or(self.reached[0], |it| it.start[0].min(self.reached[0]));
        // A line has the count that reaches into it, so the change must come on the line before.
        if from.line > self.at[0].line && from < self.around.last()?.end[0] {
            from = Position {
                line: from.line - 1,
                column: u32::MAX,
            };
        }
        let mut rests = Vec::new();
        for node in self.around.iter().rev() {
            let within = outline
                .nodes
                .iter()
                .filter(|it| it.start.len() == 1 && it.start > self.at);
            for other in within.filter(|it| node.contains(it)) {
                if other.start[0] < from && from < other.end[0] || is_in_body(other) {
                    from = from.max(other.end[0]);
                }
            }
            match counts[node.index][0] {
                1 if from < node.end[0] => {
                    rests.push((outline.function.regions[node.index].span, from))
                }
                0 | 1 => {}
                _ if from >= node.end[0] => {}
                _ => return None,
            }
            from = from.max(node.end[0]);
        }
        Some(Credit {
            regions: sides
                .filter(|&(index, side)| excess[index][side] != 0)
                .collect(),
            rests,
            is_rough: false,
        })
    }

    /// One for the outcome of a loop's condition that has no counter of its own further on.
    fn derived_outcome(&self, branch: &Node) -> RegionCounts {
        let outline = self.outline;
        let is_counted = |term| match term {
            Term::Counter(counter) => (outline.homes.get(&counter))
                .is_some_and(|&home| outline.nodes[home].start >= branch.end),
            Term::Zero => true,
            Term::Expression(_) => false,
        };
        (outline.function.regions[branch.index].terms).map(|it| (!is_counted(it)).into())
    }
}

/// The use of a macro has the count of the first region of its text.
fn count_expansions(function: &Function, counts: &mut [RegionCounts]) {
    let first_in = |index: usize| match function.regions[index].kind {
        Kind::Expansion(file) => function.regions_in(file).next(),
        _ => None,
    };
    for index in 0..counts.len() {
        let mut first = index;
        while let Some(inner) = first_in(first) {
            first = inner;
        }
        counts[index][0] = counts[first][0];
    }
}
