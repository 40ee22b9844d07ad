//! A function's regions in the order of its text, with its macros expanded in place.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use crate::coverage::function::Function;
use crate::coverage::region::{Kind, Position, Term};

/// The work for one frame grows faster than these.
const MAX_REGIONS: usize = 1 << 15;
const MAX_MACRO_DEPTH: usize = 32;

/// The use of each macro that a position is in, from the outermost, and then the position itself.
pub(super) type Spot = Vec<Position>;

pub(super) struct Node {
    /// Among the function's regions.
    pub(super) index: usize,
    pub(super) kind: Kind,
    pub(super) term: Term,
    pub(super) start: Spot,
    pub(super) end: Spot,
}

pub(super) struct Outline<'a> {
    pub(super) function: &'a Function,
    /// Code and gaps, each before those within it.
    pub(super) nodes: Vec<Node>,
    pub(super) branches: Vec<Node>,
    /// For each counter, the node at whose start it is incremented, if that counts nothing else.
    pub(super) homes: HashMap<u32, usize>,
}

impl Node {
    pub(super) fn holds(&self, spot: &Spot) -> bool {
        self.start <= *spot && *spot < self.end
    }

    pub(super) fn contains(&self, other: &Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    pub(super) fn own_counter(&self) -> Option<u32> {
        match (self.kind, self.term) {
            (Kind::Code, Term::Counter(counter)) => Some(counter),
            _ => None,
        }
    }
}

impl<'a> Outline<'a> {
    pub(super) fn of(function: &'a Function) -> Option<Self> {
        (function.regions.len() + function.expressions.len() + function.counters <= MAX_REGIONS)
            .then_some(())?;
        let (mut nodes, mut branches) = (Vec::new(), Vec::new());
        let mut pending = vec![(function.main_file, Spot::new())];
        while let Some((file, uses)) = pending.pop() {
            (uses.len() <= MAX_MACRO_DEPTH).then_some(())?;
            // A region that starts within a macro is stored as if it started after the macro's name.
            let regions = function.regions[function.regions_in(file)].iter();
            let macros: HashMap<_, _> = (regions
                .filter(|it| matches!(it.kind, Kind::Expansion(_))))
            .map(|it| (it.span.end, it))
            .collect();
            for index in function.regions_in(file) {
                let region = function.regions[index];
                let spot = |position| [&uses[..], &[position]].concat();
                let opener = (macros.get(&region.span.start))
                    .filter(|it| region.kind == Kind::Code && it.terms[0] == region.terms[0]);
                let node = Node {
                    index,
                    kind: region.kind,
                    term: region.terms[0],
                    start: spot(opener.map_or(region.span.start, |it| it.span.start)),
                    end: spot(region.span.end),
                };
                match region.kind {
                    Kind::Code | Kind::Gap => nodes.push(node),
                    Kind::Branch => branches.push(node),
                    Kind::Expansion(expanded) => pending.push((expanded, node.start)),
                    Kind::Skipped | Kind::Rest => {}
                }
            }
        }
        nodes.sort_by(|a, b| (&a.start, Reverse(&a.end)).cmp(&(&b.start, Reverse(&b.end))));
        let mut outline = Self {
            function,
            nodes,
            branches,
            homes: HashMap::new(),
        };
        outline.find_homes();
        Some(outline)
    }

    /// The first node that a counter alone counts is its home, unless that is the step of a `for`.
    fn find_homes(&mut self) {
        let conditions: HashSet<_> = self.branches.iter().map(|it| &it.end).collect();
        let (mut ends, mut step) = (HashSet::new(), None::<&Node>);
        let mut homes = HashMap::new();
        for (index, node) in self.nodes.iter().enumerate() {
            // A step ends before a parenthesis, where nothing around it ends.
            let ends_alone = ends.insert(&node.end) && !conditions.contains(&node.end);
            let Some(counter) = node.own_counter().filter(|it| !homes.contains_key(it)) else {
                continue;
            };
            if step.is_some_and(|step| step.contains(node)) {
                continue;
            }
            // A constructor's first initialiser looks like one, but is in no block.
            match index > 0 && ends_alone && self.is_before_its_loop_body(node, &homes, &conditions)
            {
                true => step = Some(node),
                false => _ = homes.insert(counter, index),
            }
        }
        // A label takes the place of a region that would have started with it, and leaves its gap.
        for (index, node) in self.nodes.iter().enumerate() {
            if let (Kind::Gap, Term::Counter(counter)) = (node.kind, node.term) {
                homes.entry(counter).or_insert(index);
            }
        }
        self.homes = homes;
    }

