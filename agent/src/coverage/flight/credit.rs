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
    /// Its position leaves open what it has run nearby, as in a macro of several lines.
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
        if place.unwinding || is_at_brace || is_out_of_order && !place.optimized {
            return None;
        }
        let next = place
            .next
            .map(spot)
            .filter(|it| at < *it && *it < innermost.end);
        let next = next.unwrap_or_else(|| innermost.end.clone());
        let is_unordered = outline.is_in_range_for_head(&at, &next)
            || outline.is_among_initializers(&at)
            || outline.is_function_try_block();
        // A region may start before its first instruction, as a label's does.
        let mut later = outline.nodes.iter().filter(|it| it.start[0] > at[0]);
        let first = later.find(|it| it.end > next).map(|it| vec![it.start[0]]);
        let halt = Halt {
            outline,
            reached: first.filter(|it| *it < next).unwrap_or(next),
            at,
            around,
        };
        // A line table puts all of a macro's code at its use, so each part of it must give the same.
        let is_in_macro = |it: &&Node| it.start.len() > 1 && it.start[0] == halt.at[0];
        let in_macro = outline.nodes.iter().filter(is_in_macro);
        let in_macro: Vec<_> = in_macro
            .filter(|it| it.kind == Kind::Code && it.term != Term::Zero)
            .collect();
        let (first, mut walker) = (
            *in_macro.first().unwrap_or(&innermost),
            Walker::new(outline),
        );
        let mut credit = halt.credit(&mut walker, first)?;
        for &node in in_macro.iter().filter(|it| it.term != first.term) {
            (halt.credit(&mut walker, node)? == credit).then_some(())?;
        }
        let line = |spot: &Spot| spot.last().map(|it| it.line);
        credit.is_rough = outline.branches.iter().any(|it| is_in_macro(&it))
            || (in_macro.iter())
                .any(|it| it.term != first.term || line(&it.start) != line(&it.end));
        // A macro of a system header has an empty region, which hides whether it can return.
        let is_hidden = |it: &Node| it.start == halt.at && it.end == halt.at;
        credit.is_rough |= !credit.regions.is_empty() && outline.nodes.iter().any(is_hidden);
        credit.is_rough |= is_unordered;
        Some(credit)
    }
}

impl<'a> Halt<'a> {
    /// If it is in `innermost`.
    fn credit(&self, walker: &mut Walker<'a>, innermost: &'a Node) -> Option<Credit> {
        let outline = self.outline;
        let way = walker.way_to(innermost)?;
        let counts = walker.counts(&way);
        let passed = Vec::from_iter(way.iter().map(|&it| (it.at, walker.counts(&[it]))));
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
        let chosen = self.chosen_cases();
        for branch in &outline.branches {
            let span = (&branch.start, &branch.end);
            let is_chosen = !conditions.contains(&span) && chosen.contains(&branch.start);
            if branch.holds(&self.at) || is_ahead(branch) && !is_chosen {
                excess[branch.index] = counts[branch.index];
            } else if repeated.contains(&span) {
                excess[branch.index] = self.derived_outcome(branch);
            }
        }
        count_expansions(outline.function, &mut excess);
        (excess.as_flattened().iter().all(|it| (0..=1).contains(it))).then_some(())?;
        let sides = (0..excess.len()).flat_map(|index| [(index, 0), (index, 1)]);

        let mut from = self.reached[0];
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
            if node.term != Term::Zero && from < node.end[0] {
                let span = outline.function.regions[node.index].span;
                rests.push((span, from.max(span.start)));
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

    /// Where the later cases start of each `switch` around it, which has chosen among them all. The
    /// body of a `switch` is a gap that nothing enters.
    fn chosen_cases(&self) -> HashSet<&Spot> {
        let mut starts = HashSet::new();
        let Some(outermost) = self.around.iter().find(|it| it.term == Term::Zero) else {
            return starts;
        };
        let mut inner = None::<&Node>;
        for node in self
            .outline
            .nodes
            .iter()
            .filter(|it| it.start > self.at && outermost.contains(it))
        {
            match node.term {
                _ if inner.is_some_and(|it| it.contains(node)) => {}
                Term::Zero => inner = Some(node),
                _ => _ = starts.insert(&node.start),
            }
        }
        starts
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
