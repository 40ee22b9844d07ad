//! Stretches of source, and what counts their executions.

/// Both count from 1, and a column counts bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Position {
    pub(crate) line: u32,
    pub(crate) column: u32,
}

/// `end` is just past the last character.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Span {
    pub(crate) start: Position,
    pub(crate) end: Position,
}

impl Span {
    pub(crate) fn contains(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }
}

/// Where a count comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Term {
    Zero,
    /// By its index among the function's counters.
    Counter(u32),
    /// By its index among the function's expressions.
    Expression(u32),
}

/// Of regions with one span, the one whose kind comes first here gives the count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Code,
    /// The use of a macro or an `#include`, whose text has this index among the function's files.
    Expansion(u32),
    /// What the preprocessor left out, and comments.
    Skipped,
    /// The space between two statements, which counts for a line only if nothing starts on it.
    Gap,
    /// What is left of a region past a call in flight. No mapping has it.
    Rest,
    /// A condition. It lies on top of the other kinds, and has no part in a line's count.
    Branch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Region {
    pub(crate) kind: Kind,
    /// An index into the function's files.
    pub(crate) file: u32,
    pub(crate) span: Span,
    /// The count, and for a branch how often it was true and how often false.
    pub(crate) terms: [Term; 2],
}