    /// Whether the next code has a new counter, and holds the home of that of `node`. Counters are
    /// numbered from the outside in.
    fn is_before_its_loop_body(
        &self,
        node: &Node,
        homes: &HashMap<u32, usize>,
        conditions: &HashSet<&Spot>,
    ) -> bool {
        let later = &self.nodes[self.nodes.partition_point(|it| it.start < node.end)..];
        let Some(gaps) = later.iter().position(|it| it.kind == Kind::Code) else {
            return false;
        };
        let body = &later[gaps];
        // A `continue` leads to the condition of a `do`, which has no gap before it.
        let is_condition =
            conditions.contains(&body.end) && !later[..gaps].iter().any(|it| it.end == body.start);
        let is_new = |it| !homes.contains_key(&it) && Some(it) <= node.own_counter();
        let mut within = later[gaps..].iter().take_while(|it| it.start < body.end);
        !is_condition
            && body.own_counter().is_some_and(is_new)
            // The end of a `switch` has no region if it is the end of the body.
            && (self.after_parenthesis(node).is_some_and(|it| it.index == body.index) || within.any(|it| it.term == node.term))
    }

    /// The code with a counter of its own that only a closing parenthesis keeps from `node`.
    pub(super) fn after_parenthesis(&self, node: &Node) -> Option<&Node> {
        let mut later = self.nodes[self.nodes.partition_point(|it| it.start < node.end)..].iter();
        let mut past = node.end.clone();
        past.last_mut()?.column = node.end.last()?.column.checked_add(1)?;
        let first = later.next().filter(|it| it.start == past)?;
        let code = if first.kind == Kind::Gap {
            later.next()?
        } else {
            first
        };
        (code.own_counter().is_some() && code.term == first.term).then_some(code)
    }

    pub(super) fn is_in_condition(&self, node: &Node) -> bool {
        (self.branches.iter()).any(|it| it.contains(node) || it.end == node.end)
    }

    /// Whether the text from `at` to `next` has the colon of a range-`for`, which is a branch and no
    /// region. Code there runs before the loop, after its body, and between the body's counter and
    /// the body.
    pub(super) fn is_in_range_for_head(&self, at: &Spot, next: &Spot) -> bool {
        let is_one_character = |it: &Node| {
            let span = self.function.regions[it.index].span;
            span.start.line == span.end.line && span.end.column.abs_diff(span.start.column) == 1
        };
        let regions: HashSet<_> = self.nodes.iter().map(|it| (&it.start, &it.end)).collect();
        let mut within = (self.branches.iter()).filter(|it| *at < it.end && it.start < *next);
        within.any(|it| is_one_character(it) && !regions.contains(&(&it.start, &it.end)))
    }

    /// Whether it is in one of several initialisers of a constructor. They run in the order of their
    /// members, which the mapping does not show.
    pub(super) fn is_among_initializers(&self, at: &Spot) -> bool {
        let mut outermost = Vec::<&Node>::new();
        for node in &self.nodes {
            if outermost.last().is_none_or(|it| !it.contains(node)) {
                outermost.push(node);
            }
        }
        // Each has the counter of the body, which comes last.
        outermost.retain(|it| it.own_counter() == Some(0));
        matches!(outermost[..], [_, _, .., body] if *at < body.start)
    }

    /// clang counts such a body with the counter of what follows the `try`, and not with the first.
    pub(super) fn is_function_try_block(&self) -> bool {
        let entry = self.nodes.first().and_then(Node::own_counter);
        entry.is_some_and(|it| it != 0)
    }

    /// Outermost first.
    pub(super) fn around(&self, spot: &Spot) -> impl DoubleEndedIterator<Item = &Node> {
        let started = self.nodes.partition_point(|it| it.start <= *spot);
        self.nodes[..started]
            .iter()
            .filter(move |it| it.holds(spot))
    }

    /// The innermost other node that `node` lies in.
    pub(super) fn parent(&self, node: &Node) -> Option<&Node> {
        let earlier = self.nodes.iter().take_while(|it| it.index != node.index);
        earlier.filter(|it| it.contains(node)).last()
    }

    /// Whether it is surely no part of the head of a loop: it follows a gap, is a case, or ends with
    /// its block.
    pub(super) fn is_statement(&self, node: &Node) -> bool {
        let mut gaps = self.nodes.iter().filter(|it| it.kind == Kind::Gap);
        let ends_block = self.parent(node).is_some_and(|it| it.end == node.end);
        // A case's label is a branch, and unlike a condition it is no region of its own.
        let is_label = |it: &Node| {
            it.start == node.start
                && !self
                    .nodes
                    .iter()
                    .any(|other| (&other.start, &other.end) == (&it.start, &it.end))
        };
        (node.kind == Kind::Gap
            || ends_block
            || self.branches.iter().any(is_label)
            || gaps.any(|it| it.end == node.start))
            && !self.is_in_condition(node)
    }

    /// The innermost node just before `node`, apart from the gap that leads up to it.
    pub(super) fn before(&self, node: &Node) -> Option<&Node> {
        let mut start = &node.start;
        for other in self.nodes.iter().rev() {
            if other.start < *start && *start <= other.end {
                if other.term != node.term {
                    return Some(other);
                }
                start = &other.start;
            }
        }
        None
    }
}
