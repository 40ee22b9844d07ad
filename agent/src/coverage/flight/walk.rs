//! An imaginary call that goes straight to a region, and the counters that it increments on its way.

use std::collections::BTreeMap;

use super::outline::{Node, Outline};
use crate::coverage::function::RegionCounts;
use crate::coverage::region::Term;

/// How many ways are tried for one frame. It also bounds the depth of the search.
const MAX_TRIES: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Increment<'a> {
    counter: u32,
    /// It comes at the start of this, or else as near as can be told.
    pub(super) at: &'a Node,
}

pub(super) struct Walker<'a> {
    outline: &'a Outline<'a>,
    tries: usize,
}

impl<'a> Walker<'a> {
    pub(super) fn new(outline: &'a Outline<'a>) -> Self {
        Self { outline, tries: 0 }
    }

    /// The counters on a way to `node`. Between them it takes the ways that are not counted: into each
    /// `else`, and past each loop.
    pub(super) fn way_to(&mut self, node: &'a Node) -> Option<Vec<Increment<'a>>> {
        let outline = self.outline;
        let added = self.added_counters(node.term);
        let mut homes = Vec::from_iter(
            added
                .iter()
                .filter_map(|it| Some((*outline.homes.get(it)?, *it))),
        );
        homes.sort_unstable();
        let through_home = homes.into_iter().find_map(|(home, counter)| {
            let home = &outline.nodes[home];
            self.spend_try()?;
            let mut way = match outline.before(home) {
                Some(before) if !self.added_counters(before.term).is_empty() => {
                    self.way_to(before)?
                }
                // A jump leads here, as to a label or a case. The mapping is right about all before it.
                _ => Vec::new(),
            };
            way.push(Increment { counter, at: home });
            self.if_leads_to(node, way)
        });
        if through_home.is_some() {
            return through_home;
        }
        self.spend_try()?;
        let body = outline
            .after_parenthesis(node)
            .filter(|_| !outline.is_in_condition(node));
        if body.is_none() && !outline.is_statement(node) {
            let way = self.way_to(outline.parent(node)?)?;
            return self.if_leads_to(node, way);
        }
        // A jump also leads to the end of a `switch`, which has no region if it ends a block, and to
        // a case whose region adds what falls through.
        let counter = (added.into_iter()).find(|it| !outline.homes.contains_key(it))?;
        let at = body.or_else(|| self.first_counted_by(counter, node))?;
        self.if_leads_to(node, vec![Increment { counter, at }])
    }

    /// Where a counter with no home comes into the block of `node`, if that is a statement.
    fn first_counted_by(&self, counter: u32, node: &'a Node) -> Option<&'a Node> {
        let outline = self.outline;
        let counts = self.counts(&[Increment { counter, at: node }]);
        let is_block = |it: &&Node| it.own_counter().is_some() && counts[it.index][0] == 0;
        let block = outline.around(&node.start).rfind(is_block)?;
        let mut within = outline.nodes.iter().filter(|it| block.contains(it));
        within
            .find(|it| counts[it.index][0] != 0)
            .filter(|it| outline.is_statement(it))
    }

    fn spend_try(&mut self) -> Option<()> {
        self.tries += 1;
        (self.tries <= MAX_TRIES).then_some(())
    }

    fn if_leads_to(&self, node: &Node, way: Vec<Increment<'a>>) -> Option<Vec<Increment<'a>>> {
        (self.counts(&way)[node.index][0] == 1).then_some(way)
    }

    /// What the mapping makes of these increments alone.
    pub(super) fn counts(&self, way: &[Increment<'_>]) -> Vec<RegionCounts> {
        let mut counters = vec![0; self.outline.function.counters];
        way.iter().for_each(|it| counters[it.counter as usize] += 1);
        self.outline.function.evaluate(&counters)
    }

    /// Those that `term` grows with.
    fn added_counters(&self, term: Term) -> Vec<u32> {
        let (mut counters, mut expressions) = (BTreeMap::new(), BTreeMap::new());
        let mut pending = vec![(term, 1_i64)];
        loop {
            for (term, factor) in pending.drain(..) {
                let sum: &mut i64 = match term {
                    Term::Zero => continue,
                    Term::Counter(index) => counters.entry(index).or_default(),
                    Term::Expression(index) => expressions.entry(index).or_default(),
                };
                *sum = sum.wrapping_add(factor);
            }
            // An expression needs only those before it, so the last one's factor is complete.
            let Some((index, factor)) = expressions.pop_last() else {
                return Vec::from_iter(counters.into_iter().filter(|it| it.1 > 0).map(|it| it.0));
            };
            let expression = self.outline.function.expressions[index as usize];
            let second = if expression.is_sum {
                factor
            } else {
                factor.wrapping_neg()
            };
            pending.extend(expression.operands.into_iter().zip([factor, second]));
        }
    }
}
